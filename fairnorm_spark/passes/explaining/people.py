"""The people in most errors, and how the errors of each group are spread over its people."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.passes.base import Decided, ErrorPass
from fairnorm_spark.passes.explaining.rows import HELD_ROWS, Rows, as_frame, as_rows
from fairnorm_spark.stats.arrays import Ints

# The column of each kind of error, with that of the pairs in which it can occur.
KINDS = {"false_matches": "impostors", "false_non_matches": "genuines"}
_DIGITS = 2  # to which a person's number of pairs is rounded, so that few distinct numbers are left


@dataclass(frozen=True)
class Spread:
    """The result of `PeopleErrors` for one share of the people: how the errors are spread over them.

    `worst` lists each group's people with the most errors. `tallies` holds each group's histograms of errors
    per person and of pairs per person.
    """

    worst: Rows  # the people who may be among a group's top ones
    # Rows of `kind`, `group`, `value` and `people`: how many have so many errors, or about so many pairs.
    tallies: Rows


@dataclass(frozen=True)
class PeopleErrors(ErrorPass[Rows]):
    """A pass that counts each person's within-group pairs, false matches and false non-matches.

    The people are divided into `keys` parts. The result is a `Spread` for each part, with each group's `top`
    people by errors and histograms of the counts.
    """

    points: tuple[int]
    groups: int
    top: int
    keys: int

    def scan(self, chunk: Decided) -> Rows:
        source = chunk.chunk
        people = chunk.chunk.people

        def count(pairs: Pairs, *, both_sides: bool) -> Ints:
            pairs = pairs[source.cells(pairs, across=-1) >= 0]
            samples = np.r_[pairs.gallery, pairs.probe] if both_sides else pairs.gallery
            return np.bincount(people.of_sample[samples], minlength=len(people.subject))

        sample_of_person = np.empty(len(people.subject), np.intp)
        sample_of_person[people.of_sample] = np.arange(len(people.of_sample))
        columns = {
            "subject": people.subject,
            "group": people.group.astype(np.int64),
            "subject_id": source.ids()[1].take(sample_of_person),
            "impostors": source.impostors_by_person(self.groups).within,
            "genuines": count(chunk.genuines, both_sides=False),
            "false_matches": count(chunk.false_matches[self.points[0]], both_sides=True),
            "false_non_matches": count(chunk.false_non_matches[self.points[0]], both_sides=False),
        }
        return [pa.table(columns)]

    def is_full(self, state: Rows) -> bool:
        return sum(map(len, state)) > HELD_ROWS

    def split(self, state: Rows) -> Iterator[tuple[int, Rows]]:
        people = _added(state)
        return ((key, as_rows(part, state)) for key, part in people.groupby(people["subject"] % self.keys))

    def finish(self, key: int, part: Rows) -> Spread:
        people = _added(part)
        tallies = []
        for errors, pairs in KINDS.items():
            compared = people[people[pairs] > 0]
            unit = 10 ** np.maximum(np.floor(np.log10(compared[pairs])) + 1 - _DIGITS, 0)
            for kind, values in {
                errors: compared[errors],
                pairs: (compared[pairs] / unit).round() * unit,
            }.items():
                counts = compared.assign(value=values.astype(np.int64)).groupby(["group", "value"]).size()
                tallies.append(counts.reset_index(name="people").assign(kind=kind))
        return Spread(
            worst=as_rows(top_people(people, self.top), part),
            tallies=[pa.Table.from_pandas(pd.concat(tallies), schema=_TALLY, preserve_index=False)],
        )


_TALLY = pa.schema({"kind": pa.string(), "group": pa.int64(), "value": pa.int64(), "people": pa.int64()})


def _added(rows: Rows) -> pd.DataFrame:
    """Sum the chunks' rows into a frame with one row for each person: their total pairs and errors."""
    sums = [(name, "sum") for name in (*KINDS, *KINDS.values())]
    people = (
        pa.concat_tables(rows).group_by(["subject", "group", "subject_id"], use_threads=False).aggregate(sums)
    )
    return as_frame([people]).rename(columns=lambda name: name.removesuffix("_sum"))


def top_people(people: pd.DataFrame, top: int) -> pd.DataFrame:
    """Return the rows of each group's `top` people by false matches, and its `top` by false non-matches.

    Nobody is listed twice, or without an error. Ties go by subject id. The rows are sorted by group, and then
    with the most false matches first.
    """
    people = people.reset_index(drop=True)
    ranked = (
        people[people[kind] > 0].sort_values([kind, "subject_id"], ascending=[False, True]) for kind in KINDS
    )
    chosen = people.loc[
        np.unique(np.concatenate([ranking.groupby("group").head(top).index for ranking in ranked]))
    ]
    return chosen.sort_values(["group", *KINDS, "subject_id"], ascending=[True, False, False, True])
