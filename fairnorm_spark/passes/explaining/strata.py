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
    """Gives a matrix of counts. Only pairs within a group count.

    Its rows are: impostor pairs, each point's false matches, genuine pairs, each point's false non-matches.
    Its columns are [group, stratum, bucket]. An impostor pair counts in the buckets of both its subjects.
    """

    points: range
    groups: int
    values: int  # that a sample may have; one more code stands for none

    @property
    def strata(self) -> list[tuple[int, int]]:
        """List each stratum's two codes, the lower first."""
        return [(low, high) for high in range(self.values + 1) for low in range(high + 1)]

    def scan(self, chunk: Decided) -> sparse.csr_matrix:
        source, strata = chunk.chunk, len(self.strata)
        codes = source.sides.codes(Profile("stratum", "gallery")).astype(np.int64) % (self.values + 1)

        def columns(samples: Ints, other_codes: Ints) -> Ints:
            low, high = np.minimum(codes[samples], other_codes), np.maximum(codes[samples], other_codes)
            stratum = source.sides.group[samples].astype(np.int64) * strata + high * (high + 1) // 2 + low
            places: Ints = stratum * BUCKETS + source.subject[samples] % BUCKETS
            return places

        def counted(pairs: Pairs, *, both: bool) -> tuple[Ints, Ints]:
            pairs = pairs[source.cells(pairs, -1) >= 0]
            sides = [(pairs.gallery, pairs.probe), (pairs.probe, pairs.gallery)][: 1 + both]
            places, counts = np.unique(
                np.concatenate([columns(own, codes[other]) for own, other in sides]), return_counts=True
            )
            return places, counts

        samples, other_codes, partners = source.partners(codes)
        rows = [
            (columns(samples, other_codes), partners),
            *(counted(chunk.false_matches[n], both=True) for n in self.points),
        ]
        rows += [
            counted(pairs, both=False)
            for pairs in (chunk.genuines, *(chunk.false_non_matches[n] for n in self.points))
        ]
        places, counts = map(np.concatenate, zip(*rows, strict=True))
        numbers = np.repeat(np.arange(len(rows)), [len(own) for own, _ in rows])
        return sparse.csr_matrix((counts, (numbers, places)), (len(rows), self.groups * strata * BUCKETS))
