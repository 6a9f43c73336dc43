import json
import os
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pyspark
import pytest

from fairnorm_spark.cli import main
from fairnorm_spark.errors import InputError
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.daemon import without_pyspark_archives
from fairnorm_spark.spark.session import _check_java, _session_settings, get_spark


def test_a_missing_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(
        InputError, match=r"Spark needs Java, and there is none in JAVA_HOME .* Install Java 17"
    ):
        _check_java()


@pytest.mark.parametrize(
    ("spark", "supported"),
    [
        ("3.5.0", {"1.8.0_402", "11.0.2", "17.0.15"}),
        ("4.1.1", {"17.0.15", "21"}),
        ("4.2.0.dev1", {"17.0.15", "21", "25.0.3"}),
    ],
)
def test_java_must_be_one_that_the_installed_spark_supports(tmp_path, monkeypatch, spark, supported):
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.touch(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setattr(pyspark, "__version__", spark)
    for version in ("1.8.0_402", "11.0.2", "17.0.15", "21", "24.0.1", "25.0.3", "26-ea", "none"):
        java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        if version in supported:
            _check_java()
        else:
            with pytest.raises(InputError, match=f"Spark {spark} needs Java"):
                _check_java()


@pytest.mark.parametrize("missing", ["grpc", "pyspark.sql.connect.session"])
def test_connect_without_its_packages_names_the_extra(monkeypatch, missing):
    monkeypatch.setenv("SPARK_REMOTE", "sc://127.0.0.1:1")
    monkeypatch.setattr("pyspark.sql.SparkSession", None)  # nothing may be contacted
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(InputError, match=r"pip install 'fairnorm-spark\[connect\]'"):
        get_spark()
    assert '\nconnect = ["pyspark[connect]' in (Path(__file__).parents[1] / "pyproject.toml").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    ("master", "slots"),
    [("local", 1), ("local[3]", 3), ("local[3,4]", 3), ("local[*]", 7), ("local[*, 4]", 7), ("yarn", 16)],
)
def test_the_cores_of_each_kind_of_master(monkeypatch, master, slots):
    monkeypatch.setattr(os, "cpu_count", lambda: 7)
    session = SimpleNamespace(conf={"spark.master": master, "spark.sql.shuffle.partitions": "16"})
    assert Cluster(session, scratch=None).slots == slots


def test_a_local_spark_spills_in_private_and_writes_tables_with_the_usual_modes(spark, tmp_path):
    shuffled = spark.range(10).repartition(2)
    shuffled.collect()  # its shuffle files stay for as long as the frame does
    shuffled.write.parquet(f"file://{tmp_path}/table")
    # Spark tells its Python workers where it keeps shuffle and spill files.
    spills = (
        spark.sparkContext.parallelize([0], 1)
        .map(lambda _: os.environ["SPARK_LOCAL_DIRS"])
        .first()
        .split(",")
    )
    assert any(file.is_file() for folder in spills for file in Path(folder).rglob("shuffle_*"))
    assert {stat.S_IMODE(Path(folder).stat().st_mode) for folder in spills} == {0o700}
    assert stat.S_IMODE((tmp_path / "table").stat().st_mode) == 0o755
    assert {stat.S_IMODE(part.stat().st_mode) for part in tmp_path.glob("table/part-*")} == {0o644}


def test_the_log_file_gets_json_lines_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FAIRNORM_LOG_FILE", str(tmp_path / "log"))
    for _ in range(2):
        with pytest.raises(SystemExit, match="2"):
            main(["report", str(tmp_path)])
    first, second = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (first.keys(), first["level"]) == ({"time", "level", "message"}, "error")
    assert capsys.readouterr().err == f"error: {second['message']}\n" * 2


def test_a_log_file_that_cannot_be_written_stops_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FAIRNORM_LOG_FILE", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        main(["report", str(tmp_path)])
    assert capsys.readouterr().err.startswith(f"error: FAIRNORM_LOG_FILE: {tmp_path} cannot be written")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"master": "local[4]"}, True),
        ({"master": "local-cluster[2,1,1024]"}, False),
        ({"master": "yarn"}, False),
        ({"executorEnv": {"PYTHONPATH": "elsewhere"}}, False),
    ],
)
def test_only_workers_that_surely_have_the_package_start_from_it(settings, expected):
    assert ("spark.python.daemon.module" in _session_settings(settings)) == expected


def test_workers_skip_only_the_archives_of_the_installed_pyspark(tmp_path):
    site = tmp_path / "site"
    inside = [str(site / "pyspark/python/lib/pyspark.zip"), str(site / "pyspark/jars/spark-core.jar")]
    others = [str(tmp_path / "spark-home/python/lib/pyspark.zip"), str(tmp_path / "job.zip"), str(site)]
    for package in ("pyspark", "py4j"):
        (site / package).mkdir(parents=True)
        (site / package / "__init__.py").touch()
    assert without_pyspark_archives(inside + others) == others
    assert without_pyspark_archives(inside) == inside  # there is no other pyspark to import


@pytest.mark.on_spark
def test_local_workers_import_the_drivers_pyspark(spark):
    def where(batches):
        import pyarrow as pa
        import pyspark

        for _ in batches:
            yield pa.record_batch([[pyspark.__file__]], names=["file"])

    (row,) = spark.range(1, numPartitions=1).mapInArrow(where, "file string").collect()
    assert row.file == pyspark.__file__
