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
    """Rows of evidence for faults in the labels: duplicates, one person under two ids, and misfiled samples.

    A couple is two subjects, with all the pairs between them.
    """

    duplicates: Rows  # pairs of samples that are too alike to be two captures
    couples: Rows  # couples that look like one person, each shown by its median pair
    likenesses: Rows  # for each subject: its couples whose median reaches `ScoreScale.alike`, and its samples
    samples: Rows  # each sample's genuine scores, and its best likeness to another subject


@dataclass(frozen=True)
class Suspects(ErrorPass[Clues]):
    """A pass that looks for label errors: duplicate samples, one person under two ids, and misfiled samples.

    The subjects are divided into `keys` parts. The result is one `Clues` for each part, with the `most`
    strongest suspects of each kind.
    """

    points: tuple[int]
    scale: ScoreScale
    most: int
    keys: int

    def scan(self, chunk: Decided) -> Clues:
        source = chunk.chunk
        accepted = chunk.false_matches[self.points[0]]
        alike = _reaching(source, accepted, self.scale.alike)
        genuines = chunk.genuines[chunk.genuines.score > FAILED]
        duplicates = [
            self._duplicates(source, alike, genuine=False),
            self._duplicates(source, genuines, genuine=True),
        ]
        couples, likenesses = self._couples(source, accepted)
        samples = _samples(source, genuines, alike)
        return Clues(duplicates=duplicates, couples=couples, likenesses=likenesses, samples=samples)

    def _duplicates(self, chunk: PairChunk, pairs: Pairs, *, genuine: bool) -> pa.Table:
        """Return a table of likely duplicates: pairs that score too high to be two separate captures.

        It has the ids, `score` and `strength` of evidence of the `most` strongest, and of any that tie.
        """
        pairs = pairs[pairs.score > self.scale.duplicate_from(genuine=genuine)]
        strength = self.scale.of_duplicate(pairs.score, np.full(len(pairs), float(genuine)))
        chosen = may_be_highest(strength, strength, self.most)
        return named_pairs(chunk, pairs[chosen], {"score": pairs.score[chosen], "strength": strength[chosen]})

    def _couples(self, chunk: PairChunk, accepted: Pairs) -> tuple[Rows, Rows]:
        """Find the couples (two subject ids) that look like one person, from a chunk's false matches.

        A couple qualifies if over half its pairs are `accepted` and reach the score `scale.plausible`. Return
        rows for `Clues.couples`, with the median pair of each of the strongest couples, and rows for
        `Clues.likenesses`, which count how many other subjects each subject resembles.
        """
        couples, code, counts = np.unique(
            chunk.people.pair_keys(accepted), return_inverse=True, return_counts=True
        )
        plausible = _reaching(
            chunk, accepted[(counts > chunk.impostors_between(couples) // 2)[code]], self.scale.plausible
        )
        keys = chunk.people.pair_keys(plausible)
        order = np.lexsort((-plausible.score, keys))
        couples, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        pairs = chunk.impostors_between(couples)
        mostly = counts > pairs // 2
        medians = plausible[order[(starts + pairs // 2)[mostly]]]
        counts, pairs = counts[mostly], pairs[mostly]
        strength = self.scale.of_two_ids(medians.score, pairs.astype(float))
        subjects = {"first": chunk.subject[medians.gallery], "second": chunk.subject[medians.probe]}
        columns = {"score": medians.score, "strength": strength, "alike": counts, "pairs": pairs, **subjects}
        chosen = np.intersect1d(
            may_be_highest(strength, strength, self.most), np.flatnonzero(strength >= LEAST_STRENGTH)
        )
        named = named_pairs(
            chunk, medians[chosen], {name: values[chosen] for name, values in columns.items()}
        )
        ends = np.concatenate([side[medians.score >= self.scale.alike] for side in subjects.values()])
        subject, likenesses = np.unique(ends, return_counts=True)
        return [named], [
            pa.table({"subject": subject, "likenesses": likenesses, "samples": np.zeros_like(likenesses)})
        ]

    def is_full(self, state: Clues) -> bool:
        return sum(len(table) for rows in vars(state).values() for table in rows) > HELD_ROWS

    def split(self, state: Clues) -> Iterator[tuple[int, Clues]]:
        duplicates, couples, likenesses, samples = self._reduced(state)
        for key in range(self.keys):
            # A couple goes to the keys of both its subjects, each of which knows its other likenesses.
            shared = couples[(couples["first"] % self.keys == key) | (couples["second"] % self.keys == key)]
            part = Clues(
                duplicates=as_rows(duplicates if key == 0 else duplicates[:0], like=state.duplicates),
                couples=as_rows(shared, like=state.couples),
                likenesses=as_rows(
                    likenesses[likenesses["subject"] % self.keys == key], like=state.likenesses
                ),
                samples=as_rows(samples[samples["subject"] % self.keys == key], like=state.samples),
            )
            yield key, part

    def _reduced(self, clues: Clues) -> list[pd.DataFrame]:
        """Merge many chunks' rows into four frames: duplicates, couples, likenesses and samples.

        The first two keep their `most` strongest rows. The others are summed to one row for each subject and
        one for each sample, which keeps its best score with another subject.
        """
        duplicates = as_frame(clues.duplicates)
        couples = as_frame(clues.couples)
        likenesses = as_frame(clues.likenesses)
        samples = as_frame(clues.samples)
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
        in_couples = [*couples["first"], *couples["second"]]
        likenesses = likenesses[likenesses["subject"].isin(in_couples)]
        samples = samples[samples["genuines"] > 0]
        # One row for each sample, so that a sum by subject counts its samples.
        subjects = samples["subject"][samples["subject"].isin(in_couples)]
        sample_counts = pd.DataFrame({"subject": subjects, "likenesses": 0, "samples": 1})
        return Clues(
            duplicates=as_rows(duplicates, like=part.duplicates),
            couples=as_rows(couples, like=part.couples),
            likenesses=as_rows(pd.concat([likenesses, sample_counts]), like=part.likenesses),
            samples=self._misfiled(samples),
        )

    def _misfiled(self, samples: pd.DataFrame) -> Rows:
        """Return up to `most` samples that seem to be filed under the wrong subject, the strongest first.

        The added column `strength` weighs a sample's mean genuine score against that of its subject's other
        samples, and against its best score with another subject. With no suspect the list is empty.
        """
        of_sample = samples[["genuines", "total"]]
        of_subject = samples.groupby("subject")[["genuines", "total"]].transform("sum")
        of_peers = of_subject / 2 - of_sample  # each genuine pair counts for two samples
        means = {
            "own": of_sample["total"] / of_sample["genuines"],
            "peers": of_peers["total"] / of_peers["genuines"].where(of_peers["genuines"] > 0),
        }
        # Sums of floats depend on their order in the last bits, which must not reorder the list.
        samples = samples.assign(
            **{name: values.astype(np.float32).astype(float) for name, values in means.items()}
        )
        strength = self.scale.of_wrong_subject(
            genuine_mean=samples["own"].to_numpy(float),
            peers_mean=samples["peers"].to_numpy(float),
            best_impostor=samples["stranger"].to_numpy(float),
            lookalikes=samples["strangers"].to_numpy(float),
        )
        samples = samples.assign(strength=strength).query(f"strength >= {LEAST_STRENGTH}")
        samples = samples.sort_values(["strength", "sample_id"], ascending=[False, True])
        # Where a subject has no other genuine pair, its samples accuse one another, and one row is enough.
        samples = samples[~(samples["peers"].isna() & samples.duplicated("subject"))].head(self.most)
        return [pa.Table.from_pandas(samples, preserve_index=False)] if len(samples) else []


def _reaching(chunk: PairChunk, impostors: Pairs, score: float) -> Pairs:
    """Return the impostor pairs whose exact score is at least `score`, each with that exact score."""
    near = impostors[impostors.score >= score - chunk.score_error]
    near = Pairs(near.gallery, near.probe, chunk.exact(near))
    return near[near.score >= score]


def strongest(pairs: pd.DataFrame, most: int) -> pd.DataFrame:
    """Return the `most` rows with the highest `strength`, highest first. Ties go by subject and sample id."""
    subjects = pairs[PAIR_ORDER[2:]]
    ranked = pairs.assign(weakness=-pairs["strength"], low=subjects.min(axis=1), high=subjects.max(axis=1))
    return ranked.sort_values(["weakness", "low", "high", *PAIR_ORDER]).head(most)[pairs.columns]


def _samples(chunk: PairChunk, genuines: Pairs, alike: Pairs) -> Rows:
    """Build two tables of per-sample evidence for finding misfiled samples, as `Clues.samples`.

    The first has each sample's count and sum of genuine scores. The second has a row for each sample and each
    other subject that it resembles, among the impostor pairs `alike`, with their best score.
    """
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
    in_genuines, code = np.unique(ends, return_inverse=True)
    no_likeness = {
        "strangers": np.zeros(len(in_genuines), np.int64),
        "stranger": np.full(len(in_genuines), np.nan),
        "other_subject_id": pa.nulls(len(in_genuines), pa.string()),
    }
    totals = np.bincount(code, np.tile(genuines.score, 2), len(in_genuines)).astype(float)
    of_genuines = table(
        in_genuines,
        genuines=sum_by_code(code, np.ones(len(code), np.int64), len(in_genuines)),
        total=totals,
        **no_likeness,
    )

    # A shard of scores has a row for each side of each pair, so samples are told apart by their ids.
    ends, partners = np.r_[alike.gallery, alike.probe], np.r_[alike.probe, alike.gallery]
    id_codes = sample_ids.take(ends).dictionary_encode().indices.fill_null(-1).to_numpy()
    order = np.lexsort((-np.tile(alike.score, 2), chunk.subject[partners], id_codes))
    best = order[
        np.unique(np.stack([id_codes, chunk.subject[partners]])[:, order], return_index=True, axis=1)[1]
    ]
    likeness = {
        "strangers": np.ones(len(best), np.int64),
        "stranger": np.tile(alike.score, 2)[best],
        "other_subject_id": subject_ids.take(partners[best]),
    }
    return [
        of_genuines,
        table(ends[best], genuines=np.zeros(len(best), np.int64), total=np.zeros(len(best)), **likeness),
    ]
