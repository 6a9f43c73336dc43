"""Start Spark's Python workers on this machine from the installed pyspark, and not from Spark's zip of it.

The zip holds no compiled modules, so each worker would spend its first seconds compiling them. A local
session names this module in `spark.python.daemon.module`, and Spark runs it as a program.
"""

import sys
from importlib.machinery import PathFinder


def without_spark_archives(path: list[str]) -> list[str]:
    """Return an import path without Spark's own archives, or unchanged if pyspark is found only in them."""
    rest = [entry for entry in path if not entry.endswith((".jar", "pyspark.zip", "-src.zip"))]
    return rest if all(PathFinder.find_spec(name, rest) for name in ("pyspark", "py4j")) else path


if __name__ == "__main__":
    sys.path[:] = without_spark_archives(sys.path)
    from pyspark.daemon import manager

    manager()
