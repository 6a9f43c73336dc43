"""The impostor pairs that may reach some threshold: the only ones that a pass has to look at."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.units import Pairs, Source, Unit
from fairnorm_spark.methods.normalizer import NEVER, Cutoffs, Normalizer
from fairnorm_spark.storage.files import Location

# Beyond this share of all pairs, multiplying the tiles again costs less than the storage would.
_MAX_KEPT_SHARE = 0.02


@dataclass(frozen=True)
class Tail:
    """The pairs at or above each normalizer's floor. A pass over tiles keeps them for the next ones."""

    floors: tuple[float, ...]
    gates: tuple[Cutoffs, ...]
    share: float  # about what part of all impostor pairs reaches one floor
    folder: Location | None
    kept: bool = False

    @classmethod
    def at(
        cls,
        cluster: Cluster,
        source: Source,
        normalizers: Sequence[Normalizer],
        floors: Sequence[float],
        share: float,
    ) -> Tail:
        gates = tuple(
            normalizer.cutoffs(floor) for normalizer, floor in zip(normalizers, floors, strict=True)
        )
        keep = source.computed and share <= _MAX_KEPT_SHARE
        return cls(tuple(floors), gates, share, cluster.folder("tail") if keep else None)

    def after_pass(self) -> Tail:
        return replace(self, kept=self.folder is not None)

    def tasks(self, cluster: Cluster, source: Source, genuine_seconds: float = 0.0) -> list[list[int]]:
        impostors, genuines = source.unit_pairs
        per_pair = (0 if self.kept else source.seconds_per_pair) + self.share * len(self.gates) * 4e-8
        return cluster.plan((impostors * per_pair + genuines * genuine_seconds + 2e-3).tolist())

    def pairs(self, unit: Unit, number: int) -> Iterator[Pairs]:
        if self.folder is None:
            yield from (pairs.widened() for pairs in self._screened(unit))
        elif self.kept:
            with (self.folder / str(number)).open() as stream:
                while stream.tell() < stream.size():
                    yield pickle.load(stream).widened()
        else:
            with (self.folder / str(number)).create() as stream:
                for pairs in self._screened(unit):
                    pickle.dump(pairs.compact(len(unit.subject)), stream, protocol=5)
                    yield pairs.widened()

    def _screened(self, unit: Unit) -> Iterator[Pairs]:
        floors = np.full((2, len(unit.subject)), NEVER)
        for gate in self.gates:
            np.minimum(floors, gate.floors(unit.sides), out=floors)
        return unit.impostors(*floors)
