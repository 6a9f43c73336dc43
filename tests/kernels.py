"""Int8 kernels for every instruction set, on any processor.

Where this processor lacks a set's instructions, plain LLVM code that follows their manuals stands in.
All else is the kernel's own code. This module needs only NumPy, Arrow and Numba, so it runs under emulation.
"""

from dataclasses import replace
from functools import cache

from llvmlite import ir

from fairnorm_spark.pairs.kernels import patch
from fairnorm_spark.pairs.kernels.instructions import INSTRUCTION_SETS, usable_instruction_sets
from fairnorm_spark.pairs.kernels.int8 import Int8Kernel

SETS = {instructions.name: instructions for instructions in INSTRUCTION_SETS}
_real_call = patch._PatchWriter._call


@cache
def int8_kernel(name):
    """Return the kernel of a named instruction set, or the best that has "16-bit sums" or "32-bit sums"."""
    usable = usable_instruction_sets()
    if name.endswith("sums"):
        alike = [each for each in (*usable, *INSTRUCTION_SETS) if bool(each.widen) == name.startswith("16")]
        return int8_kernel(alike[0].name)
    if SETS[name] in usable:
        return Int8Kernel(SETS[name])
    patch._PatchWriter._call = _call_or_stand_in
    return Int8Kernel(replace(SETS[name], multiply="multiply", widen=SETS[name].widen and "widen"))


def _call_or_stand_in(writer, name, result_type, *arguments):
    builder = writer._builder
    if name == "widen":
        return _sums_of_products(builder, *arguments, unsigned=False, each=2)
    if name != "multiply":
        return _real_call(writer, name, result_type, *arguments)
    rows, columns = (builder.bitcast(factor, writer._bytes) for factor in arguments[-2:])
    unsigned = writer._set.offset > 0
    if not writer._set.widen:
        return builder.add(arguments[0], _sums_of_products(builder, rows, columns, unsigned=unsigned, each=4))
    sums = _sums_of_products(builder, rows, columns, unsigned=unsigned, each=2)
    for comparison, limit in ((">", 2**15 - 1), ("<", -(2**15))):  # this instruction saturates
        limits = sums.type([limit] * sums.type.count)
        sums = builder.select(builder.icmp_signed(comparison, sums, limits), limits, sums)
    return builder.trunc(sums, result_type)


def _sums_of_products(builder, left, right, *, unsigned, each):
    """Multiply two registers in 32 bits, element by element, and add up `each` neighbouring products."""
    count = left.type.count
    wide, narrow = (ir.VectorType(ir.IntType(32), length) for length in (count, count // each))
    left = builder.zext(left, wide) if unsigned else builder.sext(left, wide)
    products = builder.mul(left, builder.sext(right, wide))
    sums = narrow(None)
    for first in range(each):
        sums = builder.add(
            sums, builder.shuffle_vector(products, products, narrow(list(range(first, count, each))))
        )
    return sums
