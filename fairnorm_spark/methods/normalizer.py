"""Fitted methods as an audit and a service use them: on arrays of pairs, forwards and backwards."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fairnorm_spark.limits import MAX_SCORE
from fairnorm_spark.methods.base import Curve, Profile, Role
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, positions_by_code
from fairnorm_spark.stats.float_order import from_order, to_order

# Relative room for rounding when a threshold is mapped back to a raw score.
ROUNDING = 1e-11
# Beyond every score, yet finite, so that cut-offs can be added and subtracted.
NEVER = 4 * MAX_SCORE
_LEVELS = 128
_STEPS = np.arange(65, dtype=np.uint64)  # of each round of a search


@dataclass(frozen=True)
class Sides:
    """What normalizers know of some samples: their group codes, and `[centre, scale]` by profile key."""

    group: Ints
    profiles: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def only_group(self) -> int | None:
        """The group of all the samples, if they share one, which saves a look-up for each pair."""
        return int(self.group[0]) if len(self.group) and not np.ptp(self.group) else None

    def codes(self, tag: Profile | None) -> Ints:
        """Return each sample's code under a tag or, with none, its group."""
        return self.profiles[tag.key][0].astype(np.int32) if tag else self.group

    def take(self, samples: Ints) -> Sides:
        return Sides(self.group[samples], {key: values[:, samples] for key, values in self.profiles.items()})

    @classmethod
    def join(cls, parts: Sequence[Sides]) -> Sides:
        profiles = {key: np.hstack([part.profiles[key] for part in parts]) for key in parts[0].profiles}
        return cls(np.concatenate([part.group for part in parts]), profiles)


class Cutoffs(ABC):
    """A normalized threshold, turned into raw cut-offs, so that most pairs need no normalizing."""

    @abstractmethod
    def band(self, sides: Sides, gallery: Ints, probe: Ints) -> tuple[Floats, Floats]:
        """Return the raw scores below which a pair is surely rejected, and above which surely accepted.

        Each array has a value for each pair, or one value for all.
        """

    @abstractmethod
    def floors(self, sides: Sides) -> tuple[Floats, Floats]:
        """Return each sample's cut-off as gallery and as probe. An accepted pair reaches one of its two."""

    @abstractmethod
    def ceilings(self, sides: Sides) -> tuple[Floats, Floats]:
        """Return the same from above: a pair at or under the threshold is at or under one of its two."""


class Normalizer(ABC):
    """Pairs are given as raw scores and two rows of `Sides`."""

    @abstractmethod
    def decision(self, scores: Floats, sides: Sides, gallery: Ints, probe: Ints) -> Floats:
        """Return the values that thresholds are found and applied on."""

    @abstractmethod
    def cutoffs(self, threshold: float) -> Cutoffs: ...

    def cutoffs_at_each(self, thresholds: Sequence[float]) -> list[Cutoffs]:
        return [self.cutoffs(threshold) for threshold in thresholds]

    def probe_floors(self, thresholds: Floats, probes: Sides, gallery: Sides) -> Floats:
        """Return, for each probe, a raw score under which none of this gallery reaches its own threshold."""
        return np.full(len(thresholds), -NEVER)

    def members(self, sides: Sides) -> Bools | None:
        """Mark the samples of which a pair needs one to count towards the thresholds; None if all count."""
        return None

    def output(self, decisions: Floats) -> Floats:
        return decisions

    def llr(self, decisions: Floats) -> Floats | None:
        return None


def _crossings(curve: Curve, thresholds: Floats, floats: int) -> Floats:
    """Find two raw scores, at most so many floats apart, that map below and to each threshold."""
    ends, each = np.array([-MAX_SCORE, MAX_SCORE]), np.arange(len(thresholds))
    bounds = np.repeat(to_order(ends)[:, None], len(thresholds), axis=1)
    # A distance between floats may pass the range of int64, where it wraps around and the sum wraps back.
    while (spans := np.diff(bounds, axis=0).T.view(np.uint64)).max() > floats:
        offsets = np.minimum((spans // _STEPS[-1] + _STEPS[1]) * _STEPS, spans)
        tried = bounds[0, :, None] + offsets.view(np.int64)
        reached = curve.decision(from_order(tried.ravel())).reshape(tried.shape) >= thresholds[:, None]
        first = np.maximum(reached.argmax(axis=1), 1)
        bounds = tried[each, [first - 1, first]]
    least, most = curve.decision(ends)
    return np.where(thresholds <= least, -NEVER, np.where(thresholds <= most, from_order(bounds), NEVER))


def raw_threshold(curve: Curve, threshold: float) -> float:
    """Find the lowest raw score that the curve takes to the threshold or above; ±NEVER beyond all scores."""
    return float(_crossings(curve, np.array([threshold]), 1)[1, 0])


@dataclass(frozen=True)
class GroupCutoffs(Cutoffs):
    low: Floats
    high: Floats
    role: Role
    tag: Profile | None

    def band(self, sides: Sides, gallery: Ints, probe: Ints) -> tuple[Floats, Floats]:
        samples = gallery if self.role == "gallery" else probe
        groups = (
            sides.codes(self.tag)[samples] if self.tag or sides.only_group is None else [sides.only_group]
        )
        return self.low[groups], self.high[groups]

    def floors(self, sides: Sides) -> tuple[Floats, Floats]:
        return self._by_role(self.low[sides.codes(self.tag)], NEVER)

    def ceilings(self, sides: Sides) -> tuple[Floats, Floats]:
        return self._by_role(self.high[sides.codes(self.tag)], -NEVER)

    def _by_role(self, own: Floats, otherwise: float) -> tuple[Floats, Floats]:
        other = np.full(len(own), otherwise)
        return (own, other) if self.role == "gallery" else (other, own)


@dataclass(frozen=True)
class GroupNormalizer(Normalizer):
    """A curve for each group code. The group of the pair's sample in `role` picks the curve."""

    curves: Sequence[Curve]
    role: Role = field(default="gallery", kw_only=True)
    tag: Profile | None = field(default=None, kw_only=True)  # holds the codes, if they are not the groups'

    def decision(self, scores: Floats, sides: Sides, gallery: Ints, probe: Ints) -> Floats:
        if sides.only_group is not None and not self.tag:
            return self.curves[sides.only_group].decision(scores)
        decisions = np.empty(len(scores))
        samples = gallery if self.role == "gallery" else probe
        for group, positions in positions_by_code(sides.codes(self.tag)[samples]):
            decisions[positions] = self.curves[group].decision(scores[positions])
        return decisions

    def _crossings(self, thresholds: Floats, floats: int) -> Floats:
        """Find the crossings of every curve, indexed [below or at, threshold, group]."""
        distinct = {id(curve): curve for curve in self.curves}
        found = {key: _crossings(curve, thresholds, floats) for key, curve in distinct.items()}
        return np.stack([found[id(curve)] for curve in self.curves], axis=2)

    def raw_thresholds(self, threshold: float) -> Floats:
        return np.asarray(self._crossings(np.array([threshold]), 1)[1, 0])

    def probe_floors(self, thresholds: Floats, probes: Sides, gallery: Sides) -> Floats:
        # Inverting a curve is slow, so each threshold takes the floor of one of a few levels under it.
        levels = np.unique(thresholds)[:: len(thresholds) // _LEVELS + 1]
        level, floors = np.searchsorted(levels, thresholds, "right") - 1, np.full(len(thresholds), NEVER)
        for code, own in positions_by_code((gallery if self.role == "gallery" else probes).codes(self.tag)):
            low = _crossings(self.curves[code], levels, 2**38)[0, level]
            served = own if self.role == "probe" else slice(None)
            floors[served] = np.minimum(floors, low - ROUNDING * np.abs(low))[served]
        return floors

    def cutoffs(self, threshold: float) -> Cutoffs:
        return self.cutoffs_at_each([threshold])[0]

    def cutoffs_at_each(self, thresholds: Sequence[float]) -> list[Cutoffs]:
        if not thresholds:
            return []
        # Special functions may fall by an ulp where they should rise, so the band is a little wide.
        room = np.where(np.isfinite(thresholds), ROUNDING * np.abs(thresholds), 0.0)
        below, at = self._crossings(np.concatenate([thresholds - room, thresholds + room]), 2**24)
        return [
            GroupCutoffs(low - ROUNDING * np.abs(low), high + ROUNDING * np.abs(high), self.role, self.tag)
            for low, high in zip(below[: len(room)], at[len(room) :], strict=True)
        ]

    def output(self, decisions: Floats) -> Floats:
        return self.curves[0].output(decisions)

    def llr(self, decisions: Floats) -> Floats | None:
        return self.curves[0].llr(decisions)


@dataclass(frozen=True)
class Baseline(GroupNormalizer):
    """The raw score, shown in the system's own units."""

    sign: float  # −1 for a distance
    to_llr: Curve | None  # for scores that claim to be calibrated

    def output(self, decisions: Floats) -> Floats:
        return 0.0 + self.sign * decisions

    def llr(self, decisions: Floats) -> Floats | None:
        return self.to_llr.llr(self.to_llr.decision(decisions)) if self.to_llr else None


@dataclass(frozen=True)
class SampleCutoffs(Cutoffs):
    profiles: tuple[Profile, ...]
    threshold: float | Floats  # or, for `band`, one for each pair

    def _cutoff(self, centre: Floats, scale: Floats) -> tuple[Floats, Floats]:
        reach = scale * self.threshold
        return centre + reach, ROUNDING * (np.abs(centre) + np.abs(reach))

    def band(self, sides: Sides, gallery: Ints, probe: Ints) -> tuple[Floats, Floats]:
        if len(self.profiles) == 1 and len(gallery) > len(sides.group):
            cutoff, room = self._cutoff(*sides.profiles[self.profiles[0].key])
            samples = gallery if self.profiles[0].role == "gallery" else probe
            return (cutoff - room).take(samples), (cutoff + room).take(samples)
        (centre, scale), *others = _pair_profiles(self.profiles, sides, gallery, probe)
        cutoff, room = self._cutoff(centre, scale)
        for other_centre, other_scale in others:
            # The mean of two z-scores crosses the threshold at a weighted mean of their cut-offs.
            other_cutoff, other_room = self._cutoff(other_centre, other_scale)
            cutoff = cutoff + (other_cutoff - cutoff) * (scale / (scale + other_scale))
            room = room + other_room
        return cutoff - room, cutoff + room

    def floors(self, sides: Sides) -> tuple[Floats, Floats]:
        return self._limits(sides, -1)

    def ceilings(self, sides: Sides) -> tuple[Floats, Floats]:
        return self._limits(sides, 1)

    def _limits(self, sides: Sides, sign: int) -> tuple[Floats, Floats]:
        limits = dict.fromkeys(("gallery", "probe"), np.full(len(sides.group), -sign * NEVER))
        for profile in self.profiles:
            cutoff, room = self._cutoff(*sides.profiles[profile.key])
            limits[profile.role] = cutoff + sign * room
        return limits["gallery"], limits["probe"]


def _pair_profiles(
    profiles: tuple[Profile, ...], sides: Sides, gallery: Ints, probe: Ints
) -> list[tuple[Floats, Floats]]:
    rows = {"gallery": gallery, "probe": probe}
    found = [(sides.profiles[profile.key], rows[profile.role]) for profile in profiles]
    return [(values[0][samples], values[1][samples]) for values, samples in found]


@dataclass(frozen=True)
class SampleNormalizer(Normalizer):
    """The mean of the z-scores of a pair's score under the profiles of one or both of its samples."""

    profiles: tuple[Profile, ...]

    def decision(self, scores: Floats, sides: Sides, gallery: Ints, probe: Ints) -> Floats:
        z = [
            (scores - centre) / scale
            for centre, scale in _pair_profiles(self.profiles, sides, gallery, probe)
        ]
        return z[0] if len(z) == 1 else (z[0] + z[1]) / 2

    def cutoffs(self, threshold: float) -> Cutoffs:
        return SampleCutoffs(self.profiles, float(np.clip(threshold, -1e150, 1e150)))

    def probe_floors(self, thresholds: Floats, probes: Sides, gallery: Sides) -> Floats:
        # No gallery sample has a higher z-score than one with the lowest centre and an extreme scale.
        extremes = {
            key: np.array([[centre.min()] * 2, [scale.min(), scale.max()]])
            for key, (centre, scale) in gallery.profiles.items()
        }
        both, rows = Sides.join([probes, Sides(gallery.group[[0, 0]], extremes)]), np.arange(len(thresholds))
        cutoffs = SampleCutoffs(self.profiles, np.clip(thresholds, -1e150, 1e150))
        floors = [cutoffs.band(both, np.full(len(rows), len(rows) + extreme), rows)[0] for extreme in (0, 1)]
        return np.clip(np.minimum(*floors), -NEVER, NEVER)
