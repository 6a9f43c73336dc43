"""The int8 kernel's loop over a piece of the product, which Numba compiles."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from fairnorm_spark.pairs.kernels.instructions import InstructionSet
from fairnorm_spark.pairs.kernels.patch import Bounds, patch_marker
from fairnorm_spark.stats.arrays import Floats, Ints

TOO_MANY = -1
_LINE_BYTES = 64  # of the processor's cache
_CUTOFF, _CEILING = Bounds._fields.index("cutoff"), Bounds._fields.index("ceiling")


@cache
def piece_screener(instructions: InstructionSet) -> Callable[..., int]:
    """Return the Numba function that lists the pairs of a piece that the int8 product cannot rule out.

    It is specific to the instruction set, and is compiled at its first call.
    """
    mark_patch = patch_marker(instructions)
    height, width = instructions.patch_rows, instructions.patch_columns

    def screen_piece(
        rows: tuple[Floats, Ints, Floats],
        columns: tuple[Floats, Ints, Floats],
        starts: Ints,
        marks: Ints,
        listed: tuple[Ints, Ints, Floats],
        keep_all: bool,
    ) -> int:
        """List the pairs that 8 bits cannot rule out, each with its row, its column and its float32 product.

        Each side is its vectors, their `Packed.steps` and their `Bounds`. `marks` is working space, with a
        bit for each pair of one patch of rows. Unless `keep_all` is set, a pair is left out if its float32
        product reaches no cut-off or ceiling. Return how many pairs were listed, or TOO_MANY if more were
        marked than `listed` can hold.
        """
        row_vectors, row_steps, row_bounds = rows
        column_vectors, column_steps, column_bounds = columns
        listed_rows, listed_columns, listed_products = listed
        row_bytes = row_vectors.strides[0]
        lines_per_patch = height * row_bytes // _LINE_BYTES // len(column_steps) + 1
        marked = count = 0
        for i in range(len(row_steps)):
            address = row_vectors.ctypes.data + np.uint64(i * height * row_bytes)
            for j in range(len(column_steps)):
                # These rows' floats are fetched while their bytes are multiplied, so rescoring never waits.
                for _ in range(lines_per_patch):
                    _prefetch(address)
                    address += np.uint64(_LINE_BYTES)
                mark_patch(
                    row_steps[i], column_steps[j], starts[j], row_bounds[i], column_bounds[j], marks, j
                )
            for row in range(i * height, min((i + 1) * height, len(row_vectors))):
                for place in range(marks.shape[1]):
                    word = marks[row - i * height, place]
                    while word:
                        column = 64 * place + _trailing_zeros(word)
                        word &= word - 1  # clears that bit
                        if column >= len(column_vectors):  # it only fills up the last patch
                            break
                        marked += 1
                        if marked > len(listed_products):
                            return TOO_MANY
                        product = np.float32(0)
                        for dimension in range(row_vectors.shape[1]):
                            product += row_vectors[row, dimension] * column_vectors[column, dimension]
                        listed_rows[count] = row
                        listed_columns[count] = column
                        listed_products[count] = product
                        of_row = row_bounds[i, :, row - i * height]
                        of_column = column_bounds[column // width, :, column % width]
                        is_high = (product >= of_row[_CUTOFF]) | (product >= of_column[_CUTOFF])
                        is_low = (product <= of_row[_CEILING]) | (product <= of_column[_CEILING])
                        count += is_high | is_low | keep_all  # an `if` would often be mispredicted
        return count

    # The bound on a float32 product holds for any order of its sum, and for fused multiply-adds.
    compiled: Callable[..., int] = numba.njit(screen_piece, fastmath={"reassoc", "contract"})
    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def _trailing_zeros(context: Any, word: Any) -> Any:
    """Count the zeros under the lowest set bit of an integer."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return numba.int64(word), write


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, address: Any) -> Any:
    """Ask for a line of memory to be brought into the second-level cache. A wrong address does no harm."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]) -> None:
        for_reading, second_level, data = (cgutils.int32_t(code) for code in (0, 2, 1))
        operands = [builder.inttoptr(arguments[0], cgutils.voidptr_t), for_reading, second_level, data]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch"), operands)

    return numba.void(address), write
