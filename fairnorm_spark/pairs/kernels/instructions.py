"""All that the int8 kernel needs to know of each kind of processor. docs/kernels.md explains the numbers."""

from __future__ import annotations

import platform
from dataclasses import dataclass

import numpy as np

STEP = 4  # every instruction here multiplies four values of a row with four of each of some columns
STEPS_PER_TURN = 2  # of the innermost loop, so that it spends less on counting
RUN_STEPS = 16  # how many steps are added up in 16 bits, before the sums are widened to 32


@dataclass(frozen=True, kw_only=True)
class InstructionSet:
    """One processor's SIMD instructions for multiplying bytes, and the size of patch that suits them.

    A patch is the small block of rows × columns whose sums fill the registers.
    """

    name: str  # as the manifest shows it
    feature: str  # that the processor must have, as `_features` names it
    multiply: str  # an LLVM intrinsic, or a line of assembly
    takes_int32: bool = False  # whether `multiply` declares each four bytes as one int32
    widen: str | None = None  # if `multiply` gives 16-bit sums, the intrinsic that adds each two in 32 bits
    levels: int = 127  # rounded values lie from −levels to levels
    offset: int = 0  # is added to the values of rows, where `multiply` takes those as unsigned bytes
    register_bytes: int
    patch_rows: int
    patch_registers: int  # for each row of a patch

    @property
    def register_columns(self) -> int:
        """The number of columns whose 32-bit sums fit in one vector register."""
        return self.register_bytes // STEP

    @property
    def patch_columns(self) -> int:
        """The number of columns in a patch, the block of pairs that is multiplied at once."""
        return self.patch_registers * self.register_columns


# The fastest come first. With 90 levels, two products add up to at most 2 × 180 × 90, which fits 16 bits.
INSTRUCTION_SETS = (
    InstructionSet(
        name="AVX-512 VNNI",
        feature="avx512vnni",
        multiply="llvm.x86.avx512.vpdpbusd.512",
        takes_int32=True,
        offset=128,
        register_bytes=64,
        patch_rows=12,
        patch_registers=2,
    ),
    InstructionSet(
        name="AVX-VNNI",
        feature="avxvnni",
        multiply="llvm.x86.avx512.vpdpbusd.256",
        takes_int32=True,
        offset=128,
        register_bytes=32,
        patch_rows=6,
        patch_registers=2,
    ),
    InstructionSet(
        name="AVX-512",
        feature="avx512bw",
        multiply="llvm.x86.avx512.pmaddubs.w.512",
        widen="llvm.x86.avx512.pmaddw.d.512",
        levels=90,
        offset=90,
        register_bytes=64,
        patch_rows=8,
        patch_registers=2,
    ),
    InstructionSet(
        name="AVX2",
        feature="avx2",
        multiply="llvm.x86.avx2.pmadd.ub.sw",
        widen="llvm.x86.avx2.pmadd.wd",
        levels=90,
        offset=90,
        register_bytes=32,
        patch_rows=5,
        patch_registers=2,
    ),
    InstructionSet(
        name="Arm dot product",
        feature="ASIMDDP",
        multiply=".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b",
        register_bytes=16,
        patch_rows=4,
        patch_registers=4,
    ),
)


def usable_instruction_sets() -> list[InstructionSet]:
    """List the int8 instruction sets that this processor can run, the fastest first."""
    features = _features()
    return [instructions for instructions in INSTRUCTION_SETS if instructions.feature in features]


def _features() -> set[str]:
    """Return the features that the processor has, and that Numba can compile for."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        # LLVM does not report Arm's dot product. So NumPy is asked, and the instruction is given as text.
        extensions = np.show_config(mode="dicts")["SIMD Extensions"]
        return {*extensions.get("baseline", ()), *extensions.get("found", ())}

    from llvmlite.binding import get_host_cpu_features
    from numba.core.registry import cpu_target

    # LLVM ends the process at an intrinsic that its target lacks, and NUMBA_CPU_FEATURES may narrow that.
    _, _, of_target = cpu_target.target_context.codegen().magic_tuple()
    of_processor = get_host_cpu_features()
    return {
        name for name, is_there in of_processor.items() if is_there and f"+{name}" in of_target.split(",")
    }
