"""The small audit that every platform runs."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark import load_result
from fairnorm_spark.results.schema import COUNTS
from fairnorm_spark.spark.synthetic import SyntheticPeople

AUDIT = (sys.executable, "-m", "fairnorm_spark", "audit")


def write_population(file, *, cohort):
    population = SyntheticPeople(
        subjects=120,
        samples_per_subject=4,
        dimensions=16,
        shares=(1, 1),
        bias=1,
        roles=False,
        cohort=cohort,
        seed=0,
    )
    pq.write_table(pa.Table.from_batches([population.chunk(0)]), file)
    return str(file)


def stage(name):
    """How --json-logs announces a stage."""
    return f'{name}"}}'


def counts(out):
    """The counts by method, target and group; those over all pairs have no group."""
    result = load_result(out)
    return {
        (row["method"], row["target_fmr"], row.get("group")): [row[name] for name in COUNTS]
        for table in (result.summary, result.groups)
        for row in table.to_dict("records")
    }


def scratch_in(folder):
    return list(folder.rglob(".fairnorm-run-*"))
