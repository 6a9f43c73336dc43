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
    """A pass that fits `fair-csls` on a seeded sample of the cohort, and gives its `GroupOffsets`.

    It has a single chunk, and is a pass only so that an executor does the work. It raises `InputError` if the
    cohort cannot support the fit.
    """

    table: Blocks
    neighbours: NeighbourReference
    classes: Sequence[int]  # each group code's class, or −1 to leave it out; no test label affects it
    options: FitOptions
    seed: int
    kernel: KernelSetting

    def seconds(self, source: Blocks) -> Floats:
        return np.ones(1)

    def scan(self, chunk: Block) -> GroupOffsets:
        from threadpoolctl import threadpool_limits

        table = self.table
        chosen = self._chosen()
        vectors = np.empty((len(chosen), table.length))
        subjects = chosen["subject"].to_numpy()
        for number, members in chosen.groupby("block"):
            vectors[members.index] = prepared(
                table.similarity, table.blocks[number].vectors()[members["row"]]
            )
        highest = [
            neighbour_scores(table, vectors[part], subjects[part], self.neighbours, self.kernel)
            for part in slices(len(vectors), 4096)
        ]
        neighbour_means = replace(self.neighbours, fair=None).from_highest(
            np.vstack(highest), vectors, ddof=0
        )[0]
        groups = pd.factorize(chosen["group"], sort=True)[0]
        probes = chosen["probe"].to_numpy() if table.has_roles else None
        try:
            with threadpool_limits(1):  # one thread adds in one order
                return fit_offsets(
                    similarity=table.similarity,
                    vectors=vectors,
                    neighbours=neighbour_means,
                    subjects=subjects,
                    groups=groups,
                    probes=probes,
                    seed=self.seed,
                    top=self.neighbours.top or 1,
                    fit_fmr=self.options.fit_fmr,
                    alpha=self.options.alpha,
                )
        except UnfitError as error:
            raise InputError(
                f"fair-csls cannot be fitted: the cohort {error}. Use a larger cohort, or csls."
            ) from None

    def _chosen(self) -> pd.DataFrame:
        """Choose the cohort samples to fit on, as a frame with each one's block, row, subject and group.

        Subjects are taken in a seeded order, evenly from the groups, up to `MAX_SAMPLES` samples, or fewer if
        the embeddings are long.
        """
        max_samples = fair_csls.MAX_SAMPLES * _MAX_LENGTH // max(self.table.length, _MAX_LENGTH)
        chosen = pd.DataFrame()
        for block in (block for block in self.table.blocks if self.classes[block.group] >= 0):
            rows = block.rows()
            usable = np.arange(block.usable)
            samples = pd.DataFrame(
                {"subject": rows.subject[usable], "id": rows.sample_id[: block.usable].to_pylist()}
            )
            samples = samples.assign(
                block=block.number, row=usable, group=self.classes[block.group], probe=usable >= block.ends[0]
            )
            samples["order"] = mix(rows.subject[usable], np.full(block.usable, self.seed))
            samples = samples.groupby(["subject", "probe"]).head(fair_csls.MAX_PER_SUBJECT)
            chosen = pd.concat([chosen, samples]).sort_values(["group", "order", "id"])
            chosen["place"] = chosen.groupby("group").cumcount()
            chosen = chosen.sort_values(["place", "group"]).head(max_samples)
        return chosen.sort_values(["group", "order", "id"], ignore_index=True)
