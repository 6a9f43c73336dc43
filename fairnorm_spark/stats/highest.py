"""Keep each sample's few highest scores while many scores go by.

They are held in a matrix, `highest`, with one row for each sample. A row rises, and starts with −inf
until it is full.
"""

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.similarity import Similarity, exact_scores, score_matrix

_COLUMNS = 1024


def none_yet(rows: int, top: int) -> Floats:
    """Return a matrix with room for the `top` scores of each row, and no score in it."""
    return np.full((rows, top), -np.inf)


def with_scores(highest: Floats, rows: Ints, scores: Floats) -> Floats:
    """Return `highest` updated with more scores, where `scores[i]` belongs to the row `rows[i]`."""
    order = np.argsort(rows, kind="stable")
    touched, starts, counts = np.unique(rows[order], return_index=True, return_counts=True)
    top = highest.shape[1]
    highest = highest.copy()
    line = np.repeat(np.arange(len(touched)), counts)
    place = np.arange(len(rows)) - np.repeat(starts, counts)
    # A few rows may have very many, so they are taken in a bounded number at a time.
    for start in range(0, counts.max(initial=0), 4 * top):
        chosen = np.flatnonzero((place >= start) & (place < start + 4 * top))
        lines, code = np.unique(line[chosen], return_inverse=True)
        added = none_yet(len(lines), int(place[chosen].max()) + 1 - start)
        added[code, place[chosen] - start] = scores[order[chosen]]
        highest[touched[lines]] = np.sort(np.hstack([highest[touched[lines]], added]), axis=1)[:, -top:]
    return highest


def reaching(products: Floats, highest: Floats, room: float) -> tuple[Ints, Ints]:
    """Return the rows and columns of the approximate scores that could be among their row's highest.

    `highest` holds each row's best scores so far. Each of the `products` is within `room` of its exact score.
    """
    top = highest.shape[1]
    floors = highest[:, 0]
    if products.shape[1] > top and np.isinf(floors).any():
        floors = np.maximum(floors, np.partition(products, -top, axis=1)[:, -top])
    rows, columns = np.nonzero((products >= floors[:, None] - 2 * room) & (products > -np.inf))
    return rows, columns


def rescored(similarity: Similarity, left: Floats, rows: Ints, right: Floats, columns: Ints) -> Floats:
    """Score `left[rows[i]]` with `right[columns[i]]` exactly, for vectors that are already `prepared`.

    An audit and a model both use this, so that they agree to the last bit.
    """
    return exact_scores("euclidean" if similarity == "euclidean" else "dot", left, rows, right, columns)


def with_vectors(highest: Floats, similarity: Similarity, vectors: Floats, others: Floats) -> Floats:
    """Return `highest` updated with the score of each of `vectors` against each of `others`.

    Both are `prepared`. A matrix product finds the candidates, which are then scored exactly.
    """
    for part in slices(len(others), _COLUMNS):
        products = score_matrix(similarity, vectors, others[part])
        rows, columns = reaching(products, highest, 1e-7 * np.abs(products).max(initial=0))
        highest = with_scores(highest, rows, rescored(similarity, vectors, rows, others[part], columns))
    return highest
