"""What every command's run shares: its Spark session, its folders, its warnings and its clock."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession

from fairnorm_spark.config.cases import Case, cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.pairs.texts import Fingerprint
from fairnorm_spark.pipeline.folders import claimed_folders
from fairnorm_spark.progress import stage_name
from fairnorm_spark.spark.cluster import NEEDS_SCRATCH, Cluster
from fairnorm_spark.spark.parquet import naming_bad_input, read_parquet
from fairnorm_spark.spark.probe import probe_executors
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.storage.output import TABLE_MARKER, Output

Value = TypeVar("Value")
_log = logging.getLogger(__name__)

SparkSource = Callable[[], SparkSession]


@dataclass
class Journal:
    """What one system under one protocol reports about itself. A `quiet` one keeps its warnings back."""

    label: str = ""
    quiet: bool = False
    warnings: list[str] = field(default_factory=list)
    inputs: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    cohort_impostors: dict[str, int] | None = None  # how many pairs its distributions rest on
    small_cohorts: dict[str, int] = field(default_factory=dict)
    genuines_across: dict[str, int] = field(default_factory=dict)  # never compared; each counts in two groups
    candidates: int | None = None  # the longest list, if a search is given only its best candidates
    timings: dict[str, float] = field(default_factory=dict)

    def warn(self, text: str) -> None:
        text = text.rstrip(".") + "."
        if self.label and self.label not in text:
            text = f"{self.label}: {text}"
        if text not in self.warnings:
            self.warnings.append(text)
            _log.log(logging.DEBUG if self.quiet else logging.WARNING, "%s", text)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        stage_name.set(f"{self.label}: {name}" if self.label else name)
        _log.info("%s", stage_name.get())
        started, inner = time.perf_counter(), sum(self.timings.values())
        yield
        spent = time.perf_counter() - started - (sum(self.timings.values()) - inner)
        self.timings[name] = round(self.timings.get(name, 0) + spent, 3)

    def read(self, table: Table, fingerprint: Fingerprint) -> None:
        entry = {
            "table": table.key,
            "source": table.source,
            "rows": fingerprint.rows,
            "fingerprint": str(fingerprint),
        }
        if entry not in self.inputs:
            self.inputs.append(entry)

    def leave_out_across(self, table: Table, counts: dict[str, int]) -> None:
        """Record the genuine pairs that are never compared. Each is counted under both of its groups."""
        self.genuines_across = counts
        reason = "their two samples are in different groups, so no FNMR includes them"
        self.leave_out(table, reason, "genuine pair", {None: sum(counts.values()) // 2})

    def leave_out(self, table: Table, reason: str, unit: str, counts: dict[str | None, int]) -> None:
        """Record and warn of rows that take no part, by group or, under None, in all."""
        counts = {group: int(count) for group, count in counts.items() if count}
        entries = [
            {"table": table.key, "reason": reason, "group": g, "count": n, "unit": unit}
            for g, n in counts.items()
        ]
        self.left_out += [entry for entry in entries if entry not in self.left_out]
        if counts:
            by_group = ", ".join(
                f"{group}: {count:,}" for group, count in counts.items() if group is not None
            )
            detail = f" ({by_group})" if by_group else ""
            self.warn(f"{table.name}: {counted(sum(counts.values()), unit)} left out: {reason}{detail}")


@dataclass(frozen=True)
class Run:
    config: Config
    cluster: Cluster
    output: Output | None = None
    shared: dict[str, Any] = field(default_factory=dict)  # what its cases have opened, checked and packed

    def once(self, compute: Callable[[], Value], *arguments: object) -> Value:
        """Compute a value, unless the same function has done so for the same arguments."""
        key = repr((compute.__qualname__, arguments))
        if key not in self.shared:
            self.shared[key] = compute()
        value: Value = self.shared[key]
        return value


@dataclass(frozen=True)
class CaseRun:
    """One system under one protocol, within a run."""

    run: Run
    case: Case
    journal: Journal = field(default_factory=Journal)

    @property
    def config(self) -> Config:
        return self.case.config

    @property
    def cluster(self) -> Cluster:
        return self.run.cluster

    def quietly(self, case: Case | None = None, step: str = "") -> CaseRun:
        """Return a run for a side step, whose warnings and records stay out of the manifest."""
        case = case or self.case
        return CaseRun(self.run, case, Journal(", ".join(filter(None, [case.label, step])), quiet=True))


@contextmanager
def start(config: Config, spark: SparkSource, marker: str, reserved: Sequence[str]) -> Iterator[Run]:
    """Claim the folders, and only then ask for Spark. Scratch is removed however the run ends."""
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
            rows.write.mode("append").parquet(staging.spark_path)
            return read_parquet(run.cluster.spark, staging, rows.schema)

        yield run, write
        (staging / TABLE_MARKER).write_bytes(b"")
        run.output.commit()
