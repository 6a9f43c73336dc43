"""Replace a result so that it only looks finished when it is, and no other file is lost.

A result is built in the run's own folder. To move it in, the earlier result's files are moved aside, its
marker first, and the new ones moved in, their marker last. A journal lets this run, or the next one after
a kill, undo a move that did not end.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.storage.files import Location, writing
from fairnorm_spark.storage.leases import JOURNAL, holds, is_alive, leased_folder, other_runs, remove

# The files that fairnorm wrote in a folder, each with a checksum. No others are ever deleted.
LEDGER = ".fairnorm-files.json"
TABLE_MARKER = "_SUCCESS"
_CHECKED_BYTES = 1 << 16


@dataclass(frozen=True)
class Output:
    folder: Location
    marker: str  # the file that makes a result finished
    run: Location
    reserved: Sequence[str]

    @property
    def staging(self) -> Location:
        return self.run / "new"

    def staged(self) -> list[str]:
        """List the staged files by their paths in the folder, without Spark's checksums."""
        return [_name(self.staging, file) for file in self.staging.files() if not file.name.startswith(".")]

    def commit(self, *, add: bool = False) -> None:
        """Move the staged files in. They replace the earlier result or, with `add`, become part of it."""
        if not holds(self.run):
            raise InputError(f"Another run took over {self.folder}, after this one had stalled.")
        new, owned = self.staged(), _owned(self.folder, self.marker)
        _refuse_strangers(self.folder, [*new, *self.reserved], owned)
        ledger = (owned if add else {}) | {name: _checksum(self.staging / name) for name in new}
        (self.staging / LEDGER).write_bytes(json.dumps(ledger).encode())
        old = [name for name in owned if not add or name in new]
        old += [LEDGER] if (self.folder / LEDGER).exists() else []
        new, old = _marker_last([*new, LEDGER], self.marker), _marker_last(old, self.marker)
        (self.run / JOURNAL).write_bytes(json.dumps({"new": new, "old": old}).encode())
        for name in reversed(old):
            (self.folder / name).move_to(self.run / "old" / name)
        for name in new:
            (self.staging / name).move_to(self.folder / name)
        (self.run / JOURNAL).delete()
        _prune(self.folder, old)


@contextmanager
def claim(
    folder: Location,
    marker: str,
    reserved: Sequence[str],
    *,
    overwrite: bool,
    inputs: Iterable[Location] = (),
) -> Iterator[Output]:
    """Take a folder for one run, before any work.

    `reserved` are the names, or patterns with `*`, that only fairnorm's files may have. `inputs` are the
    files that the run reads, which it must not replace.
    """
    with writing(folder):
        existed = folder.exists()
    try:
        with leased_folder(folder) as run:
            for other in other_runs(folder, run):
                if is_alive(other, watch=True):
                    raise InputError(
                        f"Another run is writing to {folder}. Wait for it, or choose another folder."
                    )
                _undo(folder, other)
                remove(other)
            with writing(folder):
                owned = _owned(folder, marker)
                _refuse_strangers(folder, reserved, owned)
            replaced = {(folder / name).resolved for name in owned}
            if replaced and (read := next((file for file in inputs if file.resolved in replaced), None)):
                raise InputError(
                    f"{read} is an input, and part of the result in {folder} that this run would replace. "
                    "Choose another folder."
                )
            if marker in owned and not overwrite:
                raise InputError(f"{folder} holds a finished result. Use --overwrite to replace it.")
            output = Output(folder, marker, run, reserved)
            output.staging.make_folder()
            try:
                yield output
            finally:
                _undo(folder, run)
    finally:
        if not existed:
            folder.delete_if_empty()


def _name(folder: Location, file: Location) -> str:
    return "/".join(file.parts[len(folder.parts) :])


def _marker_last(names: list[str], marker: str) -> list[str]:
    return sorted(names, key=lambda name: name == marker)


def _checksum(file: Location) -> str:
    """Identify a file by its size and its last bytes, so that large tables need not be read again."""
    with file.open() as stream:
        size = stream.size()
        stream.seek(max(size - _CHECKED_BYTES, 0))
        return f"{size}:{zlib.crc32(stream.read()):08x}"


def _listed_by_marker(file: Location) -> list[str]:
    """Return the files that a manifest or model lists, and itself, if it shows that fairnorm wrote it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(file.read_bytes())
        version = content["fairnorm_version"] if "checksum" in content else content["versions"]["fairnorm"]
        if version and content["format_version"] >= 1:
            return [file.name, *content["files"]]
    return []


def _owned(folder: Location, marker: str) -> dict[str, str]:
    """Return the checksums of the files that fairnorm wrote here, and that nobody has changed since."""
    ledger: list[str] | dict[str, str] = _listed_by_marker(folder / marker)
    signed = bool(ledger) or (marker == TABLE_MARKER and (folder / marker).exists())
    with suppress(OSError, ValueError):  # a copy may have lost its hidden files
        ledger = json.loads((folder / LEDGER).read_bytes())
    inside = [name for name in ledger if not {"", ".."} & set(name.split("/"))]
    present = {name: _checksum(file) for name in inside if (file := folder / name).info().is_file}
    if present and marker not in ledger:
        raise InputError(f"{folder} holds the result of another fairnorm command. Choose another folder.")
    if isinstance(ledger, dict):
        return {name: checksum for name, checksum in present.items() if ledger[name] == checksum}
    return present if signed else {}  # version 0.1.0 kept names alone


def _refuse_strangers(folder: Location, names: Sequence[str], owned: dict[str, str]) -> None:
    """Stop if another's file matches one of these names, or stands where a folder above them would go."""
    found = {parent for parent in _parents(names) if (folder / parent).info().is_file}
    found |= {name for name in names if "*" not in name and (folder / name).exists()}
    for pattern in (name for name in names if "*" in name):
        place = (folder / pattern).parent
        files = [_name(folder, file) for file in place.files()]
        found |= {name for name in files if fnmatchcase(name, pattern) and "/." not in f"/{name}"}
    if strangers := sorted(found - owned.keys()):
        raise InputError(
            f"{folder} holds {examples(strangers)}, which fairnorm did not write or which changed since. "
            "Move that away, or choose another folder."
        )


def _undo(folder: Location, run: Location) -> None:
    """Put the earlier result back, if a move began and did not end. This can itself be cut and repeated."""
    if not (run / JOURNAL).exists():
        return
    journal = json.loads((run / JOURNAL).read_bytes())
    if (run / "new" / journal["new"][-1]).exists():
        old = set(journal["old"])
        for name in reversed(journal["new"]):
            if name not in old or (run / "old" / name).exists():
                (folder / name).delete()
        for name in journal["old"]:
            if (run / "old" / name).exists():
                (run / "old" / name).move_to(folder / name)
        _prune(folder, journal["new"])
    (run / JOURNAL).delete()


def _parents(names: Sequence[str]) -> set[str]:
    return {"/".join(name.split("/")[:depth]) for name in names for depth in range(1, name.count("/") + 1)}


def _prune(folder: Location, names: list[str]) -> None:
    """Remove the folders that these files left empty."""
    for parent in sorted(_parents(names), reverse=True):
        (folder / parent).delete_if_empty()
