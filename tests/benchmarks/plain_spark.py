"""What Spark's own functions do with the same tables. Prints the seconds that follow start-up.

python -m tests.benchmarks.plain_spark JOB [TABLE ...]
"""

import sys
import time

from pyspark.sql import functions as F

from fairnorm_spark.spark.session import get_spark

FMRS = (1e-3, 1e-4, 1e-6)


def _scored(spark, embeddings, pairs):
    samples = spark.read.parquet(embeddings).select("sample_id", "subject_id", "embedding")
    frame = spark.read.parquet(pairs)
    for side in ("gallery", "probe"):
        of_side = samples.toDF(f"{side}_id", f"{side}_subject_id", f"{side}_embedding")
        frame = frame.join(F.broadcast(of_side), f"{side}_id")
    return frame.withColumn("score", F.vector_cosine_similarity("gallery_embedding", "probe_embedding"))


def _thresholds(scores):
    impostors = scores.where(F.col("gallery_subject_id") != F.col("probe_subject_id"))
    return impostors.agg(F.percentile("score", [1 - fmr for fmr in FMRS])).collect()


def _approximate(scores):
    """What a Spark user would write for an audit of the baseline."""
    genuine = F.col("gallery_subject_id") == F.col("probe_subject_id")
    thresholds = scores.where(~genuine).approxQuantile("score", [1 - fmr for fmr in FMRS], 1e-5)
    accepted = [F.count_if(F.col("score") >= threshold) for threshold in thresholds]
    return scores.groupBy("gallery_group", genuine).agg(F.count("*"), *accepted).collect()


JOBS = {
    "approximate": lambda spark, scores: _approximate(spark.read.parquet(scores)),
    "empty": lambda spark: spark.sparkContext.parallelize([0], 1).map(abs).collect(),
    "join": lambda spark, *tables: _scored(spark, *tables).agg(F.sum("score")).collect(),
    "join-percentile": lambda spark, *tables: _thresholds(_scored(spark, *tables)),
    "percentile": lambda spark, scores: _thresholds(spark.read.parquet(scores)),
}


def main(job, *tables):
    # The exact percentile holds every distinct score, and runs out of a 4 GB heap.
    spark = get_spark({"driver.memory": "16g" if job.endswith("percentile") else "4g"})
    for _ in range(2 if job == "join" else 1):
        started = time.perf_counter()
        JOBS[job](spark, *tables)
        print(f"action seconds: {time.perf_counter() - started:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
