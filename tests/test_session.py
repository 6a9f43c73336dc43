import json

import pyspark
import pytest

from fairnorm_spark.cli import main
from fairnorm_spark.errors import InputError
from fairnorm_spark.spark.session import _check_java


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
