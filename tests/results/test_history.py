import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.results.history import append_history, history_rows
from fairnorm_spark.storage.files import Location
from tests.verdict.audits import result, row


def run(**manifest):
    return result([row(werm=1.5, fmr=0.2)], [row(group="a", fmr=0.1), row(group="b", fmr=0.3)], **manifest)


def test_rows_hold_the_run_the_summary_and_the_groups():
    rows = history_rows(run(verdict={"outcome": "fail"}))
    assert rows.column_names[:5] == ["run_id", "finished", "out", "verdict", "format_version"]
    assert rows.select(["group", "fmr", "werm", "verdict"]).to_pydict() == {
        "group": [None, "a", "b"],
        "fmr": [0.2, 0.1, 0.3],
        "werm": [1.5, None, None],
        "verdict": ["fail"] * 3,
    }
    assert rows["finished"][0].as_py() == datetime(2026, 1, 2, 3, 4, 5, tzinfo=timezone.utc)
    assert rows.schema == history_rows(result([row()])).schema


def test_reruns_and_concurrent_runs_add_each_run_once(tmp_path):
    folder = tmp_path / "new" / "history"
    runs = [run(run_id=f"{index % 3:x}") for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda one: append_history(one, Location.of(folder)), runs))
    assert sorted(pq.read_table(folder)["run_id"].to_pylist()) == list("000111222")
    assert len(list(folder.iterdir())) == 3


def test_a_file_in_the_way_is_kept(tmp_path):
    (tmp_path / "history").write_text("mine")
    with pytest.raises(InputError, match="history cannot be written"):
        append_history(run(), Location.of(tmp_path / "history"))
    assert (tmp_path / "history").read_text() == "mine"


def test_the_manuals_recipe_keeps_operating_points_apart_and_reads_both_formats(tmp_path, monkeypatch):
    folder = tmp_path / "audits" / "history"
    points = [row(werm=1.1, target_fmr=None), row(werm=1.5), row(werm=2.5, target_fmr=1e-4, finding="gap")]
    for run_id in "ab":
        append_history(result(points, [row(group="a")], run_id=run_id), Location.of(folder))
    pq.write_table(pq.read_table(folder / "a.parquet").drop(["finding"]), folder / "a.parquet")
    page = (Path(__file__).parents[2] / "docs" / "verdicts.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names := {})
    assert names["trend"].to_numpy().tolist() == [[1.1, 1.5, 2.5]] * 2
    assert names["history"].finding.dropna().tolist() == ["gap"]
