"""Claim a run's output folder and scratch folder before any work, and keep them apart from its inputs."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import CATALOG, Config, TableRef
from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.request import reading
from fairnorm_spark.results.schema import EXPORTS, MANIFEST
from fairnorm_spark.storage.files import Location, naming_full_disk, refuse_inside
from fairnorm_spark.storage.leases import scratch_folder
from fairnorm_spark.storage.modes import is_private
from fairnorm_spark.storage.output import TABLE_MARKER, Output, claim

_log = logging.getLogger(__name__)


def keep_out_of(config: Config, *inputs: str | Location) -> None:
    """Refuse an `out`, `scratch` or `history` that lies inside one of these inputs."""
    for place in (config.out, config.scratch, config.history):
        if place and not place.startswith(CATALOG):
            refuse_inside(Location.of(place), map(Location.of, inputs))


@contextmanager
def claimed_folders(
    config: Config, marker: str, reserved: Sequence[str]
) -> Iterator[tuple[Output | None, Location]]:
    """Claim and yield the output folder, if there is one, and a scratch folder that is removed at the end.

    The scratch folder lies under `scratch`, or else inside `out`, or else in the machine's temporary folder.
    It holds ids and embeddings, so only its owner may enter it, or also its group if `scratch_mode` says so.
    """
    out = Location.of(config.out) if config.out else None
    scratch_parent = Location.of(config.scratch) if config.scratch else None
    # Asking for Spark's name refuses a URI that Spark would read another way.
    places = [place for place in (out, scratch_parent) if place and place.spark_path]
    keep_out_of(config, *input_places(config))
    if out and (history := _place(config.history)):
        refuse_inside(out, [history])
    with naming_full_disk(*places, "Spark's temporary files (spark.local.dir)"), ExitStack() as stack:
        output = None
        if out:
            output = stack.enter_context(
                claim(
                    out,
                    marker,
                    reserved=_all_reserved(config, marker, reserved),
                    overwrite=config.overwrite,
                    inputs=input_files(config),
                    scratch_mode=config.scratch_mode,
                )
            )
        parent = scratch_parent or Location.of(tempfile.gettempdir())
        staging = output.run if output else None
        if staging and not scratch_parent:
            # The temporary folder only notes where scratch is, so that the next run finds it after a kill.
            stack.enter_context(scratch_folder(parent, staging))
            scratch = staging
        else:
            scratch = stack.enter_context(scratch_folder(parent, staging, config.scratch_mode))
        if scratch.is_mounted and not is_private(Path(scratch.path), config.scratch_mode):
            _log.warning(
                "The mount of %s ignores file modes, so its own rules decide who can read scratch.",
                scratch.parent,
            )
        yield output, scratch


def _all_reserved(config: Config, marker: str, reserved: Sequence[str]) -> list[str]:
    """List the file patterns in `out` that belong to a run's result: `reserved`, and more by kind of output.

    `marker` tells the kind. A table's folder reserves every file, and an audit's reserves its exports and any
    written scores, since a reader would take stray files there for part of the result.
    """
    names = list(reserved)
    if marker == TABLE_MARKER:
        names.append("*")  # every file in a table's folder is read as rows
    elif marker == MANIFEST:
        names += EXPORTS
        if config.write_scores:
            names.append("scores/*")
    return names


def _tables(config: Config) -> Iterator[tuple[str, TableRef]]:
    """Yield (setting's name, table reference) for each input table of each case's system and protocol."""
    for case in cases(config):
        yield from ((key, ref) for key, ref in (*case.system, *case.protocol) if isinstance(ref, TableRef))


def _place(path: str | None) -> Location | None:
    """Return the file or folder that a setting names; None if it is unset or names a catalog table."""
    return Location.of(path) if path and not path.startswith(CATALOG) else None


def input_places(config: Config) -> list[Location]:
    """Return the paths of the config's input tables and models. Raise `InputError` if one does not exist."""
    paths = [(key, path) for key, ref in _tables(config) for path in (ref.path, ref.metadata)]
    paths += [("model", case.system.model) for case in cases(config) if isinstance(case.system.model, str)]
    key_by_place = {place: key for key, path in paths if (place := _place(path))}
    for place, key in key_by_place.items():
        with reading(place):
            is_missing = not place.exists()
        if is_missing:
            raise InputError(f"{key.replace('_', ' ')}: {place} does not exist.")
    return list(key_by_place)


def input_files(config: Config) -> Iterator[Location]:
    """Yield every file that the tables are read from, including those behind a Spark DataFrame."""
    for place in input_places(config):
        with reading(place):
            yield from place.files()
    for _, ref in _tables(config):
        with suppress(Exception):  # not a Spark DataFrame, or a platform that hides its files
            for uri in ref.frame.inputFiles():
                yield Location.of(uri if uri.startswith("file:") else unquote(uri))
