"""Results appended to catalog tables, once for each run."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

from fairnorm_spark.engine.cluster import Cluster, literal_path
from fairnorm_spark.errors import InputError


def append_run(cluster: Cluster, name: str, rows: pa.Table, run_id: str) -> None:
    """Append rows that all have this `run_id`, unless the table has the run already."""
    spark, file = cluster.spark, cluster.folder("catalog") / "rows.parquet"
    with file.create() as stream:
        pq.write_table(rows, stream, coerce_timestamps="us", allow_truncated_timestamps=True)
    try:
        if spark.catalog.tableExists(name) and spark.table(name).where(F.col("run_id") == run_id).take(1):
            return
        spark.read.parquet(literal_path(file.spark_path)).write.saveAsTable(name, mode="append")
    except AnalysisException as error:
        raise InputError(f"The table {name} cannot be written: {str(error).splitlines()[0]}") from None
