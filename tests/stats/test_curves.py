import math

import bob.measure
import numpy as np
import pytest
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr
from scipy.special import expit

from fairnorm_spark.results.schema import TABLES
from fairnorm_spark.stats.curves import QUANTILES, describe


def described(impostors, genuines, failed=0, output=lambda values: values, llr=lambda values: None):
    impostors, genuines = (np.sort(np.asarray(scores, float)) for scores in (impostors, genuines))
    return describe(impostors, genuines, failed_genuines=failed, output=output, llr=llr)


def scores(seed, gap=3.0, decimals=15, sizes=(3000, 400)):
    random = np.random.default_rng(seed)
    return random.normal(0, 1, sizes[0]).round(decimals), random.normal(gap, 1.5, sizes[1]).round(decimals)


def rows_of(table, pairs):
    return {name: column[table["pairs"] == pairs] for name, column in table.items()}


@pytest.mark.parametrize("gap", [-2, 0, 3, 40])
@pytest.mark.parametrize("decimals", [0, 1, 15])
@pytest.mark.parametrize("llr", [lambda x: 2 * x - 3, lambda x: np.clip(x, -1, 1)])
def test_cllr_agrees_with_llreval(gap, decimals, llr):
    impostors, genuines = scores(1, gap, decimals)
    _, cllr, min_cllr = tarnon_2_eer_cllr_mincllr(llr(genuines), llr(impostors))
    found = described(impostors, genuines, llr=llr).separation
    assert (found["cllr"], found["min_cllr"]) == pytest.approx((cllr, min_cllr), abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("decimals", [0, 1, 15])
def test_eer_agrees_with_bob(seed, decimals):
    impostors, genuines = scores(seed, decimals=decimals, sizes=(3001, 400))
    expected = bob.measure.eer(impostors, genuines)
    assert described(impostors, genuines).separation["eer"] == pytest.approx(expected, abs=1e-15)


def test_eer_of_small_tied_sets_with_failures_agrees_with_brute_force():
    random = np.random.default_rng(0)
    for _ in range(200):
        impostors, genuines = (random.integers(0, 6, random.integers(1, 8)) for _ in range(2))
        failed = int(random.integers(0, 3))
        rates = [
            (np.mean(impostors >= t), (failed + np.sum(genuines < t)) / (failed + len(genuines)))
            for t in range(6, -1, -1)
        ]
        expected = np.mean(min(rates, key=lambda pair: round(abs(pair[0] - pair[1]), 12)))
        assert described(impostors, genuines, failed).separation["eer"] == pytest.approx(expected)


def test_d_prime_and_no_cllr_without_calibration():
    found = described([-1, 1], [3, 9]).separation
    assert found["d_prime"] == pytest.approx(6 / math.sqrt((1 + 9) / 2))
    assert math.isnan(found["cllr"]) and math.isnan(found["min_cllr"])
    assert math.isnan(described([0.1] * 3, [0.7] * 3).separation["d_prime"])


@pytest.mark.parametrize("decimals", [1, 15])
def test_det_points_are_exact_in_the_units_of_a_distance(decimals):
    impostors, genuines = scores(2, decimals=decimals)
    det = described(impostors, genuines, failed=7, output=np.negative).det
    for threshold, fmr, fnmr in zip(*det.values(), strict=True):
        assert fmr == np.mean(-impostors <= threshold)
        assert fnmr == (7 + np.sum(-genuines > threshold)) / 407
    assert (det["fmr"][0], det["fmr"][-1], det["fnmr"][0]) == (1, 0, 7 / 407)


def test_det_is_dense_in_both_tails():
    det = described(*scores(3, sizes=(100_000, 10_000))).det
    assert 80 <= len(det["fmr"]) <= 120
    assert {1, 2, 3} <= set(np.round(det["fmr"] * 100_000)) & set(np.round(det["fnmr"] * 10_000))


@pytest.mark.parametrize("output", [np.positive, np.negative, lambda x: expit(30 * x)])
@pytest.mark.parametrize("gap", [3, 40])
def test_quantiles_and_histograms_agree_with_numpy(output, gap):
    classes = scores(4, gap)
    found = described(*classes, output=output)
    for pairs, values in zip(("impostor", "genuine"), map(output, classes), strict=True):
        assert rows_of(found.quantiles, pairs)["score"] == pytest.approx(np.quantile(values, QUANTILES))
        bins = rows_of(found.histograms, pairs)
        assert (bins["low"] < bins["high"]).all()
        counts, _ = np.histogram(values, np.r_[bins["low"], bins["high"][-1]])
        assert bins["share"] == pytest.approx(counts / len(values))
        assert 0.98 <= bins["share"].sum() <= 1 + 1e-12


def test_outliers_do_not_stretch_a_histogram():
    impostors, _ = scores(5)
    bins = described([*impostors, -1e30, 1e9], []).histograms
    assert (bins["low"][0], bins["high"][-1]) == (impostors.min(), impostors.max())
    assert bins["share"].sum() == pytest.approx(3000 / 3002)


@pytest.mark.parametrize(("values", "step"), [(7, 1), (100, 1), (1000, 1), (100, 0.01)])
def test_rounded_scores_make_no_comb(values, step):
    shares = described(np.repeat(np.arange(values) * step, 3), []).histograms["share"]
    assert len(set(shares[:-1])) == 1 and len(shares) <= 60
    assert shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("values", [[0], [1e100] * 4, [1, 1 - 2**-53], [0, 5e-324, 1e-323], [0] * 999 + [5]])
def test_degenerate_scores_get_proper_bins(values):
    bins = described(values, []).histograms
    assert (bins["low"] < bins["high"]).all()
    assert bins["share"].sum() == pytest.approx(1)


@pytest.mark.parametrize(("impostors", "genuines"), [([], []), ([1, 2], []), ([], [1, 2])])
def test_an_empty_class_leaves_its_figures_undefined(impostors, genuines):
    found = described(impostors, genuines, llr=np.positive)
    assert all(map(math.isnan, found.separation.values()))
    assert np.isnan(found.det["fmr"]).all() == (not impostors)
    assert np.isnan(found.det["fnmr"]).all() == (not genuines)
    for name in ("det", "quantiles", "histograms"):
        table = getattr(found, name)
        assert list(table) == [column for column in TABLES[name].names[4:] if column != "exact"]
        assert len({len(column) for column in table.values()}) == 1
