"""A table of scores: check and encode it batch by batch, and sort it into shards by its pairs of subjects."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fairnorm_spark import omissions
from fairnorm_spark.labels import PAIR_IDS, SIDES
from fairnorm_spark.methods.base import TAGS, Profile
from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.pairs.chunks import FAILED, Pairs, narrowest
from fairnorm_spark.pairs.dates import Calendar
from fairnorm_spark.pairs.grouping import Described, group_hashes
from fairnorm_spark.pairs.shards import SHARD_PAIRS, Content, Shard, SortedScores
from fairnorm_spark.pairs.tally import GIVEN, NO_GROUP, SUMMARY, ReadSummary, counts_of, tally
from fairnorm_spark.pairs.texts import Fingerprint, Texts, mix
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, order_of_hashes, positions_by_code, slices
from fairnorm_spark.stats.piles import Pile, piled_values
from fairnorm_spark.stats.sums import ByKey, total
from fairnorm_spark.storage.files import Location

Encoded = dict[str, Any]  # rows as arrays of numbers, by column

# Stand-in subjects for a table that has none: enough that few pairs share both of theirs.
_STAND_INS = 1 << 14
_RANKED_SCORES = 10_000  # of each class and shard, to see which class scores higher


def profile_columns(profiles: Sequence[Profile]) -> list[str]:
    """Name the columns in which a table of scores holds each profile's centre and scale.

    A profile is a sample's two numbers for normalizing its scores. The one with the key `gallery_cohort`
    gives `["gallery_cohort_centre", "gallery_cohort_scale"]`.
    """
    return [f"{profile.key}_{part}" for profile in profiles for part in ("centre", "scale")]


@dataclass(frozen=True, kw_only=True)
class GivenScores:
    """A map-reduce job that checks a table of scores, and cuts it into shards of about a million pairs.

    `send` runs on each batch of its rows, and `merge` on all that was sent under one key. The groups have no
    codes yet while the table is read, so its summaries name them by their hashes.
    """

    attributes: Sequence[str]
    rows: int
    sign: float  # −1 for distances
    invalid: Sequence[float]  # the matcher's placeholders for a failure to acquire
    genuine_words: Mapping[str, bool]  # what a `genuine` column may say
    reject: bool  # whether a genuine pair that failed to acquire counts as rejected
    profiles: Sequence[Profile]  # those whose `profile_columns` the table has
    folder: Location | None
    with_ids: bool = False  # whether the shards keep the ids as text, of a table that has subject ids
    unreported: float | None = None  # under `score_cutoff`, the score that an empty cell stands for
    calendar: Calendar | None = None  # under `period_by`, reads the column `period`

    @property
    def shards(self) -> int:
        return max(math.ceil(self.rows / SHARD_PAIRS), min(self.rows // 100_000, 4), 1)

    def send(self, rows: pa.Table, people: Described | None = None) -> Iterator[tuple[int, Any]]:
        """Encode a batch of scores, and yield the (key, part) items for `merge`. This is the map step.

        The key SUMMARY carries the batch's `ReadSummary`. A shard's number carries the hashes of the groups,
        and that shard's rows as arrays, whose group codes index those hashes. `people` is the batch's
        subjects and labels, if the caller has read them already.
        """
        people = people or Described.of(rows, self.attributes, [f"{side}_" for side in SIDES])
        # The hash 0 stands for no label. It sorts first, and so gets the code −1.
        hashes, codes = np.unique(
            np.r_[0, group_hashes(people.spellings)].view(np.uint64), return_inverse=True
        )
        groups = hashes.view(np.int64)[1:]
        group_codes = (codes[1:] - 1).astype(np.min_scalar_type(-len(codes))).take(people.labels)
        encoded, summary = self._encode(rows, people, group_codes)
        hash_of = dict(enumerate(groups.tolist())) | {NO_GROUP: NO_GROUP}
        summary.failed = ByKey({hash_of[code]: count for code, count in summary.failed.items()})
        summary.pairs = ByKey(
            {(kind, genuine, hash_of[code]): count for (kind, genuine, code), count in summary.pairs.items()}
        )
        yield SUMMARY, summary
        if "gallery" in encoded:
            # A subject's genuine pairs may be many, and need not lie together.
            identity = encoded.get("pair", encoded["hash"])
            together: Any = np.where(encoded["genuine"], identity, encoded["gallery"] ^ encoded["probe"])
            del encoded["hash"], encoded["genuine"]  # quicker to work out again than to write and read
        else:
            encoded = _merge_equal_rows(encoded | {"copies": np.ones(len(encoded["hash"]), np.int64)})
            together = encoded.get("pair", encoded["hash"])
        encoded["score"] = narrowest(encoded["score"])
        for shard, places in positions_by_code((together >> 32 & 2**32 - 1) * self.shards >> 32):
            yield shard, (groups, _take(encoded, places))

    def _encode(self, rows: pa.Table, people: Described, group: Ints) -> tuple[Encoded, ReadSummary]:
        """Turn a batch into numeric arrays and a summary, dropping unlabelled pairs and self-comparisons.

        `group` has the group codes of all the gallery sides and then of all the probes, with −1 for no label.
        Distances are negated, and a failure to acquire gets the score FAILED.
        """
        summary = ReadSummary()
        score = np.asarray(rows["score"].to_numpy(), float)
        usable = np.isfinite(score) & ~np.isin(score, self.invalid)
        # Adding to 0.0 turns −0.0 into 0.0, which it ties with.
        encoded: Encoded = {"score": np.where(usable, 0.0 + self.sign * score, FAILED)}
        encoded |= {name: rows[name].to_numpy() for name in profile_columns(self.profiles)}
        encoded["gallery_group"], encoded["probe_group"] = np.split(group, 2)
        hashed = [encoded["score"].view(np.int64), *np.split(people.label_hashes(), 2)]
        if people.subjects:
            gallery, probe = np.split(people.subjects.hashes(), 2)
            encoded |= {"gallery": gallery, "probe": probe, "genuine": gallery == probe}
            hashed += [gallery, probe]
        if "genuine" in rows.column_names:
            stated = Texts.of(rows, "genuine").look_up(self.genuine_words)
            summary.unknown = int(np.sum(stated != encoded.setdefault("genuine", stated == 1)))
            if not people.subjects:
                hashed.append(stated.astype(np.int64))
        meets_itself = np.zeros(len(rows), bool)
        if set(PAIR_IDS) <= set(rows.column_names):
            ids = Texts.of(rows, *PAIR_IDS)
            gallery, probe = np.split(ids.hashes(), 2)
            encoded["pair"] = mix(gallery, probe)
            hashed.append(encoded["pair"])
            # Two people's samples may have one id, if each side is numbered on its own.
            meets_itself = (gallery == probe) & encoded["genuine"] & ~ids.is_null()[: len(rows)]
        if self.calendar:
            encoded["period"] = self.calendar.periods(rows["period"])
            hashed.append(encoded["period"].astype(np.int64))
        if self.with_ids and people.subjects:
            encoded |= _ids_as_text(rows, people.subjects)
        encoded["hash"] = mix(*hashed)
        summary.fingerprint = Fingerprint.of(encoded["hash"])

        labelled = np.minimum(encoded["gallery_group"], encoded["probe_group"]) >= 0
        kept = labelled & ~meets_itself
        if not usable.all():
            empty = np.isnan(score) & kept
            summary.empty = ByKey(
                {genuine: int(np.sum(empty & (encoded["genuine"] == genuine))) for genuine in (False, True)}
            )
            if self.unreported is not None:
                encoded["score"] = np.where(empty, self.unreported, encoded["score"])
                usable |= empty
        self._account(encoded, summary, labelled=labelled, meets_itself=meets_itself, failed=kept & ~usable)
        return (encoded if kept.all() else _take(encoded, np.flatnonzero(kept))), summary

    def _account(
        self, encoded: Encoded, summary: ReadSummary, *, labelled: Bools, meets_itself: Bools, failed: Bools
    ) -> None:
        """Fill in `summary` with a batch's numbers of pairs: all of them, and those omitted for each reason.

        The masks mark the pairs that have both labels, compare a sample with itself, or failed to acquire.
        Under `reject`, a failed genuine pair is not omitted.
        """
        genuine, gallery_group = encoded["genuine"], encoded["gallery_group"]
        group = np.where(gallery_group == encoded["probe_group"], gallery_group, NO_GROUP)
        summary.unlabelled = int(np.sum(~labelled & ~meets_itself))
        summary.failed = counts_of(gallery_group[failed])
        summary.pairs = (
            tally(GIVEN, genuine, group)
            + tally(omissions.SELF_PAIR.code, genuine, group, meets_itself)
            + tally(omissions.NO_LABEL.code, genuine, group, ~labelled & ~meets_itself)
            + tally(omissions.FAILURE.code, genuine, group, failed & ~genuine if self.reject else failed)
        )

    def merge(self, key: int, parts: Iterator[Any]) -> tuple[list[Shard], ReadSummary]:
        """Turn the rows that `send` yielded under one key into `Shard`s, saved in `folder` if there is one.

        Return the shards with a `ReadSummary` of their repeated pairs, their piles of equal scores, and how
        often genuine scores beat impostor scores. For the key SUMMARY, return no shards, and the sum of the
        batches' summaries.
        """
        if key == SUMMARY:
            return [], total(parts)
        shards, summary = [], ReadSummary()
        for groups, content in self.contents(parts, summary):
            scores = SortedScores.of(content)
            _rank_classes(content, summary)
            for value in {*piled_values(scores.impostors), *piled_values(scores.genuines)}:
                if value != self.unreported:
                    summary.piles += ByKey({value: _pile(content, groups, value)})
            summary.copies += content.copy_count
            shards.append(Shard.of(content, scores, groups, self.shards, self.folder))
        return shards, summary

    def contents(self, parts: Iterator[Any], summary: ReadSummary) -> Iterator[tuple[Ints, Content]]:
        """Yield (group hashes, `Content`) for each shard that the rows sent under one key make.

        The content's group codes index those hashes, and its rows are in an order that no partitioning
        changes. The number of rows that name a pair again is added to `summary.repeated`.
        """
        groups, rows = _joined_batches(parts)
        if "pair" in rows:
            count = int(rows["copies"].sum()) if "copies" in rows else len(rows["pair"])
            summary.repeated += count - 1 - int(np.count_nonzero(np.diff(np.sort(rows["pair"]))))
        if "gallery" in rows:
            yield groups, self._content_with_subjects(rows, len(groups))
        else:
            yield from ((groups, content) for content in self._contents_with_stand_ins(rows, len(groups)))

    def _content_with_subjects(self, rows: Encoded, groups: int) -> Content:
        """Make one shard's content from rows that have subject ids, ordered by hash, with repeats marked."""
        rest = rows["gallery_group"].astype(np.int64) * groups + rows["probe_group"] + rows.get("pair", 0)
        if "period" in rows:
            rest += rows["period"].astype(np.int64) << 32
        keys = mix(rows["score"].view(np.int64), rows["gallery"], rows["probe"], rest)
        order, copies = order_of_hashes(keys)
        if "pair" not in rows:
            # With no sample ids, two pairs of the same people may tie by chance, but hardly on many digits.
            copies = copies[_has_many_digits(rows["score"][copies])]
        return self._content(rows | {"genuine": rows["gallery"] == rows["probe"]}, order, copies, groups)

    def _contents_with_stand_ins(self, rows: Encoded, groups: int) -> Iterator[Content]:
        """Yield shards' contents for rows that have no subject ids, giving each pair two made-up subjects.

        The subjects come from the row's hash and its number among equal rows.
        """
        rows = _merge_equal_rows(rows)
        ends = np.cumsum(rows["copies"])
        for span in slices(int(ends[-1]), 2 * SHARD_PAIRS):
            places = np.searchsorted(ends, np.arange(span.start, span.stop), "right")
            spread, copy_number = _take(rows, places), ends[places] - np.r_[span]
            # A pair with ids keeps its stand-ins under another matcher, so that the two can be paired.
            identity = spread["pair" if "pair" in spread else "hash"]
            chance = mix(identity, copy_number, identity)
            stand_ins = {side: 2 * (chance >> 32 * n & _STAND_INS - 1) + n for n, side in enumerate(SIDES)}
            copies = np.flatnonzero((copy_number > 1) & ("pair" in spread))
            yield self._content(spread | stand_ins, np.argsort(chance, kind="stable"), copies, groups)

    def _content(self, rows: Encoded, order: Ints, copies: Ints, groups: int) -> Content:
        """Build a shard's `Content` from encoded rows, with the impostor and the genuine pairs in `order`.

        `copies` indexes the rows that repeat another, and `groups` is the number of groups. Pairs that failed
        to acquire are dropped, except for genuine ones under `reject`.
        """
        group: Ints = np.concatenate([rows[f"{side}_group"] for side in SIDES], dtype=np.int32)
        subject = np.concatenate([rows[side] for side in SIDES])
        profiles = {p.key: np.tile([rows[name] for name in profile_columns([p])], 2) for p in self.profiles}
        for profile in self.profiles:
            if profile.kind in TAGS:  # a tag holds for either role
                profiles[profile.key][0] = np.concatenate(
                    [rows[f"{side}_{profile.kind}_centre"] for side in SIDES]
                )
        ids = None
        if "gallery_id" in rows:
            ids = (
                _joined([rows[f"{side}_id"] for side in SIDES]),
                _joined([rows[f"{side}_subject_id"] for side in SIDES]),
            )
        samples: Ints = np.arange(len(subject))
        if not (profiles or ids):
            samples, subject, group = _one_sample_per_person(subject, group, groups)
        gallery, probe = np.split(samples.astype(np.int32, copy=False), 2)
        pairs = Pairs(gallery, probe, rows["score"])
        is_usable = pairs.score > FAILED

        def by_class(places: Ints) -> tuple[Ints, Ints]:
            genuine = rows["genuine"].take(places)
            usable = True if is_usable.all() else is_usable.take(places)
            return places[~genuine & usable], places[genuine & (usable | self.reject)]

        (impostors, genuines), (copied_impostors, copied_genuines) = by_class(order), by_class(copies)
        return Content(
            sides=Sides(group, profiles),
            subject=subject,
            impostors=pairs[impostors],
            genuines=pairs[genuines],
            copies=(pairs[copied_impostors], pairs[copied_genuines]) if len(copies) else None,
            periods=(rows["period"][impostors], rows["period"][genuines]) if "period" in rows else None,
            ids=ids,
        )


def _has_many_digits(scores: Floats) -> Bools:
    """Mark the scores that have too many decimal places to have been rounded, and so rarely tie by chance.

    A score counts as rounded if it has at most 6 places, or is the float32 of one with 4. FAILED is unmarked.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        is_round = np.isclose(scores, scores.round(6), rtol=0, atol=1e-9)
        is_round |= scores.round(4).astype(np.float32) == scores
    many: Bools = ~is_round & (scores > FAILED)
    return many


def _ids_as_text(rows: pa.Table, subjects: Texts) -> Encoded:
    """Return the text columns `gallery_id`, `probe_id`, `gallery_subject_id` and `probe_subject_id`, by name.

    The sample ids are null if the table has none. `subjects` has the gallery sides' ids, then the probes'.
    """
    columns, subject_ids = {}, subjects.array()
    for place, side in enumerate(SIDES):
        if f"{side}_id" in rows.column_names:
            columns[f"{side}_id"] = Texts.of(rows, f"{side}_id").array()
        else:
            columns[f"{side}_id"] = pa.nulls(len(rows), pa.string())
        columns[f"{side}_subject_id"] = subject_ids.slice(place * len(rows), len(rows))
    return columns


def _one_sample_per_person(subject: Ints, group: Ints, groups: int) -> tuple[Ints, Ints, Ints]:
    """Merge the entries that share a subject and a group into one sample, so that a shard has fewer.

    Return each entry's sample number, and each sample's subject and group.
    """
    samples, subjects = _factorize(subject)
    group_of_sample = np.empty(len(subjects), np.int32)
    group_of_sample[samples] = group
    if np.array_equal(group_of_sample[samples], group):
        return samples, subjects, group_of_sample
    samples, people = _factorize(samples.astype(np.int64) * groups + group)
    return samples, subjects[people // groups], (people % groups).astype(np.int32)


def _factorize(values: Ints) -> tuple[Ints, Ints]:
    """Return a code for each value, and the distinct values that the codes index, in order of appearance."""
    coded = pa.array(values).dictionary_encode()
    return coded.indices.to_numpy(), coded.dictionary.to_numpy()


def _joined_batches(parts: Iterator[Any]) -> tuple[Ints, Encoded]:
    """Join batches, recoding their groups to one numbering. Return the groups' hashes, and the rows."""
    hashes_by_batch, batches = zip(*parts, strict=True)
    used = [
        hashes[np.flatnonzero(np.bincount(batch[f"{side}_group"]))]
        for hashes, batch in zip(hashes_by_batch, batches, strict=True)
        for side in SIDES
    ]
    groups = np.unique(np.concatenate(used))
    for hashes, batch in zip(hashes_by_batch, batches, strict=True):
        codes = np.searchsorted(groups, hashes).astype(np.int32)
        batch |= {f"{side}_group": codes.take(batch[f"{side}_group"]) for side in SIDES}
    rows = {name: _joined([batch[name] for batch in batches]) for name in batches[0]}
    rows["score"] = np.asarray(rows["score"], float)
    return groups, rows


def _rank_classes(content: Content, summary: ReadSummary) -> None:
    """Count how often a shard's genuine scores beat its impostor scores, to detect a reversed score scale.

    Up to `_RANKED_SCORES` of each class are compared, each with each. `summary.ranked` gains the number of
    comparisons, and `summary.ranked_right` those that the genuine score wins. A tie counts half.
    """
    impostors = np.sort(content.impostors.score[:_RANKED_SCORES])
    genuines = content.genuines.score[:_RANKED_SCORES]
    genuines = genuines[genuines > FAILED]
    summary.ranked += len(impostors) * len(genuines)
    for side in ("left", "right"):
        summary.ranked_right += np.searchsorted(impostors, genuines, side).sum() / 2


def _pile(content: Content, groups: Ints, value: float) -> Pile:
    """Count a shard's pairs that score exactly `value`, by whether they are genuine and by group hash."""
    counts = ByKey[tuple[bool, int], int]()
    for genuine, pairs in ((False, content.impostors), (True, content.genuines)):
        piled = pairs[pairs.score == value]
        gallery, probe = content.sides.group[piled.gallery], content.sides.group[piled.probe]
        for group, count in counts_of(np.where(gallery == probe, groups[gallery], NO_GROUP)).items():
            counts[genuine, group] = count
    return Pile(counts)


def _joined(parts: list[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def _take(rows: Encoded, places: Ints) -> Encoded:
    return {name: column.take(places) for name, column in rows.items()}


def _merge_equal_rows(rows: Encoded) -> Encoded:
    """Merge equal rows and add up their `copies`, so that a mass of identical rows overloads no task."""
    rows = _take(rows, np.argsort(rows["hash"]))
    differs = np.any([column[1:] != column[:-1] for name, column in rows.items() if name != "copies"], axis=0)
    starts = np.flatnonzero(np.r_[True, differs][: len(rows["hash"])])
    return _take(rows, starts) | {"copies": np.add.reduceat(rows["copies"], starts)}
