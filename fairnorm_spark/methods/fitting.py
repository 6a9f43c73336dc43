"""Fit a method to every group of a cohort, and check that each group has the scores that a fit needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import has_no_label
from fairnorm_spark.methods.base import (
    Curve,
    FitContext,
    FitNotice,
    FitOptions,
    GroupMethod,
    GroupScores,
    UnfitError,
)
from fairnorm_spark.methods.curves import MIN_SCALE
from fairnorm_spark.notices import Notice, Notify
from fairnorm_spark.stats.moments import Moments

PairKind = Literal["impostor", "genuine"]


@dataclass(frozen=True, kw_only=True)
class PooledFit(Notice):
    """A notice that some groups' cohorts cannot support a method, so they get the whole cohort's curve."""

    code = "pooled_fit"
    blocks_pass = False

    method: str
    cause: str  # completes "its cohort ..."

    def wording(self) -> str:
        return f"method {self.method}, {_shortfall(self.groups, self.cause)}, so the whole cohort stands in"


def fit_curves(
    method: GroupMethod,
    cohort: Mapping[str, GroupScores],
    required: Sequence[str],
    options: FitOptions,
    *,
    fall_back: bool,
    notify: Notify,
    too_small: Collection[str] = (),
) -> dict[str | None, Curve]:
    """Fit a per-group method on each group's cohort scores, and return the curves by group name.

    The curve under the key None serves all other groups. A method that needs no cohort has only that one.
    Otherwise it is fitted on the whole cohort: with `fall_back`, or for gallery samples with no label, which
    only a 1:N search keeps.

    A group gets no curve of its own if its fit fails or it is in `too_small`. For a `required` group that
    raises `InputError` or, with `fall_back`, gives a warning.
    """
    # A fixed order, so that sums round in the same way however the groups arrive.
    cohort = {group: cohort[group] for group in sorted(cohort)}
    pooled = sum(cohort.values(), GroupScores())

    def context(group: str | None = None, *, whole_cohort: bool = False, is_used: bool = True) -> FitContext:
        """Build the `FitContext` for one fit, which adds the method's and group's names to its warnings.

        The warnings are dropped unless `is_used`, which says that some pair will use the curve.
        """
        groups = () if group is None else (group,)

        def pass_on(notice: FitNotice) -> None:
            if is_used:
                notify(replace(notice, method=method.name, groups=groups, whole_cohort=whole_cohort))

        return FitContext(options=options, pooled=pooled, notify=pass_on)

    if method.needs(options) == "nothing":
        return {None: method.fit(pooled, context())}

    curves: dict[str | None, Curve] = {}
    causes = {group: "is missing" for group in required if group not in cohort and not has_no_label(group)}
    for group, scores in cohort.items():
        try:
            if group in too_small:
                raise UnfitError("has fewer people than min_cohort_subjects")
            curves[group] = method.fit(scores, context(group, is_used=group in required))
        except UnfitError as error:
            causes[group] = str(error)
    shortfalls = _groups_by_cause({group: causes[group] for group in required if group in causes})

    if shortfalls and not fall_back:
        lines = "".join(f"  {_shortfall(groups, cause)}\n" for cause, groups in shortfalls.items())
        raise InputError(
            f"Method {method.name} cannot be fitted for every group:\n{lines}"
            "Add such people to the cohort, or set `on_missing_cohort: pooled` to use the whole cohort."
        )
    if fall_back or any(map(has_no_label, required)):
        try:
            curves[None] = method.fit(pooled, context(whole_cohort=True, is_used=bool(shortfalls)))
        except UnfitError as error:
            raise InputError(
                f"Method {method.name} cannot be fitted, even with `on_missing_cohort: pooled`: "
                f"the whole cohort {error}.\nUse a larger cohort, or leave the method out."
            ) from None
        for cause, groups in shortfalls.items():
            notify(PooledFit(method=method.name, groups=tuple(groups), cause=cause))

    if method.refine is None:
        return curves
    fitted = {group: scores for group, scores in cohort.items() if group in curves}
    return method.refine(curves, fitted, context())


def _groups_by_cause(causes: Mapping[str, str]) -> dict[str, list[str]]:
    """Invert a mapping from group to the cause of its failed fit, into the groups for each cause."""
    by_cause: dict[str, list[str]] = {}
    for group, cause in causes.items():
        by_cause.setdefault(cause, []).append(group)
    return by_cause


def _shortfall(groups: Sequence[str], cause: str) -> str:
    """Word why these groups could not be fitted, as in "group 'male': its cohort has no variance"."""
    if len(groups) == 1:
        return f"group {examples(groups)}: its cohort {cause}"
    return f"groups {examples(groups, limit=len(groups))}: the cohort of each {cause}"


def require_pairs(count: int, kind: PairKind | None = None) -> None:
    """Raise `UnfitError` if `count`, a number of pairs, is 0. `kind` names the pairs in its message."""
    if not count:
        raise UnfitError(f"has no {kind} pairs" if kind else "has no pairs")


def require_spread(spread: float, kind: PairKind | None = None) -> float:
    """Return `spread`, such as a standard deviation, or raise `UnfitError` if it is all but 0."""
    if spread < MIN_SCALE:
        raise UnfitError(f"has no variance in its {kind} scores" if kind else "has no variance")
    return spread


def require_std(moments: Moments, ddof: int, kind: PairKind | None = None) -> float:
    """Return the scores' standard deviation, or raise `UnfitError` if there are none or they do not vary."""
    require_pairs(moments.count, kind)
    return require_spread(moments.std(ddof), kind)


def require_gap(impostor: Moments, genuine: Moments) -> float:
    """Return the genuine mean minus the impostor mean, or raise `UnfitError` if that is not positive."""
    require_pairs(impostor.count, "impostor")
    require_pairs(genuine.count, "genuine")
    require_std(impostor + genuine, ddof=0)
    gap = genuine.mean - impostor.mean
    if gap < MIN_SCALE:
        raise UnfitError("has genuine pairs that are on average no more alike than its impostor pairs")
    return gap
