import math
from dataclasses import asdict
from statistics import geometric_mean, mean

import numpy as np
import pytest

from fairnorm_spark.stats.fairness import auto_epsilon, fairness, werm, worst_to_mean


@pytest.mark.parametrize("seed", range(10))
def test_every_figure_follows_its_formula(seed):
    rng = np.random.default_rng(seed)
    n, alpha, epsilon = int(rng.integers(2, 9)), rng.uniform(), 1e-5
    fmr, fnmr = rng.uniform(1e-5, 1e-2, n), rng.uniform(1e-3, 0.3, n)
    a, b = (max(x) / geometric_mean(x + epsilon) for x in (fmr, fnmr))
    gini = [sum(abs(i - j) for i in x for j in x) / (2 * n * (n - 1) * mean(x)) for x in (fmr, fnmr)]
    expected = {
        "werm": a**alpha * b ** (1 - alpha),
        "fmr_ratio": a,
        "fnmr_ratio": b,
        "delta": b ** (alpha - 1) - a**-alpha,
        "fdr": 1 - alpha * (max(fmr) - min(fmr)) - (1 - alpha) * (max(fnmr) - min(fnmr)),
        "inequity_rate": (max(fmr) / min(fmr)) ** alpha * (max(fnmr) / min(fnmr)) ** (1 - alpha),
        "garbe": alpha * gini[0] + (1 - alpha) * gini[1],
    }
    assert asdict(fairness(fmr, fnmr, alpha, epsilon)) == pytest.approx(expected, rel=1e-10)


def test_meets_the_papers_table_4e():
    assert round(worst_to_mean(np.array([1, 2, 2, 6]) / 3_000, 1e-5), 2) == 2.67
    assert werm(2.6734, 1.1349, 0.5) == pytest.approx(1.7419, abs=1e-4)


def test_epsilon_is_added_to_each_rate_and_shrinks_with_the_fmr():
    assert round(worst_to_mean(np.full(4, 1e-3), 1e-5), 4) == 0.9901
    assert [auto_epsilon(fmr) for fmr in (1e-2, 1e-3, 1e-6)] == pytest.approx([1e-5, 1e-5, 1e-8])


@pytest.mark.parametrize(
    ("fmr", "fnmr"),
    [([0.1], [0.1]), ([0.1, 0.2], [0.1, math.nan]), ([0, 0], [0.1, 0.2]), ([0.1, 0.2], [0, 0])],
)
def test_figures_need_two_groups_and_errors_of_both_kinds(fmr, fnmr):
    figures = fairness(np.array(fmr, float), np.array(fnmr, float), 0.5, 1e-5)
    assert all(map(math.isnan, asdict(figures).values()))


def test_a_group_without_a_rate_stays_out():
    fmr, fnmr = np.array([0.1, 0.2, 0.9]), np.array([0.3, 0.1, math.nan])
    assert fairness(fmr, fnmr, 0.5, 1e-5) == fairness(fmr[:2], fnmr[:2], 0.5, 1e-5)


def test_a_zero_rate_voids_only_the_inequity_rate():
    figures = asdict(fairness(np.array([0, 0.2]), np.array([0.3, 0.1]), 0.5, 1e-5))
    assert [name for name, value in figures.items() if math.isnan(value)] == ["inequity_rate"]
