"""The method `balanced`: score offsets by group that minimize the cohort's WERM, within a loss of TMR.

The search moves each group's log FMR along its smoothed error trade-off. SciPy's solvers are slow to
import and only fitting needs them, so they are imported where they are used.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.base import Curve, FitContext, FitNotice, FitOptions, GroupScores
from fairnorm_spark.methods.curves import MIN_SCALE, Linear, Polyline
from fairnorm_spark.methods.ranks import Ranks
from fairnorm_spark.methods.tail import checked_ranks, fit_levels, fit_shrunk_levels, scores_at
from fairnorm_spark.stats.arrays import Floats

LN10 = math.log(10)
# The search's time grows with the cube of the number of groups.
MAX_BALANCED_GROUPS = 200
# In natural log FMR: how far below the target a group may go, and the spacing of its trade-off's knots.
DEPTH, KNOT_STEP = 15.0, 0.5
TOLERANCE = 1e-7


@dataclass(frozen=True, kw_only=True)
class SearchStoppedEarly(FitNotice):
    """A notice that the search for `balanced`'s offsets converged from neither of its starting points."""

    code = "offset_search_stopped_early"

    def remark(self) -> str:
        return "the search for offsets stopped early, so they may not give the cohort's lowest WERM"


@dataclass(frozen=True)
class SmoothedRates:
    """One group's FMR and FNMR as smooth functions of the threshold, fitted as in the method `tail`."""

    impostor_levels: Polyline
    genuine_levels: Polyline  # of the negated scores

    def log_fmr(self, thresholds: Floats) -> Floats:
        """Return the natural log of the group's FMR at each threshold."""
        return -LN10 * np.maximum(self.impostor_levels.decision(thresholds), 0)

    def fnmr(self, thresholds: Floats) -> Floats:
        return np.exp(-LN10 * np.maximum(self.genuine_levels.decision(-thresholds), 0))

    def thresholds(self, log_fmr: Floats) -> Floats:
        """Return the thresholds at which the group has these natural log FMRs."""
        return scores_at(self.impostor_levels, -log_fmr / LN10)


def smoothed_rates(groups: Sequence[GroupScores], pooled: GroupScores) -> list[SmoothedRates]:
    """Fit each group's FMR and FNMR as smooth functions of the threshold, and list them in the same order.

    A small group's rates are shrunk towards those of `pooled`, the whole cohort's scores.
    """
    impostors = fit_levels(Ranks.of(pooled.impostors))
    genuines = fit_levels(Ranks.of(pooled.genuines).negated())
    return [
        SmoothedRates(
            impostor_levels=fit_shrunk_levels(Ranks.of(group.impostors), impostors),
            genuine_levels=fit_shrunk_levels(Ranks.of(group.genuines).negated(), genuines),
        )
        for group in groups
    ]


def fit_no_offset(scores: GroupScores, context: FitContext) -> Linear:
    """Check that `balanced` can fit a group, and return a placeholder curve that changes no score.

    Raises `UnfitError` if the group's impostor or genuine scores are missing or do not vary. The real offset
    depends on the other groups, so `balance` sets it.
    """
    fit_levels(checked_ranks(scores.impostors, "impostor"))
    fit_levels(checked_ranks(scores.genuines, "genuine").negated())
    return Linear(centre=0.0, scale=1.0)


def balance(
    curves: Mapping[str | None, Curve], cohort: Mapping[str, GroupScores], context: FitContext
) -> dict[str | None, Curve]:
    """Return `curves` with each group's replaced by score − offset, for the offsets that minimize WERM.

    The offsets are found together on the cohort, at an overall FMR of `fit_fmr`, and may lower its TMR by at
    most `max_tmr_loss`. With fewer than two groups nothing changes. Raises `InputError` if there are more
    than `MAX_BALANCED_GROUPS`, or `fit_fmr` is not between 0 and 1.
    """
    options = context.options
    groups = list(cohort.values())
    if not 0 < options.fit_fmr < 1:
        raise InputError(f"Method balanced needs a `fit_fmr` between 0 and 1, not {options.fit_fmr:g}.")
    if len(groups) > MAX_BALANCED_GROUPS:
        raise InputError(
            f"Method balanced takes at most {MAX_BALANCED_GROUPS} groups; the cohort has {len(groups):,}.\n"
            "Group by fewer attributes, or use `tail`."
        )
    if len(groups) < 2:
        return dict(curves)

    rates = smoothed_rates(groups, context.pooled)
    search = _Search(groups, rates, options)
    shared = _shared_threshold(rates, search.impostor_shares, options.fit_fmr)
    best, converged = search.best(
        baseline=np.concatenate([group_rates.log_fmr(shared) for group_rates in rates])
    )
    if not converged:
        context.notify(SearchStoppedEarly())
    offsets = [(group_rates.thresholds(best[[index]]) - shared)[0] for index, group_rates in enumerate(rates)]
    shifts: dict[str | None, Curve] = {
        group: Linear(centre=offset, scale=1.0) for group, offset in zip(cohort, offsets, strict=True)
    }
    return {**curves, **shifts}


def _shared_threshold(rates: Sequence[SmoothedRates], shares: Floats, fmr: float) -> Floats:
    """Find the single threshold at which the groups' overall FMR is `fmr`, as an array of one value.

    The overall FMR weighs each group's by `shares`, its fraction of the impostor pairs.
    """
    from scipy.optimize import brentq

    def surplus(threshold: float) -> float:
        return (
            float(shares @ np.exp([group_rates.log_fmr(np.array([threshold]))[0] for group_rates in rates]))
            - fmr
        )

    ends = np.concatenate(
        [group_rates.thresholds(np.array([0.0, math.log(fmr) - 1])) for group_rates in rates]
    )
    return np.array([brentq(surplus, ends.min(), ends.max(), xtol=MIN_SCALE, maxiter=2_000)])


class _Search:
    """An optimizer that chooses each group's FMR so as to minimize WERM.

    The overall FMR must stay at `fit_fmr`, and the TMR may fall by at most `max_tmr_loss`. A point of the
    search holds each group's log FMR, then an upper bound on the log FMRs and one on the log FNMRs.
    """

    def __init__(self, groups: Sequence[GroupScores], rates: Sequence[SmoothedRates], options: FitOptions):
        from scipy.interpolate import PchipInterpolator

        impostors = np.array([group.impostors.count for group in groups], float)
        genuines = np.array([group.genuines.count for group in groups], float)
        self.impostor_shares, self.genuine_shares = impostors / impostors.sum(), genuines / genuines.sum()
        self.options = options
        self.target = math.log(options.fit_fmr)
        knots = np.r_[np.arange(self.target - DEPTH, -KNOT_STEP / 2, KNOT_STEP), 0.0]
        # Below one error in the whole cohort an FNMR is guesswork, and must not steer the search.
        floor = 1 / genuines.sum()
        self.trade_offs = [
            PchipInterpolator(knots, np.log(group_rates.fnmr(group_rates.thresholds(knots)) + floor))
            for group_rates in rates
        ]

    def log_fnmr(self, log_fmr: Floats, derivative: int = 0) -> Floats:
        """Return each group's log FNMR at its log FMR, or a derivative of it."""
        return np.array([curve(x, derivative) for curve, x in zip(self.trade_offs, log_fmr, strict=True)])

    def fmr_surplus(self, log_fmr: Floats) -> float:
        """Return overall FMR / target FMR − 1 when the groups have these log FMRs, which is 0 on target."""
        return float(self.impostor_shares @ np.exp(log_fmr - self.target)) - 1

    def fnmr(self, log_fmr: Floats) -> float:
        """Return the overall FNMR when the groups have these log FMRs."""
        return float(self.genuine_shares @ np.exp(self.log_fnmr(log_fmr)))

    def with_maxima(self, log_fmr: Floats) -> Floats:
        """Append the highest log FMR and log FNMR to the groups' log FMRs, to make a point of the search."""
        return np.append(log_fmr, [log_fmr.max(), self.log_fnmr(log_fmr).max()])

    def log_werm(self, point: Floats) -> tuple[float, Floats]:
        """Return the objective, log WERM, and its gradient."""
        log_fmr = point[:-2]
        alpha = self.options.alpha
        ratios = point[-2] - log_fmr.mean(), point[-1] - self.log_fnmr(log_fmr).mean()
        slopes = -(alpha + (1 - alpha) * self.log_fnmr(log_fmr, derivative=1)) / len(log_fmr)
        return float(alpha * ratios[0] + (1 - alpha) * ratios[1]), np.r_[slopes, alpha, 1 - alpha]

    def solve(self, start: Floats, max_fnmr: float) -> tuple[Floats, bool]:
        """Minimize WERM from the log FMRs `start`, at the target FMR and an FNMR of at most `max_fnmr`.

        Return the groups' log FMRs, and whether the solver converged.
        """
        from scipy.optimize import minimize

        def slack(point: Floats) -> Floats:
            log_fmr = point[:-2]
            spare_tmr = 1 - self.fnmr(log_fmr) / max_fnmr
            return np.concatenate([point[-2] - log_fmr, point[-1] - self.log_fnmr(log_fmr), [spare_tmr]])

        def slack_slopes(point: Floats) -> Floats:
            log_fmr = point[:-2]
            size = len(start)
            slopes = self.log_fnmr(log_fmr, derivative=1)
            matrix = np.zeros((2 * size + 1, size + 2))
            tmr_slopes = self.genuine_shares * np.exp(self.log_fnmr(log_fmr)) * slopes / max_fnmr
            matrix[:, :size] = -np.vstack([np.eye(size), np.diag(slopes), tmr_slopes])
            matrix[:size, -2] = matrix[size:-1, -1] = 1
            return matrix

        on_target = {
            "type": "eq",
            "fun": lambda point: self.fmr_surplus(point[:-2]),
            "jac": lambda point: np.r_[self.impostor_shares * np.exp(point[:-2] - self.target), 0, 0],
        }
        solution = minimize(
            self.log_werm,
            self.with_maxima(start),
            jac=True,
            method="SLSQP",
            bounds=[(self.target - DEPTH, 0)] * len(start) + [(None, None)] * 2,
            constraints=[on_target, {"type": "ineq", "fun": slack, "jac": slack_slopes}],
            options={"maxiter": 300, "ftol": TOLERANCE},
        )
        return solution.x[:-2], bool(solution.success)

    def best(self, baseline: Floats) -> tuple[Floats, bool]:
        """Return the groups' log FMRs with the lowest WERM found, and whether either search converged.

        One search starts from `baseline`, the groups' log FMRs with no offsets, and the other from equal
        FMRs. If neither improves on `baseline` within the constraints, it is kept.
        """
        baseline = np.maximum(baseline, self.target - DEPTH)
        max_fnmr = self.fnmr(baseline) + self.options.max_tmr_loss
        solutions = [self.solve(start, max_fnmr) for start in (baseline, np.full(len(baseline), self.target))]
        allowed = [
            log_fmr
            for log_fmr, _ in solutions
            if max(abs(self.fmr_surplus(log_fmr)), self.fnmr(log_fmr) / max_fnmr - 1) <= 100 * TOLERANCE
        ]
        best = min([baseline, *allowed], key=lambda log_fmr: self.log_werm(self.with_maxima(log_fmr))[0])
        return best, any(converged for _, converged in solutions)
