"""Fit `fair-csls` on a seeded part of the cohort, in one task. The maths is in `methods/fair_csls.py`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairnorm_spark.errors import InputError
from fairnorm_spark.methods import fair_csls
from fairnorm_spark.methods.base import FitOptions, UnfitError
from fairnorm_spark.methods.fair_csls import GroupOffsets, fit_offsets
from fairnorm_spark.methods.references import NeighbourReference
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.kernels.choice import KernelSetting
from fairnorm_spark.pairs.texts import mix
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.passes.profiles import neighbour_scores
from fairnorm_spark.stats.arrays import Floats, slices
from fairnorm_spark.stats.similarity import prepared

_MAX_LENGTH = 512  # of longer embeddings, fewer are taken


@dataclass(frozen=True)
class FitFairCsls(Pass[Block, GroupOffsets]):
    table: Blocks
    neighbours: NeighbourReference
    classes: Sequence[int]  # of each group code, in an order that no test label changes; −1 if left out
    options: FitOptions
    seed: int
    kernel: KernelSetting

    def seconds(self, source: Blocks) -> Floats:
        return np.ones(1)

    def scan(self, chunk: Block) -> GroupOffsets:
        from threadpoolctl import threadpool_limits

        table, chosen = self.table, self._chosen()
        vectors, subjects = np.empty((len(chosen), table.length)), chosen["subject"].to_numpy()
        for number, own in chosen.groupby("block"):
            vectors[own.index] = prepared(table.similarity, table.blocks[number].vectors()[own["row"]])
        highest = [
            neighbour_scores(table, vectors[p], subjects[p], self.neighbours, self.kernel)
            for p in slices(len(vectors), 4096)
        ]
        means = replace(self.neighbours, fair=None).from_highest(np.vstack(highest), vectors, 0)[0]
        groups, probes = (
            pd.factorize(chosen["group"], sort=True)[0],
            chosen["probe"].to_numpy() if table.has_roles else None,
        )
        settings = {"fit_fmr": self.options.fit_fmr, "alpha": self.options.alpha}
        try:
            with threadpool_limits(1):  # one thread adds in one order
                return fit_offsets(
                    table.similarity,
                    vectors,
                    means,
                    subjects,
                    groups,
                    probes,
                    seed=self.seed,
                    top=self.neighbours.top or 1,
                    **settings,
                )
        except UnfitError as error:
            raise InputError(
                f"fair-csls cannot be fitted: the cohort {error}. Use a larger cohort, or csls."
            ) from None

    def _chosen(self) -> pd.DataFrame:
        """Take subjects in a seeded order, evenly from the groups, until there are enough samples."""
        most = fair_csls.MAX_SAMPLES * _MAX_LENGTH // max(self.table.length, _MAX_LENGTH)
        found = pd.DataFrame()
        for block in (block for block in self.table.blocks if self.classes[block.group] >= 0):
            rows, usable = block.rows(), np.arange(block.usable)
            own = pd.DataFrame(
                {"subject": rows.subject[usable], "id": rows.sample_id[: block.usable].to_pylist()}
            )
            own = own.assign(
                block=block.number, row=usable, group=self.classes[block.group], probe=usable >= block.ends[0]
            )
            own["order"] = mix(rows.subject[usable], np.full(block.usable, self.seed))
            own = own.groupby(["subject", "probe"]).head(fair_csls.MAX_PER_SUBJECT)
            found = pd.concat([found, own]).sort_values(["group", "order", "id"])
            found["place"] = found.groupby("group").cumcount()
            found = found.sort_values(["place", "group"]).head(most)
        return found.sort_values(["group", "order", "id"], ignore_index=True)
