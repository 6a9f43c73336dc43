"""Append results to Spark catalog tables, once for each run, and read such tables."""

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.parquet import read_parquet, write_table
from fairnorm_spark.spark.session import get_spark


def append_run(cluster: Cluster, name: str, rows: pa.Table, run_id: str) -> None:
    """Append one run's rows to a Spark catalog table, unless the table has that `run_id` already.

    A table of an older format first gets the newer columns, which are null in its earlier rows.
    """
    spark = cluster.spark
    try:
        frame = read_parquet(spark, write_table(rows, cluster.folder("rows")))
        if spark.catalog.tableExists(name):
            table = spark.table(name)
            if table.where(F.col("run_id") == run_id).take(1):
                return
            new_columns = ", ".join(
                f"{column.name} {column.dataType.simpleString()}"
                for column in frame.schema
                if column.name not in table.columns
            )
            if new_columns:
                spark.sql(f"ALTER TABLE IDENTIFIER(:name) ADD COLUMNS ({new_columns})", args={"name": name})
        frame.write.saveAsTable(name, mode="append")
    except AnalysisException as error:
        raise InputError(f"The table {name} cannot be written: {str(error).splitlines()[0]}") from None


def read_table(spark: SparkSession | None, name: str) -> DataFrame:
    """Open a Spark catalog table, in the given session or else in the one that `get_spark` returns."""
    try:
        table = (spark or get_spark({})).table(name)
        assert table.columns  # Spark Connect looks for the table only now
    except AnalysisException as error:
        raise InputError(f"The table {name} cannot be read: {str(error).splitlines()[0]}") from None
    return table
