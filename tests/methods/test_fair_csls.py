"""The fit of `fair-csls`, judged on people that it has not seen."""

from functools import cache

import numpy as np
import pytest

from fairnorm_spark.methods import fair_csls
from fairnorm_spark.methods.base import UnfitError
from fairnorm_spark.methods.fair_csls import GroupOffsets, fit_offsets
from fairnorm_spark.stats.similarity import prepared, score_matrix

FMR = 1e-2
LENGTH = 32


def people(sizes, pulls, seed, each=2, noise=0.8):
    """Vectors, subjects and groups. A group's pull towards an axis of its own raises its scores."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    identities = rng.standard_normal((len(groups), LENGTH))
    identities[np.arange(len(groups)), groups % LENGTH] += np.asarray(pulls)[groups]
    subjects = np.repeat(np.arange(len(groups)), each)
    vectors = identities[subjects] + noise * rng.standard_normal((len(subjects), LENGTH))
    return prepared("cosine", vectors), subjects, groups[subjects]


def neighbours(vectors, cohort, left_out=False, similarity="cosine"):
    scores = np.where(left_out, -np.inf, score_matrix(similarity, vectors, cohort))
    return np.sort(scores)[:, -10:].mean(axis=1)


def fit(vectors, subjects, groups, probes=None, similarity="cosine", seed=0):
    near = neighbours(vectors, vectors, subjects[:, None] == subjects, similarity)
    return fit_offsets(similarity, vectors, near, subjects, groups, probes, fit_fmr=FMR, alpha=0.5, seed=seed)


def rates(offsets, vectors, subjects, groups):
    """The highest of the groups' FMRs over the lowest, and the TMR."""
    scores = vectors @ vectors.T - (offsets[:, None] + offsets) / 2
    same = subjects[:, None] == subjects
    impostor = ~same & (groups[:, None] == groups)
    accepted = scores >= np.quantile(scores[impostor], 1 - FMR)
    fmrs = [accepted[groups == group][impostor[groups == group]].mean() for group in np.unique(groups)]
    return max(fmrs) / min(fmrs), accepted[np.triu(same, 1)].mean()


def assert_same(one, other, scale=1.0):
    assert one.weight == other.weight
    np.testing.assert_allclose(one.offsets * scale, other.offsets, rtol=1e-6)


@pytest.fixture(autouse=True)
def few_pairs(monkeypatch):
    """Thin the pairs of these small cohorts as those of a large one are thinned."""
    monkeypatch.setattr(fair_csls, "KEPT_PAIRS", 10_000)


@cache
def biased(seed):
    return people([300, 150, 100], [2.5, 3.5, 5], seed)


@pytest.mark.parametrize("roles", [False, True])
def test_evens_out_the_fmrs_of_other_people(roles):
    cohort, test = biased(0), biased(1)
    fitted = fit(*cohort, probes=np.arange(len(cohort[0])) % 2 == 1 if roles else None)
    near = neighbours(test[0], cohort[0])
    before, after = rates(0 * near, *test), rates(fitted.weight * near + fitted.of(test[0]), *test)
    assert before[0] > 8
    assert after[0] < 2 < rates(fitted.weight * near, *test)[0]
    assert after[1] > before[1]


def test_weighs_neighbours_where_some_people_resemble_many():
    vectors, subjects, groups = people([400, 100], [0, 6], seed=0, noise=1.0)
    fitted = fit(vectors, subjects, 0 * groups)
    assert fitted.weight >= 0.5
    assert fitted.offsets.tolist() == [0]


def test_leaves_the_weight_at_zero_where_neighbours_are_noise():
    vectors, subjects, groups = people([300], [0], seed=0)
    noise = np.random.default_rng(0).normal(0.45, 0.2, len(vectors))
    fitted = fit_offsets("cosine", vectors, noise, subjects, groups, None, fit_fmr=FMR, alpha=0.5, seed=0)
    assert fitted.weight == 0


def test_gaps_that_are_noise_get_little_or_no_offset(monkeypatch):
    monkeypatch.setattr(fair_csls, "WEIGHTS", (0.0,))
    # With six samples each, pairs taken as independent would show a gap every time.
    cohorts = [people([25] * 4, [4] * 4, seed, each=6, noise=0.4) for seed in range(6)]
    shrunk = [np.ptp(fit(*cohort).offsets) for cohort in cohorts]
    monkeypatch.setattr(fair_csls, "_shrunk", lambda gaps, _: (gaps - gaps.mean(), np.ones(len(gaps))))
    whole = [np.ptp(fit(*cohort).offsets) for cohort in cohorts]
    assert sum(shrunk) < 0.6 * sum(whole)
    assert 0 in shrunk


def test_a_pair_is_not_its_own_neighbour():
    vectors, subjects, _ = people([60], [0], seed=0, each=1)
    rows = np.arange(60)
    near = neighbours(vectors, vectors, np.eye(60, dtype=bool))
    cohort = fair_csls._Cohort("cosine", vectors, near, subjects, None, rows, 10)
    pairs, _ = cohort.pairs(rows, FMR, np.random.default_rng(0))
    both = (rows == pairs.first[:, None]) | (rows == pairs.second[:, None])
    expected = sum(neighbours(vectors[side], vectors, both) for side in (pairs.first, pairs.second)) / 2
    assert len(expected) == 60 * 59 // 2
    np.testing.assert_allclose(pairs.neighbours, expected)


def test_one_subject_with_hundreds_of_samples_does_not_rule(monkeypatch):
    monkeypatch.setattr(fair_csls, "WEIGHTS", (0.0,))  # offsets under different weights do not compare
    vectors, subjects, groups = people([150, 150], [3, 5], seed=0)
    # A face that resembles nobody, whose pairs would make up most of its group's and lower its FMR.
    odd = prepared("cosine", np.random.default_rng(0).normal(0, 0.1, (500, LENGTH)) - np.eye(LENGTH)[1])
    alone = fit(vectors, subjects, groups)
    crowded = fit(np.r_[vectors, odd], np.r_[subjects, [-7] * 500], np.r_[groups, [1] * 500])
    np.testing.assert_allclose(crowded.offsets, alone.offsets, rtol=0.25)


@pytest.mark.parametrize(("similarity", "scale"), [("euclidean", 1024.0), ("dot", 1024.0**2)])
def test_offsets_follow_the_scale_of_the_scores(similarity, scale):
    vectors, *labels = people([80, 60], [2, 6], seed=0)
    small, large = (fit(each, *labels, similarity=similarity) for each in (vectors, 1024 * vectors))
    assert small.offsets[1] > small.offsets[0]
    assert_same(small, large, scale)
    np.testing.assert_allclose(small.of(vectors) * scale, large.of(1024 * vectors), rtol=1e-6)


def test_a_seed_gives_one_fit():
    cohort = people([80, 60], [2, 6], seed=0)
    first, again, other = (fit(*cohort, seed=seed).of(cohort[0]) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_equal_rows_get_equal_offsets_wherever_they_stand():
    rng = np.random.default_rng(0)
    model = GroupOffsets(1.0, rng.normal(size=(LENGTH, 37)), rng.normal(size=37), rng.normal(size=37))
    vectors = rng.normal(size=(401, LENGTH))
    whole = model.of(vectors)
    assert np.array_equal(whole[::-1], model.of(vectors[::-1].copy()))
    assert whole[-3:].tolist() == [model.of(row[None])[0] for row in vectors[-3:]]
    odds = np.exp(vectors @ model.coefficients + model.intercepts)
    np.testing.assert_allclose(whole, odds @ model.offsets / odds.sum(axis=1))


def test_tiny_and_empty_groups_do_not_disturb_the_others():
    vectors, subjects, groups = people([120, 80, 0, *[1, 2] * 40], [2, 6, *[0] * 81], seed=0)
    fitted = fit(vectors, subjects, groups)
    assert fitted.offsets.shape == (83,)
    assert np.abs(fitted.offsets[2:]).max() < (fitted.offsets[1] - fitted.offsets[0]) / 4


def test_without_genuine_pairs_takes_the_middle_weight():
    fitted = fit(*people([150, 150], [2, 6], seed=0, each=1))
    assert fitted.weight == 0.5
    assert fitted.offsets[1] > fitted.offsets[0]


@pytest.mark.parametrize("count", [2, 40])
def test_identical_vectors_get_no_offset(count):
    vectors, subjects = np.tile(np.eye(4)[0], (2 * count, 1)), np.arange(2 * count) // 2
    groups = subjects * 2 // max(count, 4)
    fitted = fit_offsets(
        "dot", vectors, vectors[:, 0], subjects, groups, None, fit_fmr=FMR, alpha=0.5, seed=0
    )
    np.testing.assert_allclose(fitted.of(vectors), 0, atol=1e-12)


def test_says_why_a_cohort_cannot_be_fitted(monkeypatch):
    vectors, subjects, groups = people([20], [0], seed=0)
    with pytest.raises(UnfitError, match="no impostor pairs"):
        fit(vectors, subjects, subjects)
    with pytest.raises(UnfitError, match="no impostor pairs"):
        fit(vectors, subjects, groups, probes=np.ones(40, bool))
    with pytest.raises(UnfitError, match="no neighbour"):
        fit(vectors, 0 * subjects, groups)
    monkeypatch.setattr(fair_csls, "MAX_GROUPS", 9)
    with pytest.raises(UnfitError, match="has 10 groups"):
        fit(vectors, subjects, subjects // 2)
