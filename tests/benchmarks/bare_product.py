"""The speed limit: a float32 matrix product and nothing else, in one process for each core."""

import multiprocessing
import time

import numpy as np
from threadpoolctl import threadpool_limits

from tests.benchmarks.watching import CORES

_SHAPES = [(512, 512), (1024, 1024), (1024, 2048), (2048, 2048), (1024, 4096), (4096, 4096)]


def _multiply(shape, dimensions, seconds):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((rows, dimensions), np.float32) for rows in shape)
    with threadpool_limits(1):
        scores = left @ right.T
        started, pairs = time.perf_counter(), 0
        while (spent := time.perf_counter() - started) < seconds:
            pairs += np.matmul(left, right.T, out=scores).size
    return pairs / spent


def _start_together(barrier):
    barrier.wait()


def pairs_a_second(dimensions, seconds=10.0):
    """Over all the cores, with the piece shape that is fastest in a short trial."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(CORES + 1)
    with context.Pool(CORES, _start_together, [barrier]) as pool:
        barrier.wait(120)

        def rate(shape, seconds):
            return sum(pool.starmap(_multiply, [(shape, dimensions, seconds)] * CORES, chunksize=1))

        best = max(_SHAPES, key=lambda shape: rate(shape, seconds / 20))
        measured = rate(best, seconds)
    print(
        f"  bare product, {dimensions}-d, pieces of {best[0]} × {best[1]}: {measured:.3g} pairs/s, "
        f"{2e-9 * dimensions * measured:.0f} GFLOP/s",
        flush=True,
    )
    return measured
