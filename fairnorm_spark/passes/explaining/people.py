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

KINDS = {"false_matches": "impostors", "false_non_matches": "genuines"}
_DIGITS = 2  # to which a person's number of pairs is rounded, so that few distinct numbers are left


@dataclass(frozen=True)
class Spread:
    worst: Rows  # the people who may be among a group's top ones
    # Rows of `kind`, `group`, `value` and `people`: how many have so many errors, or about so many pairs.
    tallies: Rows


@dataclass(frozen=True)
class PeopleErrors(ErrorPass[Rows]):
    """Gives a `Spread` for each of `keys` parts of the people. Only pairs within a group count."""

    points: tuple[int]
    groups: int
    top: int
    keys: int

    def scan(self, chunk: Decided) -> Rows:
        source, people = chunk.chunk, chunk.chunk.people

        def count(pairs: Pairs, *, both: bool) -> Ints:
            pairs = pairs[source.cells(pairs, -1) >= 0]
            samples = np.r_[pairs.gallery, pairs.probe] if both else pairs.gallery
            return np.bincount(people.of_sample[samples], minlength=len(people.subject))

        some_sample = np.empty(len(people.subject), np.intp)
        some_sample[people.of_sample] = np.arange(len(people.of_sample))
        columns = {
            "subject": people.subject,
            "group": people.group.astype(np.int64),
            "subject_id": source.ids()[1].take(some_sample),
            "impostors": source.impostors_by_person(self.groups).within,
            "genuines": count(chunk.genuines, both=False),
            "false_matches": count(chunk.false_matches[self.points[0]], both=True),
            "false_non_matches": count(chunk.false_non_matches[self.points[0]], both=False),
        }
        return [pa.table(columns)]

    def is_full(self, state: Rows) -> bool:
        return sum(map(len, state)) > HELD_ROWS

    def split(self, state: Rows) -> Iterator[tuple[int, Rows]]:
        people = _added(state)
        return ((key, as_rows(own, state)) for key, own in people.groupby(people["subject"] % self.keys))

    def finish(self, key: int, part: Rows) -> Spread:
        people, tallies = _added(part), []
        for errors, pairs in KINDS.items():
            own = people[people[pairs] > 0]
            unit = 10 ** np.maximum(np.floor(np.log10(own[pairs])) + 1 - _DIGITS, 0)
            for kind, values in {errors: own[errors], pairs: (own[pairs] / unit).round() * unit}.items():
                counts = own.assign(value=values.astype(np.int64)).groupby(["group", "value"]).size()
                tallies.append(counts.reset_index(name="people").assign(kind=kind))
        return Spread(
            as_rows(top_people(people, self.top), part),
            [pa.Table.from_pandas(pd.concat(tallies), _TALLY, False)],
        )


_TALLY = pa.schema({"kind": pa.string(), "group": pa.int64(), "value": pa.int64(), "people": pa.int64()})


def _added(rows: Rows) -> pd.DataFrame:
    sums = [(name, "sum") for name in (*KINDS, *KINDS.values())]
    people = (
        pa.concat_tables(rows).group_by(["subject", "group", "subject_id"], use_threads=False).aggregate(sums)
    )
    return as_frame([people]).rename(columns=lambda name: name.removesuffix("_sum"))


def top_people(people: pd.DataFrame, top: int) -> pd.DataFrame:
    """Keep each group's `top` people by false matches, and by false non-matches. Ties go by id."""
    people = people.reset_index(drop=True)
    ranked = (
        people[people[kind] > 0].sort_values([kind, "subject_id"], ascending=[False, True]) for kind in KINDS
    )
    chosen = people.loc[np.unique(np.concatenate([own.groupby("group").head(top).index for own in ranked]))]
    return chosen.sort_values(["group", *KINDS, "subject_id"], ascending=[True, False, False, True])
