"""The demographic groups of a test set and its cohort, and the code of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import fold, group_name, is_missing, label_columns
from fairnorm_spark.limits import MAX_GROUPS
from fairnorm_spark.pairs.texts import Spelling, Texts, spelling_hashes
from fairnorm_spark.stats.arrays import Ints, distinct

UNLABELLED = -1  # the group of a sample that lacks a label
MAX_SPELLINGS = 50 * MAX_GROUPS


def folded(spelling: Spelling) -> tuple[str, ...] | None:
    """Return a sample's labels in a form that ignores spelling, such as case, or None if one is missing."""
    return tuple(fold(label) for label in spelling if label) if all(spelling) else None


def group_hashes(found: Sequence[Spelling]) -> Ints:
    """Return a 64-bit hash for each tuple of labels, equal for all spellings of one demographic group.

    A tuple with a missing label gives 0. These hashes identify the groups until they have integer codes.
    """
    keys = [folded(spelling) for spelling in found]
    return np.where([key is None for key in keys], 0, spelling_hashes([key or () for key in keys]))


@dataclass(frozen=True)
class Described:
    """The subject id and the demographic labels of each row of a batch.

    Row i has the labels `spellings[labels[i]]`, one for each attribute. For a table of pairs, the entries of
    all the gallery sides come first, and then those of the probes.
    """

    subjects: Texts | None
    labels: Ints  # codes into `spellings`
    spellings: list[Spelling]

    @classmethod
    def of(cls, rows: pa.Table, attributes: Sequence[str], prefixes: Sequence[str] = ("",)) -> Described:
        """Read the subject ids and labels of a batch, from the columns of each of the `prefixes` in turn.

        `subjects` is None if there is no such column. Raise `InputError` if the batch has more than
        `MAX_SPELLINGS` distinct tuples of labels.
        """
        ids = [f"{prefix}subject_id" for prefix in prefixes]
        codes: Ints = np.zeros(len(rows) * len(prefixes), np.int64)
        found: list[Spelling] = [()]
        for column in label_columns(len(attributes)):
            labels = Texts.of(rows, *(prefix + column for prefix in prefixes))
            # `1` and `1.0` are two of the column's values, and one text. So are `nan` and a null.
            missing = pa.array([is_missing(text) for text in labels.values.to_pylist()], pa.bool_())
            once = pc.if_else(missing, None, labels.values).dictionary_encode(null_encoding="encode")
            texts = once.dictionary.to_pylist()
            combined = labels.codes
            if len(texts) < len(labels.values):
                combined = once.indices.to_numpy().astype(np.int64).take(combined)
            combined = codes * len(texts) + combined if len(found) > 1 else combined
            used, codes = distinct(combined, len(found) * len(texts))
            if len(used) > MAX_SPELLINGS:
                raise InputError(too_many_groups(attributes))
            found = [(*found[code // len(texts)], texts[code % len(texts)]) for code in used.tolist()]
        return cls(Texts.of(rows, *ids) if ids[0] in rows.column_names else None, codes, found)

    def label_hashes(self) -> Ints:
        return spelling_hashes(self.spellings).take(self.labels)


def too_many_groups(attributes: Sequence[str]) -> str:
    """Return the error message which says that grouping by `attributes` makes more than `MAX_GROUPS`."""
    return (
        f"grouping by {examples(attributes)} makes more than {MAX_GROUPS:,} groups, the limit. "
        "Group by a demographic attribute, not by an id. Cut a number into `bands`."
    )


@dataclass(frozen=True)
class Grouping:
    """The demographic groups of a test set and its cohort, with each group's labels and integer code.

    Codes count from 0: first the test set's groups, then those only in the cohort, each in alphabetical
    order.
    """

    attributes: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # of each group, in their commonest spelling
    tested: int  # how many of the groups are the test set's
    codes: dict[Spelling, int]  # of each spelling that occurs

    @classmethod
    def of(
        cls, attributes: Sequence[str], test: Mapping[Spelling, int], cohort: Mapping[Spelling, int]
    ) -> Grouping:
        """Form the groups from how often each tuple of labels occurs in the test set and in the cohort.

        Tuples that differ only in spelling, such as case, make one group, which is shown in its commonest
        spelling. A tuple with a missing label makes none. Raise `InputError` if there are more than
        `MAX_GROUPS` groups, or if two would get the same name.
        """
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
        """Add up counts by group code, from counts by tuple of labels. Unknown tuples go under UNLABELLED."""
        sizes: Counter[int] = Counter()
        for spelling, count in counts.items():
            sizes[self.codes.get(spelling, UNLABELLED)] += count
        return sizes

    def code_of_hash(self) -> dict[int, int]:
        return dict(zip(group_hashes(list(self.codes)).tolist(), self.codes.values(), strict=True))
