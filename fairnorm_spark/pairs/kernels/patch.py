"""The int8 kernel's innermost step: multiply a patch of pairs and screen it, all in vector registers.

Numba cannot say this itself, so the functions here do not compute: they write LLVM instructions, which Numba
then compiles. Their Python loops therefore become straight code, with a register for each sum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fairnorm_spark.pairs.kernels.instructions import RUN_STEPS, STEPS_PER_TURN, InstructionSet

Value = Any  # a value of the program that is being written
Patch = dict[tuple[int, int], Value]  # a register for each (row, register of that row)
_INT8, _INT16, _INT32, _INT64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class Bounds(NamedTuple):
    """One vector's scale, error bounds and limits, in the order in which the int8 kernel stores them.

    `Rounded` defines the first three.
    """

    scale: Value
    norm: Value
    lost: Value
    cutoff: Value
    ceiling: Value


def patch_marker(instructions: InstructionSet) -> Callable[..., None]:
    """Return a Numba intrinsic that multiplies one patch (a few rows × columns) of vectors in int8.

    It sets a bit for each pair that may reach a cut-off or lie under a ceiling. Its arguments are one patch
    each of the rows' `Packed.steps`, the columns' `steps` and `starts`, the rows' `Bounds` and the columns'.
    Then come the matrix of bits, and the patch's number in it.
    """

    def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Value]) -> None:
        *arrays, patch_number = arguments
        rows, columns, starts, row_bounds, column_bounds, marks = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:-1], arrays, strict=True)
        )
        writer = _PatchWriter(builder, instructions)
        steps = builder.extract_value(rows.shape, 0)
        products = writer.products(rows.data, columns.data, starts.data, steps)
        words_per_row = builder.extract_value(marks.shape, 1)
        for row, bits in enumerate(writer.marks(products, row_bounds.data, column_bounds.data)):
            row_start = builder.gep(marks.data, [builder.mul(words_per_row, _INT64(row))])
            # These processors are little-endian, so column c becomes bit c % 64 of the row's word c // 64.
            by_patch = builder.bitcast(row_start, bits.type.as_pointer())
            builder.store(bits, builder.gep(by_patch, [patch_number]))

    def mark_patch(
        context: Any, x: Any, y: Any, starts: Any, x_bounds: Any, y_bounds: Any, marks: Any, number: Any
    ) -> Any:
        return types.void(x, y, starts, x_bounds, y_bounds, marks, number), write

    marker: Callable[..., None] = intrinsic(mark_patch)
    return marker


class _PatchWriter:
    """Emits the LLVM instructions that multiply one patch of rows × columns in int8, and screen it."""

    def __init__(self, builder: ir.IRBuilder, instructions: InstructionSet) -> None:
        self._builder = builder
        self._set = instructions
        self._rows = range(instructions.patch_rows)
        self._registers = range(instructions.patch_registers)
        # The types as which a register is read.
        self._bytes = ir.VectorType(_INT8, instructions.register_bytes)
        self._shorts = ir.VectorType(_INT16, instructions.register_bytes // 2)
        self._ints = ir.VectorType(_INT32, instructions.register_columns)
        self._floats = ir.VectorType(ir.FloatType(), instructions.register_columns)

    def products(self, rows: Value, columns: Value, starts: Value, steps: Value) -> Patch:
        """Emit code that multiplies each row of the patch by each column, exactly, into 32-bit integers."""
        builder = self._builder
        if not self._set.widen:
            return self._sums(rows, columns, self._of_columns(starts, _INT64(0)), _INT64(0), steps)
        totals = self._variables([self._ints(None) for _ in self._registers])
        ones = self._shorts([1] * self._shorts.count)
        with cgutils.for_range_slice(builder, _INT64(0), steps, _INT64(RUN_STEPS)) as (first_step, run):
            stop = builder.add(first_step, _INT64(RUN_STEPS))
            stop = builder.select(builder.icmp_signed("<", stop, steps), stop, steps)
            run_starts = [builder.bitcast(start, self._shorts) for start in self._of_columns(starts, run)]
            for place, lanes in self._sums(rows, columns, run_starts, first_step, stop).items():
                widened = self._call(self._set.widen, self._ints, lanes, ones)
                builder.store(builder.add(builder.load(totals[place]), widened), totals[place])
        return {place: builder.load(total) for place, total in totals.items()}

    def _sums(self, rows: Value, columns: Value, starts: list[Value], first: Value, stop: Value) -> Patch:
        """Emit the loop that adds the byte products of steps `first` to `stop` to the sums `starts`.

        This loop is where nearly all the time goes.
        """
        builder = self._builder
        sums = self._variables(starts)
        with cgutils.for_range_slice(builder, first, stop, _INT64(STEPS_PER_TURN)) as (first_of_turn, _):
            for ahead in range(STEPS_PER_TURN):
                step = builder.add(first_of_turn, _INT64(ahead))
                of_columns = self._of_columns(columns, step)
                for row in self._rows:
                    of_row = self._of_row(rows, step, row)
                    for register, factor in enumerate(of_columns):
                        total = sums[row, register]
                        builder.store(self._multiply_add(builder.load(total), of_row, factor), total)
        return {place: builder.load(total) for place, total in sums.items()}

    def _multiply_add(self, sums: Value, of_row: Value, of_columns: Value) -> Value:
        """Emit the instruction that multiplies a row's four bytes with each column's, and adds to `sums`."""
        builder, multiply = self._builder, self._set.multiply
        factors = [of_row, of_columns]
        if not self._set.takes_int32:
            factors = [builder.bitcast(factor, self._bytes) for factor in factors]
        if self._set.widen:
            return builder.add(sums, self._call(multiply, self._shorts, *factors))
        return self._call(multiply, self._ints, sums, *factors)

    def marks(self, products: Patch, row_bounds: Value, column_bounds: Value) -> list[Value]:
        """Emit code for a bit mask of each row, set for the columns that may reach a cut-off or a ceiling."""
        builder = self._builder
        fields = [_INT64(field) for field in range(len(Bounds._fields))]
        by_field = [self._of_columns(column_bounds, field) for field in fields]
        columns = [Bounds(*of_register) for of_register in zip(*by_field, strict=True)]
        row_type = ir.IntType(self._set.patch_columns)
        marks = []
        for row in self._rows:
            x = Bounds(*(self._of_row(row_bounds, field, row) for field in fields))
            bits = row_type(0)
            for register, y in enumerate(columns):
                reached = self._may_reach(products[row, register], x, y)
                as_bits = builder.zext(builder.bitcast(reached, ir.IntType(self._ints.count)), row_type)
                bits = builder.or_(bits, builder.shl(as_bits, row_type(register * self._ints.count)))
            marks.append(bits)
        return marks

    def _may_reach(self, products: Value, x: Bounds, y: Bounds) -> Value:
        """Emit code that tests one register of int8 products, and return its vector of booleans.

        A pair is true if its scaled product, give or take the rounding error, may reach the cut-off of its
        row `x` or its column `y`, or lie at or under the ceiling of either.
        """
        builder, fused = self._builder, ["contract"]
        estimate = builder.fmul(builder.sitofp(products, self._floats), y.scale)
        estimate = builder.fmul(estimate, x.scale, flags=fused)
        margin = builder.fadd(
            builder.fmul(x.lost, y.norm, flags=fused), builder.fmul(x.norm, y.lost), flags=fused
        )
        cutoff = builder.select(builder.fcmp_ordered("<", x.cutoff, y.cutoff), x.cutoff, y.cutoff)
        ceiling = builder.select(builder.fcmp_ordered(">", x.ceiling, y.ceiling), x.ceiling, y.ceiling)
        is_high = builder.fcmp_ordered(">=", builder.fadd(estimate, margin, flags=fused), cutoff)
        is_low = builder.fcmp_ordered("<=", builder.fsub(estimate, margin, flags=fused), ceiling)
        return builder.or_(is_high, is_low)

    def _variables(self, by_register: list[Value]) -> Patch:
        """Emit a mutable variable for each (row, register) of the patch, set to `by_register[register]`."""
        return {
            (row, register): cgutils.alloca_once_value(self._builder, value)
            for row in self._rows
            for register, value in enumerate(by_register)
        }

    def _of_columns(self, matrix: Value, item: Value) -> list[Value]:
        """Emit loads of `matrix[item, :]`, one element per column of the patch, and return the registers."""
        builder = self._builder
        register_type = ir.VectorType(matrix.type.pointee, self._set.register_columns)
        start = builder.gep(matrix, [builder.mul(item, _INT64(self._set.patch_columns))])
        registers = builder.bitcast(start, register_type.as_pointer())
        return [builder.load(builder.gep(registers, [_INT64(number)]), align=4) for number in self._registers]

    def _of_row(self, matrix: Value, item: Value, row: int) -> Value:
        """Emit code that copies `matrix[item, row]` to every element of a register, and return that."""
        builder = self._builder
        start = builder.gep(matrix, [builder.mul(item, _INT64(self._set.patch_rows))])
        element = builder.load(builder.gep(start, [_INT64(row)]))
        register = ir.VectorType(element.type, self._set.register_columns)(ir.Undefined)
        in_first = builder.insert_element(register, element, _INT32(0))
        return builder.shuffle_vector(in_first, register, self._ints(None))

    def _call(self, name: str, result_type: ir.Type, *arguments: Value) -> Value:
        """Emit a call of the LLVM intrinsic `name`, and return its result.

        A `name` that does not start with `llvm.` is a line of Arm assembly that adds to its first argument.
        """
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        if not name.startswith("llvm."):
            binding.initialize_native_asmparser()  # Numba does not, and LLVM would end the process
            return self._builder.asm(function_type, name, "=w,0,w,w", arguments, side_effect=False)
        function = cgutils.get_or_insert_function(self._builder.module, function_type, name)
        return self._builder.call(function, arguments)
