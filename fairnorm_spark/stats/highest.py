"""Keep each sample's few highest scores while many scores go by.

They are held in a matrix, `highest`, with one row for each sample. A row rises, and starts with −inf
until it is full.
"""

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.similarity import Similarity, exact_scores, score_matrix

_COLUMNS = 1024


def none_yet(rows: int, top: int) -> Floats:
    """Return a `rows` × `top` matrix of −inf, in which to collect each sample's `top` highest scores."""
    return np.full((rows, top), -np.inf)


def with_scores(highest: Floats, rows: Ints, scores: Floats) -> Floats:
    """Merge new scores into a copy of `highest`, the matrix of each sample's few highest scores.

    `scores[i]` belongs to the row `rows[i]`. Each row keeps its length and stays sorted, rising, so its
    lowest scores drop out.
    """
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
    """Return the exact float64 score of each pair of vectors `left[rows[i]]` and `right[columns[i]]`.

    The vectors must be `prepared`: in float64, and of unit length for the cosine. An audit and a model both
    use this, so that they agree to the last bit.
    """
    return exact_scores("euclidean" if similarity == "euclidean" else "dot", left, rows, right, columns)


def with_vectors(highest: Floats, similarity: Similarity, vectors: Floats, others: Floats) -> Floats:
    """Score `vectors` against `others`, and return `highest` updated with each vector's best scores.

    `highest` has a row of the few highest scores so far for each of `vectors`. Both sets must be `prepared`:
    in float64, and of unit length for the cosine. A matrix product finds the candidates, which are then
    scored exactly.
    """
    for part in slices(len(others), _COLUMNS):
        products = score_matrix(similarity, vectors, others[part])
        rows, columns = reaching(products, highest, 1e-7 * np.abs(products).max(initial=0))
        highest = with_scores(highest, rows, rescored(similarity, vectors, rows, others[part], columns))
    return highest
