import pytest
from pyspark import TaskContext

from fairnorm_spark.engine import regrouping
from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.storage.files import Location


@pytest.mark.parametrize("regroup", [regrouping.by_key, regrouping.by_key_in_bundles])
def test_each_key_arrives_whole_and_consecutive_keys_in_different_tasks(spark, tmp_path, regroup):
    rows = spark.range(0, 30_000, 1, 3).selectExpr("id % 9 - 2 as key", "id")

    def seen(key, table):
        return key, TaskContext.get().partitionId(), sorted(table["id"].to_pylist())

    found = sorted(regroup(Cluster(spark, Location.of(tmp_path)), rows, seen, 7))
    assert found == [(key, key % 7, list(range(key + 2, 30_000, 9))) for key in range(-2, 7)]
