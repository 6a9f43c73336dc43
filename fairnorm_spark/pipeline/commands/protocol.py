"""`fairnorm protocol`: write out the pairs that a protocol compares."""

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import PAIR_IDS
from fairnorm_spark.pipeline.case import check_case
from fairnorm_spark.pipeline.dataset import score_frame, with_original_sample_ids
from fairnorm_spark.pipeline.loading import load
from fairnorm_spark.pipeline.run import CaseRun, SparkSource, writing_a_table
from fairnorm_spark.vocabulary import VERIFICATION


def run_protocol(config: Config, spark: SparkSource, *, of_cohort: bool) -> int:
    """Write the pairs that the protocol compares to the Parquet folder `out`, and return their number.

    Each row is a `gallery_id` and a `probe_id`. The pairs are the test set's, or with `of_cohort` the
    cohort's.
    """
    if cases(config)[0].vocabulary is not VERIFICATION:
        raise InputError("Only verification has a list of pairs. Remove `task`.")
    with writing_a_table(config, spark) as (run, write):
        job = CaseRun(run, cases(config)[0])
        dataset, _ = check_case(job)
        compared = dataset.cohort if of_cohort else dataset.test
        if (scores := compared.tables.scores) and not scores.has(*PAIR_IDS):
            raise scores.error("a list of pairs needs its gallery_id and probe_id, which it lacks.")
        pairs = (
            with_original_sample_ids(job, compared, compared.tables.pairs.frame)
            if compared.tables.pairs
            else score_frame(job, load(job, compared))
        )
        with job.journal.step("writing the pairs"):
            return write(pairs.select(*PAIR_IDS)).count()
