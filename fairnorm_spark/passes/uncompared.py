"""Count the genuine pairs whose samples are in different groups, which tiles within groups never compare."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code, sum_by_code
from fairnorm_spark.stats.sums import ByKey

_SAMPLES_PER_KEY = 1_000_000


@dataclass(frozen=True)
class GenuinesAcross(Pass[Block, ByKey[int, list[Ints]]]):
    """A pass that counts, for each group, the genuine pairs with one sample in it and one in another group.

    Each such pair therefore counts in two groups.
    """

    table: Blocks
    groups: int
    reject: bool  # whether samples that failed to acquire make genuine pairs too

    by_key = True

    def seconds(self, source: Blocks) -> Floats:
        return np.array([block.size * 2e-7 + 1e-3 for block in source.blocks])

    def scan(self, chunk: Block) -> ByKey[int, list[Ints]]:
        """Count each subject's gallery and probe samples in a block, keyed by a hash bucket of subjects.

        Each array has a column for each subject, and four rows: subject, group, gallery samples and probes.
        """
        # A block holds all of a subject's samples in its group, so each row here is one subject in one group.
        segment = np.repeat(range(4), np.diff(chunk.ends, prepend=0))[
            : chunk.size if self.reject else chunk.usable
        ]
        subjects, code = np.unique(chunk.rows().subject[: len(segment)], return_inverse=True)
        roles = [sum_by_code(code, segment % 2 == probe, len(subjects)) for probe in (0, 1)]
        rows = np.stack([subjects, np.full(len(subjects), chunk.group), *roles])
        keys = sum(block.size for block in self.table.blocks) // _SAMPLES_PER_KEY + 1
        return ByKey({key: [rows[:, places]] for key, places in positions_by_code(subjects % keys)})

    def finish(self, key: int, part: list[Ints]) -> Ints:
        """Count, for each group, the genuine pairs with one sample in it and one in another group.

        `part` holds the numbers of samples, by subject and group, of the subjects in the hash bucket `key`.
        """
        subject, group, galleries, probes = np.hstack(part)
        code = np.unique(subject, return_inverse=True)[1]
        other_galleries, other_probes = (
            sum_by_code(code, counts, 0)[code] - counts for counts in (galleries, probes)
        )
        has_roles = self.table.has_roles
        pairs = (
            galleries * other_probes + probes * other_galleries if has_roles else galleries * other_galleries
        )
        return sum_by_code(group, pairs, self.groups)
