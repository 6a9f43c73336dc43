"""An audit whose passes over the tiles are cut into a given number of tasks. Prints the driver's time.

python -m tests.benchmarks.many_tasks EMBEDDINGS TASKS
"""

import sys
import time

import numpy as np

from fairnorm_spark import audit
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.session import get_spark


def main(embeddings, tasks):
    usual, planned = Cluster.plan, []

    def plan(cluster, seconds, **options):
        pieces = np.flatnonzero(seconds)
        planned.append(
            np.array_split(pieces, int(tasks)) if len(pieces) >= 4096 else usual(cluster, seconds, **options)
        )
        return planned[-1]

    Cluster.plan = plan
    get_spark({"driver.memory": "4g"})
    started, own = time.process_time(), time.thread_time()
    audit(embeddings=embeddings, group_by="group", block_size=200)
    assert len(planned[-1]) == int(tasks), "the table has too few tiles"
    print(f"driver seconds: {time.process_time() - started:.3f}")
    print(f"main thread: {time.thread_time() - own:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
