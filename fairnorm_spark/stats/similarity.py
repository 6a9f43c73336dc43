"""Scores of embeddings. Higher always means more alike: a Euclidean score is minus the distance."""

from typing import Literal

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, slices

Similarity = Literal["cosine", "dot", "euclidean"]

# Rows of each product in `steady_product`: a multiple of the register tile of every common BLAS kernel.
_STEADY_ROWS = 192
_SYMMETRIC_BLOCK = 128  # rows and columns
# Values worked on at a time, so that they stay in the cache.
_GATHERED_VALUES = 1 << 15


def row_dots(left: Floats, right: Floats) -> Floats:
    """Return the dot product of each row of `left` with the same row of `right`.

    Unlike BLAS, einsum sums every contiguous row in the same order, so equal rows give equal results.
    """
    dots: Floats = np.einsum("ij,ij->i", left, right)
    return dots


def as_float64(vectors: Floats) -> Floats:
    return np.ascontiguousarray(vectors, dtype=np.float64)


def squared_norms(vectors: Floats) -> Floats:
    wide = as_float64(vectors)
    return row_dots(wide, wide)


def exact_scores(
    similarity: Similarity, left: Floats, left_rows: Ints, right: Floats, right_rows: Ints,
    squares: tuple[Floats, Floats] | None = None,
) -> Floats:  # fmt: skip
    """Score each `left[left_rows[i]]` with `right[right_rows[i]]` in float64. This defines a score.

    A score is the cosine, the dot product or minus the Euclidean distance. It depends on the two vectors
    alone, not on their place or order, so duplicates tie. `squares` are the two matrices' `squared_norms`, if
    the caller has them.
    """
    scores = np.empty(len(left_rows))
    for part in slices(len(scores), max(_GATHERED_VALUES // left.shape[1], 1)):
        first = as_float64(left.take(left_rows[part], axis=0))
        second = as_float64(right.take(right_rows[part], axis=0))
        if similarity == "euclidean":
            first -= second
            second = first
        scores[part] = row_dots(first, second)
    if similarity == "euclidean":
        return 0.0 - np.sqrt(scores)
    if similarity == "cosine":
        left_squares, right_squares = squares or (squared_norms(left), squared_norms(right))
        # One root of the product, so that a vector's cosine with itself is exactly 1.
        scores /= np.sqrt(left_squares[left_rows] * right_squares[right_rows])
    return scores


def prepared(similarity: Similarity, vectors: Floats) -> Floats:
    """Return the vectors in float64 and, for the cosine, scaled to unit length so a dot product gives it."""
    wide = as_float64(vectors)
    return wide / np.sqrt(row_dots(wide, wide))[:, None] if similarity == "cosine" else wide


def steady_product(rows: Floats, matrix: Floats) -> Floats:
    """Compute `rows @ matrix`, with equal results for equal rows wherever they stand.

    BLAS rounds the rows at a matrix's ragged edge differently, which would split duplicates' ties.
    Products of one fixed height have no such edge.
    """
    product = np.empty((len(rows), matrix.shape[1]))
    padded = np.zeros((_STEADY_ROWS, rows.shape[1]))
    for part in slices(len(rows), _STEADY_ROWS):
        height = part.stop - part.start
        padded[:height] = rows[part]
        product[part] = (padded @ matrix)[:height]
    return product


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    """Compute xᵀMx for each row x and a symmetric matrix M, with equal results for equal rows.

    The matrix is cut into square blocks, and each one above the diagonal stands for its mirror image too.
    """
    forms = np.zeros(len(rows))
    for part in slices(len(matrix), _SYMMETRIC_BLOCK):
        columns = np.vstack([2 * matrix[: part.start, part], matrix[part, part]])
        forms += row_dots(rows[:, part], steady_product(rows[:, : part.stop], columns))
    return forms


def score_matrix(similarity: Similarity, left: Floats, right: Floats, *, steady: bool = False) -> Floats:
    """Return the matrix whose item [i, j] scores `left[i]` with `right[j]`, by a float64 matrix product.

    The vectors must be `prepared`, and so of unit length for the cosine. The last bits may differ from
    `exact_scores`. With `steady`, equal rows of `left` get equal scores wherever they stand.
    """
    if similarity == "euclidean":
        # Distances do not move with the origin, and one among the vectors limits cancellation.
        origin = right.mean(axis=0)
        left, right = left - origin, right - origin
    products = steady_product(left, right.T) if steady else left @ right.T
    if similarity != "euclidean":
        return products
    left_squares, right_squares = row_dots(left, left), row_dots(right, right)
    for part in slices(len(left), max(_GATHERED_VALUES // max(len(right), 1), 1)):
        squares = left_squares[part, None] + right_squares - 2 * products[part]
        np.negative(np.sqrt(np.maximum(squares, 0, out=squares), out=squares), out=products[part])
    return products
