"""Choose a kernel on each executor, by a self-test and a timing, and never by the processor's name."""

import time
from functools import cache
from typing import Literal

from fairnorm_spark.pairs.kernels.base import Kernel, Operand
from fairnorm_spark.pairs.kernels.float32 import Float32Kernel
from fairnorm_spark.pairs.kernels.instructions import usable_instruction_sets

KernelSetting = Literal["auto", "int8", "float32"]
_TRIAL_ROWS = 768
# Fewer pairs do not repay loading, compiling and testing the int8 kernel.
_MIN_INT8_PAIRS = 5e8
# A smaller product does not show which kernel is faster, nor repay the timing.
MIN_TIMED_PAIRS = 1 << 22


class KernelChoice:
    """Picks the int8 or the float32 kernel for the first vectors that it is shown, and keeps that choice."""

    def __init__(self, setting: KernelSetting) -> None:
        self._setting = setting
        self._kernel: Kernel | None = None
        self.description = ""  # for the manifest, once the choice is made

    def kernel_for(self, rows: Operand, columns: Operand) -> Kernel:
        """Return the kernel to use, which the first call chooses for its operands."""
        if self._kernel is None:
            self._kernel, self.description = choose_kernel(self._setting, rows, columns)
        return self._kernel


def setting_for(setting: KernelSetting, pairs: float, least: float = _MIN_INT8_PAIRS) -> KernelSetting:
    """Return the `kernel` setting for a job: `auto` becomes `float32` if it has fewer than `least` pairs."""
    return "float32" if setting == "auto" and pairs < least else setting


@cache
def tested_int8() -> Kernel | str:
    """Return this processor's fastest int8 kernel that passes its self-test, or a text saying why none does.

    The result is cached for the process. Errors, such as a missing Numba, become that text.
    """
    try:
        from fairnorm_spark.pairs.kernels.int8 import Int8Kernel  # these import Numba, which is optional
        from fairnorm_spark.pairs.kernels.self_test import passes_self_test

        usable = usable_instruction_sets()
        if not usable:
            return "this processor has no instructions for int8"
        return next(filter(passes_self_test, map(Int8Kernel, usable)), "int8 failed its self-test")
    except ModuleNotFoundError:
        return "numba is not installed"
    except Exception as error:  # such as a Numba that does not match the installed NumPy
        return f"int8 failed: {error}"


def choose_kernel(setting: KernelSetting, rows: Operand, columns: Operand) -> tuple[Kernel, str]:
    """Return the int8 or the float32 kernel for these vectors, and its description for the manifest.

    `setting` names the kernel or, if it is `auto`, both are timed on some of the vectors and the faster wins.
    If int8 is unavailable, the result is float32, and the description says why.
    """
    float32 = Float32Kernel()
    if setting == "float32":
        return float32, float32.name
    int8 = tested_int8()
    if isinstance(int8, str):
        return float32, f"{float32.name}, as {int8}"
    if setting == "int8":
        return int8, int8.name
    # The timing is on the data itself, since 8 bits serve some data badly.
    trial_rows, trial_columns = _thinned(rows), _thinned(columns)
    faster = min(int8, float32, key=lambda kernel: _seconds(kernel, trial_rows, trial_columns))
    return faster, faster.name


def _thinned(operand: Operand) -> Operand:
    """Return a contiguous copy of at most `_TRIAL_ROWS` evenly spaced vectors."""
    step = len(operand.cutoffs) // _TRIAL_ROWS + 1
    return Operand(operand.vectors[::step].copy(), operand.cutoffs[::step])


def _seconds(kernel: Kernel, rows: Operand, columns: Operand) -> float:
    """Return the seconds that a kernel takes to screen these operands, as the fastest of three runs."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        list(kernel.screen(rows, columns, error=0.0))
        times.append(time.perf_counter() - started)
    return min(times)
