"""Pairs and errors counted for each subject, and the sums of them that intervals need."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fairnorm_spark.pairs.chunks import PairChunk, Pairs
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code, sum_by_code
from fairnorm_spark.stats.inference.evidence import Buckets, PersonSums, Squares, bucket_count


@dataclass(frozen=True)
class SubjectCounts:
    """The numbers of pairs and errors, with a row for each subject in each cell: a group, or across groups.

    The columns are: impostor pairs, each operating point's false matches, genuine pairs, and each point's
    false non-matches.
    """

    subject: Ints
    cell: Ints
    counts: sparse.csr_matrix
    groups: int

    def __add__(self, other: SubjectCounts) -> SubjectCounts:
        subject, cell = np.r_[self.subject, other.subject], np.r_[self.cell, other.cell]
        return SubjectCounts(
            subject, cell, sparse.vstack([self.counts, other.counts], "csr"), self.groups
        ).merged()

    def merged(self) -> SubjectCounts:
        """Return a copy with one row for each subject in each group (or across groups), adding up repeats."""
        cells, (subjects, code) = self.groups + 1, np.unique(self.subject, return_inverse=True)
        keys, row = np.unique(code * cells + self.cell, return_inverse=True)
        return SubjectCounts(
            subjects[keys // cells], keys % cells, _adder(row, len(keys)) @ self.counts, self.groups
        )

    def split(self, parts: int) -> Iterator[tuple[int, SubjectCounts]]:
        """Split the rows by subject into at most `parts` tables, and yield each as (part number, table).

        All the subjects of one hash bucket go to the same part.
        """
        for part, rows in positions_by_code(self.subject % bucket_count(self.groups) % parts):
            yield part, SubjectCounts(self.subject[rows], self.cell[rows], self.counts[rows], self.groups)


def _adder(codes: Ints, length: int) -> sparse.csr_matrix:
    """Return a sparse matrix A such that row c of `A @ M` is the sum of the rows of M whose code is c."""
    ones = np.ones(len(codes), np.int64)
    return sparse.csr_matrix((ones, (codes, np.arange(len(codes)))), shape=(length, len(codes)))


class ChunkSubjects:
    """Counts a chunk's errors by subject and by pair of subjects."""

    def __init__(self, chunk: PairChunk, points: int, groups: int) -> None:
        self._chunk, self._points, self._groups = chunk, points, groups
        self._false_matches: list[list[Ints]] = [[] for _ in range(points)]
        self._entries: list[tuple[Ints, Ints, Ints]] = []

    def add_false_matches(self, point: int, pairs: Pairs) -> None:
        self._false_matches[point].append(self._chunk.people.pair_keys(pairs))

    def add_genuines(self, pairs: Pairs, rejected_at: int | None = None) -> None:
        """Add genuine `pairs` to each person's count of genuine pairs.

        With `rejected_at`, an operating point's index, add them to the false non-matches there instead.
        """
        rows = self._chunk.people.of_sample[pairs.gallery] * 2 + (self._chunk.cells(pairs, -1) < 0)
        self._add(self._points + 1 + (0 if rejected_at is None else 1 + rejected_at), np.bincount(rows))

    def _add(self, column: int, counts: Ints) -> None:
        """Record each person's nonzero `counts` in one column of the table of pairs and errors by subject.

        Item 2i of `counts` is person i's count within their group, and item 2i + 1 is that across groups.
        """
        rows = np.flatnonzero(counts)
        self._entries.append((rows, np.full(len(rows), column), counts[rows]))

    def finish(self) -> tuple[SubjectCounts, Floats]:
        """Return the chunk's pairs and errors by subject, and the sums that the FMR's variance needs.

        The sums are over pairs of subjects. Their rows are false matches² at each operating point, then false
        matches × impostor pairs at each, and last impostor pairs². They have a column for each group, and a
        last one for pairs across groups.
        """
        chunk, people, cells = self._chunk, self._chunk.people, self._groups + 1
        by_person, size = chunk.impostors_by_person(self._groups), len(people.subject)
        self._add(0, np.stack([by_person.within, by_person.across], axis=1).ravel())
        squares = np.zeros((2 * self._points + 1, cells))
        squares[-1] = by_person.squares
        for point, batches in enumerate(self._false_matches):
            if batches:
                keys, errors = np.unique(np.concatenate(batches), return_counts=True)
                first, second = np.divmod(keys, size)
                across = people.group[first] != people.group[second]
                cell = np.where(across, self._groups, people.group[first])
                squares[point] = np.bincount(cell, np.square(errors, dtype=float), cells)
                squares[self._points + point] = np.bincount(
                    cell, errors * chunk.impostors_between(keys), cells
                )
                ends = np.concatenate([2 * first + across, 2 * second + across])
                self._add(1 + point, sum_by_code(ends, np.tile(errors, 2), 2 * size))
        rows, columns, counts = map(np.concatenate, zip(*self._entries, strict=True))
        used = np.flatnonzero(np.bincount(rows))
        matrix = sparse.csr_matrix((counts, (rows, columns)), shape=(2 * size, 2 * self._points + 2))[used]
        cell = np.where(used % 2, self._groups, people.group[used // 2])
        counted = SubjectCounts(people.subject[used // 2], cell, matrix, self._groups)
        # A subject with two labels is two people, whose pairs across groups share one row.
        return counted.merged(), squares


@dataclass(frozen=True)
class SubjectSums:
    """Per-subject pairs and errors, reduced to the sums from which confidence intervals are computed.

    By group, it has the numbers of subjects, sums of squares, sums of people's own FNMRs, and totals by hash
    bucket of subjects. Sums over different buckets can be added. In the comments, a subject has e errors
    among n pairs at each of P operating points.
    """

    subjects: Ints  # [with any pair, with an impostor pair, with a genuine pair; cell]
    squares: Floats  # [impostor, genuine; P rows of e², P of e·n, one of n²; cell]
    keys: Ints  # bucket × cells + cell
    buckets: Ints  # [key, column of `SubjectCounts`]
    # In the rest, r is one person's own FNMR.
    rates: Floats  # [P rows of r, P of r², one of 1 / n; cell]
    overall_rates: Floats  # P sums of r over all of a person's pairs, and then the number of people
    bucket_rates: Floats  # [key; people with an impostor pair, with a genuine pair, P sums of r]

    @classmethod
    def of(cls, table: SubjectCounts) -> SubjectSums:
        """Reduce each subject's pairs and errors to the sums by group and hash bucket that intervals need.

        The table must hold all the counts of each of its subjects.
        """
        cells, half = table.groups + 1, table.counts.shape[1] // 2
        by_cell, squares, present = _adder(table.cell, cells), [], []
        for start in (0, half):
            pairs = table.counts[:, start].toarray().astype(float)
            errors = table.counts[:, start + 1 : start + half].astype(float)
            sums = [(by_cell @ errors.multiply(other)).toarray().T for other in (errors, pairs)]
            squares.append(np.vstack([*sums, (by_cell @ np.square(pairs)).T]))
            present.append(pairs[:, 0] > 0)
        subjects = [
            np.bincount(table.cell[rows], minlength=cells) for rows in (present[0] | present[1], *present)
        ]
        bucket = table.subject % bucket_count(table.groups)
        keys, key_of_row = np.unique(bucket * cells + table.cell, return_inverse=True)
        by_bucket = _adder(key_of_row, len(keys))

        rates, inverse_pairs = _own_rates(table.counts[:, half:])
        people, person_of_row = np.unique(table.subject, return_inverse=True)
        overall, has_genuines = _own_rates(_adder(person_of_row, len(people)) @ table.counts[:, half:])
        return cls(
            subjects=np.array(subjects),
            squares=np.array(squares),
            keys=keys,
            buckets=(by_bucket @ table.counts).toarray(),
            rates=np.vstack(
                [
                    (by_cell @ rates).toarray().T,
                    (by_cell @ rates.multiply(rates)).toarray().T,
                    by_cell @ inverse_pairs,
                ]
            ),
            overall_rates=np.r_[np.ravel(overall.sum(axis=0)), np.count_nonzero(has_genuines)],
            bucket_rates=np.hstack([by_bucket @ np.transpose(present), (by_bucket @ rates).toarray()]),
        )

    def __add__(self, other: SubjectSums) -> SubjectSums:
        return SubjectSums(
            subjects=self.subjects + other.subjects,
            squares=self.squares + other.squares,
            keys=np.concatenate([self.keys, other.keys]),
            buckets=np.vstack([self.buckets, other.buckets]),
            rates=self.rates + other.rates,
            overall_rates=self.overall_rates + other.overall_rates,
            bucket_rates=np.vstack([self.bucket_rates, other.bucket_rates]),
        )

    def bucket_table(self) -> Buckets:
        """Return the pairs and errors of each hash bucket of subjects, sorted by bucket and then by group."""
        order = np.argsort(self.keys)
        impostors, genuines = np.split(self.buckets[order].T, 2)
        bucket, cell = np.divmod(self.keys[order], self.subjects.shape[1])
        return Buckets(
            bucket=bucket,
            cell=cell,
            impostors=impostors[0],
            genuines=genuines[0],
            false_matches=impostors[1:],
            false_non_matches=genuines[1:],
        )

    def by_person(self) -> PersonSums:
        """Return the sums of people's own FNMRs and their squares, for rates that weigh every person equally.

        They are by group, overall, and by hash bucket of subjects in the order of `bucket_table`.
        """
        rates, squared_rates = np.split(self.rates[:-1], 2)
        buckets = self.bucket_rates[np.argsort(self.keys)].T
        return PersonSums(
            rates=rates,
            squared_rates=squared_rates,
            inverse_pairs=self.rates[-1],
            overall_rates=self.overall_rates[:-1, None],
            overall_people=int(self.overall_rates[-1]),
            bucket_rates=buckets[2:],
            bucket_impostor_people=buckets[0].astype(np.int64),
            bucket_genuine_people=buckets[1].astype(np.int64),
        )


def _own_rates(counts: sparse.csr_matrix) -> tuple[sparse.csr_matrix, Floats]:
    """Return each row's error rates, and 1 / its number of pairs. Both are 0 for a row with no pairs.

    The first column of `counts` holds a person's pairs, and the others their errors at each operating point.
    """
    pairs = counts[:, 0].toarray()[:, 0]
    inverse = np.where(pairs > 0, 1 / np.maximum(pairs, 1), 0)
    return sparse.csr_matrix(counts[:, 1:].multiply(inverse[:, None])), inverse


def as_squares(rows: Floats) -> Squares:
    """Unpack a matrix of sums of squares over clusters of pairs into `Squares`, from which variances follow.

    Its rows are the sums of errors² at each operating point, then those of errors × pairs at each, and last
    the sum of pairs².
    """
    errors_errors, errors_pairs = np.split(rows[:-1], 2)
    return Squares(errors_errors, errors_pairs, rows[-1])
