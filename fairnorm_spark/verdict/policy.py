"""Judge an audit by a policy. Each limit is judged by its figure's 95% interval."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from fairnorm_spark.config.policy import FIGURES, Policy
from fairnorm_spark.errors import examples
from fairnorm_spark.tasks import TASKS, Task
from fairnorm_spark.verdict.noise import Estimate, Row, for_json, number

if TYPE_CHECKING:
    import pandas as pd

EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}


@dataclass(frozen=True)
class _Observation:
    """The figure that one rule is checked against, or the reason that there is none."""

    figure: Estimate = field(default_factory=Estimate)
    group: str | None = None
    obstacle: str | None = None  # why the rule cannot be judged
    remark: str = ""
    with_left_out: float = math.nan  # the figure if the genuine pairs that were never compared all failed


def judge(policy: Policy, tables: Mapping[str, pd.DataFrame], alpha: float = 0.5) -> dict[str, Any]:
    """Return the verdict as the manifest holds it. A fail outranks an inconclusive, and that a pass."""
    from fairnorm_spark.results.result import of_task  # loads pandas, which the command line starts without

    rules: list[Row] = []
    for task in TASKS.values():
        if own := policy.for_task(task):
            rules += _rules(
                own, of_task(tables, "summary", task), of_task(tables, "groups", task), alpha, task
            )
    outcomes = {rule["outcome"] for rule in rules}
    outcome = "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"
    return {"outcome": outcome, "policy": policy.name, "method": policy.method, "rules": rules}


def _rules(
    policy: Policy, summary: pd.DataFrame, groups: pd.DataFrame, alpha: float, task: Task
) -> Iterator[Row]:
    for (system, protocol), points in summary.groupby(["system", "protocol"], sort=False):
        target = (
            math.nan if policy.needs_fixed_threshold else policy.fmr or _first_point(points, policy.method)
        )
        point = next(iter(_rows_at(points, policy.method, target)), None)
        own_groups = groups[(groups["system"] == system) & (groups["protocol"] == protocol)]
        members = _rows_at(own_groups, policy.method, target)
        for rule, limit in policy.limits.items():
            for observed in _observations(policy, rule, point, members, alpha, task):
                yield {"system": system, "protocol": protocol, **_check(rule, limit, observed, task)}


def _first_point(points: pd.DataFrame, method: str) -> float:
    """Return the first target FMR, or NaN if the system or this method comes with a threshold."""
    targets = points["target_fmr"].astype(float)
    given = targets.isna() & points["threshold_given"].eq(True) & points["method"].isin(["baseline", method])
    return math.nan if given.any() or targets.isna().all() else float(targets.dropna().iloc[0])


def _rows_at(rows: pd.DataFrame, method: str, target_fmr: float) -> list[Row]:
    """Select a method's rows at one operating point. A target of NaN is the fixed threshold."""
    targets = rows["target_fmr"].astype(float)
    at_point = targets.isna() if math.isnan(target_fmr) else targets == target_fmr
    return list(rows[at_point & (rows["method"] == method)].to_dict("records"))


def _observations(
    policy: Policy, rule: str, point: Row | None, members: list[Row], alpha: float, task: Task
) -> Iterator[_Observation]:
    column, _ = FIGURES[rule]
    if point is None:
        where = "a fixed threshold" if policy.needs_fixed_threshold else "the policy's operating point"
        yield _Observation(obstacle=f"the audit has no result for {policy.method} at {where}")
    elif rule == "max_fmr":
        obstacle = None if point["threshold_given"] else f"the threshold of {policy.method} is fitted"
        yield _Observation(Estimate.of(point, column), obstacle=obstacle)
    elif rule == "max_fnmr":
        yield _Observation(Estimate.of(point, "tmr").complement(), with_left_out=_worst_fnmr(point))
    elif len(members) < 2 and column not in ("fmr", "fnmr"):
        yield _Observation(obstacle="there are fewer than two groups")
    elif rule == "max_werm":
        yield _werm(point, members, alpha, task)
    else:
        for row in members:
            worst = {"fnmr": _worst_fnmr(row), "fnmr_relative": _worst_relative_fnmr(row, point)}
            yield _Observation(
                Estimate.of(row, column), row["group"], with_left_out=worst.get(column, math.nan)
            )


def _worst_fnmr(row: Row) -> float:
    """Return the FNMR if the genuine pairs that were left out all failed, or NaN if there are none."""
    more = number(row, "genuines_left_out")
    return (
        (number(row, "false_non_matches") + more) / (number(row, "genuines") + more) if more > 0 else math.nan
    )


def _worst_relative_fnmr(row: Row, point: Row) -> float:
    """Return a group's FNMR over the overall one, if its own left-out pairs failed and no others."""
    overall = _worst_fnmr({**point, "genuines_left_out": row.get("genuines_left_out")})
    return _worst_fnmr(row) / overall


def _werm(point: Row, members: list[Row], alpha: float, task: Task) -> _Observation:
    unrated = [row["group"] for row in members if math.isnan(number(row, "fmr") + number(row, "fnmr"))]
    lacking = task.term("genuine or impostor pairs")
    remark = f"; it leaves out {examples(unrated)}, for want of {lacking}" * bool(unrated)
    if small := [row["group"] for row in members if row["too_small"]]:
        remark += f"; it leaves out {examples(small)}, under min_subjects"
    worst, counted = math.nan, [row for row in members if not row["too_small"]]
    if number(point, "genuines_left_out") > 0:
        import numpy as np  # slow to import, and seldom needed here

        from fairnorm_spark.stats.fairness import fairness

        fnmr = np.fmax([number(row, "fnmr") for row in counted], list(map(_worst_fnmr, counted)))
        worst = fairness(
            np.array([number(row, "fmr") for row in counted]), fnmr, alpha, point["epsilon"]
        ).werm
    return _Observation(Estimate.of(point, "werm"), remark=remark, with_left_out=worst)


def _check(rule: str, limit: float, observed: _Observation, task: Task) -> dict[str, Any]:
    name = task.term(FIGURES[rule][1])
    subject = name if observed.group is None else f"For {observed.group}, {name}"
    outcome, finding = _finding(limit, observed)
    return {
        "rule": task.term(rule),
        "group": observed.group,
        "limit": limit,
        **for_json(asdict(observed.figure)),
        "outcome": outcome,
        "text": f"{subject} {finding}{observed.remark}.",
    }


def _finding(limit: float, observed: _Observation) -> tuple[str, str]:
    """Return the outcome, and the rest of a sentence that starts with the figure's name."""
    value, low, high = observed.figure.value, observed.figure.low, observed.figure.high
    the_limit = f"the limit of {limit:g}"
    if observed.obstacle or math.isnan(value):
        why = observed.obstacle or "there are too few comparisons or errors to define it"
        return "inconclusive", f"cannot be judged against {the_limit}: {why}"
    if math.isnan(low) and math.isnan(high):
        return "inconclusive", f"is {_shown(value, limit)}, with no interval to judge against {the_limit}"
    ends = [_shown(end, limit) if math.isfinite(end) else "unbounded" for end in (low, high)]
    stated = f"is {_shown(value, limit)} (95% interval {ends[0]} to {ends[1]})"
    if low > limit:
        return "fail", f"{stated}, above {the_limit}"
    if high <= limit and value <= limit:
        if (worst := observed.with_left_out) + high - value > limit:
            return "inconclusive", (
                f"{stated}, but genuine pairs across groups were never compared. If they all failed it "
                f"would be {_shown(worst, limit)}, which may break {the_limit}. Set `cross_group: true`"
            )
        return "pass", f"{stated}, within {the_limit}"
    return "inconclusive", f"{stated}, so it may lie on either side of {the_limit}"


def _shown(value: float, limit: float) -> str:
    """Format a value to three digits, or as many more as keep it on the same side of the limit."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next(text for text in texts if (float(text) > limit) == (value > limit))
