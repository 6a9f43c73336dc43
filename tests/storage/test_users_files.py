"""No command deletes, replaces or spoils a file of the user's. All of this is settled before Spark starts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyarrow import fs

from fairnorm_spark import load_model
from fairnorm_spark.cli import main
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError
from fairnorm_spark.pipeline.folders import claimed_folders
from fairnorm_spark.storage import leases
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.output import LEDGER
from tests.storage.test_output import put

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
EMBEDDINGS = FORMAT_1 / "embeddings.parquet"
MODELS = FORMAT_1 / "audit/models/system/group"
MANIFEST, TABLE = "manifest.json", "_SUCCESS"


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setattr("fairnorm_spark.cli.terminal.Terminal.spark", lambda *_, **__: pytest.fail("Spark"))
    return folder


@pytest.fixture(autouse=True)
def short_page(monkeypatch):
    """The report is slow to draw, and here it only matters where its file goes."""
    monkeypatch.setattr("fairnorm_spark.report.page.render", lambda result: "page")


@pytest.fixture
def audit(tmp_path):
    return shutil.copytree(FORMAT_1 / "audit", tmp_path / "audit")


def contents(folder):
    return {f.relative_to(folder).as_posix(): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def claimed(out, marker=MANIFEST, **settings):
    config = resolve(None, {"embeddings": EMBEDDINGS, "out": out, "overwrite": True} | settings)
    return claimed_folders(config, marker, [marker, "report.html"])


def replace(out, marker=MANIFEST, files=(), **settings):
    with claimed(out, marker, **settings) as (output, _):
        put(Path(output.staging.path), dict.fromkeys([marker, *files], "new"))
        output.commit()


def assert_refused(folder, message, out=None, marker=MANIFEST, **settings):
    before = contents(folder)
    with pytest.raises(InputError, match=message), claimed(out or folder, marker, **settings):
        pytest.fail("the work began")
    assert contents(folder) == before


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        main([str(argument) for argument in arguments])
    return capsys.readouterr().err


@pytest.mark.parametrize("marker", [MANIFEST, "model.json"])
@pytest.mark.parametrize("more", [{}, {"format_version": 1, "versions": {"tool": "1"}, "checksum": "x"}])
def test_another_tools_list_of_files_proves_nothing(tmp_path, marker, more):
    put(tmp_path, {"thesis.txt": "mine", marker: json.dumps({"files": ["thesis.txt"]} | more)})
    assert_refused(tmp_path, "did not write", marker=marker)


@pytest.mark.parametrize("ledger", ["kept", "lost", "damaged"])
def test_a_folder_of_format_1_is_replaced_whole(audit, ledger):
    if ledger == "lost":
        (audit / LEDGER).unlink()
    if ledger == "damaged":
        (audit / LEDGER).write_text("[")
    put(audit, {"thesis.txt": "mine"})
    replace(audit)
    assert contents(audit).keys() == {MANIFEST, LEDGER, "thesis.txt"}


def test_a_model_with_no_ledger_is_replaced_whole(tmp_path):
    model = shutil.copytree(MODELS / "M1.1", tmp_path / "model")
    load_model(MODELS / "M3").save(model, overwrite=True)
    assert contents(model).keys() == {"model.json", LEDGER}


@pytest.mark.parametrize("checksums", [True, False])
def test_a_ledger_that_outlived_its_result_gives_no_right_to_files_of_the_same_names(audit, checksums):
    if checksums:
        replace(audit, files=["report.html"])
    put(audit, {MANIFEST: "{ }", "report.html": "own"})
    assert_refused(audit, "'manifest.json', 'report.html', which fairnorm did not write")


@pytest.mark.parametrize("name", ["mine.parquet", "day=1/part-0.parquet", "_delta_log/0.json"])
@pytest.mark.parametrize("earlier", [True, False])
def test_a_table_is_never_mixed_with_other_files(tmp_path, name, earlier):
    put(tmp_path, {".DS_Store": ""})
    if earlier:
        replace(tmp_path, TABLE, ["part-0.parquet"])
    put(tmp_path, {name: "mine"})
    assert_refused(tmp_path, name, marker=TABLE)


def test_a_file_that_joins_a_table_during_the_run_stops_it(tmp_path):
    with pytest.raises(InputError, match=r"mine\.parquet"), claimed(tmp_path, TABLE) as (output, _):
        put(tmp_path, {"mine.parquet": "mine"})
        output.commit()


def test_written_scores_are_never_mixed_with_other_files(tmp_path):
    put(tmp_path, {"scores/mine.parquet": "mine"})
    assert_refused(tmp_path, "scores/mine.parquet", write_scores=True)
    replace(tmp_path)


@pytest.mark.parametrize("key", ["out", "scratch", "history"])
@pytest.mark.parametrize(
    "spelling", ["{}/in put/x", "{}/link/x", "{}/deep/../x", "file://{}/in%20put/x", "{}/link"]
)
def test_nothing_is_written_inside_an_input(tmp_path, key, spelling):
    put(tmp_path, {"in put/day=1/part.parquet": "mine"})
    (tmp_path / "link").symlink_to(tmp_path / "in put")
    (tmp_path / "deep").symlink_to(tmp_path / "in put/day=1")
    places = {"out": tmp_path / "in put 2", key: spelling.format(tmp_path)}
    assert_refused(tmp_path, "an input", embeddings=tmp_path / "in put", **places)
    assert [path.name for path in (tmp_path / "in put").iterdir()] == ["day=1"]


def test_a_result_is_not_written_inside_its_history(tmp_path):
    assert_refused(tmp_path, "lies inside", tmp_path / "today", history=tmp_path)


@pytest.mark.parametrize("way", ["folder", "file", "link", "links in a folder", "DataFrame"])
def test_an_input_that_the_run_would_delete_is_refused(audit, tmp_path, way):
    file = next(audit.glob("scores/*/*/*/*.parquet"))
    (tmp_path / "links").mkdir()
    (tmp_path / "links/part.parquet").symlink_to(file)
    scores = {
        "folder": audit / "scores",
        "file": file.as_uri(),
        "link": tmp_path / "links/part.parquet",
        "links in a folder": tmp_path / "links",
        "DataFrame": {"frame": SimpleNamespace(inputFiles=lambda: [file.as_uri()])},
    }
    assert_refused(audit, "is an input, and part of the result", embeddings=None, scores=scores[way])


def test_an_input_may_lie_beside_the_result(audit):
    replace(audit, embeddings=shutil.copy(EMBEDDINGS, audit))
    assert contents(audit).keys() == {MANIFEST, LEDGER, EMBEDDINGS.name}


def test_the_other_commands_keep_out_of_their_inputs(audit, capsys):
    before, model = contents(audit), audit / "models/system/group/M3"
    for command in (
        ("apply", "--model", model, "--scores", EMBEDDINGS, "--out", model / "new"),
        ("import", audit / "scores", "--out", audit / "scores/all.parquet"),
        ("export", audit, "--out", audit / "scores/bob.csv"),
        ("export", audit, "--out", audit / "summary.parquet"),
    ):
        assert "an input" in refusal(capsys, *command, "--overwrite")
    assert contents(audit) == before


def test_exported_tables_go_with_their_result(audit):
    for formats in ("csv", "csv,latex"):
        main(["report", str(audit), "--tables", formats])
    assert {"tables/summary.csv", "tables/groups.tex", "summary.parquet"} <= contents(audit).keys()
    replace(audit)
    assert contents(audit).keys() == {MANIFEST, LEDGER}


@pytest.mark.parametrize("change", ["edited", "ledger lost"])
def test_exported_tables_that_cannot_be_proven_ours_stop_the_run(audit, change):
    main(["report", str(audit), "--tables", "csv"])
    if change == "edited":
        put(audit, {"tables/summary.csv": "with my notes"})
    else:
        (audit / LEDGER).unlink()
    assert_refused(audit, "tables/summary.csv")


def test_an_export_does_not_replace_a_users_table(audit, capsys):
    put(audit, {"tables/summary.csv": "mine"})
    before = contents(audit)
    assert "tables/summary.csv" in refusal(capsys, "report", audit, "--tables", "csv")
    assert contents(audit) == before


def kill_a_run(out, temporary):
    script = f"""
import os, tempfile
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.pipeline.folders import claimed_folders
tempfile.tempdir = {str(temporary)!r}
config = resolve(None, dict(embeddings={str(EMBEDDINGS)!r}, out={str(out)!r}))
with claimed_folders(config, "done", []) as (_, scratch):
    (scratch / "templates").write_bytes(b"")
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
    assert list(out.glob("*/templates"))


def test_the_next_run_on_a_machine_removes_what_a_kill_left_in_any_folder(tmp_path, temporary):
    kill_a_run(tmp_path / "monday", temporary)
    replace(tmp_path / "tuesday")
    assert not list((tmp_path / "monday").iterdir()) and not list(temporary.iterdir())


def test_a_run_removes_what_other_machines_left_in_its_scratch_and_nowhere_else(tmp_path):
    dead, alive = (tmp_path / "scratch" / f"{leases.PREFIX}{name}" for name in ("dead", "alive"))
    beside = tmp_path / "2025-12-31" / f"{leases.PREFIX}dead"
    for folder, time in ((dead, 0), (alive, 1e12), (beside, 0)):
        put(folder, {"lease.json": json.dumps({"machine": "other", "time": time}), "templates": ""})
    replace(tmp_path / "2026-01-01", scratch=tmp_path / "scratch")
    assert not dead.exists() and (alive / "templates").exists() and (beside / "templates").exists()


def test_a_kill_during_the_move_keeps_the_result_but_no_templates(tmp_path, temporary, caplog):
    dead = tmp_path / "monday" / f"{leases.PREFIX}x"
    put(dead, {"lease.json": "", leases.JOURNAL: "{}", "old/summary": "", "blocks/templates": ""})
    put(temporary / f"{leases.PREFIX}y", {"lease.json": "", "staging.txt": str(dead)})
    replace(tmp_path / "tuesday")
    assert contents(dead).keys() == {leases.JOURNAL, "old/summary"}
    assert str(dead) in caplog.text


def test_scratch_that_cannot_be_removed_is_named(tmp_path, monkeypatch, caplog):
    def denied(location):
        raise PermissionError

    put(tmp_path, {f"{leases.PREFIX}x/lease.json": ""})
    monkeypatch.setattr(Location, "delete", denied)
    leases.sweep(Location.of(tmp_path))
    assert f"{tmp_path / leases.PREFIX}x could not be removed" in caplog.text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
@pytest.mark.parametrize("writes", range(6))
def test_a_disk_that_fills_at_any_write_is_named_and_the_result_stays(audit, monkeypatch, capsys, writes):
    room = iter(range(writes))

    class Filling(fs.LocalFileSystem):
        def open_output_stream(self, path, **options):
            return super().open_output_stream("/dev/full" if next(room, None) is None else path, **options)

    before = contents(audit)
    monkeypatch.setattr(Location, "filesystem", Filling())
    message = refusal(capsys, "report", audit, "--tables", "csv")
    assert message == f"error: There is no space left for {audit}. Free some, or choose another place.\n"
    assert contents(audit) == before


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("writing rows to file:{0}/audit/.run/new\n\tat x\nIOException: Disk quota exceeded", "{0}/audit."),
        ("File {0}/work/.run/a\nOSError: [Errno 28] No space left on device", "{0}/work."),
        (
            "Traceback\nDiskFull: There is no space left for /x. Free some, or choose another place.\nat",
            "/x.",
        ),
        ("java.io.IOException: No space left on device", "{0}/audit or {0}/work or Spark's temporary files"),
    ],
)
def test_a_full_disk_in_a_spark_task_gets_one_sentence(audit, tmp_path, text, place):
    before = contents(audit)
    with pytest.raises(InputError) as raised, claimed(audit, scratch=tmp_path / "work"):
        raise RuntimeError(text.format(tmp_path))
    assert str(raised.value).startswith(f"There is no space left for {place.format(tmp_path)}")
    assert "\n" not in str(raised.value) and contents(audit) == before
