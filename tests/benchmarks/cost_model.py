"""What the cost model of docs/performance.md predicts, beside what audits took."""

import json
import math
import tempfile
from pathlib import Path

from fairnorm_spark.spark.cluster import TASK_SECONDS
from tests.benchmarks.bench import COHORT_SAMPLES

DIMENSIONS = 512
_BY_SAMPLES = ("packing embeddings", "comparing samples with the cohort")
_BY_PAIRS = ("finding thresholds", "counting errors")


def scaled_seconds(audit, pairs):
    """The time for more pairs: each stage grows with the samples, with the pairs, or not at all."""
    growth = pairs / audit.pairs
    by_samples, by_pairs = (sum(audit.stages[name] for name in names) for names in (_BY_SAMPLES, _BY_PAIRS))
    return audit.seconds + by_samples * (math.sqrt(growth) - 1) + by_pairs * (growth - 1)


def shuffled_bytes(samples, listed_pairs=0):
    return 4 * DIMENSIONS * (samples + COHORT_SAMPLES) + 8 * listed_pairs


def main_pass_tasks(pairs):
    return pairs * (1e-9 + 1e-11 * DIMENSIONS) / TASK_SECONDS


def logged(bench, **tables):
    """An audit, and from Spark's event log its shuffled bytes and the tasks of its longest stage."""
    with tempfile.TemporaryDirectory() as folder:
        log = {"enabled": "true", "dir": folder, "compress": "false", "rolling.enabled": "false"}
        audit = bench.audit(**tables, spark={f"eventLog.{key}": value for key, value in log.items()})
        (file,) = Path(folder).glob("local-*")
        events = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    tasks = [event["Task Metrics"] for event in events if event["Event"] == "SparkListenerTaskEnd"]
    stages = [event["Stage Info"] for event in events if event["Event"] == "SparkListenerStageCompleted"]
    longest = max(stages, key=lambda stage: stage["Completion Time"] - stage["Submission Time"])
    shuffled = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks)
    return audit, shuffled, longest["Number of Tasks"]
