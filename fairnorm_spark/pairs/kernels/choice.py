"""Choose a kernel on each executor, by a self-test and a timing, and never by the processor's name."""

import time
from functools import cache
from typing import Literal

from fairnorm_spark.pairs.kernels.base import Kernel, Operand
from fairnorm_spark.pairs.kernels.float32 import Float32Kernel
from fairnorm_spark.pairs.kernels.int8 import Int8Kernel

KernelSetting = Literal["auto", "int8", "float32"]
_TRIAL_ROWS = 768
# Fewer pairs do not repay loading, compiling and testing the int8 kernel.
_MIN_INT8_PAIRS = 5e8


def setting_for(setting: KernelSetting, pairs: float, least: float = _MIN_INT8_PAIRS) -> KernelSetting:
    """Settle `auto` at once for work of under `least` pairs."""
    return "float32" if setting == "auto" and pairs < least else setting


@cache
def tested_int8() -> Int8Kernel | str:
    """Return the int8 kernel with the most bits that passes its self-test, or why there is none."""
    try:
        kernels = (Int8Kernel(levels) for levels in (127, 63))
        return next((kernel for kernel in kernels if kernel.passes_self_test()), "int8 failed its self-test")
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed"
    except Exception as error:  # onnxruntime's errors have no base class of their own
        return f"int8 failed: {error}"


def choose_kernel(setting: KernelSetting, rows: Operand, columns: Operand) -> tuple[Kernel, str]:
    """Return a kernel for operands like these, and how the manifest describes it."""
    float32 = Float32Kernel()
    if setting == "float32":
        return float32, float32.name
    if isinstance(int8 := tested_int8(), str):
        return float32, f"{float32.name}, as {int8}"
    # The timing is on the data itself, since 8 bits serve some data badly.
    trial = [operand[:: len(operand.cutoffs) // _TRIAL_ROWS + 1] for operand in (rows, columns)]
    trial = [Operand(operand.vectors.copy(), operand.cutoffs) for operand in trial]
    kernel = int8 if setting == "int8" else min(int8, float32, key=lambda kernel: _seconds(kernel, *trial))
    return kernel, kernel.name


def _seconds(kernel: Kernel, rows: Operand, columns: Operand) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        list(kernel.screen(rows, columns, 0.0))
        times.append(time.perf_counter() - started)
    return min(times)
