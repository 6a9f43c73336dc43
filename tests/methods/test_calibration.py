import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from fairnorm_spark.errors import InputError
from tests.methods.cohorts import COSINE_GRID, draw, fit, fit_groups, normalized
from tests.shared_data import LFW, needs_shared


def scikit_learn(impostor, genuine, l2=0.0, targets=(0.0, 1.0)):
    """Each score enters under both labels, weighted by its target."""
    sizes = [len(impostor), len(genuine)]
    scores, target = np.r_[impostor, genuine], np.repeat(targets, sizes)
    weights = np.repeat(len(scores) / (2 * np.array(sizes)), sizes)
    model = LogisticRegression(C=1 / l2 if l2 else 1e30, solver="newton-cholesky", tol=1e-13)
    labels = np.repeat([0, 1], len(scores))
    model.fit(np.tile(scores, 2)[:, None], labels, np.r_[weights * (1 - target), weights * target])
    return model.coef_.item(), model.intercept_.item()


@pytest.mark.parametrize("edges", [None, COSINE_GRID])
@pytest.mark.parametrize("l2", [0.0, 1.0, 50.0])
def test_m4_equals_scikit_learn(l2, edges):
    cohort = draw(impostors=20_000)
    curve = fit("M4", *cohort, platt_l2=l2, edges=edges)
    slope, intercept = scikit_learn(*cohort, l2)
    assert_allclose([curve.slope, curve.intercept], [slope, intercept], rtol=1e-8)
    scores = np.linspace(0, 0.6, 9)
    assert_allclose(normalized(curve, scores), 1 / (1 + np.exp(-slope * scores - intercept)), rtol=1e-6)


@needs_shared
def test_m4_finds_the_optimum_in_a_narrow_cone():
    samples = pd.read_parquet(LFW / "cohort.parquet").query("gender == 'female'")
    vectors = np.stack(samples.embedding).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    gallery, subjects = (samples.role == "gallery").to_numpy(), pd.factorize(samples.subject_id)[0]
    scores, genuine = vectors[gallery] @ vectors[~gallery].T, subjects[gallery, None] == subjects[~gallery]
    curve = fit("M4", scores[~genuine], scores[genuine], edges=COSINE_GRID, platt_l2=1.0)
    assert curve.slope == pytest.approx(129.947, abs=5e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 1.0), (1e-60, 0.0), (1e80, -1e82)])
def test_m4_does_not_depend_on_the_units(scale, shift):
    impostor, genuine = draw()
    expected = fit("M4", impostor, genuine).decision(genuine)
    moved = fit("M4", impostor * scale + shift, genuine * scale + shift)
    assert_allclose(moved.decision(genuine * scale + shift), expected, atol=1e-7)


def test_m4_is_not_stopped_by_a_far_outlier():
    impostor, genuine = draw()
    near, far = (fit("M4", np.r_[impostor, outlier], genuine) for outlier in (-10, -1e12))
    assert_allclose([far.slope, far.intercept], [near.slope, near.intercept], rtol=1e-9)


@pytest.mark.parametrize("lowest_genuine", [0.3, 0.5])
def test_m4_smooths_the_targets_of_classes_that_do_not_overlap(lowest_genuine):
    impostor, genuine, warnings = np.linspace(0, 0.3, 50), np.linspace(lowest_genuine, 1, 8), []
    curve = fit("M4", impostor, genuine, warn=warnings.append)
    assert_allclose([curve.slope, curve.intercept], scikit_learn(impostor, genuine, 0, (1 / 52, 9 / 10)))
    assert len(warnings) == 1
    assert warnings[0].startswith("method M4, group 'a': ")
    assert "smoothed targets" in warnings[0]

    penalized = fit("M4", impostor, genuine, platt_l2=0.1)
    assert_allclose([penalized.slope, penalized.intercept], scikit_learn(impostor, genuine, 0.1))


def test_m4_says_when_the_bins_hide_an_overlap():
    warnings = []
    impostor, genuine = [0.1, 0.5, 0.5, 0.5, 0.56], [0.55, 0.59, 0.59, 0.59, 0.9]
    fit("M4", impostor, genuine, edges=np.array([0.4, 0.6]), warn=warnings.append)
    assert "do not overlap beyond one bin" in warnings[0]


def test_m4_warns_of_coarse_bins():
    warnings = []
    fit("M4", *draw(), edges=np.linspace(-1, 1, 17), warn=warnings.append)
    assert "too coarsely" in warnings[0]


def test_m4_refuses_a_falling_fit():
    with pytest.raises(InputError, match="no more alike"):
        fit("M4", *draw(gap=-0.2))


def test_m4_makes_no_ties_where_its_output_rounds_to_one():
    curve = fit("M4", *draw())
    decisions = curve.decision(np.array([5.0, 6.0]))
    assert_array_equal(curve.output(decisions), 1)
    assert decisions[0] < decisions[1]


@pytest.mark.parametrize("score_type", ["similarity", "distance", "correlation", "margin"])
def test_other_types_convert_by_m4s_regression_and_the_prior_moves_only_the_probability(score_type):
    cohort, scores = draw(), np.linspace(0, 0.5, 9)
    expected = fit("M4", *cohort).decision(scores)
    llr, chance = (
        fit(name, *cohort, score_type=score_type, prior_log_odds=-3) for name in ("llr", "probability")
    )
    assert_array_equal(normalized(llr, scores), expected)
    assert_allclose(normalized(chance, scores), 1 / (1 + np.exp(3 - expected)))
    for curve in (llr, chance, fit("M4", *cohort)):
        assert_array_equal(curve.llr(curve.decision(scores)), expected)


Y = np.array([0.001, 0.2, 0.5, 0.99])


@pytest.mark.parametrize(
    ("name", "score_type", "output", "llr"),
    [
        ("probability", "llr", 1 / (1 + np.exp(-Y)), Y),
        ("probability", "probability", Y, np.log(Y / (1 - Y))),
        ("probability", "tanh", (1 + Y) / 2, np.log((1 + Y) / (1 - Y))),
        ("llr", "llr", Y, Y),
        ("llr", "probability", np.log(Y / (1 - Y)), np.log(Y / (1 - Y))),
        ("llr", "tanh", np.arctanh(Y), np.arctanh(Y)),
    ],
)
def test_calibrated_types_convert_with_no_cohort(name, score_type, output, llr):
    curves = fit_groups(name, {}, required=["a"], score_type=score_type)
    assert list(curves) == [None]
    assert_allclose(normalized(curves[None], Y), output)
    assert_allclose(curves[None].llr(curves[None].decision(Y)), llr)


@pytest.mark.parametrize(
    ("score_type", "scores"), [("probability", [0, 1e-300, 1 - 1e-15, 1]), ("tanh", [-1, -0.999, 0.999, 1])]
)
def test_certainty_has_a_finite_llr_beyond_all_others(score_type, scores):
    llrs = normalized(fit_groups("llr", {}, score_type=score_type)[None], scores)
    assert np.isfinite(llrs).all()
    assert (np.diff(llrs) > 0).all()
