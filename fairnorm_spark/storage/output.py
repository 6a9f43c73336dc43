"""Replace a result so that it only looks finished when it is, and no other file is lost.

A result's marker is the file whose presence means "finished", such as manifest.json. The new result is built
in the run's working folder. Then the earlier result's files are moved aside, marker first, and the new ones
are moved in, marker last. A journal lists these moves, so that this run, or the next one after a kill, can
undo them if they did not all happen.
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
from fairnorm_spark.storage.leases import JOURNAL, has_lease, is_alive, leased_folder, other_runs, remove
from fairnorm_spark.storage.modes import ScratchMode

# The files that fairnorm wrote in a folder, each with a checksum. No others are ever deleted.
LEDGER = ".fairnorm-files.json"
TABLE_MARKER = "_SUCCESS"
_CHECKED_BYTES = 1 << 16


@dataclass(frozen=True)
class Output:
    """An output folder that one run has claimed. The run writes its result to `staging`, and commits it."""

    folder: Location
    marker: str  # the file that makes a result finished
    run: Location  # the run's working folder, inside `folder`
    reserved: Sequence[str]  # names and patterns that no one else's file may have

    @property
    def staging(self) -> Location:
        return self.run / "new"

    def staged(self) -> list[str]:
        """List the relative paths of the files in `staging`, without hidden ones such as Spark's `.crc`."""
        files = [file for file in self.staging.files() if not file.name.startswith(".")]
        return [_relative_name(self.staging, file) for file in files]

    def commit(self, *, add: bool = False) -> None:
        """Publish the staged files, by moving them into the output folder with the marker of completion last.

        They replace the earlier result or, with `add`, become part of it. Raise `InputError` if another run
        has taken over the folder, or if a file that fairnorm did not write is in the way.
        """
        if not has_lease(self.run):
            raise InputError(f"Another run took over {self.folder}, after this one had stalled.")
        new = self.staged()
        earlier = _earlier_result(self.folder, self.marker)
        _refuse_foreign_files(self.folder, [*new, *self.reserved], earlier)

        ledger = {name: _checksum(self.staging / name) for name in new}
        if add:
            ledger = earlier | ledger
        (self.staging / LEDGER).write_bytes(json.dumps(ledger).encode())
        new = _marker_last([*new, LEDGER], self.marker)
        if self.staging.is_shared_scratch:
            for name in new:
                (self.staging / name).reset_owner_and_mode()

        old = [name for name in earlier if not add or name in new]
        if (self.folder / LEDGER).exists():
            old.append(LEDGER)
        self._swap(old=_marker_last(old, self.marker), new=new)

    def _swap(self, old: list[str], new: list[str]) -> None:
        """Move the `old` files out of the output folder, and the staged `new` ones in, under a journal.

        The journal lets a half-done swap be undone. Each list ends with the file that marks a finished
        result, which leaves first and arrives last.
        """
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
    scratch_mode: ScratchMode = "owner",
) -> Iterator[Output]:
    """Reserve an output folder for one run, and yield the `Output` in which to stage and commit the result.

    Refuse a folder that another run is writing to and, without `overwrite`, one that holds a finished result,
    as the file `marker` shows. A commit that was cut short is undone.

    `reserved` are the names, or patterns with `*`, that only fairnorm's files may have. `inputs` are the
    files that the run reads, which it must not replace. `scratch_mode` says who may enter the working folder.
    """
    with writing(folder):
        existed = folder.exists()
    try:
        with leased_folder(folder, scratch_mode) as run:
            _clear_other_runs(folder, current=run)
            with writing(folder):
                earlier = _earlier_result(folder, marker)
                _refuse_foreign_files(folder, reserved, earlier)
            if earlier:
                _refuse_to_replace_inputs(folder, earlier, inputs)
            if marker in earlier and not overwrite:
                raise InputError(f"{folder} holds a finished result. Use --overwrite to replace it.")
            output = Output(folder=folder, marker=marker, run=run, reserved=reserved)
            output.staging.make_folder()
            try:
                yield output
            finally:
                _undo(folder, run)
    finally:
        if not existed:
            folder.delete_if_empty()


def _clear_other_runs(folder: Location, current: Location) -> None:
    """Raise `InputError` if another run is writing to the output folder, and clean up after dead runs.

    A dead run's half-done commit is undone, and its working folder deleted.
    """
    for other in other_runs(folder, current):
        try:
            is_running = is_alive(other, watch=True)
        except PermissionError:
            raise InputError(
                f"Another user's run is writing to {folder}, or was killed there and left {other.name}. "
                "Wait for it, have that user run again, or choose another folder."
            ) from None
        if is_running:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.")
        _undo(folder, other)
        remove(other)


def _refuse_to_replace_inputs(folder: Location, names: Iterable[str], inputs: Iterable[Location]) -> None:
    replaced = {(folder / name).resolved for name in names}
    for file in inputs:
        if file.resolved in replaced:
            raise InputError(
                f"{file} is an input, and part of the result in {folder} that this run would replace. "
                "Choose another folder."
            )


def _relative_name(folder: Location, file: Location) -> str:
    return "/".join(file.parts[len(folder.parts) :])


def _marker_last(names: list[str], marker: str) -> list[str]:
    return sorted(names, key=lambda name: name == marker)


def _checksum(file: Location) -> str:
    """Return a cheap checksum of a file, "size:CRC-32 of its last 64 KiB", so that little has to be read."""
    with file.open() as stream:
        size = stream.size()
        stream.seek(max(size - _CHECKED_BYTES, 0))
        return f"{size}:{zlib.crc32(stream.read()):08x}"


def ledger_agrees(folder: Location, names: Iterable[str]) -> bool:
    """Tell whether a folder's ledger lists all these `names`, and every file in it still has its checksum.

    The ledger, `LEDGER`, is the hidden list of the files that fairnorm wrote. A folder without one passes.
    """
    if not (folder / LEDGER).exists():
        return True
    content = (folder / LEDGER).read_bytes()
    try:
        listed = list(json.loads(content))
        return (
            set(names) <= set(listed)
            and content == json.dumps({n: _checksum(folder / n) for n in listed}).encode()
        )
    except (OSError, ValueError, TypeError):
        return False


def _listed_by_marker(file: Location) -> list[str]:
    """Return the name of a result's manifest or a model's JSON file, and the names of the files it lists.

    The list is empty if the file is missing, is unreadable or was not written by fairnorm.
    """
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(file.read_bytes())
        version = content["fairnorm_version"] if "checksum" in content else content["versions"]["fairnorm"]
        if version and content["format_version"] >= 1:
            return [file.name, *content["files"]]
    return []


def _earlier_result(folder: Location, marker: str) -> dict[str, str]:
    """Map each file that fairnorm wrote in the folder, and that nobody has changed since, to its checksum.

    Raise `InputError` if they are another command's result, which shows in their not including `marker`.
    """
    listed = _listed_by_marker(folder / marker)
    has_valid_marker = bool(listed) or (marker == TABLE_MARKER and (folder / marker).exists())
    ledger: list[str] | dict[str, str]
    try:
        ledger = json.loads((folder / LEDGER).read_bytes())
    except (OSError, ValueError):  # a copy of the folder may have lost its hidden files
        ledger = listed
    names_inside = [name for name in ledger if not {"", ".."} & set(name.split("/"))]
    present = {name: _checksum(file) for name in names_inside if (file := folder / name).info().is_file}
    if present and marker not in ledger:
        raise InputError(f"{folder} holds the result of another fairnorm command. Choose another folder.")
    if isinstance(ledger, dict):
        return {name: checksum for name, checksum in present.items() if ledger[name] == checksum}
    # A marker, and a ledger of format 1, list names without checksums.
    return present if has_valid_marker else {}


def _refuse_foreign_files(folder: Location, names: Sequence[str], earlier: dict[str, str]) -> None:
    """Raise `InputError` if writing these names or patterns would overwrite a file that is not fairnorm's.

    `earlier` holds the unchanged files of fairnorm's last result, which may be replaced. Any other file also
    clashes if a new folder needs its name.
    """
    in_the_way = {parent for parent in _parents(names) if (folder / parent).info().is_file}
    in_the_way |= {name for name in names if "*" not in name and (folder / name).exists()}
    for pattern in (name for name in names if "*" in name):
        files = [_relative_name(folder, file) for file in (folder / pattern).parent.files()]
        in_the_way |= {name for name in files if fnmatchcase(name, pattern) and not _is_hidden(name)}
    if foreign := sorted(in_the_way - earlier.keys()):
        raise InputError(
            f"{folder} holds {examples(foreign)}, which fairnorm did not write or which changed since. "
            "Move that away, or choose another folder."
        )


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


def _undo(folder: Location, run: Location) -> None:
    """Roll back a half-done commit by the journal in `run`, putting the earlier result back in `folder`.

    If the commit was finished or never begun, the result stays. It is safe to interrupt and repeat.
    """
    if not (run / JOURNAL).exists():
        return
    journal = json.loads((run / JOURNAL).read_bytes())
    new_marker = journal["new"][-1]
    if (run / "new" / new_marker).exists():  # it was never moved in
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
    """Return every folder on the way to these files: "a" and "a/b" for "a/b/c"."""
    return {"/".join(name.split("/")[:depth]) for name in names for depth in range(1, name.count("/") + 1)}


def _prune(folder: Location, names: list[str]) -> None:
    """Delete the subfolders of `folder` that held the files `names`, if they are now empty."""
    for parent in sorted(_parents(names), reverse=True):
        (folder / parent).delete_if_empty()
