"""A kernel that proves, in 8 bits, that nearly all pairs lie under their cut-offs, and rescores the rest.

If x̂ and ŷ are x and y rounded, then |x·y − x̂·ŷ| ≤ |x − x̂||y| + |x̂||y − ŷ|. docs/kernels.md has the proof.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.kernels.base import Kernel, LowProducts, Operand, rounded_down
from fairnorm_spark.pairs.kernels.float32 import Float32Kernel
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.similarity import row_dots

_HEIGHT, _WIDTH = 1024, 256
_ZERO = 128  # rows are unsigned bytes, with 0 at this value
# Where more than this share of a piece survives, one float32 product costs less than rescoring.
_MAX_RESCORED = 1 / 24


@dataclass(frozen=True)
class Rounded:
    """Vectors as `steps × scale`, with upper bounds on their norms and on what the rounding lost."""

    steps: Ints
    scale: Floats
    norm: Floats  # of the vector, and of the rounded one
    lost: Floats

    @classmethod
    def of(cls, vectors: Floats, levels: int) -> Rounded:
        steps, (scale, norm, lost) = np.empty(vectors.shape, np.int8), np.empty((3, len(vectors)))
        for part in slices(len(vectors), 128):
            largest = np.maximum(np.abs(vectors[part]).max(axis=1), np.float32(1e-30))
            scale[part] = own = largest / np.float32(levels)
            scaled = vectors[part] / own[:, None]
            steps[part] = whole = np.rint(scaled)
            norm[part] = row_dots(scaled, scaled)
            scaled -= whole
            lost[part] = row_dots(scaled, scaled)
        # These sums, and the product's conversion to a float, are themselves rounded to float32.
        norm = 1.001 * np.sqrt(norm) * scale
        lost = 1.001 * np.sqrt(lost) * scale + 2.0**-20 * norm
        return cls(steps, scale, norm + lost, lost)


class Int8Kernel(Kernel):
    """Columns get `levels` steps on each side of 0: 127, or 63 where the processor's sums would saturate."""

    def __init__(self, levels: int) -> None:
        import onnxruntime

        self.levels, self.name = levels, "int8" if levels == 127 else "int8, 7-bit columns"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Spark runs a task on each core
        self._session = onnxruntime.InferenceSession(_model(), options, providers=["CPUExecutionProvider"])

    def multiply(self, rows: Ints, columns: Ints, scales: Floats) -> Floats:
        """Compute `(rows − 128) @ columns` in integers, and multiply each column by its scale."""
        given = {"rows": rows, "columns": columns, "one": np.ones(1, np.float32), "scales": scales}
        products: Floats = self._session.run(None, given | {"zero": np.array(_ZERO, np.uint8)})[0]
        return products

    def passes_self_test(self) -> bool:
        """Check the extreme products, whose sums saturate at 16 bits on a processor without VNNI."""
        for length in (10, 520, 8200):
            signs = np.vstack([np.ones(length), np.random.default_rng(0).choice([-1, 1], (16, length))])
            signs = np.vstack([signs, -signs])
            rows, columns = (
                (127 * signs + _ZERO).astype(np.uint8),
                (self.levels * signs.T).astype(np.int8, "C"),
            )
            found = self.multiply(rows, columns, np.ones(len(signs), np.float32))
            if not np.array_equal(found, (127 * self.levels * (signs @ signs.T)).astype(np.float32)):
                return False
        return True

    def screen(
        self, rows: Operand, columns: Operand, room: float, low: LowProducts | None = None
    ) -> Iterator[Pairs]:
        if self.name not in rows.converted:
            x = Rounded.of(rows.vectors, 127)
            rows.converted[self.name] = x, x.steps.view(np.uint8) ^ np.uint8(_ZERO)
        if self.name not in columns.converted:
            y = Rounded.of(columns.vectors, self.levels)
            pieces = [(span, y.steps[span].T.copy()) for span in slices(len(y.steps), _WIDTH)]
            columns.converted[self.name] = y, pieces
        (x, unsigned), (y, pieces) = rows.converted[self.name], columns.converted[self.name]

        for down, (across, transposed) in product(slices(len(unsigned), _HEIGHT), pieces):
            products = self.multiply(unsigned[down], transposed, y.scale[across].astype(np.float32))
            # First by one bound for each row, which holds for all the columns of the piece.
            margin = x.lost[down] * y.norm[across].max() + x.norm[down] * y.lost[across].max() + room
            if low:
                low.look(down, across, products, x.scale[down], margin)
            lowest = np.minimum(rows.cutoffs[down], columns.cutoffs[across.start]) - margin
            places = np.flatnonzero(products >= rounded_down(lowest / x.scale[down])[:, None])
            if len(places) < 4 * _MAX_RESCORED * products.size:
                # Then by each pair's own bound.
                row = places // products.shape[1]
                row, column = row + down.start, places - row * products.shape[1] + across.start
                cutoffs = np.minimum(rows.cutoffs[row], columns.cutoffs[column]) - room
                margin = x.lost[row] * y.norm[column] + x.norm[row] * y.lost[column]
                places = np.flatnonzero(products.take(places) * x.scale[row] + margin >= cutoffs)
            if len(places) < _MAX_RESCORED * products.size:
                pairs = _rescored(rows.vectors, row[places], columns.vectors, column[places])
                yield pairs[pairs.score >= cutoffs[places]]
            else:
                for pairs in Float32Kernel().screen(rows[down], columns[across], room):
                    yield Pairs(pairs.gallery + down.start, pairs.probe + across.start, pairs.score)


def _rescored(left: Floats, rows: Ints, right: Floats, columns: Ints) -> Pairs:
    products = np.empty((len(rows), 1, 1), np.float32)
    for part in slices(len(rows), max((1 << 16) // left.shape[1], 1)):
        first, second = left.take(rows[part], axis=0), right.take(columns[part], axis=0)
        np.matmul(first[:, None], second[:, :, None], out=products[part])
    return Pairs(rows, columns, products.ravel())


def _model() -> bytes:
    """Write the ONNX model of one `MatMulIntegerToFloat`. The `onnx` package would pin users' protobuf."""

    def field(number: int, *parts: bytes) -> bytes:
        size = sum(map(len, parts))
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + b"".join(parts)

    def tensor(number: int, name: bytes, kind: int) -> bytes:
        return field(number, field(1, name), field(2, field(1, bytes([8, kind]))))

    float32, uint8, int8 = 1, 2, 3
    inputs = {b"rows": uint8, b"columns": int8, b"one": float32, b"scales": float32, b"zero": uint8}
    operator = field(2, b"products"), field(4, b"MatMulIntegerToFloat"), field(7, b"com.microsoft")
    node = field(1, *(field(1, name) for name in inputs), *operator)
    tensors = [tensor(11, *given) for given in inputs.items()] + [tensor(12, b"products", float32)]
    versions = field(8, bytes([16, 13])) + field(8, field(1, b"com.microsoft"), bytes([16, 1]))
    return bytes([8, 8]) + field(7, node, field(2, b"int8"), *tensors) + versions
