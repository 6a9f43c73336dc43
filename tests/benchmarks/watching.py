"""Run a Python module as a process of its own, and measure it from outside."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CORES = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else psutil.cpu_count()
_ROOT = Path(__file__).resolve().parents[2]
_INTERVAL = 0.2


@dataclass(frozen=True)
class Watched:
    seconds: float
    busy: float  # the share of all the cores' time that its processes used
    driver: float  # peak resident megabytes of the process itself,
    worker: float  # of the largest Python process under it,
    java: float  # and of the JVM
    status: int | None  # None if it was stopped
    output: str
    errors: str

    def __str__(self):
        return (
            f"{self.seconds:.1f} s, CPU {self.busy:.0%} of {CORES} cores, peak RSS: Python "
            f"{self.driver:.0f} MB, largest worker {self.worker:.0f} MB, JVM {self.java:.0f} MB"
        )

    def checked(self):
        if self.status != 0:
            ending = "stopped" if self.status is None else f"exit status {self.status}"
            raise RuntimeError(f"{ending} after {self.seconds:.1f} s:\n{self.errors[-4000:]}")
        return self


def watch(module, *arguments, patience=float("inf"), checkout=_ROOT):
    """The process runs in `checkout`, and is stopped after `patience` seconds."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    cpu, peaks, status = {}, {"driver": 0.0, "worker": 0.0, "java": 0.0}, None
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=checkout, stdout=output, stderr=errors)
        root = psutil.Process(process.pid)
        try:
            while status is None and time.perf_counter() - started < patience:
                _sample(root, cpu, peaks)
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(_INTERVAL)
            seconds = time.perf_counter() - started
        finally:
            # The JVM outlives its Python for a moment, and must not run into the next measurement.
            process.kill()
            process.wait()
            for survivor in psutil.wait_procs([each for each in cpu if each != root], timeout=3)[1]:
                with suppress(psutil.NoSuchProcess):
                    survivor.kill()
        output.seek(0)
        errors.seek(0)
        busy = sum(cpu.values()) / seconds / CORES
        return Watched(seconds, busy, **peaks, status=status, output=output.read(), errors=errors.read())


def _sample(root, cpu, peaks):
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess), process.oneshot():
            times, name = process.cpu_times(), process.name().lower()
            cpu[process] = times.user + times.system
            kind = "driver" if process is root else "worker" if name.startswith("python") else "java"
            peaks[kind] = max(peaks[kind], process.memory_info().rss / 1e6)
