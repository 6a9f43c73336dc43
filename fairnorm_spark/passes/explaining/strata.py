"""Pairs and errors by group and stratum, and by bucket of subjects, for rates among like pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fairnorm_spark.methods.base import Profile
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.passes.base import Decided, ErrorPass
from fairnorm_spark.stats.arrays import Ints
from fairnorm_spark.stats.inference.adjusted import BUCKETS


@dataclass(frozen=True)
class StratumCounts(ErrorPass[sparse.csr_matrix]):
    """A pass that counts each group's pairs and errors by stratum, so that like pairs can be compared.

    A pair's stratum is its two samples' values of the `adjust_for` attribute. Pairs across groups are left
    out.

    The result is a sparse matrix. Its rows are: impostor pairs, each operating point's false matches, genuine
    pairs, each point's false non-matches. Its columns are [group, stratum, hash bucket of subjects]. An
    impostor pair counts in the buckets of both its subjects.
    """

    points: range
    groups: int
    values: int  # how many values of the attribute a sample may have; one more code stands for none

    @property
    def strata(self) -> list[tuple[int, int]]:
        """List each stratum as the codes of its two samples' attribute values, the lower first."""
        return [(low, high) for high in range(self.values + 1) for low in range(high + 1)]

    def scan(self, chunk: Decided) -> sparse.csr_matrix:
        source = chunk.chunk
        strata = len(self.strata)
        codes = source.sides.codes(Profile("stratum", "gallery")).astype(np.int64) % (self.values + 1)

        def columns(samples: Ints, other_codes: Ints) -> Ints:
            """Return the column, [group, stratum, bucket], in which each sample's pair is counted.

            `other_codes` holds the attribute code of each pair's other sample.
            """
            low, high = np.minimum(codes[samples], other_codes), np.maximum(codes[samples], other_codes)
            stratum = source.sides.group[samples].astype(np.int64) * strata + high * (high + 1) // 2 + low
            places: Ints = stratum * BUCKETS + source.subject[samples] % BUCKETS
            return places

        def counted(pairs: Pairs, *, both_sides: bool) -> tuple[Ints, Ints]:
            """Return the matrix columns that the pairs within groups fall in, and how many fall in each.

            A pair counts in its gallery subject's bucket and, with `both_sides`, in its probe subject's too.
            """
            pairs = pairs[source.cells(pairs, across=-1) >= 0]
            places = columns(pairs.gallery, codes[pairs.probe])
            if both_sides:
                places = np.concatenate([places, columns(pairs.probe, codes[pairs.gallery])])
            places, counts = np.unique(places, return_counts=True)
            return places, counts

        samples, other_codes, partners = source.partners(codes)
        rows = [
            (columns(samples, other_codes), partners),
            *(counted(chunk.false_matches[point], both_sides=True) for point in self.points),
        ]
        rows += [
            counted(pairs, both_sides=False)
            for pairs in (chunk.genuines, *(chunk.false_non_matches[point] for point in self.points))
        ]
        places, counts = map(np.concatenate, zip(*rows, strict=True))
        row_numbers = np.repeat(np.arange(len(rows)), [len(row_places) for row_places, _ in rows])
        return sparse.csr_matrix(
            (counts, (row_numbers, places)), shape=(len(rows), self.groups * strata * BUCKETS)
        )
