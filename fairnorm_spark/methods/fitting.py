"""Fit a method to every group of a cohort, and check that each group has the scores that a fit needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from fairnorm_spark.errors import InputError, Warn, examples
from fairnorm_spark.labels import has_no_label
from fairnorm_spark.methods.base import Curve, FitContext, FitOptions, GroupMethod, GroupScores, UnfitError
from fairnorm_spark.methods.curves import MIN_SCALE
from fairnorm_spark.stats.moments import Moments

PairKind = Literal["impostor", "genuine"]


def fit_curves(
    method: GroupMethod,
    cohort: Mapping[str, GroupScores],
    required: Sequence[str],
    options: FitOptions,
    *,
    fall_back: bool,
    warn: Warn,
    too_small: Collection[str] = (),
) -> dict[str | None, Curve]:
    """Fit a curve to each group that the cohort supports.

    The curve under the key None serves all other groups. It exists for a method that needs no cohort, and
    with `fall_back`, which fits it on the whole cohort. Without it, a `required` group that gets no curve
    raises `InputError`. A group whose cohort is `too_small` gets none. The whole cohort always stands in
    for gallery samples with no label, which only a search keeps.
    """
    # A fixed order, so that sums round in the same way however the groups arrive.
    cohort = {group: cohort[group] for group in sorted(cohort)}
    pooled = sum(cohort.values(), GroupScores())

    def context(subject: str, *, warns: bool = True) -> FitContext:
        prefix = f"method {method.name}{subject}: "
        return FitContext(options, pooled, lambda text: warn(prefix + text) if warns else None)

    if method.needs(options) == "nothing":
        return {None: method.fit(pooled, context(""))}

    curves: dict[str | None, Curve] = {}
    causes = {group: "is missing" for group in required if group not in cohort and not has_no_label(group)}
    for group, scores in cohort.items():
        try:
            if group in too_small:
                raise UnfitError("has fewer people than min_cohort_subjects")
            curves[group] = method.fit(scores, context(f", group {group!r}", warns=group in required))
        except UnfitError as error:
            causes[group] = str(error)
    shortfalls = _shortfalls({group: causes[group] for group in required if group in causes})

    if shortfalls and not fall_back:
        lines = "".join(f"  {shortfall}\n" for shortfall in shortfalls)
        raise InputError(
            f"Method {method.name} cannot be fitted for every group:\n{lines}"
            "Add such people to the cohort, or set `on_missing_cohort: pooled` to use the whole cohort."
        )
    if fall_back or any(map(has_no_label, required)):
        try:
            curves[None] = method.fit(pooled, context(", whole cohort", warns=bool(shortfalls)))
        except UnfitError as error:
            raise InputError(
                f"Method {method.name} cannot be fitted, even with `on_missing_cohort: pooled`: "
                f"the whole cohort {error}.\nUse a larger cohort, or leave the method out."
            ) from None
        for shortfall in shortfalls:
            warn(f"method {method.name}, {shortfall}, so the whole cohort stands in")

    if method.refine is None:
        return curves
    fitted = {group: scores for group, scores in cohort.items() if group in curves}
    return method.refine(curves, fitted, context(""))


def _shortfalls(causes: Mapping[str, str]) -> list[str]:
    """Return one line for each cause of a failed fit, naming all the groups that it holds for."""
    by_cause: dict[str, list[str]] = {}
    for group, cause in causes.items():
        by_cause.setdefault(cause, []).append(group)
    return [
        f"group {examples(groups)}: its cohort {cause}"
        if len(groups) == 1
        else f"groups {examples(groups, len(groups))}: the cohort of each {cause}"
        for cause, groups in by_cause.items()
    ]


def require_pairs(count: int, kind: PairKind | None = None) -> None:
    if not count:
        raise UnfitError(f"has no {kind} pairs" if kind else "has no pairs")


def require_spread(spread: float, kind: PairKind | None = None) -> float:
    if spread < MIN_SCALE:
        raise UnfitError(f"has no variance in its {kind} scores" if kind else "has no variance")
    return spread


def require_std(moments: Moments, ddof: int, kind: PairKind | None = None) -> float:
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
