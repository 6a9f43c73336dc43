"""Evidence of faults in the labels: duplicate samples, one person under two ids, and misfiled samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fairnorm_spark.pairs.chunks import FAILED, PairChunk, Pairs
from fairnorm_spark.passes.base import Decided, ErrorPass
from fairnorm_spark.passes.explaining.rows import (
    HELD_ROWS,
    PAIR_ORDER,
    Rows,
    as_frame,
    as_rows,
    may_be_highest,
    named_pairs,
)
from fairnorm_spark.stats.arrays import Ints, sum_by_code
from fairnorm_spark.stats.sums import Additive
from fairnorm_spark.stats.suspicion import LEAST_STRENGTH, ScoreScale

_SAMPLE = ["subject", "subject_id", "sample_id"]


@dataclass(frozen=True)
class Clues(Additive):
    duplicates: Rows  # pairs of samples
    couples: Rows  # pairs of subjects whose samples mostly look like one person's, each by one of its pairs
    likenesses: Rows  # how many couples each subject is in whose median is `alike`, and its samples
    samples: Rows  # each sample's genuine scores, and its best likeness to another subject


@dataclass(frozen=True)
class Suspects(ErrorPass[Clues]):
    """Gives the strongest `Clues` about each of `keys` parts of the subjects, `most` of each kind."""

    points: tuple[int]
    scale: ScoreScale
    most: int
    keys: int

    def scan(self, chunk: Decided) -> Clues:
        source, accepted = chunk.chunk, chunk.false_matches[self.points[0]]
        alike = _reaching(source, accepted, self.scale.alike)
        genuines = chunk.genuines[chunk.genuines.score > FAILED]
        duplicates = [
            self._duplicates(source, pairs, bool(genuine)) for genuine, pairs in enumerate((alike, genuines))
        ]
        return Clues(duplicates, *self._couples(source, accepted), _samples(source, genuines, alike))

    def _duplicates(self, chunk: PairChunk, pairs: Pairs, genuine: bool) -> pa.Table:
        pairs = pairs[pairs.score > self.scale.duplicate_from(genuine=genuine)]
        strength = self.scale.of_duplicate(pairs.score, np.full(len(pairs), float(genuine)))
        chosen = may_be_highest(strength, strength, self.most)
        return named_pairs(chunk, pairs[chosen], {"score": pairs.score[chosen], "strength": strength[chosen]})

    def _couples(self, chunk: PairChunk, accepted: Pairs) -> tuple[Rows, Rows]:
        """Find the couples with over half their pairs accepted and plausible, whose median is thus known."""
        couples, code, counts = np.unique(
            chunk.people.pair_keys(accepted), return_inverse=True, return_counts=True
        )
        alike = _reaching(
            chunk, accepted[(counts > chunk.impostors_between(couples) // 2)[code]], self.scale.plausible
        )
        keys = chunk.people.pair_keys(alike)
        order = np.lexsort((-alike.score, keys))
        couples, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        pairs = chunk.impostors_between(couples)
        mostly = counts > pairs // 2
        middle, counts, pairs = alike[order[(starts + pairs // 2)[mostly]]], counts[mostly], pairs[mostly]
        strength = self.scale.of_two_ids(middle.score, pairs.astype(float))
        subjects = {"first": chunk.subject[middle.gallery], "second": chunk.subject[middle.probe]}
        columns = {"score": middle.score, "strength": strength, "alike": counts, "pairs": pairs, **subjects}
        chosen = np.intersect1d(
            may_be_highest(strength, strength, self.most), np.flatnonzero(strength >= LEAST_STRENGTH)
        )
        named = named_pairs(chunk, middle[chosen], {name: own[chosen] for name, own in columns.items()})
        ends = np.concatenate([own[middle.score >= self.scale.alike] for own in subjects.values()])
        subject, likenesses = np.unique(ends, return_counts=True)
        return [named], [pa.table({"subject": subject, "likenesses": likenesses, "samples": 0 * likenesses})]

    def is_full(self, state: Clues) -> bool:
        return sum(len(table) for rows in vars(state).values() for table in rows) > HELD_ROWS

    def split(self, state: Clues) -> Iterator[tuple[int, Clues]]:
        duplicates, couples, likenesses, samples = self._reduced(state)
        for key in range(self.keys):
            # A couple goes to the keys of both its subjects, each of which knows its other likenesses.
            shared = couples[(couples["first"] % self.keys == key) | (couples["second"] % self.keys == key)]
            own = (rows[rows["subject"] % self.keys == key] for rows in (likenesses, samples))
            parts = duplicates[: 0 if key else None], shared, *own
            yield key, Clues(*map(as_rows, parts, vars(state).values()))

    def _reduced(self, clues: Clues) -> list[pd.DataFrame]:
        duplicates, couples, likenesses, samples = map(as_frame, vars(clues).values())
        sums = samples.groupby(_SAMPLE)[["genuines", "total", "strangers"]].transform("sum")
        best = samples.assign(**sums).sort_values(["stranger", "other_subject_id"], ascending=[False, True])
        return [
            strongest(duplicates[~duplicates["gallery_id"].eq(duplicates["probe_id"])], self.most),
            strongest(couples, self.most),
            likenesses.groupby("subject", as_index=False).sum(),
            best.drop_duplicates(_SAMPLE),
        ]

    def finish(self, key: int, part: Clues) -> Clues:
        duplicates, couples, likenesses, samples = self._reduced(part)
        likenesses = likenesses[likenesses["subject"].isin([*couples["first"], *couples["second"]])]
        samples = samples[samples["genuines"] > 0]
        sizes = samples["subject"][samples["subject"].isin([*couples["first"], *couples["second"]])]
        likenesses = pd.concat([likenesses, pd.DataFrame({"subject": sizes, "likenesses": 0, "samples": 1})])
        own, whole = (
            samples[["genuines", "total"]],
            samples.groupby("subject")[["genuines", "total"]].transform("sum"),
        )
        rest = whole / 2 - own  # each genuine pair counts for two samples
        means = {
            "own": own["total"] / own["genuines"],
            "peers": rest["total"] / rest["genuines"].where(rest["genuines"] > 0),
        }
        # Sums of floats depend on their order in the last bits, which must not reorder the list.
        samples = samples.assign(
            **{name: values.astype(np.float32).astype(float) for name, values in means.items()}
        )
        figures = (samples[name].to_numpy(float) for name in ("own", "peers", "stranger", "strangers"))
        samples = samples.assign(strength=self.scale.of_wrong_subject(*figures)).query(
            f"strength >= {LEAST_STRENGTH}"
        )
        samples = samples.sort_values(["strength", "sample_id"], ascending=[False, True])
        # Where a subject has no other genuine pair, its samples accuse one another, and one row is enough.
        samples = samples[~(samples["peers"].isna() & samples.duplicated("subject"))].head(self.most)
        judged = [pa.Table.from_pandas(samples, preserve_index=False)] if len(samples) else []
        reduced = map(as_rows, (duplicates, couples, likenesses), vars(part).values())
        return Clues(*reduced, judged)  # type: ignore[call-arg]


def _reaching(chunk: PairChunk, impostors: Pairs, score: float) -> Pairs:
    """Return the pairs that reach a score, with their exact scores."""
    near = impostors[impostors.score >= score - chunk.score_error]
    near = Pairs(near.gallery, near.probe, chunk.exact(near))
    return near[near.score >= score]


def strongest(pairs: pd.DataFrame, most: int) -> pd.DataFrame:
    """Keep the strongest of some pairs. Ties go by subject id, and then by sample id."""
    subjects = pairs[PAIR_ORDER[2:]]
    ranked = pairs.assign(weakness=-pairs["strength"], low=subjects.min(axis=1), high=subjects.max(axis=1))
    return ranked.sort_values(["weakness", "low", "high", *PAIR_ORDER]).head(most)[pairs.columns]


def _samples(chunk: PairChunk, genuines: Pairs, alike: Pairs) -> Rows:
    """Tabulate each sample's genuine pairs, and its best pair with each subject that it looks like."""
    sample_ids, subject_ids = chunk.ids()

    def table(samples: Ints, **columns: object) -> pa.Table:
        named = {
            "subject": chunk.subject[samples],
            "subject_id": subject_ids.take(samples),
            "sample_id": sample_ids.take(samples),
        }
        rows = pa.table(named | columns)
        return rows.filter(rows["sample_id"].is_valid())

    ends = np.r_[genuines.gallery, genuines.probe]
    own, code = np.unique(ends, return_inverse=True)
    nothing = {
        "strangers": np.zeros(len(own), np.int64),
        "stranger": np.full(len(own), np.nan),
        "other_subject_id": pa.nulls(len(own), pa.string()),
    }
    totals = np.bincount(code, np.tile(genuines.score, 2), len(own)).astype(float)
    of_genuines = table(
        own, genuines=sum_by_code(code, np.ones(len(code), np.int64), len(own)), total=totals, **nothing
    )

    # A shard of scores has a row for each side of each pair, so samples are told apart by their ids.
    ends, others = np.r_[alike.gallery, alike.probe], np.r_[alike.probe, alike.gallery]
    names = sample_ids.take(ends).dictionary_encode().indices.fill_null(-1).to_numpy()
    order = np.lexsort((-np.tile(alike.score, 2), chunk.subject[others], names))
    best = order[np.unique(np.stack([names, chunk.subject[others]])[:, order], return_index=True, axis=1)[1]]
    likeness = {
        "strangers": np.ones(len(best), np.int64),
        "stranger": np.tile(alike.score, 2)[best],
        "other_subject_id": subject_ids.take(others[best]),
    }
    return [
        of_genuines,
        table(ends[best], genuines=np.zeros(len(best), np.int64), total=np.zeros(len(best)), **likeness),
    ]
