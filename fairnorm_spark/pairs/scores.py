"""A table of scores: check and encode it batch by batch, and sort it into shards by its pairs of subjects."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairnorm_spark.labels import PAIR_IDS, SIDES
from fairnorm_spark.methods.base import TAGS, Profile
from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.pairs.chunks import FAILED, Pairs, narrowest
from fairnorm_spark.pairs.grouping import Described, group_hashes
from fairnorm_spark.pairs.shards import SHARD_PAIRS, SUMMARY, Content, ReadSummary, Shard, counts_of
from fairnorm_spark.pairs.texts import Fingerprint, Texts, mix
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code, slices
from fairnorm_spark.stats.sums import ByKey, total
from fairnorm_spark.storage.files import Location

Encoded = dict[str, Any]  # rows as arrays of numbers, by column
# Stand-in subjects for a table that has none: enough that few pairs share both of theirs.
_STAND_INS = 1 << 14


def profile_columns(profiles: Sequence[Profile]) -> list[str]:
    return [f"{profile.key}_{part}" for profile in profiles for part in ("centre", "scale")]


@dataclass(frozen=True)
class GivenScores:
    """How one table is read. `send` runs on each batch of its rows, and `merge` on each key's parts."""

    attributes: Sequence[str]
    rows: int
    sign: float  # −1 for distances
    invalid: Sequence[float]  # the matcher's placeholders for a failure to acquire
    genuine_words: Mapping[str, bool]  # what a `genuine` column may say
    reject: bool  # whether a genuine pair that failed to acquire counts as rejected
    profiles: Sequence[Profile]  # those whose `profile_columns` the table has
    folder: Location | None
    with_ids: bool = False  # whether the shards keep the ids as text, of a table that has subject ids

    @property
    def shards(self) -> int:
        return max(math.ceil(self.rows / SHARD_PAIRS), min(self.rows // 100_000, 4), 1)

    def send(self, rows: pa.Table, people: Described | None = None) -> Iterator[tuple[int, Any]]:
        """Sort a batch by shard. The groups have no codes yet, so each part says which ones it has."""
        people = people or Described.of(rows, self.attributes, [f"{side}_" for side in SIDES])
        groups, codes = np.unique(
            np.r_[0, group_hashes(people.spellings)].view(np.uint64), return_inverse=True
        )
        groups = groups.view(np.int64)[1:]
        encoded, summary = self._encode(
            rows, people, (codes[1:] - 1).astype(np.min_scalar_type(-len(codes))).take(people.labels)
        )
        summary.failed = ByKey({int(groups[code]): count for code, count in summary.failed.items()})
        yield SUMMARY, summary
        if "gallery" in encoded:
            # A subject's genuine pairs may be many, and need not lie together.
            own = encoded.get("pair", encoded["hash"])
            together: Any = np.where(encoded["genuine"], own, encoded["gallery"] ^ encoded["probe"])
            del encoded["hash"], encoded["genuine"]  # quicker to work out again than to write and read
        else:
            encoded = _counted(encoded | {"copies": np.ones(len(encoded["hash"]), np.int64)})
            together = encoded.get("pair", encoded["hash"])
        encoded["score"] = narrowest(encoded["score"])
        for shard, places in positions_by_code((together >> 32 & 2**32 - 1) * self.shards >> 32):
            yield shard, (groups, _take(encoded, places))

    def _encode(self, rows: pa.Table, people: Described, group: Ints) -> tuple[Encoded, ReadSummary]:
        score = np.asarray(rows["score"].to_numpy(), float)
        usable = np.isfinite(score) & ~np.isin(score, self.invalid)
        # Adding to 0.0 turns −0.0 into 0.0, which it ties with.
        found: Encoded = {"score": np.where(usable, 0.0 + self.sign * score, FAILED)}
        found |= {name: rows[name].to_numpy() for name in profile_columns(self.profiles)}
        found |= {f"{side}_group": own for side, own in zip(SIDES, np.split(group, 2), strict=True)}
        summary, hashed = ReadSummary(), [found["score"].view(np.int64), *np.split(people.label_hashes(), 2)]
        labelled = np.minimum(found["gallery_group"], found["probe_group"]) >= 0
        if people.subjects:
            subjects = np.split(people.subjects.hashes(), 2)
            found |= {"gallery": subjects[0], "probe": subjects[1], "genuine": subjects[0] == subjects[1]}
            hashed += subjects
        if "genuine" in rows.column_names:
            stated = Texts.of(rows, "genuine").look_up(self.genuine_words)
            summary.unknown = int(np.sum(stated != found.setdefault("genuine", stated == 1)))
            hashed += [] if "gallery" in found else [stated.astype(np.int64)]
        if set(PAIR_IDS) <= set(rows.column_names):
            ids = Texts.of(rows, *PAIR_IDS)
            (gallery, probe), nameless = np.split(ids.hashes(), 2), np.split(ids.is_null(), 2)[0]
            found["pair"] = mix(gallery, probe)
            summary.self_pairs = int(np.sum((gallery == probe) & labelled & ~nameless))
            hashed.append(found["pair"])
        if self.with_ids and people.subjects:
            for place, side in enumerate(SIDES):
                named = f"{side}_id" in rows.column_names
                found[f"{side}_id"] = (
                    Texts.of(rows, f"{side}_id").array() if named else pa.nulls(len(rows), pa.string())
                )
                found[f"{side}_subject_id"] = people.subjects.array().slice(place * len(rows), len(rows))
        found["hash"] = mix(*hashed)
        summary.fingerprint, summary.unlabelled = Fingerprint.of(found["hash"]), int(np.sum(~labelled))
        summary.failed = counts_of(found["gallery_group"][labelled & ~usable])
        return (_take(found, np.flatnonzero(labelled)) if summary.unlabelled else found), summary

    def merge(self, key: int, parts: Iterator[Any]) -> tuple[list[Shard], ReadSummary]:
        if key == SUMMARY:
            return [], total(parts)
        shards, summary = [], ReadSummary()
        for groups, content in self.contents(parts, summary):
            impostors, genuines = np.sort(content.impostors.score[:10_000]), content.genuines.score[:10_000]
            genuines = genuines[genuines > FAILED]
            summary.ranked += len(impostors) * len(genuines)
            for side in ("left", "right"):
                summary.ranked_right += np.searchsorted(impostors, genuines, side).sum() / 2
            shards.append(Shard.of(content, groups, self.shards, self.folder))
        return shards, summary

    def contents(self, parts: Iterator[Any], summary: ReadSummary) -> Iterator[tuple[Ints, Content]]:
        """Put the rows of one key in an order that no partitioning changes, and count the repeated pairs."""
        named, batches = zip(*parts, strict=True)
        used = [
            own[np.flatnonzero(np.bincount(b[f"{s}_group"]))]
            for own, b in zip(named, batches, strict=True)
            for s in SIDES
        ]
        groups = np.unique(np.concatenate(used))
        for own, batch in zip(named, batches, strict=True):
            codes = np.searchsorted(groups, own).astype(np.int32)
            batch |= {f"{side}_group": codes.take(batch[f"{side}_group"]) for side in SIDES}
        rows = {name: _joined([batch[name] for batch in batches]) for name in batches[0]}
        rows["score"] = np.asarray(rows["score"], float)
        if "pair" in rows:
            count = int(rows["copies"].sum()) if "copies" in rows else len(rows["pair"])
            summary.repeated += count - 1 - int(np.count_nonzero(np.diff(np.sort(rows["pair"]))))
        if "gallery" in rows:
            rest = (
                rows["gallery_group"].astype(np.int64) * len(groups)
                + rows["probe_group"]
                + rows.get("pair", 0)
            )
            order = np.argsort(mix(rows["score"].view(np.int64), rows["gallery"], rows["probe"], rest))
            yield (
                groups,
                self._content(rows | {"genuine": rows["gallery"] == rows["probe"]}, order, len(groups)),
            )
            return
        # With no subject ids, each copy of a row gets stand-ins from the row's hash and the copy's number.
        rows = _counted(rows)
        ends = np.cumsum(rows["copies"])
        for span in slices(int(ends[-1]), 2 * SHARD_PAIRS):
            places = np.searchsorted(ends, np.arange(span.start, span.stop), "right")
            some = _take(rows, places)
            # A pair with ids keeps its stand-ins under another matcher, so that the two can be paired.
            own = some["pair" if "pair" in some else "hash"]
            chance = mix(own, ends[places] - np.r_[span], own)
            stand_ins = {side: 2 * (chance >> 32 * n & _STAND_INS - 1) + n for n, side in enumerate(SIDES)}
            yield groups, self._content(some | stand_ins, np.argsort(chance, kind="stable"), len(groups))

    def _content(self, rows: Encoded, order: Ints, groups: int) -> Content:
        group = np.concatenate([rows[f"{side}_group"] for side in SIDES], dtype=np.int32)
        subject = np.concatenate([rows[side] for side in SIDES])
        profiles = {p.key: np.tile([rows[name] for name in profile_columns([p])], 2) for p in self.profiles}
        for tag in (
            profile for profile in self.profiles if profile.kind in TAGS
        ):  # these hold for either role
            profiles[tag.key][0] = np.concatenate([rows[f"{side}_{tag.kind}_centre"] for side in SIDES])
        samples: Ints = np.arange(len(subject))
        ids = tuple(
            _joined([rows[f"{side}_{name}"] for side in SIDES])
            for name in ("id", "subject_id")
            if "gallery_id" in rows
        )
        if not (profiles or ids):  # one sample then stands for all those of a subject in a group
            samples, subjects = pd.factorize(subject, size_hint=1 << 16)
            own = np.empty(len(subjects), np.int32)
            own[samples] = group
            if not np.array_equal(own[samples], group):
                samples, people = pd.factorize(samples * groups + group)
                subjects, own = subjects[people // groups], (people % groups).astype(np.int32)
            subject, group = subjects, own
        gallery, probe = np.split(samples.astype(np.int32), 2)
        pairs = Pairs(gallery, probe, rows["score"])
        genuine, usable = rows["genuine"].take(order), (pairs.score > FAILED).take(order)
        impostors, genuines = pairs[order[~genuine & usable]], pairs[order[genuine & (usable | self.reject)]]
        return Content(Sides(group, profiles), subject, impostors, genuines, ids=ids or None)


def _joined(parts: list[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def _take(rows: Encoded, places: Ints) -> Encoded:
    return {name: column.take(places) for name, column in rows.items()}


def _counted(rows: Encoded) -> Encoded:
    """Merge equal rows and add up their `copies`, so that one score on every row fills no task."""
    rows = _take(rows, np.argsort(rows["hash"]))
    differs = np.any([column[1:] != column[:-1] for name, column in rows.items() if name != "copies"], axis=0)
    starts = np.flatnonzero(np.r_[True, differs][: len(rows["hash"])])
    return _take(rows, starts) | {"copies": np.add.reduceat(rows["copies"], starts)}


def score_piles(ends: Mapping[float, int], landmarks: Floats) -> Iterator[tuple[float, int]]:
    """Yield the lowest or highest score, with its count, if it is common and far from the rest."""
    values = sorted(ends)
    for end, nearest in ((values[0], values[1]), (values[-1], values[-2])) if len(values) > 3 else ():
        gap = abs(end - nearest)
        rest = values[-1] - values[0] - gap
        # The second bound spares scores on a coarse scale, whose every step is wide.
        if ends[end] >= 5 and gap > max(0.05 * rest, 5 * rest / len(landmarks)):
            yield end, ends[end]
