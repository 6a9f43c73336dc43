"""An audit of the baseline, whose tables are given as `files` for tasks to read, or as Spark's `frames`.

python -m tests.benchmarks.reading files|frames KEY=TABLE ...
"""

import sys

from fairnorm_spark import audit
from fairnorm_spark.spark.session import get_spark


def main(how, *given):
    spark = get_spark({"driver.memory": "4g"})
    read = spark.read.parquet if how == "frames" else str
    tables = {key: read(table) for key, table in (entry.split("=", 1) for entry in given)}
    audit(**tables, group_by="group", intervals=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
