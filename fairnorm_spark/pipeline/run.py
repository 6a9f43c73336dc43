"""What every command's run shares: its Spark session, its folders, its log, and how a stage reports."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from pyspark.sql import DataFrame, SparkSession

from fairnorm_spark.config.cases import Case, cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError
from fairnorm_spark.notices import Notice, NoticeRecord
from fairnorm_spark.omissions import LeftOut, Reason
from fairnorm_spark.pairs.texts import Fingerprint
from fairnorm_spark.pipeline.folders import claimed_folders
from fairnorm_spark.progress import stage_name
from fairnorm_spark.results.records import InputRecord
from fairnorm_spark.spark.cluster import NEEDS_SCRATCH, Cluster
from fairnorm_spark.spark.parquet import frame_writer, naming_bad_input, read_parquet
from fairnorm_spark.spark.probe import probe_executors
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.storage.output import TABLE_MARKER, Output

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
SparkSource = Callable[[], SparkSession]

_log = logging.getLogger(__name__)


@dataclass
class Journal:
    """Logs the warnings and steps of one case (a system under a protocol), and times the steps.

    A `quiet` one logs its warnings only at debug level.
    """

    label: str = ""
    quiet: bool = False
    timings: dict[str, float] = field(default_factory=dict)
    _logged: set[str] = field(default_factory=set)

    def warn(self, text: str) -> None:
        """Log a warning, unless it has been logged already."""
        if text not in self._logged:
            self._logged.add(text)
            _log.log(logging.DEBUG if self.quiet else logging.WARNING, "%s", text)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Log that a step starts, and add its seconds to `timings`, less those of any step inside it."""
        stage_name.set(f"{self.label}: {name}" if self.label else name)
        _log.info("%s", stage_name.get())
        started, before = time.perf_counter(), sum(self.timings.values())
        yield
        spent = time.perf_counter() - started - (sum(self.timings.values()) - before)
        self.timings[name] = round(self.timings.get(name, 0) + spent, 3)


@dataclass(frozen=True)
class Notes:
    """The notices (warnings as data) that a stage gave, and the input tables that it read.

    Adding two joins them, without repeats.
    """

    notices: list[Notice] = field(default_factory=list)
    inputs: list[InputRecord] = field(default_factory=list)

    def __add__(self, other: Notes) -> Notes:
        return Notes(
            notices=[*self.notices, *(notice for notice in other.notices if notice not in self.notices)],
            inputs=[*self.inputs, *(entry for entry in other.inputs if entry not in self.inputs)],
        )


@dataclass(frozen=True)
class Run:
    """One command's settings, cluster and output folder."""

    config: Config
    cluster: Cluster
    output: Output | None = None
    _computed: dict[str, Any] = field(default_factory=dict)

    def once(self, compute: Callable[[], Value], *arguments: object) -> Value:
        """Call `compute`, or return the value that this run has cached under its name and these `arguments`.

        The arguments only form the key, and are not passed to it.
        """
        key = repr((compute.__qualname__, arguments))
        if key not in self._computed:
            self._computed[key] = compute()
        value: Value = self._computed[key]
        return value


@dataclass(frozen=True)
class CaseRun:
    """The context for auditing one case, which is one system under one protocol. Steps take it as `job`.

    It gives the settings and the cluster, and collects the log, the notices and the input tables.
    """

    run: Run
    case: Case
    journal: Journal = field(default_factory=Journal)
    notes: Notes = field(default_factory=Notes)  # of the stage that is running

    @property
    def config(self) -> Config:
        return self.case.config

    @property
    def cluster(self) -> Cluster:
        return self.run.cluster

    def record(self, notice: Notice) -> NoticeRecord:
        """Convert a notice to the manifest's `NoticeRecord`, labelled with this case's system and protocol.

        Nothing is stored or logged. The record shows example ids only if the user asked for `explain`.
        """
        case = self.case
        return notice.record(case.system_name, case.protocol_name, case.label, with_ids=case.config.explain)

    def notice(self, notice: Notice) -> None:
        """Log a notice as a warning and add it to the running stage's `notes`. A repeat is ignored."""
        if notice not in self.notes.notices:
            self.notes.notices.append(notice)
            self.journal.warn(self.record(notice).warning)

    def leave_out(self, table: Table, reason: Reason, unit: str, counts: Mapping[str | None, int]) -> None:
        """Give a `LeftOut` notice that some of a table is omitted for `reason`, unless all `counts` are 0.

        `counts` has the number of `unit`s, such as pairs, by group name, with None for no single group. This
        only reports them, and drops no rows.
        """
        if by_group := {group: int(count) for group, count in counts.items() if count}:
            self.notice(
                LeftOut(table=table.name, table_key=table.key, reason=reason, unit=unit, by_group=by_group)
            )

    def read(self, table: Table, fingerprint: Fingerprint) -> None:
        """Note that a table was read, with its row count and fingerprint, for the manifest's inputs."""
        entry = InputRecord(
            table=table.key, source=table.source, rows=fingerprint.rows, fingerprint=str(fingerprint)
        )
        if entry not in self.notes.inputs:
            self.notes.inputs.append(entry)

    def take_over(self, notes: Notes) -> None:
        """Add the notices and input tables of another job, such as one from `quietly`, to this job's."""
        for notice in notes.notices:
            self.notice(notice)
        self.notes.inputs.extend(entry for entry in notes.inputs if entry not in self.notes.inputs)

    def quietly(self, case: Case | None = None, step: str = "") -> CaseRun:
        """Return a new job for side work, whose notices skip the manifest and are logged only as debug.

        It belongs to the same run, and to `case` or by default this case. `step` is added to its log's label.
        """
        case = case or self.case
        return CaseRun(self.run, case, Journal(", ".join(filter(None, [case.label, step])), quiet=True))


def stage(
    work: Callable[Concatenate[CaseRun, Arguments], Value],
) -> Callable[Concatenate[CaseRun, Arguments], tuple[Value, Notes]]:
    """Decorate `work(job, ...)` so that it returns `(value, notes)` in place of its value.

    Each call gets a copy of the job with empty `Notes`, which collect its notices and the tables that it
    read.
    """

    @wraps(work)
    def run(job: CaseRun, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Value, Notes]:
        job = replace(job, notes=Notes())
        return work(job, *args, **kwargs), job.notes

    return run


@contextmanager
def start(config: Config, spark: SparkSource, marker: str, reserved: Sequence[str]) -> Iterator[Run]:
    """Claim the output and scratch folders, then get Spark, check its executors, and yield the `Run`.

    `marker` is the file whose presence marks a finished result, and `reserved` the names that only fairnorm's
    files may have in the output folder. Raise `InputError` if a folder cannot be used, or if the executors
    cannot reach a scratch folder that the run needs. Scratch is removed however the run ends.
    """
    with claimed_folders(config, marker, reserved) as (output, scratch), naming_bad_input(scratch):
        cluster, is_temporary = Cluster(spark(), scratch), not (config.scratch or output)
        needed = any(case.of_embeddings for case in cases(config)) or config.history or config.out_tables
        try:
            if is_temporary and not cluster.is_local:
                raise InputError(NEEDS_SCRATCH)
            probe_executors(cluster)
        except InputError:
            if needed or not is_temporary:
                raise
            # The executors cannot reach the driver's temporary folder, and DataFrames of scores need none.
            cluster = replace(cluster, scratch=None)
            probe_executors(cluster)
        yield Run(config, cluster, output)


@contextmanager
def writing_a_table(
    config: Config, spark: SparkSource
) -> Iterator[tuple[Run, Callable[[DataFrame], DataFrame]]]:
    """Start a run whose output is one Parquet folder, and yield the `Run` and a function `write`.

    `write(rows)` appends a DataFrame to a staging folder, and returns that folder's rows as a DataFrame. The
    output is committed only if the `with` block ends without an error.
    """
    with start(config, spark, TABLE_MARKER, [TABLE_MARKER]) as run:
        assert run.output
        staging = run.output.staging

        def write(rows: DataFrame) -> DataFrame:
            frame_writer(rows, staging).mode("append").parquet(staging.spark_path)
            return read_parquet(run.cluster.spark, staging, rows.schema)

        yield run, write
        (staging / TABLE_MARKER).write_bytes(b"")
        run.output.commit()
