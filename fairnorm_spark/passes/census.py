"""Who is in the tables: count their labels and check their ids, before any vector or score is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import EXAMPLES, InputError, counted, examples
from fairnorm_spark.limits import MAX_SAMPLES_PER_SUBJECT
from fairnorm_spark.pairs.grouping import MAX_SPELLINGS, Described, group_hashes, too_many_groups
from fairnorm_spark.pairs.texts import Spelling, Texts
from fairnorm_spark.stats.arrays import Ints, in_batches, positions_by_code
from fairnorm_spark.stats.sums import Additive, ByKey, total

_HELD_BYTES = 1 << 26
_COUNTS = -1  # the key of what is only counted. Even keys are buckets of sample ids, and odd ones of subjects
_PROBLEMS = {
    "no id": "{count} without a sample_id or a subject_id.",
    "repeated": "sample_id must be unique, but {count} occur more than once: {examples}.",
    "shared": "{count} also in the test set: {examples}. The cohort must hold other people.",
    "huge": f"{{count}} with more than {MAX_SAMPLES_PER_SUBJECT:,} samples, the limit: {{examples}}. "
    "Check subject_id, or set max_samples.",
    "collision": "different subject ids have the same 64-bit hash: {examples}. Rename these subjects.",
}


@dataclass(frozen=True)
class TableCensus(Additive):
    """One table's counts of labels and of subjects, and the problems with its ids, with examples."""

    labels: ByKey[Spelling, int] = field(default_factory=ByKey)  # samples, or sides of pairs
    problems: ByKey[str, int] = field(default_factory=ByKey)
    examples: ByKey[str, list[str]] = field(default_factory=ByKey)
    subjects: ByKey[int, int] = field(default_factory=ByKey)  # by the hash of a group

    def describe(self, problem: str) -> str:
        """Return the error message, with count and examples, for a key of `problems` such as "repeated"."""
        count = counted(self.problems[problem], {"no id": "row", "repeated": "id"}.get(problem, "subject"))
        return _PROBLEMS[problem].format(
            count=count, examples=examples(sorted(self.examples.get(problem, [])))
        )


@dataclass(frozen=True)
class Census:
    """A map-reduce job that counts the labels of several tables, and finds faults in their ids.

    `send` runs on each batch of rows, and `merge` on all that was sent under one key.
    """

    attributes: Sequence[str]
    in_cohort: Sequence[bool]  # of each table
    buckets: int

    def send(self, table: int, prefixes: Sequence[str], rows: pa.Table) -> Iterator[tuple[int, Any]]:
        """Read a batch's ids and labels, and yield them as (key, part) items for `merge`, as `count` does.

        `table` is the table's number. `prefixes` start the names of the subject and label columns: `""`, or
        `gallery_` and `probe_`.
        """
        samples = Texts.of(rows, "sample_id") if "sample_id" in rows.column_names else None
        return self.count(table, Described.of(rows, self.attributes, prefixes), samples)

    def count(self, table: int, people: Described, samples: Texts | None = None) -> Iterator[tuple[int, Any]]:
        """Yield the (key, part) items for `merge` from one batch of the table with the number `table`.

        Even keys carry sample ids and odd keys subject ids, with their counts. The key comes from the id's
        hash, so equal ids meet. `_COUNTS` carries the counts of labels, and of rows that lack an id.
        """
        subjects, kinds, nameless = people.subjects, len(people.spellings), 0
        if samples:
            yield from self._bucketed(0, table, samples, *_counts(samples.codes, len(samples.values)))
        if subjects:
            if subjects.values.null_count or (samples and samples.values.null_count):
                nameless = int(np.sum(subjects.is_null() | (samples.is_null() if samples else False)))
            # Equal ids are counted at once, so that one id on every row fills no task.
            codes, counts = _counts(subjects.codes * kinds + people.labels, len(subjects.values) * kinds)
            group = group_hashes(people.spellings).take(codes % kinds)
            group = pa.array(group, mask=group == 0)
            sample_counts = counts if samples else np.zeros_like(counts)  # sides of scores are no samples
            yield from self._bucketed(1, table, subjects, codes // kinds, sample_counts, group=group)
        labels = ByKey(zip(people.spellings, np.bincount(people.labels).tolist(), strict=True))
        yield _COUNTS, ByKey({table: TableCensus(labels, ByKey({"no id": nameless} if nameless else {}))})

    def _bucketed(
        self, kind: int, table: int, ids: Texts, codes: Ints, counts: Ints, **more: pa.Array
    ) -> Iterator[tuple[int, pa.Table]]:
        """Split ids into `buckets` tables by their hash, and yield each under the key `2 × bucket + kind`.

        `kind` is 0 for sample ids and 1 for subject ids. `codes` selects from `ids.values`, and `counts` and
        `more` are further columns. Null ids are dropped.
        """
        columns = {"id": ids.values.take(codes), "hash": ids.value_hashes.take(codes), "n": counts}
        rows = pa.table(columns | more | {"table": np.full(len(codes), table, np.int8)})
        rows = rows.filter(rows["id"].is_valid())
        for bucket, places in positions_by_code(rows["hash"].to_numpy() % self.buckets):
            yield 2 * bucket + kind, rows.take(places)

    def merge(self, key: int, parts: Iterator[Any]) -> ByKey[int, TableCensus]:
        """Reduce all that `send` yielded under one key to a `TableCensus` for each table's number.

        - `_COUNTS` adds up the counts of labels, and raises `InputError` if they make too many groups.
        - An even key finds the sample ids that are repeated.
        - An odd key counts each group's subjects. It also finds those that are in both the cohort and the
          test set, have too many samples, lie in several groups, or share a hash.

        Faulty ids are recorded in `problems`, and raise nothing here.
        """
        if key == _COUNTS:
            counts: ByKey[int, TableCensus] = total(parts, until=_is_too_varied)
            if _is_too_varied(counts):
                raise InputError(too_many_groups(self.attributes).replace("grouping", "Grouping", 1))
            return counts
        batches = in_batches(parts, _HELD_BYTES)
        rows = pa.concat_tables(next(batches))
        for batch in batches:  # a subject of a table of scores comes again with each batch of its rows
            keys = [name for name in rows.column_names if name != "n"]
            sums = (
                pa.concat_tables([rows, *batch]).group_by(keys, use_threads=False).aggregate([("n", "sum")])
            )
            rows = sums.append_column("n", sums["n_sum"]).select(rows.column_names)
        if key % 2 == 0:
            samples = rows.group_by(["table", "id"], use_threads=False).aggregate([("n", "sum")])
            return _found("repeated", samples["table"], samples["id"], pc.greater(samples["n_sum"], 1))

        table = rows["table"].to_numpy()
        tested = ~np.array(self.in_cohort)[table]
        rows = rows.append_column("cohort", pa.array(table, mask=tested)).append_column(
            "tested", pa.array(tested)
        )
        extremes = [(column, end) for column in ("id", "group") for end in ("min", "max")]
        subjects = rows.group_by("hash", use_threads=False).aggregate(
            [*extremes, ("table", "min"), ("cohort", "min"), ("tested", "any"), ("n", "sum")]
        )
        first, owner, cohort = subjects["id_min"], subjects["table_min"], subjects["cohort_min"]
        return (
            _subjects_by_group(rows)
            + _found("collision", owner, first, pc.not_equal(first, subjects["id_max"]))
            + _found("shared", cohort, first, pc.and_(subjects["tested_any"], cohort.is_valid()))
            + _found("huge", owner, first, pc.greater(subjects["n_sum"], MAX_SAMPLES_PER_SUBJECT))
            + _found("mixed", owner, first, pc.not_equal(subjects["group_min"], subjects["group_max"]))
        )


def _subjects_by_group(rows: pa.Table) -> ByKey[int, TableCensus]:
    found, labelled = ByKey[int, TableCensus](), rows.filter(rows["group"].is_valid())
    counts = labelled.group_by(["table", "group"], use_threads=False).aggregate([("hash", "count_distinct")])
    for row in counts.to_pylist():
        found.setdefault(row["table"], TableCensus()).subjects[row["group"]] = row["hash_count_distinct"]
    return found


def _is_too_varied(counts: ByKey[int, TableCensus]) -> bool:
    return any(len(found.labels) > MAX_SPELLINGS for found in counts.values())


def _counts(codes: Ints, limit: int) -> tuple[Ints, Ints]:
    """Return the distinct codes, rising, and how often each occurs. All are in `range(limit)`."""
    if limit > 2 * len(codes):
        return np.unique(codes, return_counts=True)
    counts = np.bincount(codes)
    return np.flatnonzero(counts), counts[counts > 0]


def _found(problem: str, tables: pa.Array, ids: pa.Array, wrong: pa.Array) -> ByKey[int, TableCensus]:
    """Return, by table number, a `TableCensus` with the count and examples of the ids marked as `wrong`.

    Both are filed under the name `problem`. `tables` has the number of each id's table.
    """
    tables, ids, found = tables.filter(wrong), ids.filter(wrong), ByKey[int, TableCensus]()
    for table in tables.unique().to_pylist():
        of_table = ids.filter(pc.equal(tables, table))
        shown = of_table.sort()[: EXAMPLES + 1].to_pylist()
        found[table] = TableCensus(ByKey(), ByKey({problem: len(of_table)}), ByKey({problem: shown}))
    return found
