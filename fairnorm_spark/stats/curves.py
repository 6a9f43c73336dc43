"""Figures of one group's scores that need no threshold: EER, d′, Cllr, DET curve, quantiles, histograms.

Every array of scores here is sorted, rising.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.moments import Moments

Columns = dict[str, NDArray[Any]]

QUANTILES = np.array([0, 0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999, 1])
DET_POINTS_PER_TAIL = 56
BINS = 60
# On a finer grid than this, one grid value more or less in a bin does not show.
_MAX_GRID_STEPS = 50 * BINS


@dataclass(frozen=True)
class Description:
    """One group's threshold-free statistics: its EER, d′ and Cllr, DET curve, quantiles and histograms.

    `separation` maps `eer`, `d_prime`, `cllr` and `min_cllr` to their values. The other three fields are
    tables, each a dict of columns.
    """

    separation: dict[str, float]
    det: Columns
    quantiles: Columns
    histograms: Columns


@dataclass(frozen=True)
class _Errors:
    """A group's sorted impostor and genuine scores, from which to count its errors at any threshold.

    `failed_genuines` is the number of genuine pairs with no score, which are rejected at every threshold.
    """

    impostors: Floats
    genuines: Floats
    failed_genuines: int

    @property
    def attempts(self) -> int:
        return len(self.genuines) + self.failed_genuines

    def at(self, thresholds: Floats | float) -> tuple[Any, Any]:
        """Count the false matches and the false non-matches at each threshold."""
        return (
            len(self.impostors) - self.impostors.searchsorted(thresholds),
            self.failed_genuines + self.genuines.searchsorted(thresholds),
        )


def describe(
    impostors: Floats,
    genuines: Floats,
    *,
    failed_genuines: int,
    output: Callable[[Floats], Floats],
    llr: Callable[[Floats], Floats | None],
) -> Description:
    """Compute one group's EER, d′, Cllr, DET curve, quantiles and histograms from sorted decision values.

    `failed_genuines` have no score: they are non-matches in the EER and the DET curve, and absent from
    the rest. `output` maps decision values to the scores that users see, and may rise or fall.
    """
    errors = _Errors(impostors=impostors, genuines=genuines, failed_genuines=failed_genuines)
    cost = lowest_cost = math.nan
    if len(impostors) and len(genuines):
        impostor_llrs, genuine_llrs = llr(impostors), llr(genuines)
        if impostor_llrs is not None and genuine_llrs is not None:
            cost, lowest_cost = cllr(impostor_llrs, genuine_llrs), min_cllr(impostor_llrs, genuine_llrs)
    classes = {"impostor": impostors, "genuine": genuines}
    shown = {pairs: _rising(output(values)) for pairs, values in classes.items() if len(values)}
    return Description(
        separation={
            "eer": _equal_error_rate(errors),
            "d_prime": d_prime(impostors, genuines),
            "cllr": cost,
            "min_cllr": lowest_cost,
        },
        det=_det(errors, output),
        quantiles=_by_class(shown, _quantiles, ("quantile", "score")),
        histograms=_by_class(shown, _histogram, ("low", "high", "share")),
    )


def _equal_error_rate(errors: _Errors) -> float:
    """Return the EER: the mean of FMR and FNMR at the threshold where the two are closest.

    Of two equally close thresholds, the higher is used. It is NaN without pairs of both classes.
    """
    impostors = len(errors.impostors)
    attempts = errors.attempts
    if not (impostors and attempts):
        return math.nan

    def excess(threshold: float) -> int:
        """Return FNMR − FMR at a threshold, multiplied by both denominators to make an exact integer.

        It never falls as the threshold rises, so its zero can be found by bisection.
        """
        false_matches, false_non_matches = errors.at(threshold)
        return int(false_non_matches) * impostors - int(false_matches) * attempts

    candidates = [math.inf]
    for scores in (errors.impostors, errors.genuines):
        crossing = bisect_left(scores, 0, key=excess)
        candidates += scores[max(crossing - 1, 0) : crossing + 1].tolist()
    closest = min(candidates, key=lambda threshold: (abs(excess(threshold)), -threshold))
    false_matches, false_non_matches = errors.at(closest)
    return float(false_matches / impostors + false_non_matches / attempts) / 2


def d_prime(impostors: Floats, genuines: Floats) -> float:
    """Return d′: the genuine mean score minus the impostor mean, over the root of their mean variance."""
    if not (len(impostors) and len(genuines)):
        return math.nan
    impostor, genuine = Moments.of(impostors), Moments.of(genuines)
    spread = math.hypot(impostor.std(ddof=0), genuine.std(ddof=0)) / math.sqrt(2)
    return (genuine.mean - impostor.mean) / spread if spread else math.nan


def cllr(impostor_llrs: Floats, genuine_llrs: Floats) -> float:
    """Return Cllr, the log-likelihood-ratio cost in bits, with impostor and genuine pairs weighted equally.

    The inputs are natural logs of likelihood ratios. A cost of 0 is perfect, and 1 is no better than a guess.
    """
    nats = np.logaddexp(0, impostor_llrs).mean() + np.logaddexp(0, -genuine_llrs).mean()
    return float(nats / (2 * math.log(2)))


def min_cllr(impostors: Floats, genuines: Floats) -> float:
    """Return the lowest Cllr, in bits, that any monotonic recalibration of these sorted scores could reach.

    It comes from the ROC's convex hull, each edge of which gets one likelihood ratio.
    """
    # The hull can turn only at a threshold that is a genuine score.
    starts = np.flatnonzero(np.r_[True, genuines[1:] != genuines[:-1]])
    impostors_below = np.r_[0, impostors.searchsorted(genuines[starts]), len(impostors)]
    genuines_below = np.r_[0, starts, len(genuines)]
    corners = _lower_hull(impostors_below, genuines_below)
    impostor = np.diff(impostors_below[corners]) / len(impostors)
    genuine = np.diff(genuines_below[corners]) / len(genuines)
    mixed = (impostor > 0) & (genuine > 0)  # an edge of one class costs nothing
    impostor, genuine = impostor[mixed], genuine[mixed]
    nats = impostor @ np.log1p(genuine / impostor) + genuine @ np.log1p(impostor / genuine)
    return float(nats / (2 * math.log(2)))


def _lower_hull(x: Ints, y: Ints) -> list[int]:
    """Return the indices of the corners of the lower convex hull of rising points (x, y), by quickhull."""
    corners = [0]
    chords = [(0, len(x) - 1)]
    while chords:
        first, last = chords.pop()
        across, up = x[first:last] - x[first], y[first:last] - y[first]
        sag = across * (y[last] - y[first]) - up * (x[last] - x[first])
        deepest = first + int(sag.argmax())  # `first` itself if nothing lies below the chord
        if deepest == first:
            corners.append(last)
        else:
            chords += [(deepest, last), (first, deepest)]
    return corners


def _det(errors: _Errors, output: Callable[[Floats], Floats]) -> Columns:
    """Tabulate a group's DET curve as the columns `threshold`, `fmr` and `fnmr`, loosest threshold first.

    The thresholds are real scores, evenly spaced in the log of each kind's error count. `output` converts
    them to the scores that users see.
    """
    impostors, genuines = errors.impostors, errors.genuines
    highest_impostor = impostors[-1] if len(impostors) else math.inf
    clear_of_impostors = genuines[genuines.searchsorted(highest_impostor, "right") :]
    thresholds = np.unique(np.r_[_log_spaced(impostors[::-1]), _log_spaced(genuines), clear_of_impostors[:1]])
    false_matches, false_non_matches = errors.at(thresholds)
    return {
        "threshold": output(thresholds) if len(thresholds) else thresholds,
        "fmr": false_matches / (len(impostors) or math.nan),
        "fnmr": false_non_matches / (errors.attempts or math.nan),
    }


def _log_spaced(scores: Floats) -> Floats:
    """Pick `DET_POINTS_PER_TAIL` of the sorted scores, at log-spaced ranks from the first to the last."""
    if not len(scores):
        return scores
    return scores[np.geomspace(1, len(scores), DET_POINTS_PER_TAIL).round().astype(np.int64) - 1]


def _rising(scores: Floats) -> Floats:
    """Return sorted scores in ascending order, reversing them if they descend, as distances do."""
    return np.ascontiguousarray(scores[::-1]) if scores[0] > scores[-1] else scores


def _by_class(
    classes: dict[str, Floats], tabulate: Callable[[Floats], tuple[Floats, ...]], names: tuple[str, ...]
) -> Columns:
    """Apply `tabulate` to the impostor and to the genuine scores, and stack both results into one table.

    The table is a dict of columns: `pairs`, which names each row's class, and one for each of `names`.
    """
    tables = [np.array(tabulate(scores)) for scores in classes.values()]
    pairs = np.repeat(np.array(list(classes), object), [table.shape[1] for table in tables])
    return {"pairs": pairs, **dict(zip(names, np.hstack([np.empty((len(names), 0)), *tables]), strict=True))}


def _quantiles(scores: Floats) -> tuple[Floats, Floats]:
    """Return the fixed probabilities `QUANTILES`, and the sorted scores' quantile at each of them.

    It interpolates as `numpy.quantile` does, but without partitioning the scores again.
    """
    ranks = QUANTILES * (len(scores) - 1)
    below, above = scores[np.floor(ranks).astype(np.int64)], scores[np.ceil(ranks).astype(np.int64)]
    return QUANTILES, below + (above - below) * (ranks % 1)


def _histogram(scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Bin the scores, less outliers. Return the bins' low edges, high edges and shares of all the scores.

    Only the last bin includes its high edge.
    """
    core = _without_outliers(scores)
    edges = _edges(core)
    below = np.r_[scores.searchsorted(edges[:-1]), scores.searchsorted(edges[-1], "right")]
    return edges[:-1], edges[1:], np.diff(below) / len(scores)


def _without_outliers(scores: Floats) -> Floats:
    """Drop the sorted scores that lie further outside the central 98% than that range is wide."""
    trimmed = min(math.ceil(len(scores) / 100), len(scores) // 10)
    low = scores[trimmed]
    high = scores[-1 - trimmed]
    if low == high:
        return scores
    return scores[scores.searchsorted(low - (high - low)) : scores.searchsorted(high + (high - low), "right")]


def _edges(scores: Floats) -> Floats:
    """Return the edges of about `BINS` histogram bins that cover the scores."""
    low = float(scores[0])
    high = float(scores[-1])
    if low == high:
        reach = max(abs(low), 1) / (2 * BINS)
        return np.array([low - reach, low + reach])
    step = _grid_step(scores)
    if step is None:
        return np.unique(np.linspace(low, high, BINS + 1))
    # Each bin takes equally many of the grid's values, or the histogram would look like a comb.
    values = round((high - low) / step) + 1
    per_bin = math.ceil(values / BINS)
    return np.unique(low + step * (per_bin * np.arange(math.ceil(values / per_bin) + 1) - 0.5))


def _grid_step(scores: Floats) -> float | None:
    """Return the step of the grid on which sorted scores lie, as integer or rounded scores do.

    It is None if they lie on no grid, or on one too fine to show in a histogram.
    """
    gaps = np.diff(scores)
    gaps = gaps[gaps > 0]
    span = float(scores[-1] - scores[0])
    smallest_gap = float(gaps.min())
    if len(gaps) < 2 or span > smallest_gap * _MAX_GRID_STEPS:
        return None
    steps = np.round(gaps / smallest_gap)
    return span / float(steps.sum()) if np.allclose(gaps / smallest_gap, steps, rtol=1e-3) else None
