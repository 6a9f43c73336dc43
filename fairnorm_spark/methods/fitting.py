"""Fit a method to every group of a cohort, and say plainly which groups it cannot serve."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fairnorm_spark.errors import InputError, Warn, examples
from fairnorm_spark.methods.base import Curve, FitContext, FitOptions, GroupMethod, GroupScores, UnfitError


def fit_curves(
    method: GroupMethod,
    cohort: Mapping[str, GroupScores],
    required: Sequence[str],
    options: FitOptions,
    *,
    fall_back: bool,
    warn: Warn,
) -> dict[str | None, Curve]:
    """A curve for each group that the cohort supports. The one under None serves all other groups.

    That one is there with `fall_back`, fitted on the whole cohort, and for a method that needs nothing.
    Without it, a `required` group that gets no curve raises `InputError`.
    """
    # A fixed order, so that sums round in the same way however the groups arrive.
    cohort = {group: cohort[group] for group in sorted(cohort)}
    pooled = sum(cohort.values(), GroupScores())

    def context(subject: str, *, heard: bool = True) -> FitContext:
        prefix = f"method {method.name}{subject}: "
        return FitContext(options, pooled, lambda text: warn(prefix + text) if heard else None)

    if method.needs(options) == "nothing":
        return {None: method.fit(pooled, context(""))}

    curves: dict[str | None, Curve] = {}
    causes = {group: "is missing" for group in required if group not in cohort}
    for group, scores in cohort.items():
        try:
            curves[group] = method.fit(scores, context(f", group {group!r}", heard=group in required))
        except UnfitError as error:
            causes[group] = str(error)
    shortfalls = _shortfalls({group: causes[group] for group in required if group in causes})

    if fall_back:
        try:
            curves[None] = method.fit(pooled, context(", whole cohort", heard=bool(shortfalls)))
        except UnfitError as error:
            raise InputError(
                f"Method {method.name} cannot be fitted, even with `on_missing_cohort: pooled`: "
                f"the whole cohort {error}.\nUse a larger cohort, or leave the method out."
            ) from None
        for shortfall in shortfalls:
            warn(f"method {method.name}, {shortfall}, so the whole cohort stands in")
    elif shortfalls:
        lines = "".join(f"  {shortfall}\n" for shortfall in shortfalls)
        raise InputError(
            f"Method {method.name} cannot be fitted for every group:\n{lines}"
            "Add such people to the cohort, or set `on_missing_cohort: pooled` to use the whole cohort."
        )

    if method.refine is None:
        return curves
    fitted = {group: scores for group, scores in cohort.items() if group in curves}
    return method.refine(curves, fitted, context(""))


def _shortfalls(causes: Mapping[str, str]) -> list[str]:
    """A line for each cause, with all the groups that it holds for."""
    by_cause = defaultdict(list)
    for group, cause in causes.items():
        by_cause[cause].append(group)
    return [
        f"group {examples(groups)}: its cohort {cause}"
        if len(groups) == 1
        else f"groups {examples(groups, len(groups))}: the cohort of each {cause}"
        for cause, groups in by_cause.items()
    ]
