"""Find, in each of a user's tables, the columns that an audit needs. No other column is ever read."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.schema import System, TableRef
from fairnorm_spark.errors import EXAMPLES, EmptyTableError, InputError, examples
from fairnorm_spark.formats import Kind
from fairnorm_spark.labels import PAIR_IDS, SIDES
from fairnorm_spark.notices import Notice, Notify
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.columns import NO_VALUE, Attribute, Columns, Field, Opened
from fairnorm_spark.spark.opening import Wanted
from fairnorm_spark.spark.parquet import ParquetColumns
from fairnorm_spark.spark.tables import Table

ATTACK_TYPE = "probe_attack_type"


@dataclass(frozen=True, kw_only=True)
class ColumnLacking(Notice):
    """A notice that the cohort lacks the `pool_by` or `transaction_by` column, so its rows are not merged."""

    code = "cohort_not_merged"
    blocks_pass = False
    column: str
    instead: str

    def wording(self) -> str:
        return f"there is no column {self.column!r}, so {self.instead}"


@dataclass(frozen=True, kw_only=True)
class EmptyExcludeList(Notice):
    code = "empty_exclude_list"
    blocks_pass = False
    source: str

    def wording(self) -> str:
        return f"exclude: {self.source} has no rows, so nothing is excluded"


@dataclass(frozen=True)
class _LookUp:
    """A column that a table lacks, and that is joined to it from the system's `samples` table."""

    value: Field  # in `samples`
    sources: Mapping[str, str]  # for each prefix that gets the column, the prefix whose id finds its value


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Opens one case's input tables, such as embeddings, scores and pairs, under fairnorm's column names.

    It checks that the needed columns are there, and joins missing labels from the `samples` table.
    """

    open_table: Callable[[Wanted], tuple[Opened, list[Notice]]]
    notify: Notify
    label: str  # how messages call the system and the protocol
    renamed: Mapping[str, str]
    attributes: Mapping[str, Attribute]  # by internal column, such as `label_0`
    # The columns that any case of the audit uses, so that all share one converted file. None keeps all.
    used_columns: Sequence[str] | None = None
    period_by: str | None = None  # the column of the test scores that holds their dates

    def open(self, key: str, ref: TableRef, kind: Kind) -> Columns:
        """Open the user's table at `ref`, pass on any notices, and return its `Columns`.

        `key` is the table's key in the config, such as `cohort_scores`, and names it in messages.
        """
        where = ", ".join(filter(None, [self.label, ref.path and ref.shown]))
        name = key.replace("_", " ") + (f" ({where})" if where else "")
        renamed = {**self.renamed, **ref.columns}
        kept = self.used_columns or [attribute.name for attribute in self.attributes.values()]
        opened, notices = self.open_table(
            Wanted(
                ref=ref,
                kind=kind,
                name=name,
                renamed=renamed,
                attributes=kept,
                all_columns=self.used_columns is None,
            )
        )
        for notice in notices:
            self.notify(replace(notice, table=name))  # another case may have opened the file first
        return Columns(opened, name, renamed)

    def embeddings(
        self,
        key: str,
        ref: TableRef,
        system: System,
        *,
        beside_test_set: bool = False,
        needs_subjects: bool = True,
    ) -> Table:
        """Open a table of embeddings with its ids and labels, taking missing labels from `samples`.

        Under `pool_by` each row gets a `template_id`. If a cohort (`beside_test_set`) lacks that column, each
        of its samples is a template alone.
        """
        found, pool_by = self.open(key, ref, "embeddings"), system.pool_by
        people = self.open("samples", system.samples, "samples") if system.samples else None
        looked_up = {
            column: _LookUp(attribute.read(people.label(attribute.name), people.table), {"": ""})
            for column, attribute in self.attributes.items()
            if people and people.has(attribute.name) and not found.has(attribute.name)
        }
        at_hand = {column: item for column, item in self.attributes.items() if column not in looked_up}
        ids = ["sample_id", "subject_id"] if needs_subjects or found.has("subject_id") else ["sample_id"]
        found.require(*ids, *(attribute.name for attribute in at_hand.values()))
        fields = {name: found.identifier(name) for name in ids}
        fields |= {column: item.read(found.label(item.name), found.table) for column, item in at_hand.items()}
        if found.has("role"):
            fields["role"] = found.word("role")
        if pool_by and beside_test_set and not found.has(pool_by):
            instead = "each sample is a template alone"
            self.notify(ColumnLacking(table=found.table, column=pool_by, instead=instead))
            fields["template_id"] = fields["sample_id"]
        elif pool_by:
            fields["template_id"] = found.identifier(pool_by)
            if found.has("media_id"):
                fields["media_id"] = found.identifier("media_id")
        table = found.as_table(key, ref.shown, fields | {"embedding": found.embedding()})
        return _described(table, people, looked_up) if people and looked_up else table

    def roles(self, ref: TableRef) -> Table | None:
        """Open the `samples` table with each sample's role (gallery or probe), ids and labels.

        Return None if it lacks the column `role` or `sample_id`.
        """
        found = self.open("samples", ref, "samples")
        if not found.has("role", "sample_id"):
            return None
        fields = {name: found.identifier(name) for name in ("sample_id", "subject_id") if found.has(name)}
        for column, attribute in self.attributes.items():
            has_it = found.has(attribute.name)
            fields[column] = attribute.read(found.label(attribute.name), found.table) if has_it else NO_VALUE
        return found.as_table("samples", ref.shown, fields | {"role": found.word("role")})

    def pairs(self, key: str, ref: TableRef, *, with_genuine: bool = False) -> Table:
        """Open a list of pairs as a `Table` of `gallery_id` and `probe_id`.

        `with_genuine` adds its `genuine` column, if it has one.
        """
        found = self.open(key, ref, "pairs")
        found.require(*PAIR_IDS)
        fields = {name: found.identifier(name) for name in PAIR_IDS}
        if with_genuine and found.has("genuine"):
            fields["genuine"] = found.truth("genuine")
        return found.as_table(key, ref.shown, fields)

    def exclusions(self, ref: TableRef) -> Table | None:
        """Open the `exclude` list, which needs a `sample_id` or a `subject_id` column.

        If it has no rows, give a notice and return None.
        """
        try:
            found = replace(self, attributes={}, used_columns=[]).open("exclude", ref, "samples")
        except InputError as error:
            if not _is_caused_by(error, EmptyTableError):
                raise
            self.notify(EmptyExcludeList(source=ref.shown))
            return None
        if not found.has("subject_id"):
            found.require("sample_id", otherwise="A `subject_id` column would do too. ")
        fields = {name: found.identifier(name) for name in ("sample_id", "subject_id") if found.has(name)}
        return found.as_table("exclude", ref.shown, fields)

    def scores(
        self,
        key: str,
        ref: TableRef,
        system: System,
        described: Sequence[str] = SIDES,
        *,
        search: bool = False,
        has_key: bool = False,
    ) -> Table:
        """Open a table of scores with its ids and labels, taking missing ones from the system's `samples`.

        `described` names the sides that need labels. The scores of a `search` need none for the gallery. With
        `has_key`, a list of pairs says which are genuine, so the scores need not.
        """
        found = self.open(key, ref, "scores")
        score, precision = found.score()
        found.require(*(f"{side}_id" for side in SIDES if side not in described))
        fields = {"score": score} | {name: found.identifier(name) for name in PAIR_IDS if found.has(name)}
        if described == SIDES:
            fields |= self._about_each_pair(found, system, search=search, is_cohort=key != "scores")
        people = self.open("samples", system.samples, "samples") if system.samples else None
        needs_subjects = described == SIDES and "genuine" not in fields and not has_key
        at_hand, looked_up = self._people(found, people, described, search, needs_subjects)
        table = with_score_rules(found.as_table(key, ref.shown, fields | at_hand), system, precision)
        table = replace(table, of_searches=search)
        if not (people and looked_up):
            return table
        id_column = "id" if people.has("sample_id") else "subject_id"
        sources = sorted({source for look_up in looked_up.values() for source in look_up.sources.values()})
        found.require(
            *(source + id_column for source in sources), otherwise="--samples is joined by these ids. "
        )
        return _described(table, people, looked_up, may_lack_gallery=search)

    def _about_each_pair(
        self, found: Columns, system: System, *, search: bool, is_cohort: bool
    ) -> dict[str, Field]:
        """Return the `Field`s for a score table's optional columns that describe a pair as a whole.

        They are `genuine`, `mated`, `period`, `attack` and `transaction_id`, as far as the table has them or
        the settings ask for them. A cohort with no transaction column gets a notice.
        """
        fields = {}
        if found.has("genuine"):
            fields["genuine"] = found.truth("genuine")
        if search and found.has("mated"):
            fields["mated"] = found.truth("mated")
        if self.period_by:
            fields["period"] = found.date(self.period_by)
        if found.has(ATTACK_TYPE):
            fields["attack"] = found.label(ATTACK_TYPE)
        if (column := system.transaction_by) and is_cohort and system.scores and not found.has(column):
            instead = "each row is a transaction alone"
            self.notify(ColumnLacking(table=found.table, column=column, instead=instead))
        elif column:
            fields["transaction_id"] = found.identifier(column)
        return fields

    def _people(
        self,
        found: Columns,
        people: Columns | None,
        described: Sequence[str],
        search: bool,
        needs_subjects: bool,
    ) -> tuple[dict[str, Field], dict[str, _LookUp]]:
        """Find each side's subject id and attributes, in the scores (`found`) or in `samples` (`people`).

        Return two dicts by column: the fields that the scores have, and the columns to join from `samples`.
        Raise `InputError` if a needed one is in neither.
        """
        at_hand, looked_up = {}, {}
        for column, attribute in {"subject_id": Attribute("subject_id"), **self.attributes}.items():
            name, is_id = attribute.name, column == "subject_id"
            one_side = described == SIDES and attribute.side in SIDES
            sources = {side: attribute.side if one_side else side for side in described}
            by_sample = bool(people and people.has("sample_id"))
            in_samples = bool(people and people.has(name) and (by_sample or not is_id))
            gallery_is_listed = in_samples and (found.has("gallery_id") or not by_sample)
            if search and not (is_id or gallery_is_listed or found.has(f"gallery_{name}") or one_side):
                at_hand[f"gallery_{column}"] = NO_VALUE
                del sources["gallery"]
            columns = [f"{side}_{name}" for side in dict.fromkeys(sources.values())]
            if found.has(*columns) or (not is_id and found.has(name) and not in_samples):
                for side, source in sources.items():
                    value = found.identifier(f"{source}_{name}") if is_id else found.side_label(source, name)
                    at_hand[f"{side}_{column}"] = attribute.read(value, found.table)
            elif people and in_samples:
                value = attribute.read(people.identifier(name) if is_id else people.label(name), people.table)
                looked_up[column] = _LookUp(value, {f"{side}_": f"{of}_" for side, of in sources.items()})
            elif needs_subjects or not is_id:
                if people and (by_sample or not is_id):
                    people.require(name)
                hint = (
                    "A `genuine` column, here or in `pairs`, may stand in for subject ids. " if is_id else ""
                )
                found.require(*columns, otherwise=f"{hint}--samples can name a table that holds them. ")
        return at_hand, looked_up


def with_score_rules(table: Table, system: System, precision: str) -> Table:
    """Return the table with the system's `invalid_scores` and `score_cutoff` recorded on it.

    Both are rounded to the `precision` that the scores were saved in. No row changes yet: when read, an
    invalid score is a failure to acquire, and an empty score is one just less alike than the cutoff.
    """
    invalid = tuple(as_saved(value, precision) for value in system.invalid_scores or ())
    unreported = None
    if system.score_cutoff is not None:
        less_alike = math.inf if system.score_type == "distance" else -math.inf
        unreported = math.nextafter(as_saved(system.score_cutoff, precision), less_alike)
    identity = f"{table.identity} but {invalid} and {unreported}"
    return replace(table, precision=precision, invalid=invalid, unreported=unreported, identity=identity)


def saved(cluster: Cluster, table: Table) -> Table:
    """Write a table's rows to scratch, and return it as read from there, so that it is computed only once.

    Tasks can then read its files directly. With no scratch folder, the table is returned as it is.
    """
    if not cluster.scratch:
        return table
    frame, row_groups = cluster.write_rows(table.frame, "table")
    stored = ParquetColumns({name: name for name in table.columns}, row_groups) if row_groups else None
    return replace(table, plan=lambda: frame, stored=stored)


def _is_caused_by(error: BaseException | None, kind: type) -> bool:
    return error is not None and (isinstance(error, kind) or _is_caused_by(error.__cause__, kind))


def as_saved(score: float, precision: str) -> float:
    """Round a score that a user typed to the type of a score column, so that 0.7 equals a float32 0.7."""
    return float(np.dtype(precision).type(score)) if abs(score) < np.finfo(precision).max else score


def require_unique_ids(samples: DataFrame, table: str, name: str = "sample_id") -> None:
    """Raise `InputError` if the column `id` has a value twice. `name` is what the user calls that column."""
    if twice := samples.groupBy("id").count().where(F.col("count") > 1).take(EXAMPLES + 1):
        shown = examples(sorted(str(row.id) for row in twice))
        raise InputError(f"{table}: {name} must be unique, unlike {shown}.")


def unknown_ids(rows: DataFrame, known: DataFrame, columns: Sequence[Column | str] = PAIR_IDS) -> str:
    """Quote, for an error, some ids in these columns of `rows` that are not in `known`; "" if none."""
    used = rows.select(F.explode(F.array(*columns)).alias("id"))
    lacking = used.join(known.toDF("id"), "id", "left_anti").distinct().take(EXAMPLES + 1)
    return examples(sorted("(empty)" if row.id is None else row.id for row in lacking))


def _described(
    table: Table, people: Columns, looked_up: Mapping[str, _LookUp], *, may_lack_gallery: bool = False
) -> Table:
    """Add subject ids or labels (`looked_up`) to `table`, by joining it to the `samples` table, `people`.

    The join is on sample ids, or on subject ids if `samples` has none. Raise `InputError` for an id that
    `samples` lacks or repeats. `may_lack_gallery` allows a null gallery id, as for a search with no
    candidate.
    """
    key = "sample_id" if people.has("sample_id") or not people.has("subject_id") else "subject_id"
    samples = people.select({"id": people.identifier(key)} | {c: item.value for c, item in looked_up.items()})
    if key == "subject_id":
        samples = samples.distinct()
    require_unique_ids(samples, people.table, key)
    sources = sorted({source for look_up in looked_up.values() for source in look_up.sources.values()})
    ids = {source: source + key.removeprefix("sample_") if source else key for source in sources}
    frame = table.frame
    # A search that found nobody has a row with no candidate.
    checked = [
        F.coalesce(column, ids["probe_"]) if may_lack_gallery and "probe_" in ids else column
        for column in ids.values()
    ]
    if unknown := unknown_ids(frame, samples.select("id"), checked):
        raise table.error(f"it has ids that the samples table lacks: {unknown}.")
    for source, id_column in ids.items():
        columns = [
            F.col(column).alias(taker + column)
            for column, look_up in looked_up.items()
            for taker, taken_from in look_up.sources.items()
            if taken_from == source
        ]
        frame = frame.join(samples.select(F.col("id").alias(id_column), *columns), id_column, "left")
    steps = [
        (column, item.value.places, item.value.detail, item.sources) for column, item in looked_up.items()
    ]
    return table.with_frame(frame, (people.opened.identity, steps))
