"""An audit's explanations of the baseline, without Spark."""

from functools import partial
from types import SimpleNamespace

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.methods.curves import IDENTITY
from fairnorm_spark.methods.normalizer import Baseline
from fairnorm_spark.passes.measuring import Measuring, measure
from fairnorm_spark.passes.thresholds import Fmr
from fairnorm_spark.pipeline.explaining import explaining_passes, with_explanations
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.results.measured import as_stored, rate_tables


def explained(runner, source, samples, fmr, strata=None, intervals=False, **settings):
    """`strata` is the Grouping of the codes that the source's samples carry."""
    (case,) = cases(
        resolve(None, {"embeddings": "e.parquet", "explain": True, "intervals": intervals, **settings})
    )
    people = samples.groupby("group").subject_id.nunique()
    test = SimpleNamespace(
        groups=list(people.index), subjects=dict(enumerate(people)), tags={"stratum": strata}
    )
    job = CaseRun(None, case)
    request = Measuring(
        test.groups, [Fmr(fmr)], 500_000, 0, intervals, True, followers=partial(explaining_passes, job, test)
    )
    measured = measure(
        runner, source, {"baseline": Baseline([IDENTITY] * len(people), case.sign, None)}, request
    )
    return as_stored(case, with_explanations(job, test, measured, rate_tables(case, measured))) | {
        "warnings": job.journal.warnings
    }
