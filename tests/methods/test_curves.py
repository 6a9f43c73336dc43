"""What every curve promises: it never falls, stays finite, ignores a score's place, and survives JSON."""

import json
import pickle
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fairnorm_spark.errors import InputError
from fairnorm_spark.limits import MAX_SCORE
from fairnorm_spark.methods.base import GroupMethod
from fairnorm_spark.methods.registry import CURVES, METHODS, PAPER_METHODS
from tests.methods.cohorts import draw, fit_groups

GROUP_METHODS = [name for name, method in METHODS.items() if isinstance(method, GroupMethod)]
CASES = [(name, "similarity") for name in GROUP_METHODS] + [
    (name, score_type) for name in ("probability", "llr") for score_type in ("llr", "probability", "tanh")
]
SIZES = np.logspace(-300, np.log10(MAX_SCORE), 200)
SCORES = np.sort(np.r_[-SIZES, SIZES, np.linspace(-1, 1, 1_001)])

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def fitted():
    groups = {"a": draw(0), "b": draw(1, shift=0.05)}
    return {case: next(iter(fit_groups(case[0], groups, score_type=case[1]).values())) for case in CASES}


@pytest.fixture(params=CASES, ids="-".join)
def curve(request, fitted):
    return fitted[request.param]


def assert_finite_and_rising(curve, scores):
    decisions = curve.decision(scores)
    for values in (decisions, curve.output(decisions), curve.llr(decisions)):
        if values is not None:
            assert np.isfinite(values).all()
            assert (np.diff(values) >= 0).all()


def test_is_finite_and_never_falls(curve):
    knots = np.array(getattr(curve, "scores", ()))
    assert_finite_and_rising(
        curve, np.sort(np.r_[SCORES, knots, np.nextafter(knots, -1), np.nextafter(knots, 1)])
    )


def test_ignores_a_scores_place(curve):
    together = curve.decision(SCORES)
    assert_array_equal(np.concatenate([curve.decision(np.array([score])) for score in SCORES]), together)
    assert_array_equal(curve.decision(SCORES[::-3]), together[::-3])
    assert curve.decision(np.empty(0)).shape == (0,)


def test_survives_json_and_the_trip_to_a_worker(curve):
    restored = CURVES[curve.kind](**json.loads(json.dumps(asdict(curve), allow_nan=False)))
    for copy in (restored, pickle.loads(pickle.dumps(curve))):
        assert copy == curve
        assert_array_equal(copy.decision(SCORES), curve.decision(SCORES))


def test_every_kind_of_curve_is_registered_and_tried(fitted):
    assert {type(curve) for curve in fitted.values()} == set(CURVES.values())


@pytest.mark.parametrize("damage", [float("nan"), float("inf"), 10**400, "1", None, True, {}, [float("nan")]])
def test_refuses_a_damaged_parameter(fitted, damage):
    for curve in fitted.values():
        for name in asdict(curve):
            with pytest.raises(ValueError, match=name):
                type(curve)(**asdict(curve) | {name: damage})


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("linear", {"centre": 0, "scale": 0}),
        ("tanh-estimator", {"centre": 0, "scale": -1}),
        ("logistic", {"slope": -1, "intercept": 0}),
        ("two-gaussians", {"impostor_mean": 0, "impostor_std": 1, "genuine_mean": 1, "genuine_std": -1}),
        ("double-sigmoid", {"threshold": 0, "width_below": -1, "width_above": 1}),
        ("polyline", {"scores": [0, 0], "values": [0, 1]}),
        ("polyline", {"scores": [0, 1], "values": [1, 0]}),
        ("polyline", {"scores": [0, 1], "values": [0]}),
        ("polyline", {"scores": [], "values": []}),
        ("polyline", {"scores": [0], "values": [0], "slope_above": -1}),
    ],
)
def test_refuses_parameters_that_would_fall(kind, fields):
    with pytest.raises(ValueError, match=kind):
        CURVES[kind](**fields)


SMALL_CLASS = st.lists(st.integers(-3, 3).map(float) | st.floats(-10, 10, width=32), max_size=12)
SMALL_GROUP = st.tuples(SMALL_CLASS, SMALL_CLASS.map(lambda scores: [score + 2 for score in scores]))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(SMALL_GROUP, SMALL_GROUP, st.sampled_from([1e-90, 1.0, 1e90]))
@example(([0.0, 1.0], [2.0, 3.0]), ([1.0, 1.0 + 1e-12], [1.0, 5.0]), 1.0)
def test_any_small_cohort_gives_a_sound_curve_or_a_plain_refusal(first, second, unit):
    groups = {
        name: [np.array(each) * unit for each in group]
        for name, group in zip("ab", (first, second), strict=True)
    }
    for name in GROUP_METHODS:
        try:
            curves = fit_groups(name, groups, fall_back=True, warn=lambda text: None)
        except InputError as error:
            assert "the whole cohort has" in str(error)
            continue
        for curve in curves.values():
            assert_finite_and_rising(curve, SCORES)


def test_the_registry_leads_with_the_baseline_and_the_papers_nine():
    assert list(METHODS)[:10] == ["baseline", *PAPER_METHODS]
    assert [name for name, method in METHODS.items() if method.uses_fit_fmr] == [
        "FSN",
        "fair-csls",
        "balanced",
    ]


def test_importing_the_registry_loads_nothing_slow():
    code = "import sys, fairnorm_spark.methods.registry; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy.optimize", "scipy.stats", "scipy.interpolate", "sklearn", "pyspark"} & set(
        loaded.split()
    )
