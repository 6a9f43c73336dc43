"""How often `compare` and the recommendation speak up in simulated audits, and the speed of `describe`.

python -m tests.benchmarks.verdicts [--runs 40]
"""

import argparse
import time
import timeit
from dataclasses import replace
from functools import partial

import numpy as np

from fairnorm_spark.stats.curves import describe
from fairnorm_spark.verdict.compare import compare
from fairnorm_spark.verdict.recommendation import recommend
from tests.verdict.audits import FEW_ERRORS, MANY_ERRORS, simulated


def decisions(scenario, runs):
    fair = [simulated(scenario, seed) for seed in range(runs)]
    for gap in (1, 2, 4):
        changed = replace(scenario, gap=gap)
        first = fair if gap == 1 else [simulated(changed, 2 * runs + seed) for seed in range(runs)]
        second = [simulated(changed, runs + seed) for seed in range(runs)]
        alarms = [compare(old, new).exit_status == 3 for old, new in zip(fair, second, strict=True)]
        advised = [
            recommend([one.summary, two.summary], one.groups)["method"] is not None
            for one, two in zip(first, second, strict=True)
        ]
        print(f"{scenario.name}, FMR gap {gap}: worse {np.mean(alarms):.0%}, advised {np.mean(advised):.0%}")


def speed():
    random = np.random.default_rng(0)
    classes = np.sort(random.normal(0, 1, 1_000_000)), np.sort(random.normal(4, 1, 100_000))
    for name, llr in {"uncalibrated": lambda values: None, "calibrated": np.positive}.items():
        call = partial(describe, *classes, failed_genuines=0, output=np.positive, llr=llr)
        seconds = timeit.timeit(call, timer=time.process_time, number=20) / 20
        print(f"describe, {name}: {1000 * seconds:.0f} ms of one core")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    runs = parser.parse_args().runs
    speed()
    for scenario in (FEW_ERRORS, MANY_ERRORS):
        decisions(scenario, runs)
