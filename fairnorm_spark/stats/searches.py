"""What is kept of each search of a gallery: its few best candidates, and in the end its outcome.

Scores are a normalizer's decisions, and −inf stands for no score.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Candidates:
    """The running results of 1:N searches under one method: each probe's mate score and best other subjects.

    `mate` is the probe's score with its own subject. The other fields list the best other subjects, the best
    first. The list is complete down to `cutoffs`, which is all that the best score and the mate's rank need.
    """

    mate: Floats  # [search]
    score: Floats  # [search, place]
    subject: Ints
    group: Ints  # of the subject's best sample

    @classmethod
    def none_yet(cls, searches: int, places: int) -> Candidates:
        """Return empty candidate lists for `searches` probes, each with `places` slots that score −inf."""
        shape = searches, places
        return cls(
            mate=np.full(searches, -np.inf),
            score=np.full(shape, -np.inf),
            subject=np.zeros(shape, np.int64),
            group=np.zeros(shape, np.int16),
        )

    def cutoffs(self, mate_floors: Floats) -> Floats:
        """Return, for each search, the score below which a new candidate changes no result.

        `mate_floors` are lower bounds on the mates' final scores.
        """
        cutoffs: Floats = np.minimum(self.score[:, 0], np.maximum(mate_floors, self.score[:, -1]))
        return cutoffs

    def include(self, search: Ints, score: Floats, subject: Ints, group: Ints) -> None:
        """Merge new gallery matches into each search's list of its best candidates, in place.

        The search `search[i]` scored `score[i]` with `subject[i]`, who must not be the probe's own subject.
        Each subject keeps only its highest score, and those that no longer fit in the list drop out.
        """
        touched = np.unique(search)
        rows, places = np.nonzero(self.score[touched] > -np.inf)
        held = touched[rows], places
        search = np.r_[search, held[0]]
        score = np.r_[score, self.score[held]]
        subject, group = np.r_[subject, self.subject[held]], np.r_[group, self.group[held]]
        # Ties go by group and subject, so that no order of reading changes who comes first.
        order = np.lexsort((subject, group, -score, search))
        by_subject = np.lexsort((subject[order], search[order]))
        is_repeat = (np.diff(search[order[by_subject]]) == 0) & (np.diff(subject[order[by_subject]]) == 0)
        order = np.delete(order, by_subject[1:][is_repeat])
        place = np.arange(len(order)) - np.searchsorted(search[order], search[order])
        order, place = order[place < self.score.shape[1]], place[place < self.score.shape[1]]
        for kept, values in ((self.score, score), (self.subject, subject), (self.group, group)):
            kept[search[order], place] = values[order]

    def __add__(self, other: Candidates) -> Candidates:
        both = Candidates(
            mate=np.maximum(self.mate, other.mate),
            score=self.score.copy(),
            subject=self.subject.copy(),
            group=self.group.copy(),
        )
        held = np.nonzero(other.score > -np.inf)
        both.include(held[0], other.score[held], other.subject[held], other.group[held])
        return both

    def ranks(self) -> Ints:
        """Return each search's rank of the probe's own subject (its mate), counting ties as ahead of it.

        A rank one past the length of the list means that rank or worse.
        """
        ranks: Ints = 1 + (self.score >= self.mate[:, None]).sum(axis=1, dtype=np.int16)
        return ranks


@dataclass(frozen=True)
class Searches:
    """The outcome of each probe's 1:N search: its own subject's score and rank, and the best other subject.

    Those are held for each method, as [normalizer, search]. Each probe also has its subject, its group, and
    whether it is enrolled or failed to acquire. Adding two puts their searches end to end.
    """

    subject: Ints  # [search]
    group: Ints
    mated: Bools  # whether its subject is in the gallery
    failed: Bools  # whether the probe failed to acquire, and so has no scores
    mate: Floats  # [normalizer, search]
    rank: Ints  # of the mate, where it has a score
    best: Floats  # the highest score of any other subject
    best_subject: Ints
    best_group: Ints

    def __add__(self, other: Searches) -> Searches:
        joined = {
            field.name: np.concatenate([getattr(self, field.name), getattr(other, field.name)], axis=-1)
            for field in fields(self)
        }
        return Searches(**joined)

    def under(self, normalizers: list[int]) -> Searches:
        """Return a copy that keeps every search, but only the results of the methods at these indices."""
        by_normalizer = ("mate", "rank", "best", "best_subject", "best_group")
        return replace(self, **{name: getattr(self, name)[normalizers] for name in by_normalizer})

    def non_mated(self, leave_out: bool) -> Bools:
        """Mark the searches that can give a false positive: usable probes whose subject is not enrolled.

        With `leave_out` every usable probe counts, as if its subject were taken out of the gallery.
        """
        return (~self.mated | leave_out) & ~self.failed

    def found(self, normalizer: int, rank: int) -> Floats:
        """Return each probe's score with its own subject if that ranks within `rank`, and otherwise −inf."""
        return np.where(self.rank[normalizer] <= rank, self.mate[normalizer], -np.inf)
