import numpy as np
import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.registry import IDENTITY
from tests.methods.cohorts import draw, fit_groups

GROUPS = {"good": draw(), "flat": ([0.3] * 9, [0.9]), "bare": ([], [0.8, 0.9])}


def test_one_error_names_the_method_every_group_each_cause_and_the_fix():
    absent = [f"absent {number}" for number in range(8)]
    with pytest.raises(InputError) as caught:
        fit_groups("M3", GROUPS, required=[*GROUPS, *absent])
    message = str(caught.value)
    assert "M3" in message
    assert "'flat': its cohort has no variance in its impostor scores" in message
    assert "'bare': its cohort has no impostor pairs" in message
    assert ", ".join(map(repr, absent)) + ": the cohort of each is missing" in message
    assert "on_missing_cohort: pooled" in message
    assert "good" not in message


def test_other_groups_are_fitted_where_possible_and_never_warned_of():
    assert list(fit_groups("M3", GROUPS, required=[])) == ["good"]
    assert list(fit_groups("M4", GROUPS, required=["good"])) == ["flat", "good"]


def test_the_fallback_is_fitted_on_all_groups_and_warns():
    warnings = []
    curves = fit_groups(
        "M3", GROUPS, required=["good", "flat", "absent"], fall_back=True, warn=warnings.append
    )
    pooled = np.r_[GROUPS["good"][0], GROUPS["flat"][0]]
    assert set(curves) == {"good", None}
    assert (curves[None].centre, curves[None].scale) == pytest.approx((pooled.mean(), pooled.std()))
    assert len(warnings) == 2
    assert "'flat'" in warnings[0]
    assert "'absent'" in warnings[1]


def test_the_fallback_is_there_even_if_no_group_needs_it():
    assert set(fit_groups("M3", {"a": draw()}, fall_back=True)) == {"a", None}


@pytest.mark.parametrize("name", ["M3", "M4", "M5", "tail", "balanced", "minmax", "frr-far"])
@pytest.mark.parametrize("groups", [{}, {"a": ([0.1] * 7, [0.1] * 3)}])
def test_a_cohort_that_is_unfit_as_a_whole_is_refused(name, groups):
    with pytest.raises(InputError, match="the whole cohort has no"):
        fit_groups(name, groups, required=["a"], fall_back=True)


def test_the_baseline_needs_no_cohort():
    assert fit_groups("baseline", {}, required=["a"]) == {None: IDENTITY}


@pytest.mark.parametrize("name", ["M3", "tail", "balanced"])
def test_curves_depend_on_neither_the_groups_order_nor_which_are_required(name):
    groups = {str(seed): draw(seed, shift=seed / 50) for seed in range(3)}
    backwards = dict(reversed(groups.items()))
    assert fit_groups(name, groups, fall_back=True) == fit_groups(
        name, backwards, required=["1"], fall_back=True
    )
