"""The time that a loaded model takes to normalize one score: `python -m tests.benchmarks.service`."""

import timeit
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from fairnorm_spark import load_model
from tests.methods.models import PER_GROUP, build

CALLS, REPEATS = 100, 31


def main():
    print(f"{'µs for one pair':16}{'best':>8}{'median':>8}")
    for name in PER_GROUP:
        with TemporaryDirectory() as folder:
            build(name).save(folder)
            call = partial(load_model(folder).normalize, 0.42, "female")
        times = [1e6 * total / CALLS for total in timeit.repeat(call, number=CALLS, repeat=REPEATS)]
        print(f"{name:16}{min(times):8.1f}{median(times):8.1f}")


if __name__ == "__main__":
    main()
