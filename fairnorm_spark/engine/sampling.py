"""A seeded sample of the pairs. It brackets the thresholds, and draws the curves of a large audit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.units import Source
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code
from fairnorm_spark.stats.bracket import SampledRanks

Summary = TypeVar("Summary")
# Decision values by (genuine, cell).
Draws = dict[tuple[int, int], Floats]


@dataclass(frozen=True)
class Sampled(Generic[Summary]):
    ladder: SampledRanks
    population: float  # about how many impostor pairs the normalizer covers
    sizes: Ints  # [genuine, cell]
    summaries: list[Summary]  # for each group


def sample_rates(source: Source, size: int) -> Floats:
    """Rates by kind and cell: even over all pairs, but higher in a group that would get too few."""
    counts = np.maximum([source.sizes.impostors, source.sizes.genuines], 1)
    even = size / counts.sum(axis=1, keepdims=True)
    rates: Floats = np.minimum(np.maximum(even, size / (2 * source.groups * counts)), 1.0)
    return rates


def sample_pairs(
    cluster: Cluster,
    source: Source,
    normalizers: Sequence[Normalizer],
    size: int,
    seed: int,
    summarize: Callable[[int, int, Floats, Floats], Summary] | None = None,
) -> list[Sampled[Summary]]:
    """`summarize(normalizer, group, impostors, genuines)` gets sorted decision values, on an executor."""
    groups, totals = source.groups, source.sizes.impostors
    rates = sample_rates(source, size)
    factors = source.sampled_units(rates[0])
    visited = np.flatnonzero(factors)
    pairs = source.unit_pairs[0, visited] * factors[visited]
    seconds = pairs * min(size / max(totals.sum(), 1), 1) * (1e-6 + 3e-8 * len(normalizers)) + 0.01
    tasks = [
        [(int(visited[n]), float(factors[visited[n]])) for n in task]
        for task in cluster.plan(seconds.tolist())
    ]

    def draw(task: list[tuple[int, float]]) -> Iterator[tuple[int, tuple[Draws, Ints]]]:
        found: list[dict[tuple[int, int], list[Floats]]] = [defaultdict(list) for _ in normalizers]
        drawn = np.zeros((2, groups + 1), np.int64)
        for number, factor in task:
            unit = source.unit(number)
            both = unit.sample(rates * [[factor], [1]], np.random.default_rng([seed, number]))
            for kind, sample in enumerate(both):
                cells = unit.cells(sample, groups)
                drawn[kind] += np.bincount(cells, minlength=groups + 1)
                by_cell = list(positions_by_code(cells))
                for normalizer, draws in zip(normalizers, found, strict=True):
                    decisions, members = (
                        unit.decisions(normalizer, sample, exact=False),
                        normalizer.members(unit.sides),
                    )
                    covered = None if members is None else members[sample.gallery] | members[sample.probe]
                    for cell, places in by_cell:
                        draws[kind, cell].append(
                            decisions[places if covered is None else places[covered[places]]]
                        )
        for index, draws in enumerate(found):
            yield index, ({key: np.concatenate(parts) for key, parts in draws.items()}, drawn)

    def merge(index: int, parts: Iterator[tuple[Draws, Ints]]) -> Sampled[Summary]:
        pieces: dict[tuple[int, int], list[Floats]] = defaultdict(lambda: [np.empty(0)])
        drawn = np.zeros((2, groups + 1), np.int64)
        for draws, counts in parts:
            drawn += counts
            for key, decisions in draws.items():
                pieces[key].append(decisions)
        impostors, genuines = (
            [np.sort(np.concatenate(pieces.pop((kind, cell), [np.empty(0)]))) for cell in range(groups + 1)]
            for kind in (0, 1)
        )
        weights = np.repeat(totals / np.maximum(drawn[0], 1), [len(scores) for scores in impostors])
        summaries = (
            [summarize(index, g, impostors[g], genuines[g]) for g in range(groups)] if summarize else []
        )
        return Sampled(
            SampledRanks.of(np.concatenate(impostors), weights), float(weights.sum()), drawn, summaries
        )

    return list(cluster.aggregate(draw, tasks, merge).values())
