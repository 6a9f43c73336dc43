"""Show how far a long step has come: in the log, which a terminal draws as a bar, and in a notebook."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

POLL_SECONDS = 5.0
stage_name = ContextVar("stage_name", default="")  # the step that is running, as the log calls it
_log = logging.getLogger(__name__)


def _notebook_line(text: str) -> Any:
    """Show a line under the running cell, and return a handle that updates it; None outside a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return ipython.display.display({"text/plain": text}, raw=True, display_id=True)
    return None


@contextmanager
def reporting(share_done: Callable[[], float], unit: str) -> Iterator[None]:
    """Log the share done and the time left while the block runs, and show them in a notebook too.

    `share_done` is polled every few seconds. `unit` names what is being counted, such as "pairs".
    """
    stage = stage_name.get()
    started = time.monotonic()
    stop = threading.Event()
    line = _notebook_line(stage)

    def report(share: float) -> None:
        seconds_left = (time.monotonic() - started) * (1 / share - 1)
        text = f"{stage}: {share:.0%} of the {unit}, about {timedelta(seconds=round(seconds_left))} left"
        _log.info("%s", text, extra={"share": share})
        if line:
            line.update({"text/plain": text}, raw=True)

    def follow() -> None:
        reported_share = 0.0
        while not stop.wait(POLL_SECONDS):
            with suppress(OSError):  # the next poll makes up for it
                share = share_done()
                if reported_share + 0.01 <= share < 0.995:
                    report(share)
                    reported_share = share

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        if line:
            line.update({"text/plain": ""}, raw=True)
