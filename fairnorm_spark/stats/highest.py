"""Each row's highest scores, kept as a matrix whose rows rise and begin with −inf until they are full."""

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.similarity import Similarity, exact_scores, score_matrix

_COLUMNS = 1024


def none_yet(rows: int, top: int) -> Floats:
    return np.full((rows, top), -np.inf)


def with_scores(highest: Floats, rows: Ints, scores: Floats) -> Floats:
    """Take in some more scores, each of one of the `rows`."""
    order = np.argsort(rows, kind="stable")
    touched, starts, counts = np.unique(rows[order], return_index=True, return_counts=True)
    top, highest = highest.shape[1], highest.copy()
    line, place = np.repeat(np.arange(len(touched)), counts), np.arange(len(rows)) - np.repeat(starts, counts)
    # A few rows may have very many, so they are taken in a bounded number at a time.
    for start in range(0, counts.max(initial=0), 4 * top):
        chosen = np.flatnonzero((place >= start) & (place < start + 4 * top))
        lines, code = np.unique(line[chosen], return_inverse=True)
        added = none_yet(len(lines), int(place[chosen].max()) + 1 - start)
        added[code, place[chosen] - start] = scores[order[chosen]]
        highest[touched[lines]] = np.sort(np.hstack([highest[touched[lines]], added]), axis=1)[:, -top:]
    return highest


def reaching(products: Floats, highest: Floats, room: float) -> tuple[Ints, Ints]:
    """Find the products that may join the highest, if each is within `room` of exact."""
    top, floors = highest.shape[1], highest[:, 0]
    if products.shape[1] > top and np.isinf(floors).any():
        floors = np.maximum(floors, np.partition(products, -top, axis=1)[:, -top])
    rows, columns = np.nonzero((products >= floors[:, None] - 2 * room) & (products > -np.inf))
    return rows, columns


def rescored(similarity: Similarity, left: Floats, rows: Ints, right: Floats, columns: Ints) -> Floats:
    """Score pairs of `prepared` vectors in the one way that an audit and a model share, to the last bit."""
    return exact_scores("euclidean" if similarity == "euclidean" else "dot", left, rows, right, columns)


def with_vectors(highest: Floats, similarity: Similarity, vectors: Floats, others: Floats) -> Floats:
    """Take in the scores of each of the `prepared` vectors with all the others, by a float64 product."""
    for part in slices(len(others), _COLUMNS):
        products = score_matrix(similarity, vectors, others[part])
        rows, columns = reaching(products, highest, 1e-7 * np.abs(products).max(initial=0))
        highest = with_scores(highest, rows, rescored(similarity, vectors, rows, others[part], columns))
    return highest
