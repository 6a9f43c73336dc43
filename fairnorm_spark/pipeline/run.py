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
    """The log and the step timings of one case. A `quiet` one logs its warnings only at debug level."""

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
    """The notices that a stage gave and the tables that it read. Adding two joins them, without repeats."""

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
    """One system under one protocol, within a run. Every step takes one, as `job`."""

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
        """Return a notice as the manifest holds it. It shows ids only if the user asked for `explain`."""
        case = self.case
        return notice.record(case.system_name, case.protocol_name, case.label, with_ids=case.config.explain)

    def notice(self, notice: Notice) -> None:
        """Log a notice, and add it to those that the running stage will return."""
        if notice not in self.notes.notices:
            self.notes.notices.append(notice)
            self.journal.warn(self.record(notice).warning)

    def leave_out(self, table: Table, reason: Reason, unit: str, counts: Mapping[str | None, int]) -> None:
        """Give notice of any rows that take no part, counted by group. None stands for no single group."""
        if by_group := {group: int(count) for group, count in counts.items() if count}:
            self.notice(
                LeftOut(table=table.name, table_key=table.key, reason=reason, unit=unit, by_group=by_group)
            )

    def read(self, table: Table, fingerprint: Fingerprint) -> None:
        """Add a table to the inputs that the manifest lists."""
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
        """Return a new job for side work, whose notices skip the manifest and are logged only as debug."""
        case = case or self.case
        return CaseRun(self.run, case, Journal(", ".join(filter(None, [case.label, step])), quiet=True))


def stage(
    work: Callable[Concatenate[CaseRun, Arguments], Value],
) -> Callable[Concatenate[CaseRun, Arguments], tuple[Value, Notes]]:
    """Make a stage of a function: it starts with no notes, and returns its value with the notes it made."""

    @wraps(work)
    def run(job: CaseRun, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Value, Notes]:
        job = replace(job, notes=Notes())
        return work(job, *args, **kwargs), job.notes

    return run


@contextmanager
def start(config: Config, spark: SparkSource, marker: str, reserved: Sequence[str]) -> Iterator[Run]:
    """Claim the output and scratch folders, then get Spark, check its executors, and yield the `Run`.

    Scratch is removed however the run ends.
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
    """Start a run whose result is one Parquet folder, with a function to write rows and read them back."""
    with start(config, spark, TABLE_MARKER, [TABLE_MARKER]) as run:
        assert run.output
        staging = run.output.staging

        def write(rows: DataFrame) -> DataFrame:
            frame_writer(rows, staging).mode("append").parquet(staging.spark_path)
            return read_parquet(run.cluster.spark, staging, rows.schema)

        yield run, write
        (staging / TABLE_MARKER).write_bytes(b"")
        run.output.commit()
