"""Round vectors to bytes, with a bound on what that loses, and lay the bytes out for the int8 kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fairnorm_spark.pairs.kernels.instructions import RUN_STEPS, STEP, STEPS_PER_TURN, InstructionSet
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.similarity import row_dots

_RUN = RUN_STEPS * STEP
# A run of 64 values has two lanes, each with its own 16-bit sum: the first two values of every step, and the
# last two. This matrix adds up a run's values by lane.
_BY_LANE = np.tile(np.array([[1, 0], [1, 0], [0, 1], [0, 1]], np.float32), (RUN_STEPS, 1))
# Rounding lengthens a lane's 32 values by at most √32 / 2, so to under 181, and 181² is under 2¹⁵.
MAX_LANE_NORM = 178.0
_VECTORS_AT_A_TIME = 96  # so that they stay in the cache


@dataclass(frozen=True)
class Rounded:
    """Vectors quantized to int8 as `values × scale`, with bounds on each one's norm and rounding error."""

    values: Ints  # filled up with zeros to a whole number of runs
    scale: Floats
    norm: Floats  # at least the norm of the vector, and of the rounded one
    lost: Floats  # at least the norm of their difference
    lane_sums: Ints  # the sums of the values, by [vector, run, lane]

    @classmethod
    def of(cls, vectors: Floats, instructions: InstructionSet) -> Rounded:
        """Quantize each vector to int8, at the finest scale at which `instructions` cannot overflow."""
        count, length = vectors.shape
        runs = math.ceil(length / _RUN)
        values = np.empty((count, runs * _RUN), np.int8)
        lane_sums = np.empty((count, runs, 2), np.int32)
        scale, squared_norm, squared_loss = np.empty((3, count))
        buffer = np.zeros((_VECTORS_AT_A_TIME, runs * _RUN), np.float32)
        for part in slices(count, _VECTORS_AT_A_TIME):
            scaled = buffer[: part.stop - part.start]
            scaled[:, :length] = vectors[part]
            step_size = _step_sizes(scaled, instructions)
            scaled /= step_size[:, None]
            whole = np.rint(scaled)
            scale[part] = step_size
            values[part] = whole
            lane_sums[part] = _lane_sums(whole)
            squared_norm[part] = row_dots(scaled, scaled)
            scaled -= whole
            squared_loss[part] = row_dots(scaled, scaled)
        # The 0.1% covers the float32 sums of squares. The 2⁻²⁰ covers the division by the step, and the
        # float32 arithmetic with which the kernel compares a product.
        given_norm = 1.001 * np.sqrt(squared_norm) * scale
        lost = 1.001 * np.sqrt(squared_loss) * scale + 2.0**-20 * given_norm
        return cls(values=values, scale=scale, norm=given_norm + lost, lost=lost, lane_sums=lane_sums)


def _step_sizes(vectors: Floats, instructions: InstructionSet) -> Floats:
    """Return each vector's quantization step: the smallest at which the kernel cannot overflow.

    It keeps the values within the instruction set's levels, and the norms of its 16-bit lanes short enough.
    """
    magnitudes = np.abs(vectors)
    largest = np.maximum(magnitudes.max(axis=1), np.float32(1e-30))
    step_size: Floats = largest / np.float32(instructions.levels)
    if not instructions.widen:
        return step_size
    magnitudes /= largest[:, None]  # so that their squares neither overflow nor vanish
    magnitudes *= magnitudes
    longest_lane = largest * np.sqrt(_lane_sums(magnitudes).max(axis=(1, 2)))
    return np.asarray(np.maximum(step_size, longest_lane / np.float32(MAX_LANE_NORM)))


def _lane_sums(vectors: Floats) -> Floats:
    """Sum each vector's values by [vector, run of 64 values, lane], as the kernel's 16-bit sums do.

    A run has two lanes: the first two of every four values, and the last two.
    """
    return (vectors.reshape(-1, _RUN) @ _BY_LANE).reshape(len(vectors), -1, 2)


def in_patches(items: NDArray[Any], width: int) -> NDArray[Any]:
    """Cut the rows of `[vector, item]` into patches of `width` vectors, as `[patch, item, vector]`.

    Zeros fill up the last patch. The result starts on a cache line.
    """
    if spare := -len(items) % width:
        items = np.concatenate([items, np.zeros((spare, items.shape[1]), items.dtype)])
    patches = items.reshape(-1, width, items.shape[1]).transpose(0, 2, 1)
    # Arrow, unlike NumPy, starts an array on a cache line, so that no register is loaded from two.
    packed = np.frombuffer(pa.allocate_buffer(items.nbytes), items.dtype).reshape(patches.shape)
    packed[:] = patches
    return packed


@dataclass(frozen=True)
class Packed:
    """Rounded vectors in the order in which the kernel reads them, as its rows or as its columns."""

    steps: Ints  # each step's four bytes as one int32, by [patch, step, vector]
    starts: Ints  # for columns: what their sums start from, by [patch, run, vector]
    scale: Floats  # this and the next two are those of `Rounded`
    norm: Floats
    lost: Floats

    @classmethod
    def of(cls, vectors: Floats, instructions: InstructionSet, *, as_columns: bool) -> Packed:
        """Quantize vectors to bytes, and lay them out as the kernel's rows or as its columns."""
        rounded = Rounded.of(vectors, instructions)
        if as_columns:
            values, width = rounded.values.view(np.uint8), instructions.patch_columns
        else:
            values = rounded.values.view(np.uint8) + np.uint8(instructions.offset)
            width = instructions.patch_rows
        turns = math.ceil(vectors.shape[1] / (STEP * STEPS_PER_TURN))
        steps = values.view(np.int32)[:, : turns * STEPS_PER_TURN]
        return cls(
            steps=in_patches(steps, width),
            starts=in_patches(_starting_sums(rounded, instructions), width),
            scale=rounded.scale,
            norm=rounded.norm,
            lost=rounded.lost,
        )


def _starting_sums(columns: Rounded, instructions: InstructionSet) -> Ints:
    """Return the initial value of each column's sums, by [column, run], which cancels the rows' offset.

    The kernel adds up (x + offset)·y, so starting at −offset·Σy leaves x·y, even if the sum wraps around.
    An int32 holds the two 16-bit lanes of a run. Where sums have 32 bits, the whole vector is one run.
    """
    starts = -instructions.offset * columns.lane_sums
    if instructions.widen:
        return starts.astype(np.int16).view(np.int32)[:, :, 0]  # these wrap around, as the lanes do
    return np.asarray(starts.sum(axis=(1, 2)), np.int32)[:, None]
