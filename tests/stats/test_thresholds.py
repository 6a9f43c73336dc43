"""The threshold rule, in memory and by the search over chunks, against bob.measure."""

import math
from functools import reduce
from operator import add

import numpy as np
import pytest
from bob.measure import far_threshold

from fairnorm_spark.stats import bracket
from fairnorm_spark.stats.bracket import BracketCounts, SampledRanks, Search
from fairnorm_spark.stats.float_order import from_order, to_order
from fairnorm_spark.stats.threshold import allowed_false_matches, fmr_threshold

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SCORES = {
    "normal": lambda rng, n: rng.normal(0.1, 0.2, n),
    "rounded": lambda rng, n: rng.normal(0, 0.2, n).round(1),
    "constant": lambda rng, n: np.full(n, 0.25),
    "saturated": lambda rng, n: np.minimum(rng.normal(0, 1, n), 1.0),
    "adjacent floats": lambda rng, n: 1 + rng.integers(0, 200, n) * 2.0**-52,
    "subnormal": lambda rng, n: rng.integers(-300, 300, n) * 5e-324,
    "any size": lambda rng, n: rng.choice([-1, 1], n) * 10.0 ** rng.uniform(-300, 250, n),
    "outlier": lambda rng, n: np.append(rng.normal(0, 1e-9, n - 1), 1e100),
}
LADDERS = {
    "sample": lambda rng, scores: rng.choice(scores, 200),
    "empty": lambda rng, scores: scores[:0],
    "one rung": lambda rng, scores: scores[:1],
    "too high": lambda rng, scores: scores.max() + np.abs(scores).max() * rng.uniform(1, 2, 200),
    "too low": lambda rng, scores: scores.min() - np.abs(scores).max() * rng.uniform(1, 2, 200),
    "unrelated": lambda rng, scores: rng.normal(0, 1, 200),
}
MAX_PASSES = 40


def problem(kind, rng):
    count = int(rng.choice([2, 7, 100, 3_000]))
    targets = [10 ** rng.uniform(-4, 0), rng.integers(1, count) / count, 0.1, 0.999]
    return SCORES[kind](rng, count), float(rng.choice(targets))


def bob_threshold(scores, target):
    threshold = far_threshold(scores, scores[:1], target)
    if threshold == scores.max() == threshold + 1 and np.mean(scores >= threshold) > target:
        return math.nextafter(threshold, math.inf)  # bob steps towards `score + 1`, which a huge score equals
    return threshold


def search(scores, target, sample, rng, *, rough):
    ladder = SampledRanks.of(sample, np.full(len(sample), len(scores) / max(len(sample), 1)))
    state = Search(ladder, target * len(scores), rough=rough, neighbours=bool(rng.integers(2)))
    for _ in range(MAX_PASSES):
        noise = 0 if state.bracket.exact else rng.choice([1e-7, 0.1])
        seen = scores * (1 + rng.normal(0, noise, len(scores)))
        chunks = np.split(rng.permutation(seen), np.sort(rng.integers(0, len(seen), 3)))
        tally = reduce(add, (BracketCounts.of(state.bracket, chunk) for chunk in chunks))
        state.update(tally, allowed_false_matches(len(scores), target), len(scores))
        if state.found:
            return state.found
    pytest.fail("the search did not end")


@pytest.mark.parametrize("kind", SCORES)
def test_the_rule_is_bobs(kind):
    rng = np.random.default_rng(0)
    for _ in range(100):
        scores, target = problem(kind, rng)
        assert fmr_threshold(scores, target) == bob_threshold(scores, target)


@pytest.mark.parametrize("max_listed", [1, 8, 200_000])
@pytest.mark.parametrize("kind", SCORES)
def test_the_search_ends_on_bobs_threshold_whatever_the_sample(kind, max_listed, monkeypatch):
    monkeypatch.setattr(bracket, "MAX_LISTED", max_listed)
    rng = np.random.default_rng(max_listed)
    for name, ladder in LADDERS.items():
        for rough in (False, True) * 4:
            scores, target = problem(kind, rng)
            found = search(scores, target, ladder(rng, scores), rng, rough=rough)
            assert found.threshold == bob_threshold(scores, target), name
            assert found.false_matches == np.sum(scores >= found.threshold)
            assert found.rejected == scores[scores < found.threshold].max(initial=-np.inf)
            assert found.looser <= found.threshold <= found.stricter


@pytest.mark.parametrize("ladder", LADDERS)
def test_a_target_of_one_accepts_from_the_lowest_score(ladder):
    rng = np.random.default_rng(1)
    scores = rng.normal(size=500)
    found = search(scores, 1.0, LADDERS[ladder](rng, scores), rng, rough=True)
    assert found.threshold == fmr_threshold(scores, 1.0) == scores.min()
    assert found.false_matches == 500


def test_a_target_that_a_count_meets_exactly_allows_that_count():
    for impostors in (100, 3_000, 10**12):
        for count in range(1, 100):
            assert allowed_false_matches(impostors, count / impostors) == count
            assert allowed_false_matches(impostors, math.nextafter(count / impostors, 0)) == count - 1


def test_neighbouring_floats_are_neighbouring_integers():
    values = np.array([-1e300, -1.0, -5e-324, 0.0, 5e-324, 1.0, 1e300])
    assert (from_order(to_order(values)) == values).all()
    assert (from_order(to_order(values) + 1) == np.nextafter(values, np.inf)).all()
