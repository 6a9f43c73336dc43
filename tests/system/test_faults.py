"""Drivers that are killed, interrupted, doubled or given damaged files. They share one Connect server."""

import re
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

from tests.system.audits import AUDIT, counts, scratch_in, stage
from tests.system.processes import Process

pytestmark = pytest.mark.system


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def driver(connect, config, out, tmp_path):
    def start(*arguments):
        command = *AUDIT, config, "--methods", "M3", "--out", out, "--json-logs", *arguments
        return Process(*command, cwd=tmp_path, SPARK_REMOTE=connect)

    return start


@pytest.fixture
def expected(connect_audit):
    return {key: row for key, row in counts(connect_audit).items() if key[0] in ("baseline", "M3")}


def visible_files(folder):
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {name: (folder / name).read_bytes() for name in names if not str(name).startswith(".")}


def kill_at(name, process):
    with process:
        process.wait_for(stage(name))
        process.send(signal.SIGKILL)
        process.finish(-signal.SIGKILL)


def test_a_killed_driver_leaves_no_result_and_the_next_run_removes_its_scratch(driver, out, expected):
    kill_at("sampling", driver())
    assert scratch_in(out)
    assert not visible_files(out)

    with driver() as rerun:
        rerun.finish()
    assert counts(out) == expected
    assert not scratch_in(out)


def test_a_driver_killed_while_writing_loses_no_finished_result(driver, out, connect_audit):
    shutil.copytree(connect_audit, out)
    kill_at("writing the report", driver("--overwrite"))
    assert visible_files(out) == visible_files(connect_audit)

    with driver() as rerun:
        assert "holds a finished result" in rerun.finish(2)
    assert visible_files(out) == visible_files(connect_audit)
    assert not scratch_in(out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_driver_removes_its_scratch(driver, out, number):
    with driver() as process:
        process.wait_for(stage("sampling"))
        assert scratch_in(out)
        process.send(number)
        output = process.finish(130)
    assert "interrupted" in output
    assert "Traceback" not in output
    assert not out.exists()


def quotes_an_embedding(text, table):
    """Whether the text has the first three values of any vector in a row, to three decimals."""
    numbers = [round(float(number), 3) for number in re.findall(r"-?\d\.\d{3,}", text)]
    beginnings = {tuple(round(float(value), 3) for value in vector[:3]) for vector in table["embedding"]}
    return not beginnings.isdisjoint(zip(numbers, numbers[1:], numbers[2:], strict=False))


def test_a_second_run_at_one_folder_is_refused_and_the_first_ends_cleanly(driver, out, expected, settings):
    with driver("--set", "spark.hadoop.fs.s3a.secret.key=open-sesame") as first:
        first.wait_for(stage("sampling"))
        first.send(signal.SIGSTOP)
        with driver("--overwrite") as second:
            assert "Another run is writing" in second.finish(2)
        first.send(signal.SIGCONT)
        log = first.finish()
    assert counts(out) == expected
    assert not scratch_in(out)

    written = log + (out / "report.html").read_text() + (out / "manifest.json").read_text()
    assert "open-sesame" not in written
    for key in ("embeddings", "cohort_embeddings"):
        table = pd.read_parquet(settings[key])
        assert quotes_an_embedding(str(table["embedding"].tolist()), table)
        assert not quotes_an_embedding(written, table)


def test_a_truncated_file_is_named(driver, out, settings, tmp_path):
    content, table = Path(settings["embeddings"]).read_bytes(), tmp_path / "table"
    table.mkdir()
    (table / "whole.parquet").write_bytes(content)
    (table / "cut.parquet").write_bytes(content[: len(content) // 2])
    with driver("--embeddings", table) as process:
        output = process.finish(2)
    assert "cut.parquet" in output
    assert "Traceback" not in output
    assert not out.exists()


def test_an_unwritable_folder_is_found_before_spark_starts(config, tmp_path):
    (tmp_path / "file").touch()  # unlike a folder's permissions, this stops root too
    with Process(*AUDIT, config, "--out", tmp_path / "file" / "out", cwd=tmp_path) as process:
        output = process.finish(2)
    assert "cannot be written" in output
    assert "starting Spark" not in output
