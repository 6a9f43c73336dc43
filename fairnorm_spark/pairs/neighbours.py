"""Each sample's highest scores against another table, exactly, by the kernels that screen tiles.

The other table is read a block at a time. A row's cut-off is the lowest of its best products so far, so ever
fewer pairs pass. Those that are left at the end are scored again in float64.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.kernels.base import Kernel, Operand
from fairnorm_spark.pairs.kernels.choice import KernelSetting, choose_kernel
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.highest import none_yet, reaching, rescored, with_scores
from fairnorm_spark.stats.similarity import row_dots

_DENSE_ROWS = 512


def highest_scores(
    table: Blocks,
    vectors: Floats,
    others: Iterable[Floats],
    top: int,
    setting: KernelSetting,
    subjects: tuple[Ints, Iterable[Ints]] | None = None,
) -> Floats:
    """Return the `top` scores of `prepared` vectors of a table, as in `stats.highest`.

    `others` are blocks of `prepared` vectors, and are read twice. With the `subjects` of both, a sample's own
    subject is left out.
    """
    (left, radius), rough, room = (
        _for_kernel(table, vectors, as_columns=False),
        none_yet(len(vectors), top),
        0.0,
    )
    rows, names = Operand(left, rough[:, 0]), iter(subjects[1]) if subjects else None
    kernel: Kernel | None = None
    found: list[Pairs] = []
    for block in others:
        right, other_radius = _for_kernel(table, block, as_columns=True)
        room, theirs = max(room, table.product_error(radius, other_radius)), next(names) if names else None
        if np.isinf(rough[:, 0]).any():  # with no cut-off yet, a kernel would pass every pair
            pairs = _dense(
                left, right, rough, room, (subjects[0], theirs) if subjects and theirs is not None else None
            )
        elif len(block):
            rows, columns = (
                Operand(left, rough[:, 0] - room, rows.converted),
                Operand(right, np.full(len(right), NEVER)),
            )
            kernel = kernel or choose_kernel(setting, rows, columns)[0]
            pairs = Pairs.join(list(kernel.screen(rows, columns, room)))
            pairs = (
                pairs[subjects[0][pairs.gallery] != theirs[pairs.probe]]
                if subjects and theirs is not None
                else pairs
            )
        else:
            pairs = Pairs.join([])
        rough = with_scores(rough, pairs.gallery, pairs.score)
        found.append(
            pairs[pairs.score >= rough[pairs.gallery, 0] - 2 * room].compact(max(len(left), len(right)))
        )

    highest = none_yet(len(vectors), top)
    for block, pairs in zip(others, map(Pairs.widened, found), strict=True):
        pairs = pairs[pairs.score >= rough[pairs.gallery, 0] - 2 * room]
        highest = with_scores(
            highest, pairs.gallery, rescored(table.similarity, vectors, pairs.gallery, block, pairs.probe)
        )
    return highest


def _for_kernel(table: Blocks, vectors: Floats, *, as_columns: bool) -> tuple[Floats, float]:
    """Return the vectors as a kernel takes them, and their greatest distance from the table's centre."""
    converted = table.float32_vectors(vectors, np.ones(len(vectors)), as_columns=as_columns)
    centred = converted[:, : table.length]
    return converted, 1.001 * float(np.sqrt(row_dots(centred, centred).max(initial=0)))


def _dense(
    left: Floats, right: Floats, rough: Floats, room: float, subjects: tuple[Ints, Ints] | None
) -> Pairs:
    parts = []
    for part in slices(len(left), _DENSE_ROWS):
        products = left[part] @ right.T
        if subjects:
            products[subjects[0][part, None] == subjects[1]] = -np.inf
        rows, columns = reaching(products, rough[part], room)
        parts.append(Pairs(rows + part.start, columns, products[rows, columns]))
    return Pairs.join(parts)
