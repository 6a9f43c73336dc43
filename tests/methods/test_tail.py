import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fairnorm_spark.methods import tail
from fairnorm_spark.methods.normalizer import raw_threshold
from tests.methods.cohorts import draw, fit, fit_groups

GRID = np.linspace(-10, 20, 20_001)


def counted_levels(impostor, scores):
    return -np.log10([np.mean(impostor >= score) for score in scores])


def test_is_the_counted_fmr_where_the_cohort_is_dense():
    impostor, _ = draw(impostors=20_000)
    scores = np.sort(impostor)[:-100:37]
    levels = fit("tail", impostor, []).decision(scores)
    assert_allclose(levels, counted_levels(impostor, scores), atol=0.05 / np.log(10))


def test_is_exact_at_heavily_tied_scores():
    impostor = np.random.default_rng(0).binomial(20, 0.3, 20_000).astype(float)
    scores = np.arange(0.0, 11)
    assert_allclose(fit("tail", impostor, []).decision(scores), counted_levels(impostor, scores), atol=1e-12)


def test_is_exponential_beyond_the_top_hundred():
    impostor = np.sort(draw(impostors=20_000)[0])
    start, excess = impostor[-101], impostor[-100:] - impostor[-101]
    scale = (excess.sum() / 100 + excess.sum() / 101) / 2
    scores = np.linspace(start, 2, 20)
    expected = -np.log10(101 / 20_000 * np.exp(-(scores - start) / scale))
    assert_allclose(fit("tail", impostor, []).decision(scores), expected, rtol=1e-9)


def reference_quantile(own, pooled, fmr):
    """A group's raw threshold, from sorted scores, with every score as a knot."""

    def tail_of(scores):
        excess = scores[-100:] - scores[-101]
        return 101 / len(scores), scores[-101], excess.sum() * (1 / 100 + 1 / 101) / 2

    def quantile(scores, rate):
        share, start, scale = tail_of(scores)
        counted = np.interp(-np.log(rate), -np.log(1 - np.arange(len(scores)) / len(scores)), scores)
        return np.where(rate >= share, counted, start + scale * np.log(share / rate))

    share, start, scale = tail_of(own)
    further = share * (np.arange(5_000) + 0.5) / 5_000
    stretch = (scale / (quantile(pooled, further).mean() - quantile(pooled, share))) ** (100 / 110)
    borrowed = start + stretch * (quantile(pooled, fmr) - quantile(pooled, share))
    weight = len(own) / (len(own) + 100)
    return weight * (quantile(own, fmr) if fmr >= share else borrowed) + (1 - weight) * quantile(pooled, fmr)


def test_equals_its_definition_for_groups_of_unlike_size(monkeypatch):
    monkeypatch.setattr(tail, "KNOT_STEP", 1e-9)  # keep every knot, as the reference does
    groups = {"small": draw(1, 1_500, 0, shift=0.05), "large": draw(2, 40_000, 0)}
    pooled = np.sort(np.concatenate([impostor for impostor, _ in groups.values()]))
    for group, curve in fit_groups("tail", groups).items():
        for level in (0.5, 1, 2, 3, 4, 6):
            expected = reference_quantile(np.sort(groups[group][0]), pooled, 10.0**-level)
            assert curve.decision(np.array([expected])) == pytest.approx(level, abs=0.002)


def test_dropping_knots_moves_a_level_by_under_one_percent(monkeypatch):
    groups = {"small": draw(1, 1_500, 0, shift=0.05), "large": draw(2, 40_000, 0)}
    thinned, scores = fit_groups("tail", groups), np.linspace(0.25, 0.8, 100)
    monkeypatch.setattr(tail, "KNOT_STEP", 1e-9)
    for group, full in fit_groups("tail", groups).items():
        assert len(thinned[group].scores) < 700 < len(full.scores)
        assert_allclose(thinned[group].decision(scores), full.decision(scores), rtol=0.01)


def test_one_threshold_means_one_fmr_whatever_a_groups_shape():
    shapes = {"normal": stats.norm(), "skewed": stats.gumbel_r(0.5), "heavy": stats.t(8, scale=0.7)}
    groups = {name: (shape.rvs(300_000, random_state=1), []) for name, shape in shapes.items()}
    for name, curve in fit_groups("tail", groups, edges=GRID).items():
        for level in (1, 2, 3):
            assert shapes[name].sf(raw_threshold(curve, level)) == pytest.approx(10.0**-level, rel=0.2)


def test_smaller_groups_lie_nearer_the_pooled_cohort():
    def normal(size, shift):
        return stats.norm(shift).ppf((np.arange(size) + 0.5) / size), []

    groups = {
        "rest": normal(100_000, 0),
        "10": normal(10, 1),
        "100": normal(100, 1),
        "3000": normal(3_000, 1),
    }
    curves = fit_groups("tail", groups, edges=GRID, fall_back=True)
    thresholds = [raw_threshold(curves[group], 2) for group in (None, "10", "100", "3000")]
    assert thresholds == sorted(thresholds)
    assert thresholds[1] - thresholds[0] < 0.2
    assert thresholds[3] == pytest.approx(stats.norm(1).isf(0.01), abs=0.1)


@pytest.mark.parametrize("impostor", [draw()[0], draw()[0].round(1), [0.0, 1.0], [0.0] * 500 + [1.0]])
def test_rises_strictly_within_and_beyond_the_cohort(impostor):
    curves = fit_groups("tail", {"a": (impostor, []), "b": draw(1)})
    assert (np.diff(curves["a"].decision(np.linspace(-50, 50, 200_001))) > 0).all()
