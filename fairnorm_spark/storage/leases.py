"""Mark a run's working folder as in use, and remove those that killed runs left behind."""

from __future__ import annotations

import json
import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location, writing

PREFIX = ".fairnorm-run-"
_LEASE, _STAGING = "lease.json", "staging.txt"
# While a run's folder has this file, it may hold the only copy of an earlier result.
JOURNAL = "journal.json"
BEAT_SECONDS = 10.0
# A run on another machine is dead if its lease stands still while we watch this long, or is this old.
WATCH_SECONDS, STALE_SECONDS = 60.0, 900.0
_YEAR = re.compile(r"(?<!\d)20\d\d")

_log = logging.getLogger(__name__)


def _process(pid: int) -> list[object] | None:
    """Identify a running process by its pid and start time, since pids are reused."""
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
    """Create a working folder in `parent`, keep its lease fresh, and remove it however the run ends."""
    folder = parent / f"{PREFIX}{uuid.uuid4().hex[:16]}"
    stop = threading.Event()

    def beat() -> None:
        lease = {"machine": _machine(), "process": _process(os.getpid()), "time": time.time()}
        (folder / _LEASE).write_bytes(json.dumps(lease).encode())

    def keep_beating() -> None:
        while not stop.wait(BEAT_SECONDS):
            with suppress(OSError, InputError):  # a missed beat is made up by the next
                if holds(folder):
                    beat()

    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        with writing(parent):
            folder.make_folder()
            beat()
        yield folder
    finally:
        stop.set()
        heart.join()
        remove(folder, attempts=20)  # tasks of a cancelled job may still be writing, for a moment


def holds(folder: Location) -> bool:
    return (folder / _LEASE).exists()


def remove(folder: Location, attempts: int = 1) -> None:
    """Delete a working folder, but for what the next run in its place needs to undo an unfinished move."""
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


def other_runs(parent: Location, own: Location | None) -> list[Location]:
    return [child for child in parent.children() if child.name.startswith(PREFIX) and child != own]


def _lease(folder: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return (folder / _LEASE).read_bytes()
    return None


def is_alive(folder: Location, *, watch: bool) -> bool:
    """Tell whether a folder's run goes on. Without `watch`, another machine's recent lease is trusted."""
    content = _lease(folder)
    if content is None:
        time.sleep(1)  # its run may have made the folder this instant
        content = _lease(folder)
    if not content:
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
    """Lease a folder in `parent`, and remove what dead runs left there.

    `staging`, the run's folder in its output, is noted so that a run with another output can find it.
    """
    with leased_folder(parent) as folder:
        if staging:
            (folder / _STAGING).write_bytes(str(staging).encode())
        sweep(parent, folder)
        yield folder


def sweep(parent: Location, own: Location | None = None) -> None:
    """Remove the working folders of dead runs in `parent`, and the staging folders that they noted."""
    others = []
    with suppress(OSError):  # a folder that this user may not list
        others = other_runs(parent, own)
    for other in others:
        with suppress(PermissionError):  # another user's
            if not is_alive(other, watch=False):
                with suppress(OSError, InputError):  # none was noted, or this run cannot reach it
                    noted = Location.of((other / _STAGING).read_bytes().decode())
                    if noted.name.startswith(PREFIX) and noted.exists() and not is_alive(noted, watch=False):
                        remove(noted)
                remove(other)


def sweep_other_dates(out: Location) -> None:
    """Sweep the folders whose paths differ from a dated `out` only in their digits, from the year on."""
    base, names = out, list[str]()
    while _YEAR.search(base.path.partition("/")[2]):  # the year in a bucket's name is no date
        base, names = base.parent, [base.name, *names]
    found = [base] if names else []
    with suppress(OSError, InputError):  # a role may be limited to today's prefix
        for name in names:
            pattern = re.sub(r"\d+", r"\\d+", re.escape(name))
            found = [c for f in found if f.is_folder() for c in f.children() if re.fullmatch(pattern, c.name)]
        for folder in found:
            sweep(folder)
