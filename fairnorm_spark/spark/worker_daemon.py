"""Spark's Python daemon, less two costs that a local session need not pay."""

import gc
import sys
from typing import Any

if __name__ == "__main__":
    # Spark puts its archives first, where nothing is compiled ahead. An installed pyspark loads far faster.
    sys.path.sort(key=lambda entry: entry.endswith((".zip", ".jar")))
    from pyspark import daemon

    run_task = daemon.worker

    def run_task_and_freeze(*arguments: Any) -> Any:
        """Spark collects garbage after every task, and would walk all the loaded modules each time."""
        status = run_task(*arguments)
        gc.collect()
        gc.freeze()
        return status

    daemon.worker = run_task_and_freeze  # type: ignore[assignment]
    daemon.manager()
