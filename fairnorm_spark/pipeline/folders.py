"""Claim a run's output folder and scratch folder before any work, and keep them apart from its inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import unquote

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import CATALOG, Config, TableRef
from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.request import reading
from fairnorm_spark.results.schema import EXPORTS, MANIFEST
from fairnorm_spark.storage.files import Location, naming_full_disk, refuse_inside
from fairnorm_spark.storage.leases import scratch_folder, sweep_other_dates
from fairnorm_spark.storage.output import TABLE_MARKER, Output, claim


def keep_out_of(config: Config, *inputs: str | Location) -> None:
    """Refuse an `out`, `scratch` or `history` that lies inside one of these inputs."""
    for place in (config.out, config.scratch, config.history):
        if place and not place.startswith(CATALOG):
            refuse_inside(Location.of(place), map(Location.of, inputs))


@contextmanager
def claimed_folders(
    config: Config, marker: str, reserved: Sequence[str]
) -> Iterator[tuple[Output | None, Location]]:
    """Yield the output, if there is one, and the scratch folder, which is removed however the run ends."""
    out, scratch = (Location.of(place) if place else None for place in (config.out, config.scratch))
    # Asking for Spark's name refuses a URI that Spark would read another way.
    places = [place for place in (out, scratch) if place and place.spark_path]
    keep_out_of(config, *input_places(config))
    if out and config.history and not config.history.startswith(CATALOG):
        refuse_inside(out, [Location.of(config.history)])
    # Another's file in a table's folder would become part of it, and a stale export would mislead.
    if marker == TABLE_MARKER:
        reserved = [*reserved, "*"]
    elif marker == MANIFEST:
        reserved = [*reserved, *EXPORTS, *["scores/*"] * config.write_scores]
    with naming_full_disk(*places, "Spark's temporary files (spark.local.dir)"), ExitStack() as stack:
        output = None
        if out:
            claimed = claim(out, marker, reserved, overwrite=config.overwrite, inputs=input_files(config))
            output = stack.enter_context(claimed)
            sweep_other_dates(out)
        # Even if it stays empty, a folder here leads this machine's next run to what a kill left in `out`.
        parent = scratch or Location.of(tempfile.gettempdir())
        own = stack.enter_context(scratch_folder(parent, output.run if output else None))
        yield output, output.run if output and not scratch else own


def _tables(config: Config) -> Iterator[tuple[str, TableRef]]:
    for case in cases(config):
        yield from ((key, ref) for key, ref in (*case.system, *case.protocol) if isinstance(ref, TableRef))


def _place(path: str | None) -> Location | None:
    return Location.of(path) if path and not path.startswith(CATALOG) else None


def input_places(config: Config) -> list[Location]:
    """Return the files and folders that the config names as inputs, and stop if one does not exist."""
    named = {_place(path): key for key, ref in _tables(config) for path in (ref.path, ref.metadata)}
    named |= {
        _place(case.system.model): "model" for case in cases(config) if isinstance(case.system.model, str)
    }
    for place in filter(None, named):
        with reading(place):
            missing = not place.exists()
        if missing:
            raise InputError(f"{named[place].replace('_', ' ')}: {place} does not exist.")
    return list(filter(None, named))


def input_files(config: Config) -> Iterator[Location]:
    """Yield every file that the tables are read from, including those behind a Spark DataFrame."""
    for place in input_places(config):
        with reading(place):
            yield from place.files()
    for _, ref in _tables(config):
        with suppress(Exception):  # not a Spark DataFrame, or a platform that hides its files
            for uri in ref.frame.inputFiles():
                yield Location.of(uri if uri.startswith("file:") else unquote(uri))
