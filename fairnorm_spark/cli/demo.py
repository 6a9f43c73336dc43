"""`fairnorm demo`: a synthetic population, audited through the ordinary path."""

from contextlib import suppress

from fairnorm_spark.cli.terminal import Terminal
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError
from fairnorm_spark.pipeline.commands.audit import run_audit
from fairnorm_spark.results.result import AuditResult, read_manifest
from fairnorm_spark.spark.synthetic import synthetic_population
from fairnorm_spark.storage.files import Location

TITLE = "Demo on synthetic data: no real people, and a planted bias that grows from group A to group D"


def run_demo(out: str, overwrite: bool, terminal: Terminal) -> AuditResult:
    with suppress(InputError):  # an earlier demo may be replaced without asking; a real audit may not
        overwrite = overwrite or read_manifest(Location.of(out))["config"]["title"] == TITLE
    spark = terminal.spark({})
    settings = {
        "systems": {
            "synthetic": {
                "embeddings": synthetic_population(spark, 3000),
                "cohort_embeddings": synthetic_population(spark, 3000, cohort=True),
            }
        },
        "group_by": "group",
        "fmr": [1e-3, 1e-4],
        "recommend": True,
        "title": TITLE,
        "out": out,
        "overwrite": overwrite,
    }
    return run_audit(resolve(settings, {}), lambda: spark)
