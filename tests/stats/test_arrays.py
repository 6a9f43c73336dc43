import numpy as np
import pytest

from fairnorm_spark.stats.arrays import distinct, order_of_hashes


@pytest.mark.parametrize(("count", "limit"), [(0, 0), (0, 5), (1, 1), (300, 100), (300, 600), (300, 2**40)])
def test_distinct_codes_whether_dense_or_sparse(count, limit):
    codes = np.random.default_rng(0).integers(max(limit, 1), size=count)
    used, places = distinct(codes, limit)
    assert used.tolist() == sorted(set(codes.tolist()))
    assert used[places].tolist() == codes.tolist()


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
@pytest.mark.parametrize("kind", ["random", "repeated", "alike but for their low bits"])
def test_hashes_are_ordered_as_by_a_stable_sort(count, kind):
    rng = np.random.default_rng(count)
    hashes = rng.integers(-(2**63), 2**63, count)
    if kind != "random":
        hashes = rng.choice(hashes[:50], count) ^ rng.integers(1 if kind == "repeated" else 9, size=count)
    expected = np.argsort(hashes, kind="stable")
    order, repeats = order_of_hashes(hashes)
    assert np.array_equal(order, expected)
    assert np.array_equal(repeats, expected[1:][np.diff(hashes[expected]) == 0])
