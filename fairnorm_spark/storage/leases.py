"""Mark a run's working folder as in use, and remove those that killed runs left behind.

A lease is a small file in the folder. It names the run's machine and process, and the run rewrites it
every few seconds.
"""

from __future__ import annotations

import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location, writing
from fairnorm_spark.storage.modes import PREFIX, ScratchMode

_LEASE = "lease.json"
_STAGING_NOTE = "staging.txt"
# While a run's folder has this file, it may hold the only copy of an earlier result.
JOURNAL = "journal.json"
RENEWAL_SECONDS = 10.0
# A run on another machine is dead if its lease does not change while we watch it for this long,
WATCH_SECONDS = 60.0
# or if the lease is this old.
STALE_SECONDS = 900.0

_log = logging.getLogger(__name__)


def _process(pid: int) -> list[object] | None:
    """Return `[pid, start time in seconds since boot]` for a running process, or None if it is not running.

    The start time tells it from a later process that reuses the pid.
    """
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return [pid, round(process.create_time() - psutil.boot_time())]
    return None


def _machine() -> str:
    """Identify this machine or container by its host name and its first process."""
    # Containers may share a host name, but not their first process.
    return f"{socket.gethostname()} {_process(1)}"


@contextmanager
def leased_folder(parent: Location, scratch_mode: ScratchMode = "owner") -> Iterator[Location]:
    """Yield a new private working folder in `parent`, mark it as in use, and delete it at the end.

    The mark is a lease file, which a thread rewrites every few seconds to show other runs that this one
    lives.
    """
    with writing(parent):
        folder = (parent / f"{PREFIX}{uuid.uuid4().hex[:16]}").make_working_folder(scratch_mode)
    stop = threading.Event()

    def keep_renewing() -> None:
        while not stop.wait(RENEWAL_SECONDS):
            with suppress(OSError, InputError):  # the next renewal makes up for a missed one
                if has_lease(folder):
                    _write_lease(folder)

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        with writing(parent):
            _write_lease(folder)
            _write_lease(folder)  # a store that cannot replace a file must fail now, not after the work
        yield folder
    finally:
        stop.set()
        renewer.join()
        remove(folder, attempts=20)  # tasks of a cancelled job may still be writing, for a moment


def _write_lease(folder: Location) -> None:
    lease = {"machine": _machine(), "process": _process(os.getpid()), "time": time.time()}
    (folder / _LEASE).write_bytes(json.dumps(lease).encode())


def has_lease(folder: Location) -> bool:
    """Tell whether a working folder's lease file, which marks it as in use, still exists.

    It is gone if another run took this one for dead, and cleared its folder.
    """
    return (folder / _LEASE).exists()


def remove(folder: Location, attempts: int = 1) -> None:
    """Delete a working folder, and log a warning if that still fails after this many `attempts`.

    If its run died while replacing a result, the files that can restore that result are kept.
    """
    for attempt in range(attempts):
        time.sleep(0.25 if attempt else 0)
        with suppress(OSError):
            if not (folder / JOURNAL).exists():
                folder.delete()
                return
            for child in folder.children():
                if child.name not in (JOURNAL, "old", "new"):
                    child.delete()
            _log.warning("%s holds an earlier result, which the next run beside it will put back.", folder)
            return
    _log.warning("%s could not be removed, and may hold biometric data. Delete it.", folder)


def other_runs(parent: Location, current: Location | None) -> list[Location]:
    """List the working folders in `parent`, apart from the current run's."""
    return [child for child in parent.children() if child.name.startswith(PREFIX) and child != current]


def _read_lease(folder: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return (folder / _LEASE).read_bytes()
    return None


def is_alive(folder: Location, *, watch: bool) -> bool:
    """Tell from its lease whether the run that owns a working folder is still running.

    A recent lease from another machine is trusted or, with `watch`, must be renewed within `WATCH_SECONDS`.
    """
    content = _read_lease(folder)
    if content is None:
        time.sleep(1)  # its run may have made the folder this instant
        content = _read_lease(folder)
    if not content:
        return False
    lease = json.loads(content)
    if lease["machine"] == _machine():
        return bool(_process(lease["process"][0]) == lease["process"])
    if time.time() - lease["time"] > STALE_SECONDS:
        return False
    deadline = time.monotonic() + WATCH_SECONDS
    while watch and _read_lease(folder) == content:
        if time.monotonic() > deadline:
            return False
        time.sleep(WATCH_SECONDS / 60)
    return has_lease(folder)


@contextmanager
def scratch_folder(
    parent: Location, staging: Location | None = None, scratch_mode: ScratchMode = "owner"
) -> Iterator[Location]:
    """Yield a run's new private scratch folder in `parent`, and delete it at the end.

    The folders that dead runs left in `parent` are removed first. `staging` is the same run's working folder
    inside its output. Its path is noted in the scratch folder, so that after a kill it can be found and
    removed by a run that writes to another output.
    """
    with leased_folder(parent, scratch_mode) as folder:
        if staging:
            (folder / _STAGING_NOTE).write_bytes(str(staging).encode())
        sweep(parent, current=folder)
        yield folder


def sweep(parent: Location, current: Location | None = None) -> None:
    """Delete the working folders that dead runs left in `parent`, and their staging folders elsewhere.

    A run is dead if its lease file shows so. `current` and folders that this user may not read are skipped.
    """
    others = []
    with suppress(OSError):  # a folder that this user may not list
        others = other_runs(parent, current)
    for other in others:
        with suppress(PermissionError):  # another user's
            if not is_alive(other, watch=False):
                _remove_noted_staging(other)
                remove(other)


def _remove_noted_staging(dead_run: Location) -> None:
    with suppress(OSError, InputError):  # none was noted, or this run cannot reach it
        staging = Location.of((dead_run / _STAGING_NOTE).read_bytes().decode())
        if staging.name.startswith(PREFIX) and staging.exists() and not is_alive(staging, watch=False):
            remove(staging)
