"""Judge an audit by a policy. Each limit is judged by its figure's 95% interval."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from fairnorm_spark.config.policy import FIGURES, Policy
from fairnorm_spark.errors import examples
from fairnorm_spark.verdict.noise import Figure, Row, number

if TYPE_CHECKING:
    import pandas as pd

EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}


@dataclass(frozen=True)
class _Reading:
    """What the audit holds for one rule."""

    figure: Figure = field(default_factory=Figure)
    group: str | None = None
    obstacle: str | None = None  # why the rule cannot be judged
    remark: str = ""


def judge(policy: Policy, summary: pd.DataFrame, groups: pd.DataFrame) -> dict[str, Any]:
    """The verdict as the manifest holds it. A fail outranks an inconclusive, and that a pass."""
    rules = []
    for (system, protocol), points in summary.groupby(["system", "protocol"], sort=False):
        point = _operating_point(policy, points)
        members = _members(groups, point) if point else []
        for rule, limit in policy.limits.items():
            for reading in _readings(policy, rule, point, members):
                rules.append({"system": system, "protocol": protocol, **_ruling(rule, limit, reading)})
    outcomes = {rule["outcome"] for rule in rules}
    outcome = "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"
    return {"outcome": outcome, "policy": policy.name, "method": policy.method, "rules": rules}


def _at(rows: pd.DataFrame, target_fmr: float) -> pd.DataFrame:
    targets = rows["target_fmr"].astype(float)
    return rows[targets.isna() if math.isnan(target_fmr) else targets == target_fmr]


def _operating_point(policy: Policy, points: pd.DataFrame) -> Row | None:
    target = math.nan if policy.needs_fixed_threshold else policy.fmr or number(points.iloc[0], "target_fmr")
    rows = _at(points[points["method"] == policy.method], target)
    return dict(rows.iloc[0]) if len(rows) else None


def _members(groups: pd.DataFrame, point: Row) -> list[Row]:
    for key in ("system", "protocol", "method"):
        groups = groups[groups[key] == point[key]]
    return list(_at(groups, number(point, "target_fmr")).to_dict("records"))


def _readings(policy: Policy, rule: str, point: Row | None, members: list[Row]) -> Iterator[_Reading]:
    column, _ = FIGURES[rule]
    if point is None:
        where = "a fixed threshold" if policy.needs_fixed_threshold else "the policy's operating point"
        yield _Reading(obstacle=f"the audit has no result for {policy.method} at {where}")
    elif rule == "max_fmr":
        obstacle = None if policy.method == "baseline" else f"the threshold of {policy.method} is fitted"
        yield _Reading(Figure.of(point, column), obstacle=obstacle)
    elif rule == "max_fnmr":
        yield _Reading(Figure.of(point, "tmr").complement())
    elif len(members) < 2:
        yield _Reading(obstacle="there are fewer than two groups")
    elif rule == "max_werm":
        unrated = [row["group"] for row in members if math.isnan(number(row, "fmr") + number(row, "fnmr"))]
        remark = f"; it leaves out {examples(unrated)}, for want of genuine or impostor pairs"
        yield _Reading(Figure.of(point, column), remark=remark if unrated else "")
    else:
        yield from (_Reading(Figure.of(row, column), group=row["group"]) for row in members)


def _ruling(rule: str, limit: float, reading: _Reading) -> dict[str, Any]:
    _, name = FIGURES[rule]
    subject = name if reading.group is None else f"For {reading.group}, {name}"
    outcome, finding = _finding(limit, reading)
    return {
        "rule": rule,
        "group": reading.group,
        "limit": limit,
        **{key: value if math.isfinite(value) else None for key, value in asdict(reading.figure).items()},
        "outcome": outcome,
        "text": f"{subject} {finding}{reading.remark}.",
    }


def _finding(limit: float, reading: _Reading) -> tuple[str, str]:
    """The outcome, and the rest of a sentence that starts with the figure's name."""
    value, low, high = reading.figure.value, reading.figure.low, reading.figure.high
    the_limit = f"the limit of {limit:g}"
    if reading.obstacle or math.isnan(value):
        why = reading.obstacle or "there are too few pairs or errors to define it"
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
    """Three digits, or as many more as it takes to stay on the same side of the limit."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next(text for text in texts if (float(text) > limit) == (value > limit))
