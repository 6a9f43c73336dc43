"""A seeded sample of the pairs. It brackets the thresholds, and draws the curves of a large audit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import PairChunk, Pairs, PairSource
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code
from fairnorm_spark.stats.bracket import SampledRanks
from fairnorm_spark.stats.curves import Description, describe
from fairnorm_spark.stats.sums import ByKey, Range


@dataclass(frozen=True)
class Drawn:
    """The normalized scores of some sampled pairs under one normalizer, with each pair's group and class.

    It also has the number of pairs drawn and the range of their raw scores, by group and class. Two can be
    added, which joins the samples of two chunks.
    """

    decisions: Floats
    kinds: Ints  # each one's cell, plus the number of cells if it is genuine
    counts: Ints  # of all the pairs drawn, by kind, whether or not the normalizer covers them
    raw: Range  # of their scores, by [genuine, cell]

    def __add__(self, other: Drawn) -> Drawn:
        decisions, kinds = np.r_[self.decisions, other.decisions], np.r_[self.kinds, other.kinds]
        return Drawn(
            decisions=decisions, kinds=kinds, counts=self.counts + other.counts, raw=self.raw + other.raw
        )


@dataclass(frozen=True)
class Sampled:
    """A summary of the sampled pairs under one normalizer: estimated ranks, score ranges and curves."""

    ranks: SampledRanks
    population: float  # about how many impostor pairs the normalizer covers
    sizes: Ints  # the pairs drawn, by [genuine, cell]
    curves: list[Description]  # for each group
    raw: Range  # of the sampled scores, by [genuine, cell]
    decisions: Range


class SamplePass(Pass[PairChunk, ByKey[int, Drawn]]):
    """A pass that samples about `size` impostor and `size` genuine pairs, and summarizes their scores.

    The result is a `Sampled` for each normalizer, whose estimated ranks serve to bracket thresholds. A group
    with few pairs is sampled at a higher rate.
    """

    by_key = True

    def __init__(
        self, source: PairSource, normalizers: Sequence[Normalizer], size: int, seed: int, *, curves: bool
    ) -> None:
        self._normalizers = normalizers
        self._seed = seed
        self._with_curves = curves
        self._groups = source.groups
        self._sizes = source.sizes()
        self._sizes_are_exact = not source.computed
        # The chance that a pair is drawn, by [genuine, cell]: even, but higher in a group with few pairs.
        counts = np.maximum([self._sizes.impostors, self._sizes.genuines], 1)
        even = size / counts.sum(axis=1, keepdims=True)
        self.rates: Floats = np.minimum(np.maximum(even, size / (2 * source.groups * counts)), 1.0)
        # Only some chunks are read. Too few would mislead, so a small cell has a larger share read.
        chunks = np.maximum(counts[0] / max(source.chunk_pairs()[0].max(), 1), 1)
        self._factors = source.spread_chunks(np.maximum(10 * self.rates[0], 3 / np.sqrt(chunks)))

    def seconds(self, source: PairSource) -> Floats:
        impostors, genuines = source.chunk_pairs()
        drawn = impostors * self._factors * self.rates[0, :-1].min() + genuines * self.rates[1, :-1].min()
        return np.where(self._factors, drawn * (1e-6 + 2e-7 * len(self._normalizers)) + 0.01, 0)

    def scan(self, chunk: PairChunk) -> ByKey[int, Drawn]:
        rates = self.rates * [[self._factors[chunk.number]], [1]]
        if self._sizes_are_exact:
            # An empty cell has a rate of 1, for which a shard would look at every pair.
            rates *= np.array([self._sizes.impostors, self._sizes.genuines]) > 0
        cells = self._groups + 1
        impostors, genuines = chunk.sample(rates, np.random.default_rng([self._seed, chunk.number]))
        pairs = Pairs.join([impostors, genuines])
        kinds = chunk.cells(pairs, across=self._groups).astype(np.int16)
        kinds[len(impostors) :] += cells
        counts = np.bincount(kinds, minlength=2 * cells)
        state = ByKey[int, Drawn]()
        raw = Range.empty((2, cells))
        for kind, places in positions_by_code(kinds):
            raw.include(divmod(kind, cells), pairs.score[places])
        for index, normalizer in enumerate(self._normalizers):
            members = normalizer.members(chunk.sides)
            covered = slice(None) if members is None else members[pairs.gallery] | members[pairs.probe]
            state[index] = Drawn(
                decisions=chunk.decisions(normalizer, pairs[covered], exact=False),
                kinds=kinds[covered],
                counts=counts,
                raw=raw,
            )
        return state

    def finish(self, key: int, part: Drawn) -> Sampled:
        normalizer = self._normalizers[key]
        cells = self._groups + 1
        drawn = part.counts.reshape(2, -1)
        scores = [np.empty(0)] * (2 * cells)
        decisions = Range.empty((2, cells))
        for kind, places in positions_by_code(part.kinds):
            scores[kind] = np.sort(part.decisions[places])
            decisions.include(divmod(kind, cells), scores[kind][[0, -1]])
        weights = np.repeat(self._sizes.impostors / np.maximum(drawn[0], 1), list(map(len, scores[:cells])))
        curves = []
        if self._with_curves:
            curves = [
                describe(
                    impostors=scores[group],
                    genuines=scores[cells + group],
                    failed_genuines=round(self._sizes.failed_genuines[group] * self.rates[1, group]),
                    output=normalizer.output,
                    llr=normalizer.llr,
                )
                for group in range(self._groups)
            ]
        ranks = SampledRanks.of(np.concatenate(scores[:cells]), weights)
        return Sampled(
            ranks=ranks,
            population=weights.sum(),
            sizes=drawn,
            curves=curves,
            raw=part.raw,
            decisions=decisions,
        )
