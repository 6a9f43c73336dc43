"""Apply fitted methods to arrays of pairs, and turn their thresholds back into raw scores."""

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
_LEVELS = 128  # about the most thresholds at which `probe_floors` inverts a curve
_STEPS = np.arange(65, dtype=np.uint64)  # each round of `_crossings` cuts its range into 64 parts


@dataclass(frozen=True)
class Sides:
    """Each sample's group code, and the centres and scales that normalize its scores, for a set of samples.

    A pair is given by the indices here of its two sides: its gallery sample and its probe.
    """

    group: Ints  # each sample's group code
    profiles: Mapping[str, Floats] = field(default_factory=dict)  # by `Profile.key`: rows `[centre, scale]`

    @cached_property
    def only_group(self) -> int | None:
        """The group code that all the samples share, or None if they differ or there are no samples."""
        return int(self.group[0]) if len(self.group) and not np.ptp(self.group) else None

    def codes(self, tag: Profile | None) -> Ints:
        """Return each sample's group code or, given a `tag`, its code for that other label.

        A tag is a stratum, or a group under a deployed model: see `base.TAGS`.
        """
        return self.profiles[tag.key][0].astype(np.int32) if tag else self.group

    def take(self, samples: Ints) -> Sides:
        """Return the groups and statistics of the samples at these indices."""
        return Sides(self.group[samples], {key: values[:, samples] for key, values in self.profiles.items()})

    @classmethod
    def join(cls, parts: Sequence[Sides]) -> Sides:
        """Concatenate several sets of samples into one."""
        profiles = {key: np.hstack([part.profiles[key] for part in parts]) for key in parts[0].profiles}
        return cls(np.concatenate([part.group for part in parts]), profiles)


class Cutoffs(ABC):
    """A normalized threshold as bounds on raw scores, by which most pairs are decided without normalizing."""

    @abstractmethod
    def band(self, sides: Sides, gallery: Ints, probe: Ints) -> tuple[Floats, Floats]:
        """Return the raw scores below which a pair is surely rejected, and above which surely accepted.

        Each array has a value for each pair, or one value for all.
        """

    @abstractmethod
    def floors(self, sides: Sides) -> tuple[Floats, Floats]:
        """Return a lower bound on raw scores for each sample as gallery, and one for it as probe.

        An accepted pair's raw score reaches its gallery sample's floor, or its probe's, or both.
        """

    @abstractmethod
    def ceilings(self, sides: Sides) -> tuple[Floats, Floats]:
        """Return an upper bound on raw scores for each sample as gallery, and one for it as probe.

        A pair at or under the threshold scores at most its gallery sample's ceiling, or its probe's.
        """


class Normalizer(ABC):
    """The interface of a fitted normalization method, which normalizes whole arrays of pairs' scores.

    Pairs are given as their raw `scores`, and as the indices in `sides` of their `gallery` and `probe`.
    """

    @abstractmethod
    def decision(self, scores: Floats, sides: Sides, gallery: Ints, probe: Ints) -> Floats:
        """Normalize each pair's raw score to its decision value, on which thresholds are found and applied.

        That is the normalized score before any final conversion by `output`, such as a sigmoid.
        """

    @abstractmethod
    def cutoffs(self, threshold: float) -> Cutoffs:
        """Turn a threshold on decision values into bounds on raw scores."""

    def cutoffs_at_each(self, thresholds: Sequence[float]) -> list[Cutoffs]:
        """Return `cutoffs` for each threshold, which a subclass may do faster all at once."""
        return [self.cutoffs(threshold) for threshold in thresholds]

    def probe_floors(self, thresholds: Floats, probes: Sides, gallery: Sides) -> Floats:
        """Return, for each probe, a raw score below which no gallery sample can reach that probe's threshold.

        `thresholds` has one normalized threshold for each probe. The default is −NEVER, which rules out no
        score.
        """
        return np.full(len(thresholds), -NEVER)

    def members(self, sides: Sides) -> Bools | None:
        """Mark the samples whose pairs count towards the thresholds, or return None if all pairs count.

        A pair counts if either of its samples is marked.
        """
        return None

    def output(self, decisions: Floats) -> Floats:
        """Map decision values to the normalized scores that users see."""
        return decisions

    def llr(self, decisions: Floats) -> Floats | None:
        """Map decision values to natural log-likelihood ratios, or None if the method is not calibrated."""
        return None


def _crossings(curve: Curve, thresholds: Floats, max_gap: int) -> Floats:
    """Find where a curve crosses each threshold, by a search over the floats in order.

    Row 0 holds a raw score that maps below the threshold, and row 1 one that reaches it. At most `max_gap`
    steps from one float to the next separate them. Both are ±NEVER if the curve never crosses.
    """
    ends = np.array([-MAX_SCORE, MAX_SCORE])
    rows = np.arange(len(thresholds))
    bounds = np.repeat(to_order(ends)[:, None], len(thresholds), axis=1)
    # A distance between floats may pass the range of int64, where it wraps around and the sum wraps back.
    while (spans := np.diff(bounds, axis=0).T.view(np.uint64)).max() > max_gap:
        offsets = np.minimum((spans // _STEPS[-1] + _STEPS[1]) * _STEPS, spans)
        tried = bounds[0, :, None] + offsets.view(np.int64)
        reached = curve.decision(from_order(tried.ravel())).reshape(tried.shape) >= thresholds[:, None]
        first = np.maximum(reached.argmax(axis=1), 1)
        bounds = tried[rows, [first - 1, first]]
    lowest, highest = curve.decision(ends)
    return np.where(thresholds <= lowest, -NEVER, np.where(thresholds <= highest, from_order(bounds), NEVER))


def raw_threshold(curve: Curve, threshold: float) -> float:
    """Invert a curve: return the lowest raw score whose decision value is at least `threshold`.

    It is −NEVER if every valid score reaches the threshold, and NEVER if none does.
    """
    return float(_crossings(curve, np.array([threshold]), max_gap=1)[1, 0])


@dataclass(frozen=True)
class GroupCutoffs(Cutoffs):
    """A normalized threshold as two raw scores for each group, for a `GroupNormalizer`.

    A pair is surely rejected below `low`, and surely accepted above `high`.
    """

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

    def _by_role(self, limits: Floats, otherwise: float) -> tuple[Floats, Floats]:
        """Return (gallery, probe) limits: `limits` for the side of `role`, `otherwise` for the other."""
        unused = np.full(len(limits), otherwise)
        return (limits, unused) if self.role == "gallery" else (unused, limits)


@dataclass(frozen=True)
class GroupNormalizer(Normalizer):
    """A normalizer that maps each pair's score through its group's curve, `curves[group code]`.

    The group is that of the pair's gallery sample or, if `role` says so, of its probe.
    """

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

    def _crossings(self, thresholds: Floats, max_gap: int) -> Floats:
        """Bracket the raw score at which each group's curve reaches each threshold.

        The result has the shape [2, thresholds, groups]. Index 0 holds a raw score that falls short, and
        index 1 one that reaches the threshold, at most `max_gap` floats apart.
        """
        distinct = {id(curve): curve for curve in self.curves}
        crossings = {key: _crossings(curve, thresholds, max_gap) for key, curve in distinct.items()}
        return np.stack([crossings[id(curve)] for curve in self.curves], axis=2)

    def raw_thresholds(self, threshold: float) -> Floats:
        """Return, for each group, the lowest raw score that reaches the threshold."""
        return np.asarray(self._crossings(np.array([threshold]), max_gap=1)[1, 0])

    def probe_floors(self, thresholds: Floats, probes: Sides, gallery: Sides) -> Floats:
        # Inverting a curve is slow, so each threshold takes the floor of one of a few levels under it.
        levels = np.unique(thresholds)[:: len(thresholds) // _LEVELS + 1]
        level = np.searchsorted(levels, thresholds, "right") - 1
        floors = np.full(len(thresholds), NEVER)
        deciding_side = gallery if self.role == "gallery" else probes
        for code, positions in positions_by_code(deciding_side.codes(self.tag)):
            low = _crossings(self.curves[code], levels, max_gap=2**38)[0, level]
            served = positions if self.role == "probe" else slice(None)
            floors[served] = np.minimum(floors, low - ROUNDING * np.abs(low))[served]
        return floors

    def cutoffs(self, threshold: float) -> Cutoffs:
        return self.cutoffs_at_each([threshold])[0]

    def cutoffs_at_each(self, thresholds: Sequence[float]) -> list[Cutoffs]:
        if not thresholds:
            return []
        # Special functions may fall by an ulp where they should rise, so the band is a little wide.
        room = np.where(np.isfinite(thresholds), ROUNDING * np.abs(thresholds), 0.0)
        below, at = self._crossings(np.concatenate([thresholds - room, thresholds + room]), max_gap=2**24)
        return [
            GroupCutoffs(
                low=low - ROUNDING * np.abs(low),
                high=high + ROUNDING * np.abs(high),
                role=self.role,
                tag=self.tag,
            )
            for low, high in zip(below[: len(room)], at[len(room) :], strict=True)
        ]

    def output(self, decisions: Floats) -> Floats:
        return self.curves[0].output(decisions)

    def llr(self, decisions: Floats) -> Floats | None:
        return self.curves[0].llr(decisions)


@dataclass(frozen=True)
class Baseline(GroupNormalizer):
    """The normalizer that leaves scores raw, and shows them in the system's own units."""

    sign: float  # −1 for a distance
    to_llr: Curve | None  # for scores that claim to be calibrated

    def output(self, decisions: Floats) -> Floats:
        return 0.0 + self.sign * decisions

    def llr(self, decisions: Floats) -> Floats | None:
        return self.to_llr.llr(self.to_llr.decision(decisions)) if self.to_llr else None


@dataclass(frozen=True)
class SampleCutoffs(Cutoffs):
    """A normalized threshold as raw-score bounds for each sample, at about centre + scale × threshold.

    These are the cut-offs of a `SampleNormalizer`.
    """

    profiles: tuple[Profile, ...]
    threshold: float | Floats  # or, for `band`, one for each pair

    def _cutoff(self, centre: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """Return the raw score whose z-score is the threshold, and how far rounding may move it."""
        reach = scale * self.threshold
        return centre + reach, ROUNDING * (np.abs(centre) + np.abs(reach))

    def band(self, sides: Sides, gallery: Ints, probe: Ints) -> tuple[Floats, Floats]:
        if len(self.profiles) == 1 and len(gallery) > len(sides.group):
            # There are more pairs than samples, so each sample's cut-off is computed once.
            centre, scale = sides.profiles[self.profiles[0].key]
            cutoff, room = self._cutoff(centre, scale)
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
        return self._limits(sides, sign=-1)

    def ceilings(self, sides: Sides) -> tuple[Floats, Floats]:
        return self._limits(sides, sign=1)

    def _limits(self, sides: Sides, sign: int) -> tuple[Floats, Floats]:
        """Return each sample's raw cut-off as gallery and as probe, moved to allow for rounding.

        A `sign` of −1 moves it down, for `floors`, and 1 moves it up, for `ceilings`.
        """
        limits = dict.fromkeys(("gallery", "probe"), np.full(len(sides.group), -sign * NEVER))
        for profile in self.profiles:
            centre, scale = sides.profiles[profile.key]
            cutoff, room = self._cutoff(centre, scale)
            limits[profile.role] = cutoff + sign * room
        return limits["gallery"], limits["probe"]


def _pair_profiles(
    profiles: tuple[Profile, ...], sides: Sides, gallery: Ints, probe: Ints
) -> list[tuple[Floats, Floats]]:
    """Return one (centres, scales) tuple for each profile, with a value in each array for every pair.

    The values are those of the pair's gallery sample or of its probe, as the profile's `role` says.
    """
    rows = {"gallery": gallery, "probe": probe}
    by_profile = [(sides.profiles[profile.key], rows[profile.role]) for profile in profiles]
    return [(values[0][samples], values[1][samples]) for values, samples in by_profile]


@dataclass(frozen=True)
class SampleNormalizer(Normalizer):
    """A normalizer that computes (score − centre) / scale, with a centre and a scale for each sample.

    With one profile it uses the gallery sample's or the probe's. With two it averages both results.
    """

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
        sides = Sides.join([probes, Sides(gallery.group[[0, 0]], extremes)])
        probe_rows = np.arange(len(thresholds))
        cutoffs = SampleCutoffs(self.profiles, np.clip(thresholds, -1e150, 1e150))
        narrowest, widest = (
            cutoffs.band(sides, gallery=np.full(len(probe_rows), extreme_row), probe=probe_rows)[0]
            for extreme_row in (len(probe_rows), len(probe_rows) + 1)
        )
        return np.clip(np.minimum(narrowest, widest), -NEVER, NEVER)
