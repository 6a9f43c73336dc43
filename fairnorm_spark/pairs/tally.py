"""What reading a table found beside its usable rows: how many pairs it had, and which were not kept."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fairnorm_spark.pairs.texts import Fingerprint
from fairnorm_spark.stats.arrays import Bools, Ints
from fairnorm_spark.stats.piles import Pile
from fairnorm_spark.stats.sums import Additive, ByKey

SUMMARY = -2  # the key under which tasks send their `ReadSummary`
GIVEN = "given"  # stands beside the codes of `omissions.Reason`, for all the pairs whether kept or not
NO_GROUP = -1  # of a pair across groups, or with no label

# Numbers of pairs, by GIVEN or a reason's code, by whether they are genuine, and by their group.
Tally = ByKey[tuple[str, bool, int], int]


def tally(kind: str, genuine: Bools, group: Ints, chosen: Bools | None = None) -> Tally:
    """Count pairs, or only the `chosen` ones, under the keys (`kind`, whether genuine, group).

    `genuine` and `group` have an item for each pair. `kind` is GIVEN, for all the input's pairs, or the code
    of a reason to omit some. Three genuine pairs of group 0 give `{(kind, True, 0): 3}`.
    """
    if chosen is not None:
        rows = np.flatnonzero(chosen)
        genuine, group = genuine[rows], group[rows]
    counts = np.bincount(2 * (group.astype(np.intp) - NO_GROUP) + genuine)
    return ByKey(
        {
            (kind, bool(key % 2), key // 2 + NO_GROUP): int(counts[key])
            for key in np.flatnonzero(counts).tolist()
        }
    )


def counts_of(groups: Ints) -> ByKey[int, int]:
    """Count how often each group's code occurs, so that `[0, 2, 2]` gives `{0: 1, 2: 2}`."""
    codes, counts = np.unique(groups, return_counts=True)
    return ByKey(zip(codes.tolist(), counts.tolist(), strict=True))


@dataclass
class ReadSummary(Additive):
    """The counts and findings from reading one input table. The summaries of its batches add up.

    It holds the table's fingerprint, its numbers of pairs, and its failed, unlabelled, unknown and repeated
    rows, with example ids.
    """

    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    pairs: Tally = field(default_factory=ByKey)
    failed: ByKey[int, int] = field(default_factory=ByKey)  # rows with no usable embedding or score, by group
    unlabelled: int = 0
    unknown: int = 0  # rows with an unknown id, or with a `genuine` that is wrong
    examples: list[str] = field(default_factory=list)  # of failed samples, or of unknown ids
    repeated: int = 0  # rows that name a pair again, whatever their score
    copies: int = 0  # rows that repeat a pair together with its score

    # Of a table of embeddings:
    twins: int = 0  # samples with the very embedding of one other subject's sample
    twin_examples: list[str] = field(default_factory=list)
    placeholders: list[int] = field(default_factory=list)  # hashes of vectors that many subjects share

    # Of a table of scores:
    empty: ByKey[bool, int] = field(default_factory=ByKey)  # rows with no score at all, by being genuine
    piles: ByKey[float, Pile] = field(default_factory=ByKey)  # values on which very many scores lie
    # Of `ranked` couples of a genuine and an impostor score, how many have the genuine one higher.
    ranked: int = 0
    ranked_right: float = 0.0

    def count(self, kind: str, genuine: bool | None = None) -> int:
        """Count the input's pairs if `kind` is GIVEN, or else those omitted for the reason with that code.

        `genuine` counts only genuine pairs if True, only impostor pairs if False, and both if None.
        """
        return sum(
            pairs
            for (pairs_kind, is_genuine, _), pairs in self.pairs.items()
            if pairs_kind == kind and genuine in (None, is_genuine)
        )
