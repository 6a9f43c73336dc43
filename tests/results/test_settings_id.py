"""A history's `settings_id` changes when the meaning of a case's rates does, and only then."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from fairnorm_spark import load_result, trend
from fairnorm_spark.results.history import history_rows

FORMAT_3 = Path(__file__).parents[1] / "fixtures" / "format-3"
STORED = pd.read_parquet(FORMAT_3 / "history")


def rerun(system=(), protocol=()):
    """The history of the stored audit of attempts, as if it had these settings."""
    result = load_result(FORMAT_3 / "attempts")
    config = result.manifest["config"]
    changed = {
        "systems": {"system": config["systems"]["system"] | dict(system)},
        "protocols": {"device": config["protocols"]["device"] | dict(protocol)},
    }
    return history_rows(replace(result, manifest=result.manifest | {"config": config | changed})).to_pandas()


def settings_id(**settings):
    (found,) = rerun(**settings).settings_id.unique()
    return found


@pytest.mark.parametrize("key", ["score_cutoff", "threshold"])
def test_zero_is_a_value_like_any_other(key):
    assert len({settings_id(system={key: value}) for value in (None, 0.0, 0.5)}) == 3


def test_a_cutoff_of_zero_starts_a_new_reference():
    later = rerun(system={"score_cutoff": 0.0})
    last = later.period.dropna().max()
    history = pd.concat([STORED[STORED.period != last], later[later.period == last]])
    assert any(f"changed in {last}" in note for note in trend(history).view.notes)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"system": {"invalid_scores": []}},  # turns a check off, and changes no rate
        {"protocol": {"cross_group": False, "keep": {}}},
        {"protocol": {"of_a_later_release": None}},
    ],
)
def test_unchanged_settings_keep_the_id_that_format_3_stored(settings):
    assert {settings_id(**settings)} == set(STORED.settings_id)
