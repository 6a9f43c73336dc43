"""Drivers that are killed, or cannot write. They share one Connect server."""

import shutil
import signal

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


def test_an_unwritable_folder_is_found_before_spark_starts(config, tmp_path):
    (tmp_path / "file").touch()  # unlike a folder's permissions, this stops root too
    with Process(*AUDIT, config, "--out", tmp_path / "file" / "out", cwd=tmp_path) as process:
        output = process.finish(2)
    assert "cannot be written" in output
    assert "starting Spark" not in output
