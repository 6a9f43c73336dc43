"""Limits on an audit's figures, each judged by its 95% interval.

The config imports this module, so it loads neither pandas nor NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fairnorm_spark.errors import examples
from fairnorm_spark.verdict.noise import Figure, Row, number

if TYPE_CHECKING:
    import pandas as pd

Rate = Annotated[float, Field(gt=0, lt=1)]
Ratio = Annotated[float, Field(ge=1, allow_inf_nan=False)]

EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}

# What each rule limits: its column, and its name in a sentence.
_FIGURES = {
    "max_fmr": ("fmr", "FMR"),
    "max_fnmr": ("fnmr", "FNMR"),
    "max_werm": ("werm", "WERM"),
    "max_group_fmr_ratio": ("fmr_relative", "FMR relative to the overall FMR"),
    "max_group_fnmr_ratio": ("fnmr_relative", "FNMR relative to the overall FNMR"),
}


class Policy(BaseModel):
    """Limits that one method must keep at one operating point, in every system and protocol."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = None
    method: str = "baseline"
    fmr: Rate | None = None  # the operating point; by default the audit's first
    fixed_threshold: bool = False
    max_fmr: Rate | None = None
    max_fnmr: Rate | None = None
    max_werm: Ratio | None = None
    max_group_fmr_ratio: Ratio | None = None
    max_group_fnmr_ratio: Ratio | None = None

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Policy:
        if not self.limits:
            raise ValueError(f"a policy needs at least one limit: {', '.join(_FIGURES)}")
        return self

    @property
    def limits(self) -> dict[str, float]:
        return {rule: limit for rule in _FIGURES if (limit := getattr(self, rule)) is not None}

    @property
    def needs_fixed_threshold(self) -> bool:
        return self.fixed_threshold or self.max_fmr is not None

    def problems(
        self,
        *,
        methods: Sequence[str] | None,
        targets: Sequence[float],
        systems_without_threshold: Sequence[str],
        intervals: bool,
    ) -> list[str]:
        """Why an audit with these settings could not be judged. `methods` is None for the default ones."""
        found = []
        demand = "max_fmr" if self.max_fmr is not None else "fixed_threshold"
        if not intervals:
            found.append("policy: rules are judged by their intervals. Remove `intervals: false`.")
        if methods is not None and self.method not in ("baseline", *methods):
            found.append(f"policy.method: the audit does not run {self.method!r}. Add it to `methods`.")
        if self.needs_fixed_threshold and systems_without_threshold:
            why = ", since a fitted one sits on its target FMR" if self.max_fmr is not None else ""
            found.append(
                f"policy.{demand}: needs a fixed threshold{why}. "
                f"Set `threshold` for {examples(systems_without_threshold)}."
            )
        if self.max_fmr is not None and self.method != "baseline":
            found.append(
                f"policy.max_fmr: only the baseline has a fixed threshold; that of {self.method!r} is "
                "fitted. Remove max_fmr, or audit the normalized scores as a system of their own."
            )
        if self.fmr is not None and self.needs_fixed_threshold:
            found.append(f"policy.fmr: names a fitted threshold, but {demand} needs a fixed one. Remove one.")
        elif self.fmr is not None and self.fmr not in targets:
            found.append(f"policy.fmr: the audit has no operating point at {self.fmr:g}. Add it to `fmr`.")
        return found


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
    column, _ = _FIGURES[rule]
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
    _, name = _FIGURES[rule]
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
