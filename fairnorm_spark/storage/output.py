"""An output folder that only ever looks finished when it is, and loses nothing when it is replaced.

A result is built in the run's own folder. To move it in, the earlier result's files are moved aside, its
marker first, and the new ones moved in, their marker last. A journal lets this run, or the next one after
a kill, undo a move that did not end.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.leases import JOURNAL, holds, is_alive, leased_folder, other_runs, remove

# The files that fairnorm wrote in a folder. No others are ever deleted.
LEDGER = ".fairnorm-files.json"


@dataclass(frozen=True)
class Output:
    folder: Location
    marker: str  # the file that makes a result finished
    run: Location

    @property
    def staging(self) -> Location:
        return self.run / "new"

    def staged(self) -> list[str]:
        """The staged files, by their paths in the folder. Spark's checksums are left behind."""
        return [_name(self.staging, file) for file in self.staging.files() if not file.name.startswith(".")]

    def commit(self) -> None:
        if not holds(self.run):
            raise InputError(f"Another run took over {self.folder}, after this one had stalled.")
        new, old = self.staged(), _owned(self.folder, self.marker)
        _refuse_strangers(self.folder, _in_the_way(self.folder, new), old)
        (self.staging / LEDGER).write_bytes(json.dumps(new).encode())
        old += [LEDGER] if (self.folder / LEDGER).exists() else []
        new, old = _marker_last([*new, LEDGER], self.marker), _marker_last(old, self.marker)
        (self.run / JOURNAL).write_bytes(json.dumps({"new": new, "old": old}).encode())
        for name in reversed(old):
            _at(self.folder, name).move_to(_at(self.run / "old", name))
        for name in new:
            _at(self.staging, name).move_to(_at(self.folder, name))
        (self.run / JOURNAL).delete()
        _prune(self.folder, old)


@contextmanager
def claim(folder: Location, marker: str, reserved: Sequence[str], *, overwrite: bool) -> Iterator[Output]:
    """Take a folder for one run, before any work. `reserved` are the files that the run will write there."""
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
            owned = _owned(folder, marker)
            if marker in owned and not overwrite:
                raise InputError(f"{folder} holds a finished result. Use --overwrite to replace it.")
            _refuse_strangers(folder, _in_the_way(folder, reserved), owned)
            output = Output(folder, marker, run)
            output.staging.make_folder()
            try:
                yield output
            finally:
                _undo(folder, run)
    finally:
        if not existed and folder.is_folder() and not folder.children():
            folder.delete_if_empty()


def add_to_result(folder: Location, marker: str, files: Sequence[Location]) -> None:
    """Count files made from a finished result as part of it, so that they go when it is replaced."""
    names = [*_owned(folder, marker), *(_name(folder, file) for file in files)]
    (folder / LEDGER).write_bytes(json.dumps(list(dict.fromkeys(names))).encode())


def _at(folder: Location, name: str) -> Location:
    return Location(folder.root, (*folder.parts, *name.split("/")))


def _name(folder: Location, file: Location) -> str:
    return "/".join(file.parts[len(folder.parts) :])


def _marker_last(names: list[str], marker: str) -> list[str]:
    return sorted(names, key=lambda name: name == marker)


def _owned(folder: Location, marker: str) -> list[str]:
    """The files still there of the ledger or, in a copy that lost its hidden files, of the marker's list."""
    names: list[str] = []
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (folder / LEDGER).exists():
            names = json.loads((folder / LEDGER).read_bytes())
        else:
            names = [marker, *json.loads((folder / marker).read_bytes())["files"]]
    inside = [name for name in dict.fromkeys(names) if not {"", ".."} & set(name.split("/"))]
    present = [name for name in inside if _at(folder, name).info().is_file]
    if present and marker not in names:
        raise InputError(f"{folder} holds the result of another fairnorm command. Choose another folder.")
    return present


def _in_the_way(folder: Location, names: Sequence[str]) -> list[str]:
    """What stands where these files, or the folders above them, would go."""
    files = [parent for parent in _parents(names) if _at(folder, parent).info().is_file]
    return files + [name for name in names if _at(folder, name).exists()]


def _refuse_strangers(folder: Location, present: list[str], owned: list[str]) -> None:
    if strangers := sorted(set(present) - set(owned)):
        raise InputError(
            f"{folder} holds {examples(strangers)}, which fairnorm did not write and will not replace. "
            "Choose another folder."
        )


def _undo(folder: Location, run: Location) -> None:
    """Put the earlier result back, if a move began and did not end. This can itself be cut and repeated."""
    if not (run / JOURNAL).exists():
        return
    journal = json.loads((run / JOURNAL).read_bytes())
    if _at(run / "new", journal["new"][-1]).exists():
        old = set(journal["old"])
        for name in reversed(journal["new"]):
            if name not in old or _at(run / "old", name).exists():
                _at(folder, name).delete()
        for name in journal["old"]:
            if _at(run / "old", name).exists():
                _at(run / "old", name).move_to(_at(folder, name))
        _prune(folder, journal["new"])
    (run / JOURNAL).delete()


def _parents(names: Sequence[str]) -> set[str]:
    return {"/".join(name.split("/")[:depth]) for name in names for depth in range(1, name.count("/") + 1)}


def _prune(folder: Location, names: list[str]) -> None:
    """Remove the folders that these files left empty."""
    for parent in sorted(_parents(names), reverse=True):
        _at(folder, parent).delete_if_empty()
