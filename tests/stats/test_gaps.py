from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from fairnorm_spark.stats.inference.gaps import FALSE_ALARMS, critical_value, gap_levels
from tests.benchmarks.coverage import TWELVE, WEAK, Scenario, findings, just_beyond, settling
from tests.stats.test_intervals import audit_of, ends

pytestmark = pytest.mark.filterwarnings("error")


def finding(found):
    return found.overall["finding"][0]


def named(found, kind):
    return np.flatnonzero(found.by_group[f"{kind}_gap"][0]).tolist()


def test_a_gap_names_its_group_and_its_kind_of_error():
    found = audit_of([90, 30, 30], [100, 100, 200])
    assert (finding(found), named(found, "fmr"), named(found, "fnmr")) == ("gap", [0], [2])
    assert found.by_group["fmr_versus_rest"][0] == pytest.approx([3, 0.5, 0.5])
    error = np.sqrt(1 / 90 + 1 / 60 - 1 / 3000 - 1 / 6000)
    expected = 3 * np.exp(np.array([-1.96, 1.96]) * error)
    assert ends(found.by_group, "fmr_versus_rest", 0, 0) == pytest.approx(expected, rel=0.01)
    assert np.isnan(found.by_group["subjects_needed"]).all()


def test_even_takes_every_relative_rate_within_the_tolerance():
    found = audit_of([300, 310], [300, 290])
    possible = max(found.by_group[f"{kind}_relative_high"].max() for kind in ("fmr", "fnmr"))
    assert (finding(found), found.overall["possible_gap"][0]) == ("even", possible)
    assert finding(audit_of([300, 310], [300, 290], tolerance=possible - 1e-6)) == "cannot tell"
    assert finding(audit_of([3, 4], [300, 290])) == "cannot tell"


def test_a_gap_within_the_tolerance_is_still_a_gap():
    found = audit_of([1000, 1200], [300, 300])
    assert finding(found) == "gap" and found.overall["possible_gap"][0] < 1.25


@pytest.mark.parametrize(
    "audit",
    [
        {"false_matches": [300], "misses": [300]},
        {"false_matches": [300, 900], "misses": [300, 300], "too_small": np.array([False, True])},
        {"false_matches": [300, 900], "misses": [300, 300], "too_small": np.array([True, True])},
        {"false_matches": [0, 0], "misses": [300, 300]},
        {"false_matches": [300] * 3, "misses": [300, 300, 0], "genuines": [3000, 3000, 0]},
    ],
    ids=["one group", "one large group", "no large group", "no false match", "an unknown rate"],
)
def test_what_was_not_compared_is_not_even(audit):
    assert finding(audit_of(**audit)) == "cannot tell"


def test_groups_that_are_too_small_keep_their_rates_and_leave_the_fairness_figures():
    audit = {"false_matches": [300, 310, 9], "misses": [300, 290, 9]}
    sizes = {"impostors": [3000, 3000, 10], "genuines": [3000, 3000, 10]}
    with_it, without = audit_of(**audit, **sizes), audit_of([300, 310], [300, 290])
    found = audit_of(**audit, **sizes, too_small=np.array([False, False, True]))
    assert (finding(with_it), finding(found)) == ("gap", "even")
    for column in ("werm_low", "werm_high", "fmr_ratio_high", "werm_noise_floor"):
        assert found.overall[column] == pytest.approx(without.overall[column], rel=0.02)
    for name in ("fmr", "fnmr", "fmr_relative"):
        assert ends(found.by_group, name, 0, 2) == ends(with_it.by_group, name, 0, 2)
    assert ends(found.overall, "fmr", 0) == ends(with_it.overall, "fmr", 0)
    assert found.by_group["fmr_versus_rest"][0] == pytest.approx([300 / 310, 310 / 300, np.nan], nan_ok=True)


def test_tiny_groups_do_not_hide_a_gap_that_more_large_groups_would():
    def audit(errors, pairs):
        sizes = [3000, 3000, *[pairs] * 20]
        return audit_of([52, 28, *[errors] * 20], [50, 50, *[0] * 20], impostors=sizes, genuines=sizes)

    assert named(audit(0, 3), "fmr") == [0]
    assert gap_levels(np.array([3000, 3000, *[3] * 20]))[0] > 0.85 * gap_levels(np.ones(2))[0]


def test_a_small_group_with_a_huge_gap_is_found():
    found = audit_of([30, 30, 5], [50, 50, 0], impostors=[3000, 3000, 10], genuines=[3000, 3000, 10])
    assert named(found, "fmr") == [2]


def test_a_rest_without_errors_gives_no_upper_bound():
    found = audit_of([20, 0], [50, 50])
    assert found.by_group["fmr_versus_rest"][0].tolist() == [np.inf, 0]
    low, high = ends(found.by_group, "fmr_versus_rest", 0)
    assert low[0] > 1 > high[1] > low[1] == 0 and high[0] == np.inf


@pytest.mark.parametrize("groups", [2, 4, 30])
def test_the_critical_value_allows_for_the_groups_and_both_kinds_of_error(groups):
    assert 2 * groups * norm.sf(critical_value(groups)) == pytest.approx(FALSE_ALARMS)
    assert 2 * gap_levels(np.arange(1.0, groups + 1) ** 3).sum() == pytest.approx(FALSE_ALARMS)


@pytest.mark.parametrize(
    "fair",
    [TWELVE, Scenario("tiny among larger", 30, 3, fmr=2e-2, groups=12, sizes=(3,) * 10)],
    ids=lambda scenario: scenario.name,
)
def test_a_fair_system_seldom_gets_a_gap(fair):
    assert findings(fair, runs=150)["gap"] <= 0.05


def test_a_gap_just_beyond_the_tolerance_is_seldom_even():
    fair = Scenario("many errors", 50, 2, fmr=0.1, groups=2, fnmr=0.7, effects=WEAK)
    assert findings(fair, runs=40)["even"] > 0.3
    assert findings(just_beyond(fair, 0), runs=60)["even"] <= 0.05


def test_an_audit_of_the_size_asked_for_usually_settles():
    pilot = Scenario("pilot", 30, 3, fmr=0.1, listed=300, groups=2, fnmr=0.3)
    asked, settled = settling(pilot, runs=40)
    assert settled >= 0.7
    half = round(np.median(asked) / 2)
    assert findings(replace(pilot, subjects=half, listed=10 * half), runs=40)["cannot tell"] > 0.3


def test_the_smaller_group_is_asked_to_catch_up():
    found = audit_of([30, 3], [30, 3], impostors=[3000, 300], genuines=[3000, 300])
    needed, present = found.by_group["subjects_needed"][0], found.by_group["subjects"][0]
    assert needed[1] > needed[0] > 0
    assert needed[1] + present[1] == pytest.approx(needed[0] + present[0], rel=0.01)


def test_no_people_are_asked_for_where_none_would_help():
    assert np.isnan(audit_of([3, 4], [9, 9], independent=True).by_group["subjects_needed"]).all()
    assert np.isnan(audit_of([3, 4], [9, 9], tolerance=1.0).by_group["subjects_needed"]).all()
    assert (audit_of([3, 4], [0, 0]).by_group["subjects_needed"] > 0).all()
