"""What every command's run shares: its Spark session, its folders, its warnings and its clock."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from fairnorm_spark.config.schema import Config
from fairnorm_spark.engine.cluster import Cluster, read_parquet
from fairnorm_spark.engine.tables import Fingerprint, Table
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.pipeline.folders import claimed_folders
from fairnorm_spark.spark.tables import Opened, naming_damaged_files
from fairnorm_spark.storage.output import Output

_log = logging.getLogger(__name__)

_TABLE_DONE = "_SUCCESS"

SparkSource = Callable[[], SparkSession]


@dataclass
class Journal:
    """What one system under one protocol reports about itself. A `quiet` one keeps its warnings back."""

    label: str = ""
    quiet: bool = False
    warnings: list[str] = field(default_factory=list)
    inputs: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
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
        _log.info("%s", f"{self.label}: {name}" if self.label else name)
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
    output: Output | None
    opened: dict[str, Opened] = field(default_factory=dict)


@contextmanager
def start(config: Config, spark: SparkSource, marker: str, reserved: Sequence[str]) -> Iterator[Run]:
    """Claim the folders, and only then ask for Spark. Scratch is removed however the run ends."""
    with claimed_folders(config, marker, reserved) as (output, scratch):
        cluster = Cluster(spark(), scratch)
        if not (config.scratch or output or cluster.is_local):
            raise InputError(
                "On a cluster, set `out` or `scratch` to a folder that the driver and all executors reach."
            )
        with naming_damaged_files(scratch):
            yield Run(config, cluster, output)


@contextmanager
def writing_a_table(
    config: Config, spark: SparkSource
) -> Iterator[tuple[Run, Callable[[DataFrame], DataFrame]]]:
    """A run whose result is one Parquet folder, and the function that writes its rows and reads them back."""
    with start(config, spark, _TABLE_DONE, [_TABLE_DONE]) as run:
        assert run.output
        staging = run.output.staging

        def write(rows: DataFrame) -> DataFrame:
            rows.write.mode("append").parquet(staging.spark_path)
            return read_parquet(run.cluster.spark, staging, rows.schema)

        yield run, write
        (staging / _TABLE_DONE).write_bytes(b"")
        run.output.commit()
