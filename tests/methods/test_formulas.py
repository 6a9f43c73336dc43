"""Each closed-form method against its definition, written out on raw arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fairnorm_spark.errors import InputError
from tests.methods.cohorts import COSINE_GRID, draw, fit, normalized

IMPOSTOR, GENUINE = draw()
BOTH = np.r_[IMPOSTOR, GENUINE]
SCORES = np.linspace(-0.5, 1.2, 400)


def frr_far(scores, impostor, genuine):
    return np.array([np.mean(genuine < score) - np.mean(impostor >= score) for score in scores])


def double_sigmoid(scores):
    candidates = np.sort(BOTH)
    threshold = candidates[np.argmin(np.abs(frr_far(candidates, IMPOSTOR, GENUINE)))]
    width = np.where(scores < threshold, threshold - GENUINE.min(), IMPOSTOR.max() - threshold)
    return 1 / (1 + np.exp(-2 * (scores - threshold) / width))


def z(scores, reference, ddof):
    return (scores - reference.mean()) / reference.std(ddof=ddof)


def tanh_estimator(scores):
    sigma = stats.median_abs_deviation(GENUINE, scale="normal")
    return (np.tanh(0.01 * (scores - np.median(GENUINE)) / sigma) + 1) / 2


DEFINITIONS = {
    "baseline": lambda s, ddof: s,
    "M1.2": lambda s, ddof: z(s, IMPOSTOR, ddof),
    "M2.2": lambda s, ddof: z(s, IMPOSTOR, ddof),
    "M3": lambda s, ddof: z(s, IMPOSTOR, ddof),
    "M5": lambda s, ddof: stats.norm.cdf(z(s, GENUINE, ddof)) - stats.norm.sf(z(s, IMPOSTOR, ddof)),
    "z-all": lambda s, ddof: z(s, BOTH, ddof),
    "fnorm": lambda s, ddof: (s - IMPOSTOR.mean()) / (GENUINE.mean() - IMPOSTOR.mean()),
    "minmax": lambda s, ddof: (s - BOTH.min()) / np.ptp(BOTH),
    "double-sigmoid": lambda s, ddof: double_sigmoid(s),
    "tanh-estimator": lambda s, ddof: tanh_estimator(s),
}


@pytest.mark.parametrize("ddof", [0, 1])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_equals_its_definition(name, ddof):
    curve = fit(name, IMPOSTOR, GENUINE, ddof=ddof)
    assert_allclose(normalized(curve, SCORES), DEFINITIONS[name](SCORES, ddof), rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("name", ["frr-far", "double-sigmoid", "tanh-estimator", "minmax", "tail"])
def test_bins_barely_move_a_fit(name):
    cohort = draw(impostors=50_000, genuines=5_000)
    exact, binned = fit(name, *cohort), fit(name, *cohort, edges=COSINE_GRID)
    assert_allclose(normalized(binned, SCORES), normalized(exact, SCORES), rtol=2e-3, atol=2e-3)


def test_m5_keeps_its_order_between_distant_modes():
    curve = fit("M5", [-1.0, 1.0], [59.0, 61.0])
    assert (np.diff(curve.decision(np.linspace(10, 50, 100))) > 0).all()


@pytest.mark.parametrize(
    ("largest", "divisor"),
    [(0.97, 1), (1.0, 10), (999.9999999999999, 1e3), (1e3, 1e4), (-431.0, 1e3), (0.001, 0.01), (1e23, 1e24)],
)
def test_decimal_divides_by_the_next_power_of_ten(largest, divisor):
    assert normalized(fit("decimal", [0.0], [largest]), [7.0]) == 7.0 / divisor


@pytest.mark.parametrize("decimals", [1, 2, 12])
def test_frr_far_is_the_counted_difference_at_a_small_cohorts_scores(decimals):
    impostor, genuine = (scores.round(decimals) for scores in draw(impostors=150, genuines=100))
    scores = np.r_[impostor, genuine, -5, 5]
    expected = frr_far(scores, impostor, genuine)
    assert_allclose(normalized(fit("frr-far", impostor, genuine), scores), expected, atol=1e-15)


def test_frr_far_of_a_large_cohort_is_compact_and_within_2_percent_of_each_rate():
    impostor, genuine = draw(impostors=60_000, genuines=10_000)
    impostor[:10_000] = 0.2  # a jump, which no line may cut across
    curve = fit("frr-far", impostor, genuine)
    scores = np.r_[np.sort(impostor)[::50], np.sort(impostor)[-300:], genuine[:300]]
    frr, far = np.array([(np.mean(genuine < score), np.mean(impostor >= score)) for score in scores]).T
    room = 0.021 * (frr * (1 - frr) + far * (1 - far)) + 1e-15
    assert (np.abs(curve.decision(scores) - (frr - far)) <= room).all()
    assert len(curve.scores) < 4_000


def test_double_sigmoid_spans_the_gap_between_classes_that_do_not_overlap():
    warnings = []
    curve = fit("double-sigmoid", [0.0, 2.0], [6.0, 9.0], warn=warnings.append)
    assert_array_equal(curve.decision(np.array([2.0, 4.0, 6.0])), [-2, 0, 2])
    assert "do not overlap" in warnings[0]


def test_double_sigmoid_borrows_the_width_of_its_other_side():
    warnings = []
    curve = fit("double-sigmoid", [0.0, 1.0, 2.0, 5.0], [3.0, 6.0, 7.0, 8.0], warn=warnings.append)
    assert (curve.threshold, curve.width_below, curve.width_above) == (5, 2, 2)
    assert "only one side" in warnings[0]


def test_double_sigmoid_refuses_classes_that_only_touch():
    with pytest.raises(InputError, match="meet in a single value"):
        fit("double-sigmoid", [0.0, 1.0], [1.0, 2.0])


def test_tanh_estimator_ignores_an_outlier():
    wild = np.where(np.arange(len(GENUINE)) == GENUINE.argmax(), 1e9, GENUINE)
    assert fit("tanh-estimator", [], wild) == fit("tanh-estimator", [], GENUINE)
