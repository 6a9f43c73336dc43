import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairnorm_spark import conversions
from fairnorm_spark.conversions import to_llr, to_probability
from fairnorm_spark.errors import InputError
from tests.methods.cohorts import draw, fit, normalized

IMPOSTOR, GENUINE = draw()
SCORES = np.linspace(-0.2, 0.9, 12)
BOTH = {"genuine": GENUINE, "impostor": IMPOSTOR}
CASES = [
    (to_probability, "probability", BOTH),
    (to_llr, "llr", BOTH),
    (conversions.frr_far, "frr-far", BOTH),
    (conversions.double_sigmoid, "double-sigmoid", BOTH),
    (conversions.tanh_estimator, "tanh-estimator", {"genuine": GENUINE}),
    (conversions.decimal_scaling, "decimal", BOTH),
    (conversions.min_max, "minmax", BOTH),
    (conversions.z_all, "z-all", BOTH),
    (conversions.z_norm, "M3", {"impostor": IMPOSTOR}),
    (conversions.f_norm, "fnorm", BOTH),
]


@pytest.mark.parametrize(("convert", "method", "cohort"), CASES)
def test_equals_its_method_and_a_distance_equals_its_negation(convert, method, cohort):
    expected = normalized(fit(method, IMPOSTOR, GENUINE), SCORES)
    assert_array_equal(convert(SCORES, **cohort), expected)
    distances = {name: -scores for name, scores in cohort.items()}
    assert_array_equal(convert(-SCORES, score_type="distance", **distances), expected)


def test_takes_lists_and_keeps_the_shape():
    assert_array_equal(
        conversions.f_norm([[2, 4], [6, 8]], genuine=[5, 7], impostor=[1, 3]), [[0, 0.5], [1, 1.5]]
    )
    assert to_probability(0, score_type="llr") == 0.5


def test_does_not_hand_back_the_callers_array():
    assert not np.shares_memory(to_probability(SCORES, score_type="llr"), SCORES)
    chances = np.array([0.1, 0.9])
    assert not np.shares_memory(to_probability(chances, score_type="probability"), chances)


@pytest.mark.parametrize("prior", [0, -4.5])
def test_llr_and_probability_undo_each_other(prior):
    chances = to_probability(SCORES, score_type="llr", prior_log_odds=prior)
    assert_allclose(to_llr(chances, score_type="probability", prior_log_odds=prior), SCORES, atol=1e-14)


def test_the_two_conversions_of_a_tanh_score_differ_by_a_factor_of_two():
    through_probability = to_llr(to_probability(SCORES, score_type="tanh"), score_type="probability")
    assert_allclose(through_probability, 2 * to_llr(SCORES, score_type="tanh"), atol=1e-14)


def test_recovers_the_true_llr_of_two_normals():
    rng = np.random.default_rng(0)
    llrs = to_llr([0, 1, 2], genuine=rng.normal(2, 1, 10_000), impostor=rng.normal(0, 1, 30_000))
    assert_allclose(llrs, [-2, 0, 2], atol=0.08)


@pytest.mark.parametrize(
    ("scores", "settings", "message"),
    [
        ([0.5], {}, "no impostor pairs"),
        ([0.5], {"genuine": IMPOSTOR, "impostor": GENUINE}, "distance"),
        ([0.5, np.nan, None], BOTH, "`scores` holds 2 values missing"),
        ([0.5], BOTH | {"genuine": [np.inf]}, "`genuine` holds 1 value"),
        (["high"], BOTH, "array of numbers"),
        ([1.5], {"score_type": "probability"}, r"outside \[0, 1\]"),
        ([-1.5], {"score_type": "tanh"}, r"outside \[-1, 1\]"),
        ([0.5], {"score_type": "cosine"}, "must be one of similarity"),
        ([0.5], {"score_type": "llr", "prior_log_odds": np.nan}, "must be finite"),
    ],
)
def test_refuses_bad_input(scores, settings, message):
    with pytest.raises(InputError, match=message):
        to_llr(scores, **settings)


def test_warns_when_the_fit_departs_from_its_formula():
    with pytest.warns(UserWarning, match="smoothed targets"):
        to_llr([0.5], genuine=[2, 3], impostor=[0, 1])
