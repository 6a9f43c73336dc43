from itertools import product

from pyspark.sql import types as T

from fairnorm_spark.labels import canonical, is_missing
from fairnorm_spark.spark.columns import _label_sql

PARTS = ["", "a", "Z9", "NaN", "null", "<NA>", "17", ".0", "+", "-", "_", " ", "\n", "\u00a0", "\u2028", "é"]


def test_spark_cleans_every_label_as_python_does(spark):
    labels = sorted({"".join(parts) for parts in product(PARTS, repeat=3)})
    frame = spark.createDataFrame([(label,) for label in [*labels, None]], "c0 string")
    cleaned = dict(frame.selectExpr("c0", _label_sql("c0", T.StringType())).collect())
    expected = {label: None if is_missing(canonical(label)) else canonical(label) for label in labels}
    assert cleaned == expected | {None: None}
