"""Find each sample's highest scores against another table, exactly.

The other table is read twice, a block at a time. The first reading screens it: a sample's floor is the lowest
of its best scores so far, so ever fewer pairs survive. The second scores those that are left in float64.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.kernels.base import Survivors, rounded_down
from fairnorm_spark.pairs.kernels.choice import KernelChoice, KernelSetting
from fairnorm_spark.pairs.screening import Screen, Vectors
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.highest import none_yet, reaching, with_scores

_DENSE_ROWS = 512


def highest_scores(
    table: Blocks,
    vectors: Floats,
    others: Iterable[Floats],
    top: int,
    setting: KernelSetting,
    subjects: tuple[Ints, Iterable[Ints]] | None = None,
) -> Floats:
    """Return each vector's `top` highest scores against `others`, as a matrix with a rising row per vector.

    `vectors` are `prepared` vectors of `table`: float64, and of unit length under the cosine. `others` are
    blocks of such vectors, and are read twice. `subjects` gives the subjects of the vectors and of each
    block, to leave out genuine pairs.
    """
    samples = _of_prepared(table, vectors)
    shortlists, floors = _shortlists(samples, others, top, KernelChoice(setting), subjects)
    highest = none_yet(len(vectors), top)
    for block, shortlist in zip(others, shortlists, strict=True):
        pairs = shortlist.widened()
        pairs = pairs[pairs.score >= floors[pairs.gallery]]
        scores = samples.exact_scores(pairs.gallery, _of_prepared(table, block), pairs.probe)
        highest = with_scores(highest, pairs.gallery, scores)
    return highest


def _of_prepared(table: Blocks, vectors: Floats) -> Vectors:
    """Wrap `prepared` vectors as `Vectors` with norms of 1, so that the cosine does not scale them again."""
    return Vectors(table, vectors, squares=np.ones(len(vectors)))


def _shortlists(
    samples: Vectors,
    others: Iterable[Floats],
    top: int,
    choice: KernelChoice,
    subjects: tuple[Ints, Iterable[Ints]] | None,
) -> tuple[list[Pairs], Floats]:
    """List, for each block of `others`, the pairs that may be among a sample's `top` highest scores.

    In these pairs `gallery` indexes the samples, `probe` indexes the block, and `score` is an upper bound.

    Also return each sample's floor: a value that all its `top` highest scores reach.
    """
    rows = samples.as_rows()
    count = len(samples.values)
    best_lower_bounds = none_yet(count, top)
    floors = best_lower_bounds[:, 0]
    subjects_by_block = iter(subjects[1] if subjects else ())
    shortlists = []
    for block in others:
        both_subjects = (subjects[0], next(subjects_by_block)) if subjects else None
        screen = Screen(rows.with_floors(floors), _of_prepared(samples.table, block).as_columns())
        if not len(block):
            pairs = Survivors.join([])
        elif np.isinf(floors).any():  # with no floor yet, a kernel would pass every pair
            pairs = _highest_of_all_products(screen, count, top, both_subjects)
        else:
            pairs = Survivors.join(list(screen.survivors(choice)))
            if both_subjects:
                pairs = pairs.where(both_subjects[0][pairs.row] != both_subjects[1][pairs.column])
        best_lower_bounds = with_scores(best_lower_bounds, pairs.row, screen.lower_bounds(pairs))
        floors = best_lower_bounds[:, 0]
        # Rounded up to float32, since the shortlists of all blocks are held at once.
        upper_bounds = -rounded_down(-screen.upper_bounds(pairs))
        shortlist = Pairs(gallery=pairs.row, probe=pairs.column, score=upper_bounds)
        shortlists.append(shortlist[upper_bounds >= floors[pairs.row]].compact(max(count, len(block))))
    return shortlists, floors


def _highest_of_all_products(
    screen: Screen, count: int, top: int, subjects: tuple[Ints, Ints] | None
) -> Survivors:
    """Return the pairs that may be among each row's `top` highest, by multiplying all rows and columns.

    `count` is the screen's number of rows. `subjects` holds the subjects of the rows and of the columns, to
    leave out genuine pairs.
    """
    parts = []
    for span in slices(count, _DENSE_ROWS):
        products = screen.all_products(span)
        if subjects:
            products[subjects[0][span, None] == subjects[1]] = -np.inf
        row, column = reaching(products, none_yet(len(products), top), screen.error)
        parts.append(Survivors(row + span.start, column, products[row, column]))
    return Survivors.join(parts)
