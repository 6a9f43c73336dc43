"""`fairnorm protocol`: write out the pairs that a protocol compares."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.pipeline.apply import DONE
from fairnorm_spark.pipeline.case import open_case
from fairnorm_spark.pipeline.run import Journal, SparkSource, start


def run_protocol(config: Config, spark: SparkSource, *, of_cohort: bool) -> int:
    """Write `gallery_id` and `probe_id` to `config.out`, a Parquet folder, and return the number of pairs."""
    (case,) = cases(config)
    journal = Journal()
    with start(config, spark, DONE, [DONE]) as run:
        assert run.output
        comparisons = open_case(run, case, journal)
        compared = comparisons.cohort if of_cohort else comparisons.test
        if compared.scores and not compared.scores.has("gallery_id", "probe_id"):
            raise compared.scores.error("a list of pairs needs its gallery_id and probe_id, which it lacks.")
        listed = compared.population.pairs
        pairs: DataFrame = listed.frame if listed else compared.frame()
        with journal.stage("writing the pairs"):
            rows = run.cluster.materialize(pairs.select(F.col("gallery_id"), F.col("probe_id")), "pairs")
            rows.write.mode("append").parquet(run.output.staging.spark_path)
        written = rows.count()
        (run.output.staging / DONE).write_bytes(b"")
        run.output.commit()
    return written
