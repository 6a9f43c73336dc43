"""Judge an audit by a policy. Each limit is judged by its figure's 95% interval."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from fairnorm_spark.config.policy import FIGURES, Policy
from fairnorm_spark.errors import examples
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


def judge(policy: Policy, summary: pd.DataFrame, groups: pd.DataFrame) -> dict[str, Any]:
    """Return the verdict as the manifest holds it. A fail outranks an inconclusive, and that a pass."""
    rules = []
    for (system, protocol), points in summary.groupby(["system", "protocol"], sort=False):
        first = number(points.iloc[0], "target_fmr")
        target = math.nan if policy.needs_fixed_threshold else policy.fmr or first
        point = next(iter(_rows_at(points, policy.method, target)), None)
        own_groups = groups[(groups["system"] == system) & (groups["protocol"] == protocol)]
        members = _rows_at(own_groups, policy.method, target)
        for rule, limit in policy.limits.items():
            for observed in _observations(policy, rule, point, members):
                rules.append({"system": system, "protocol": protocol, **_check(rule, limit, observed)})
    outcomes = {rule["outcome"] for rule in rules}
    outcome = "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"
    return {"outcome": outcome, "policy": policy.name, "method": policy.method, "rules": rules}


def _rows_at(rows: pd.DataFrame, method: str, target_fmr: float) -> list[Row]:
    """Select a method's rows at one operating point. A target of NaN is the fixed threshold."""
    targets = rows["target_fmr"].astype(float)
    at_point = targets.isna() if math.isnan(target_fmr) else targets == target_fmr
    return list(rows[at_point & (rows["method"] == method)].to_dict("records"))


def _observations(policy: Policy, rule: str, point: Row | None, members: list[Row]) -> Iterator[_Observation]:
    column, _ = FIGURES[rule]
    if point is None:
        where = "a fixed threshold" if policy.needs_fixed_threshold else "the policy's operating point"
        yield _Observation(obstacle=f"the audit has no result for {policy.method} at {where}")
    elif rule == "max_fmr":
        obstacle = None if policy.method == "baseline" else f"the threshold of {policy.method} is fitted"
        yield _Observation(Estimate.of(point, column), obstacle=obstacle)
    elif rule == "max_fnmr":
        yield _Observation(Estimate.of(point, "tmr").complement())
    elif len(members) < 2:
        yield _Observation(obstacle="there are fewer than two groups")
    elif rule == "max_werm":
        unrated = [row["group"] for row in members if math.isnan(number(row, "fmr") + number(row, "fnmr"))]
        remark = f"; it leaves out {examples(unrated)}, for want of genuine or impostor pairs"
        yield _Observation(Estimate.of(point, column), remark=remark if unrated else "")
    else:
        yield from (_Observation(Estimate.of(row, column), group=row["group"]) for row in members)


def _check(rule: str, limit: float, observed: _Observation) -> dict[str, Any]:
    _, name = FIGURES[rule]
    subject = name if observed.group is None else f"For {observed.group}, {name}"
    outcome, finding = _finding(limit, observed)
    return {
        "rule": rule,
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
        why = observed.obstacle or "there are too few pairs or errors to define it"
        return "inconclusive", f"cannot be judged against {the_limit}: {why}"
    if math.isnan(low) and math.isnan(high):
        return "inconclusive", f"is {_shown(value, limit)}, with no interval to judge against {the_limit}"
    ends = [_shown(end, limit) if math.isfinite(end) else "unbounded" for end in (low, high)]
    stated = f"is {_shown(value, limit)} (95% interval {ends[0]} to {ends[1]})"
    if low > limit:
        return "fail", f"{stated}, above {the_limit}"
    if high <= limit and value <= limit:
        return "pass", f"{stated}, within {the_limit}"
    return "inconclusive", f"{stated}, so it may lie on either side of {the_limit}"


def _shown(value: float, limit: float) -> str:
    """Format a value to three digits, or as many more as keep it on the same side of the limit."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next(text for text in texts if (float(text) > limit) == (value > limit))
