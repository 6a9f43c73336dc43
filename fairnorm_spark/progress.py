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

POLL_SECONDS = 5.0
stage_name = ContextVar("stage_name", default="")
_log = logging.getLogger(__name__)


@contextmanager
def reporting(share_done: Callable[[], float], of: str) -> Iterator[None]:
    """Report each new percent that `share_done` gives while the block runs. `of` names what is counted."""
    stage, started, stop = stage_name.get(), time.monotonic(), threading.Event()
    ipython = sys.modules.get("IPython")
    in_notebook = ipython and hasattr(ipython.get_ipython(), "kernel")
    line = (
        ipython.display.display({"text/plain": stage}, raw=True, display_id=True)
        if ipython and in_notebook
        else None
    )

    def follow() -> None:
        shown = 0.0
        while not stop.wait(POLL_SECONDS):
            with suppress(OSError):  # the next look makes up for it
                if 0.995 > (share := share_done()) >= shown + 0.01:
                    shown, left = (
                        share,
                        timedelta(seconds=round((time.monotonic() - started) * (1 / share - 1))),
                    )
                    text = f"{stage}: {share:.0%} of the {of}, about {left} left"
                    _log.info("%s", text, extra={"share": share})
                    if line:
                        line.update({"text/plain": text}, raw=True)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        if line:
            line.update({"text/plain": ""}, raw=True)
