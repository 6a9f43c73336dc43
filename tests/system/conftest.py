import sys

import pytest
import yaml

from fairnorm_spark.methods.registry import METHODS
from tests.system.audits import AUDIT, write_population
from tests.system.processes import SPARK_BIN, Process, conf, free_port, run


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return {
        "embeddings": write_population(folder / "test.parquet", cohort=False),
        "cohort_embeddings": write_population(folder / "cohort.parquet", cohort=True),
        "group_by": "group",
        "methods": list(METHODS),
        "fmr": [1e-2, 1e-3],
        "fsn_clusters": 4,
        "asnorm_top": 20,
        "block_size": 128,  # several blocks for each group, so that every pass has several tasks
    }


@pytest.fixture(scope="session")
def config(settings, tmp_path_factory):
    file = tmp_path_factory.mktemp("config") / "audit.yaml"
    file.write_text(yaml.safe_dump(settings))
    return file


@pytest.fixture(scope="session")
def connect(tmp_path_factory):
    """The address of a Spark Connect server."""
    port = free_port()
    options = {
        "connect.grpc.binding.address": "127.0.0.1",
        "connect.grpc.binding.port": port,
        "driver.host": "127.0.0.1",
        "sql.shuffle.partitions": 2,
        "ui.enabled": "false",
    }
    with Process(
        SPARK_BIN / "spark-submit",
        *("--master", "local[2]", *conf(options)),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        cwd=tmp_path_factory.mktemp("connect"),
        SPARK_HOME=SPARK_BIN.parent,
        PYSPARK_PYTHON=sys.executable,
    ) as server:
        server.wait_for("Spark Connect server started")
        yield f"sc://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def connect_audit(connect, config, tmp_path_factory):
    """The output folder of the audit through Connect, which all other runs must agree with."""
    folder = tmp_path_factory.mktemp("connect-audit")
    run(*AUDIT, config, "--out", "out", cwd=folder, SPARK_REMOTE=connect)
    return folder / "out"
