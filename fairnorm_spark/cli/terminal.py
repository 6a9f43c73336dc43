"""Show a command's progress, warnings and errors, and give it an exit status."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from types import FrameType
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.uris import without_credentials

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

FAULT, BAD_INPUT, INTERRUPTED = 1, 2, 130
_EXIT_SECONDS = 10
_STYLES = {"warning": "yellow", "error": "bold red"}

_log = logging.getLogger("fairnorm_spark")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        message = without_credentials(record.getMessage())
        return json.dumps({"time": moment, "level": record.levelname.lower(), "message": message})


class Terminal(logging.Handler):
    """Shows the package's log on standard error: a live bar on a terminal, else lines of text or JSON."""

    def __init__(self, json_logs: bool) -> None:
        super().__init__(logging.INFO)
        self._json, self._started = json_logs, time.monotonic()
        # Its own copy of the descriptor, since the original is pointed elsewhere while the JVM starts.
        is_real = sys.stderr is sys.__stderr__
        self._stream = os.fdopen(os.dup(2), "w", errors="backslashreplace") if is_real else sys.stderr
        self._console = Console(file=self._stream, highlight=False, soft_wrap=True)
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
        )
        self._live = self._console.is_terminal and not json_logs
        self._bar = Progress(
            *columns, console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._task = self._bar.add_task("", total=1)

    def emit(self, record: logging.LogRecord) -> None:
        level, message = record.levelname.lower(), without_credentials(record.getMessage())
        if self._json:
            print(_JsonLines().format(record), file=self._stream, flush=True)
        elif level != "info":
            self._console.print(Text.assemble((f"{level}: ", _STYLES.get(level, "")), _printable(message)))
        elif self._live:
            self._bar.update(
                self._task, description=_printable(message), completed=getattr(record, "share", 0)
            )
            self._bar.start()
        else:
            self._console.print(Text(f"[{time.monotonic() - self._started:4.0f} s] {_printable(message)}"))

    def spark(self, settings: Mapping[str, Any]) -> SparkSession:
        """Get a Spark session with these settings, and turn off Spark's logging of failed queries."""
        from fairnorm_spark.spark.session import get_spark

        session = get_spark(settings)
        # Spark 4 logs each failed query as JSON, before raising it.
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            with suppress(ImportError):
                from pyspark.logger import PySparkLogger

                PySparkLogger.getLogger(name).disabled = True
        return session

    def end_progress(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _printable(text: str) -> str:
    """Escape the control characters in a user's text, which would act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


@contextmanager
def command(json_logs: bool = False) -> Iterator[Terminal]:
    """Wrap a CLI command: yield a `Terminal` that shows the log, and turn errors into `SystemExit`.

    An error is logged, and the exit status is 2 for an `InputError`, 130 for Ctrl-C or SIGTERM, and 1 for any
    other. If `FAIRNORM_LOG_FILE` is set, the log is also appended to that file.
    """
    terminal, status = Terminal(json_logs), 0
    level, propagates, handlers = _log.level, _log.propagate, _log.handlers
    _log.handlers = [*handlers, terminal]
    _log.setLevel(logging.INFO)
    _log.propagate = False
    in_main = threading.current_thread() is threading.main_thread()
    # A scheduler's SIGTERM must clean up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, _interrupt) if in_main else None
    try:
        if path := os.environ.get("FAIRNORM_LOG_FILE"):
            _log.handlers.insert(0, _log_file(path))  # first, as the terminal's pipe may be broken
        yield terminal
    except InputError as error:
        _log.error("%s", error)
        status = BAD_INPUT
    except KeyboardInterrupt:
        _log.error("interrupted")
        status = INTERRUPTED
    except Exception as error:
        interrupted = any(isinstance(cause, KeyboardInterrupt) for cause in _causes(error))
        _log.error("%s", "interrupted" if interrupted else f"unexpected fault\n{traceback.format_exc()}")
        status = INTERRUPTED if interrupted else FAULT
    finally:
        terminal.end_progress()
        for added in set(_log.handlers) - set(handlers):
            added.close()
        _log.setLevel(level)
        _log.propagate, _log.handlers = propagates, handlers
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)
    if status == INTERRUPTED:
        # All is cleaned up by now, but a Spark Connect client that was cut off in a call may hang on exit.
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    if status:
        raise SystemExit(status)


def _log_file(path: str) -> logging.Handler:
    """Return a handler that appends the log to a file, as JSON lines.

    The log needs a file to itself, since spark-submit mixes the driver's standard output and error. Raise
    `InputError` if the file cannot be opened.
    """
    try:
        handler = logging.FileHandler(path)
    except OSError as error:
        raise InputError(f"FAIRNORM_LOG_FILE: {path} cannot be written: {error.strerror}.") from None
    handler.setFormatter(_JsonLines())
    return handler


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Handle SIGTERM by calling the handler of Ctrl-C, which also cancels Spark's jobs.

    A background process may have no such handler, so Python's default one stands in.
    """
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and then each earlier one that was being handled when it was raised."""
    while error:
        yield error
        error = error.__context__
