"""How jobs are planned, merged, repeated and followed."""

import contextlib
import contextvars
import os
import stat
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyspark import TaskContext

from fairnorm_spark import InputError, audit, progress
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.spark import cluster as cluster_module
from fairnorm_spark.spark import jobs, sources, tasks
from fairnorm_spark.spark.cluster import TASKS_PER_SLOT, Cluster
from fairnorm_spark.spark.jobs import Rows
from fairnorm_spark.spark.parquet import ParquetColumns
from fairnorm_spark.spark.probe import probe_executors
from fairnorm_spark.stats.sums import ByKey
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.leases import leased_folder
from tests.reference import assert_matches, pairs_of, people


@pytest.fixture
def cluster(spark, tmp_path):
    return Cluster(spark, Location.of(tmp_path))


def test_each_key_arrives_whole_and_consecutive_keys_in_different_tasks(cluster, tmp_path):
    def send(rows):
        ids = rows["id"].to_numpy()
        return ((key, ids[ids % 9 - 2 == key]) for key in range(-2, 7))

    def seen(key, parts):
        return TaskContext.get().partitionId(), np.sort(np.concatenate(list(parts)))

    found = cluster.deal([Rows(cluster.spark.range(0, 300_000, 1, 3), send)], seen, 7, 1000)
    assert {key: (task, ids.tolist()) for key, (task, ids) in found.items()} == {
        key: (key % 7, list(range(key + 2, 300_000, 9))) for key in range(-2, 7)
    }
    assert not list(tmp_path.iterdir())


def test_written_rows_leave_out_the_parts_that_spark_does_not_read(cluster, tmp_path, monkeypatch):
    write = Cluster._write

    def write_and_leave_a_part(self, frame, folder):
        written = write(self, frame, folder)
        # Spark has listed the folder by now, so it skips this copy as Databricks skips an uncommitted part.
        part = next(file for file in folder.files() if file.name.startswith("part-"))
        (folder / "part-00000-retried.parquet").write_bytes(part.read_bytes())
        return written

    monkeypatch.setattr(Cluster, "_write", write_and_leave_a_part)
    written, row_groups = cluster.write_rows(cluster.spark.range(0, 100, 1, 3), "table")
    batches = ParquetColumns({"id": "id"}, row_groups).read(range(len(row_groups)))
    assert len(list(tmp_path.rglob("part-*.parquet"))) == 4 and written.count() == 100
    assert pa.Table.from_batches(batches)["id"].to_pylist() == list(range(100))


def test_written_rows_may_be_none_but_must_add_up(cluster, monkeypatch):
    written, row_groups = cluster.write_rows(cluster.spark.range(5).where("id < 0"), "table")
    assert written.columns == ["id"] and row_groups == []
    monkeypatch.setattr(
        cluster_module, "footers", lambda files: [SimpleNamespace(file=file, sizes=[5, 5]) for file in files]
    )
    with pytest.raises(RuntimeError, match=r"Spark reads 5 rows from .+, which holds 10"):
        cluster.write_rows(cluster.spark.range(0, 5, 1, 1), "table")


def test_tasks_are_even_in_a_round_shorter_in_the_next_and_bounded_by_the_cluster(cluster):
    seconds = np.random.default_rng(0).random(10**6) * (np.arange(10**6) % 3 > 0)
    plan = cluster.plan(seconds)
    assert len(plan) == cluster.slots * TASKS_PER_SLOT and len(cluster.plan(seconds * 1e-7)) == 1
    assert np.array_equal(np.concatenate(plan), np.flatnonzero(seconds))
    by_round = np.reshape([seconds[task].sum() for task in plan], (TASKS_PER_SLOT, cluster.slots))
    assert np.ptp(by_round, axis=1).max() < 2
    assert np.allclose(by_round[:, 0] / by_round[-1, 0], np.arange(TASKS_PER_SLOT, 0, -1), rtol=0.01)
    assert by_round.max() < 2 * by_round.mean()


def test_states_merge_as_a_tree_and_the_driver_gets_one_row_for_each_key(cluster, monkeypatch):
    monkeypatch.setattr(jobs, "_FAN_IN", 3)
    decoded, received = [], tasks.received
    monkeypatch.setattr(tasks, "received", lambda *row: decoded.append(row[0]) or received(*row))

    class Numbers(Pass):
        by_key = True

        def seconds(self, source):
            return np.full(10, 4.0)

        def scan(self, chunk):
            return ByKey({chunk % 2: [chunk]})

    found = cluster.run_by_key(Numbers(), SimpleNamespace(chunk=int))
    assert {key: sorted(numbers) for key, numbers in found.items()} == {
        0: [0, 2, 4, 6, 8],
        1: [1, 3, 5, 7, 9],
    }
    assert decoded == [0, 1]


def test_the_first_steps_bad_input_is_the_one_reported(cluster):
    def send(rows):
        yield from ((key, np.zeros(10**5)) for key in (0, 1))  # large enough to go through scratch
        raise InputError("the cause")

    def merge(key, parts):
        raise InputError(f"a consequence in {len(list(parts))} parts")

    with pytest.raises(InputError, match=r"^the cause$"):
        cluster.deal([Rows(cluster.spark.range(0, 4, 1, 2), send)], merge, 2, 100)


@pytest.mark.on_spark
def test_attempts_that_overlap_and_a_loser_that_ends_last_change_no_count(spark, monkeypatch):
    run_task = tasks.run_task

    def twice(work, folder, done, batches):
        """Another attempt starts first, stalls with its files open, and ends during a later job."""
        batches, stalled = list(batches), vars(pa).setdefault("stalled_attempts", [])
        loser, context = run_task(work, folder, done, iter(batches)), contextvars.copy_context()
        context.run(next, loser, None)
        yield from run_task(work, folder, done, iter(batches))
        stalled.append((context, loser))
        while len(stalled) > 3:
            context, loser = stalled.pop(0)
            with contextlib.suppress(
                OSError
            ):  # its job's folder may be gone, and Spark ignores a loser's fate
                context.run(list, loser)

    monkeypatch.setattr(tasks, "run_task", twice)
    monkeypatch.setattr(cluster_module, "_ONE_TASK_SECONDS", 1e-9)
    test, cohort = people(1), people(2, prefix="c")
    pairs = pairs_of(test)
    protocols = {"tiles": {}, "listed": {"pairs": pairs[["gallery_id", "probe_id"]]}}
    settings = {"group_by": "group", "methods": "M1.1,M4", "fmr": 0.005, "block_size": 30}
    result = audit(embeddings=test, cohort_embeddings=cohort, protocols=protocols, **settings)
    for protocol in protocols:
        assert_matches(result, pairs, test, cohort, {"protocol": protocol})


@pytest.mark.parametrize(("as_frame", "most"), [(False, 5), (True, 8)])
@pytest.mark.on_spark
def test_a_small_table_of_scores_takes_few_jobs(spark, as_frame, most):
    pairs = pairs_of(people(1, 30))[:1000]
    scores = spark.createDataFrame(pairs) if as_frame else pairs
    spark.conf.set("spark.sql.adaptive.enabled", "true")  # which makes each shuffle a job
    spark.sparkContext.setJobGroup(f"small {as_frame}", "")
    try:
        result = audit(scores=scores, group_by="group", fmr=0.01)
    finally:
        spark.conf.set("spark.sql.adaptive.enabled", "false")
    assert 0 < len(spark.sparkContext.statusTracker().getJobIdsForGroup(f"small {as_frame}")) <= most
    assert_matches(result, pairs, None, None)


def test_protocols_and_folds_share_the_checks_and_the_packing(spark, monkeypatch):
    packed, checked, pack, census = [], [], sources.pack, sources.take_census
    monkeypatch.setattr(sources, "pack", lambda *given: packed.append(given[1].key) or pack(*given))
    monkeypatch.setattr(
        "fairnorm_spark.pipeline.reading.checks.take_census", lambda *g: checked.append(g) or census(*g)
    )
    test = people(1, 30)
    protocols = {"all": {}, "listed": {"pairs": pairs_of(test)[["gallery_id", "probe_id"]]}}
    settings = {"group_by": "group", "methods": "M3", "fmr": 0.05, "recommend": True}
    result = audit(embeddings=test, cohort_embeddings=people(2, prefix="c"), protocols=protocols, **settings)
    assert all(advice["candidates"] for advice in result.manifest["recommendations"])
    assert (len(packed), len(checked)) == (4, 2)  # the two tables, and the cohort's two halves
    assert all(len(case["inputs"]) >= 2 for case in result.manifest["cases"])


def test_executors_that_cannot_reach_scratch_are_named(spark):
    # The same path leads each process to another place, as a disk of the driver's own would.
    if sys.platform != "linux":
        pytest.skip("needs /proc")

    with tempfile.TemporaryDirectory() as folder:
        handle = os.open(folder, os.O_RDONLY)
        os.dup2(handle, 777)
        try:
            with pytest.raises(
                InputError,
                match=r"executors cannot read the scratch folder(.|\n)*Set `scratch`.*`scratch_mode: group`",
            ):
                probe_executors(Cluster(spark, Location("/proc/self/fd/777") / "run"))
        finally:
            os.close(777), os.close(handle)


def test_a_missing_python_on_the_executors_is_bad_input(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.spark.sparkContext, "pythonExec", str(tmp_path / "python"))
    with pytest.raises(InputError, match=r"cannot run Python tasks: .*/python\b.*\nInstall") as raised:
        probe_executors(cluster)
    assert len(str(raised.value).splitlines()) == 2


def test_the_driver_keeps_no_deleted_file_mapped(cluster, tmp_path):
    values = cluster.map(lambda number: np.full(10**5, number), [1, 2])
    assert [value.sum() for value in values] == [10**5, 2 * 10**5]
    if sys.platform == "linux":
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("scratch_mode", "folders", "files"), [("owner", 0o755, 0o644), ("group", 0o777, 0o666)]
)
def test_what_spark_writes_to_scratch_is_open_to_all_who_get_in(
    spark, tmp_path, scratch_mode, folders, files
):
    with leased_folder(Location.of(tmp_path), scratch_mode) as scratch:
        Cluster(spark, scratch).materialize(spark.range(4), "table")
        (rows,) = Path(scratch.path).glob("table-*/rows")
        assert stat.S_IMODE(rows.stat().st_mode) == folders
        assert {stat.S_IMODE(part.stat().st_mode) for part in rows.glob("part-*")} == {files}


def test_a_long_pass_reports_its_share_and_the_time_left(cluster, monkeypatch, caplog):
    monkeypatch.setattr(progress, "POLL_SECONDS", 0.01)
    shown = []
    display = SimpleNamespace(
        display=lambda *_, **__: SimpleNamespace(update=lambda data, raw: shown.append(data))
    )
    notebook = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1), display=display)
    monkeypatch.setattr(progress, "sys", SimpleNamespace(modules={"IPython": notebook}))
    progress.stage_name.set("counting")
    with caplog.at_level("INFO", "fairnorm_spark"):
        assert cluster.map(lambda n: time.sleep(0.02) or -n, range(24)) == [-n for n in range(24)]
    shares = [record.share for record in caplog.records]
    sizes = [len(task) for task in cluster.plan(np.ones(24))]
    assert sizes == [6, 6, 4, 4, 2, 2]
    finished = {sum(done) for count in range(1, 6) for done in combinations(sizes, count)}
    assert shares and shares == sorted(shares) and {round(share * 24, 9) for share in shares} <= finished
    assert caplog.messages[0].startswith(f"counting: {shares[0]:.0%} of the parts, about 0:00:")
    assert shown[0] == {"text/plain": caplog.messages[0]}
