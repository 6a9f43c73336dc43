"""A run's own folder, marked as in use, so that other runs can tell it from one that a kill left behind."""

from __future__ import annotations

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location

PREFIX = ".fairnorm-run-"
_LEASE, _STAGING = "lease.json", "staging.txt"
# While a run's folder has this file, it may hold the only copy of an earlier result.
JOURNAL = "journal.json"
BEAT_SECONDS = 10.0
# A run on another machine is dead if its lease stands still while we watch this long, or is this old.
WATCH_SECONDS, STALE_SECONDS = 60.0, 900.0


def _process(pid: int) -> list[object] | None:
    """What tells a running process from any that had or will have its pid."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return [pid, round(process.create_time() - psutil.boot_time())]
    return None


def _machine() -> str:
    # Containers may share a host name, but not their first process.
    return f"{socket.gethostname()} {_process(1)}"


@contextmanager
def leased_folder(parent: Location) -> Iterator[Location]:
    """A new folder in `parent`, which is given up at the end whatever happens."""
    folder = parent / f"{PREFIX}{uuid.uuid4().hex[:16]}"
    stop = threading.Event()

    def beat() -> None:
        lease = {"machine": _machine(), "process": _process(os.getpid()), "time": time.time()}
        (folder / _LEASE).write_bytes(json.dumps(lease).encode())

    def keep_beating() -> None:
        while not stop.wait(BEAT_SECONDS):
            with suppress(OSError):  # a missed beat is made up by the next
                if holds(folder):
                    beat()

    heart = threading.Thread(target=keep_beating, daemon=True)
    try:
        folder.make_folder()
        beat()
    except OSError as error:
        raise InputError(
            f"{parent} cannot be written: {os.strerror(error.errno) if error.errno else error}."
        ) from None
    heart.start()
    try:
        yield folder
    finally:
        stop.set()
        heart.join()
        remove(folder)


def holds(folder: Location) -> bool:
    return (folder / _LEASE).exists()


def remove(folder: Location) -> None:
    """A folder with a journal only loses its lease, so that the next claim can undo its move."""
    if (folder / JOURNAL).exists():
        (folder / _LEASE).delete()
        return
    # Tasks of a cancelled job may still be writing, for a moment.
    for _ in range(20):
        with suppress(OSError):
            folder.delete()
            return
        time.sleep(0.25)
    folder.delete()


def other_runs(parent: Location, own: Location | None) -> list[Location]:
    return [child for child in parent.children() if child.name.startswith(PREFIX) and child != own]


def _lease(folder: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return (folder / _LEASE).read_bytes()
    return None


def is_alive(folder: Location, *, watch: bool) -> bool:
    """Without `watch`, a recent lease from another machine counts as alive."""
    content = _lease(folder)
    if content is None:
        time.sleep(1)  # its run may have made the folder this instant
        content = _lease(folder)
    if content is None:
        return False
    lease = json.loads(content)
    if lease["machine"] == _machine():
        return bool(_process(lease["process"][0]) == lease["process"])
    if time.time() - lease["time"] > STALE_SECONDS:
        return False
    deadline = time.monotonic() + WATCH_SECONDS
    while watch and _lease(folder) == content:
        if time.monotonic() > deadline:
            return False
        time.sleep(WATCH_SECONDS / 60)
    return holds(folder)


@contextmanager
def scratch_folder(parent: Location, staging: Location | None = None) -> Iterator[Location]:
    """A folder among those of other runs, after the dead ones' are removed.

    `staging` is the run's other folder, in its output folder. With a dated output no later run looks there,
    so it is noted here.
    """
    with leased_folder(parent) as folder:
        if staging:
            (folder / _STAGING).write_bytes(str(staging).encode())
        for other in other_runs(parent, folder):
            with suppress(PermissionError):  # another user's
                if not is_alive(other, watch=False):
                    _remove_staging(other)
                    remove(other)
        yield folder


def _remove_staging(scratch: Location) -> None:
    with suppress(OSError, InputError):  # none was noted, or this run cannot reach it
        staging = Location.of((scratch / _STAGING).read_bytes().decode())
        if staging.name.startswith(PREFIX) and staging.exists() and not is_alive(staging, watch=False):
            remove(staging)
