"""The demographic groups of a test set and its cohort, and the code of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import fold, group_name, label_columns
from fairnorm_spark.limits import MAX_GROUPS
from fairnorm_spark.pairs.texts import Spelling, spelling_hashes, spellings
from fairnorm_spark.stats.arrays import Ints

UNLABELLED = -1  # the group of a sample that lacks a label


def folded(spelling: Spelling) -> tuple[str, ...] | None:
    """Return what all spellings of one group have in common, or None if a label is missing."""
    return tuple(fold(label) for label in spelling if label) if all(spelling) else None


def too_many_groups(attributes: Sequence[str]) -> str:
    return (
        f"grouping by {examples(attributes)} makes more than {MAX_GROUPS:,} groups, the limit. "
        "Group by a demographic attribute, not by an id or an unrounded number."
    )


@dataclass(frozen=True)
class Grouping:
    """Group codes count from 0, the test set's groups first, each part in alphabetical order."""

    attributes: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # of each group, in their commonest spelling
    tested: int  # how many of the groups are the test set's
    codes: dict[Spelling, int]  # of each spelling that occurs

    @classmethod
    def of(
        cls, attributes: Sequence[str], test: Mapping[Spelling, int], cohort: Mapping[Spelling, int]
    ) -> Grouping:
        """Form the groups from how often each spelling occurs in the test set and in the cohort."""
        keys = {spelling: key for spelling in (*test, *cohort) if (key := folded(spelling)) is not None}
        tested = {keys[spelling] for spelling in test if spelling in keys}
        ordered = sorted(set(keys.values()), key=lambda key: (key not in tested, key))
        if len(ordered) > MAX_GROUPS:
            raise InputError(too_many_groups(attributes).replace("grouping", "Grouping", 1))
        uses: Counter[tuple[bool, int, str]] = Counter()
        for in_cohort, counts in ((False, test), (True, cohort)):
            for spelling in keys.keys() & counts:
                uses.update({(in_cohort, n, str(text)): counts[spelling] for n, text in enumerate(spelling)})
        shown: dict[tuple[int, str], str] = {}
        for _, attribute, label in sorted(uses, key=lambda use: (use[0], -uses[use], use[2])):
            shown.setdefault((attribute, fold(label)), label)
        labels = tuple(tuple(shown[place] for place in enumerate(key)) for key in ordered)
        names = Counter(fold(group_name(group)) for group in labels)
        if clashes := examples(name for name, times in names.items() if times > 1):
            raise InputError(f"Different labels join into the same group name: {clashes}. Rename one.")
        code_of = {key: code for code, key in enumerate(ordered)}
        return cls(
            tuple(attributes), labels, len(tested), {s: code_of[keys[s]] for s in sorted(keys, key=str)}
        )

    @property
    def names(self) -> list[str]:
        return [group_name(labels) for labels in self.labels]

    def sizes(self, counts: Mapping[Spelling, int]) -> Counter[int]:
        """Add up counts of spellings by group code."""
        sizes: Counter[int] = Counter()
        for spelling, count in counts.items():
            sizes[self.codes.get(spelling, UNLABELLED)] += count
        return sizes

    def read(self, rows: pa.Table, prefix: str = "") -> tuple[Ints, Ints]:
        """Return each row's group code, and a hash of its labels."""
        codes, found = spellings(rows, label_columns(len(self.attributes), prefix))
        groups = np.array([self.codes.get(spelling, UNLABELLED) for spelling in found], np.int16)
        return groups.take(codes), spelling_hashes(found).take(codes)
