"""Start Spark's Python workers on this machine from the installed pyspark, and not from Spark's zip of it.

The zip holds no compiled modules, so each worker would spend its first seconds compiling them. A local
session names this module in `spark.python.daemon.module`, and Spark runs it as a program.
"""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


def without_pyspark_archives(path: list[str]) -> list[str]:
    """Return an import path without the zip and jar files that lie inside the installed pyspark package.

    The archives of another Spark, such as one in `SPARK_HOME`, stay, since workers must match their JVM.
    """
    folders = [entry for entry in path if not entry.endswith((".zip", ".jar"))]
    pyspark, py4j = PathFinder.find_spec("pyspark", folders), PathFinder.find_spec("py4j", folders)
    if not (pyspark and pyspark.origin and py4j):
        return path
    package = Path(pyspark.origin).resolve().parent
    return [entry for entry in path if entry in folders or not Path(entry).resolve().is_relative_to(package)]


if __name__ == "__main__":
    sys.path[:] = without_pyspark_archives(sys.path)
    from pyspark.daemon import manager

    manager()
