"""`fairnorm demo`: a synthetic population, audited through the ordinary path."""

from contextlib import suppress

import numpy as np
import pandas as pd

from fairnorm_spark.cli.terminal import Terminal
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError
from fairnorm_spark.monitoring import Trend, trend
from fairnorm_spark.pipeline.commands.audit import run_audit
from fairnorm_spark.results.result import AuditResult, read_manifest
from fairnorm_spark.spark.synthetic import synthetic_population
from fairnorm_spark.storage.files import Location

TITLE = "Demo on synthetic data: no real people, and a planted bias that grows from group A to group D"


def run_demo(out: str, overwrite: bool, terminal: Terminal) -> AuditResult:
    """Audit a synthetic population with a planted bias, and write the result to the folder `out`."""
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


YEAR_TITLE = "Demo on synthetic data: no real people, and a drift that is planted for group C from May"


def run_year(out: str, overwrite: bool, terminal: Terminal) -> Trend:
    """Audit a synthetic year of scores by month into `out`/audit, and write its trend to `out`/trend."""
    folder = Location.of(out)
    with suppress(InputError):
        overwrite = overwrite or read_manifest(folder / "audit")["config"]["title"] == YEAR_TITLE
    settings = {
        "systems": {"synthetic": {"scores": synthetic_year(), "threshold": 0.4}},
        "group_by": "group",
        "period_by": "time",
        "title": YEAR_TITLE,
        "out": f"{out}/audit",
        "overwrite": overwrite,
    }
    return trend(run_audit(resolve(settings, {}), lambda: terminal.spark({})), f"{out}/trend")


def synthetic_year(people: int = 1500) -> pd.DataFrame:
    """Return a table of made-up scores for 2025, for four groups A to D of `people` subjects each.

    Each month, everyone has two genuine and six impostor pairs. Group C's genuine scores fall from May on.
    """
    rng = np.random.default_rng(0)
    month, group, person, pair = (axis.ravel() for axis in np.indices((12, 4, people, 8)))
    is_genuine, subject = pair < 2, group * people + person
    other = np.where(is_genuine, person, (person + rng.integers(1, people, len(person))) % people)
    drift = np.where(group == 2, 0.0065 * np.maximum(month - 3, 0), 0)
    genuine_mean = (
        0.6 - drift + rng.normal(0, 0.04, 4 * people)[subject]
    )  # some people are harder than others
    labels = np.array(list("ABCD"))[group]
    days = (np.datetime64("2025-01") + month).astype("datetime64[D]") + rng.integers(0, 28, len(month))
    return pd.DataFrame(
        {
            "time": days.astype(str),
            "gallery_subject_id": subject,
            "probe_subject_id": group * people + other,
            "gallery_group": labels,
            "probe_group": labels,
            "score": rng.normal(np.where(is_genuine, genuine_mean, 0.13), 0.115),
        }
    )
