"""Claim a run's output folder and scratch folder, before any work."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fairnorm_spark.config.schema import Config
from fairnorm_spark.pipeline.table_files import require_files
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.leases import scratch_folder
from fairnorm_spark.storage.output import Output, claim


@contextmanager
def claimed_folders(
    config: Config, marker: str, reserved: Sequence[str]
) -> Iterator[tuple[Output | None, Location]]:
    """Yield the output, if there is one, and the scratch folder, which is removed however the run ends."""
    require_files(config)
    with ExitStack() as stack:
        output = None
        if config.out:
            output = stack.enter_context(
                claim(Location.of(config.out), marker, reserved, overwrite=config.overwrite)
            )
        if config.scratch or not output:
            scratch = stack.enter_context(
                scratch_folder(
                    Location.of(config.scratch or tempfile.gettempdir()), output.run if output else None
                )
            )
        else:
            scratch = output.run
        yield output, scratch
