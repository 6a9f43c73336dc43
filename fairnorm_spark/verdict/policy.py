"""Judge an audit by a policy. A limit is judged by its figure's 95% interval, and by what is in doubt."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from fairnorm_spark.config.policy import BASELINE, DEPLOYED, RULES, Policy
from fairnorm_spark.errors import examples
from fairnorm_spark.notices import NoticeRecord
from fairnorm_spark.results.basis import PEOPLE, as_judged
from fairnorm_spark.results.storing import of_task
from fairnorm_spark.stats.inference.estimates import Estimate, Row, for_json, number
from fairnorm_spark.verdict.doubts import breaking_recount, doubt_words, rows_at
from fairnorm_spark.verdict.outcomes import FAIL, INCONCLUSIVE, PASS, gravest
from fairnorm_spark.vocabulary import VOCABULARIES, Vocabulary


@dataclass(frozen=True)
class _Point:
    """The rows of one case that a policy judges: those of one method at one operating point."""

    method: str
    overall: Row | None  # None if the audit has no such point
    groups: list[Row]
    recounts: list[Row]
    vocabulary: Vocabulary


@dataclass(frozen=True)
class _Observation:
    """The figure that one rule is checked against, or the reason that there is none."""

    figure: Estimate = field(default_factory=Estimate)
    group: str | None = None
    obstacle: str | None = None  # why the rule cannot be judged
    reservation: str | None = None  # why it may fail, and cannot pass
    remark: str = ""


def judge(
    policy: Policy, tables: Mapping[str, pd.DataFrame], notices: Sequence[NoticeRecord] = ()
) -> dict[str, Any]:
    """Check every case against the policy's limits, and return the verdict as the manifest holds it.

    A notice that blocks a pass counts as inconclusive. A fail outranks an inconclusive, and that a pass.
    """
    rules: list[Row] = []
    for vocabulary in VOCABULARIES.values():
        groups, of_task_policy = of_task(tables, "groups", vocabulary), policy.for_task(vocabulary)
        for key, summary in of_task(tables, "summary", vocabulary).groupby(
            ["system", "protocol"], sort=False
        ):
            method = policy.method_for(has_model=summary["method"].eq(DEPLOYED).any())
            checks = list(_blocked_by_notices(notices, key, method))
            if of_task_policy:
                recounts = _of_case(tables["recounts"], key) if "recounts" in tables else None
                point = _point(of_task_policy, method, summary, _of_case(groups, key), recounts, vocabulary)
                checks = [*_checks(of_task_policy, point), *checks]
                if least := of_task_policy.min_gallery_subjects:
                    stored = _of_case(tables[vocabulary.table("summary")], key)
                    checks.append(_gallery_check(least, number(stored.iloc[0].to_dict(), "gallery_subjects")))
            rules += [{"system": key[0], "protocol": key[1], "method": method, **check} for check in checks]
    methods = {rule["method"] for rule in rules}
    return {
        "outcome": gravest(rule["outcome"] for rule in rules),
        "policy": policy.name,
        "method": policy.method_for(has_model=DEPLOYED in methods),
        "rules": rules,
    }


def _of_case(rows: pd.DataFrame, key: tuple[str, str]) -> pd.DataFrame:
    return rows[(rows["system"] == key[0]) & (rows["protocol"] == key[1])]


def _blocked_by_notices(notices: Sequence[NoticeRecord], key: tuple[str, str], method: str) -> Iterator[Row]:
    """Make an inconclusive check of each notice that keeps this case from passing."""
    for notice in notices:
        if (notice.system, notice.protocol) in (key, (None, None)) and notice.blocks(method):
            figure = for_json(asdict(Estimate()))
            text = f"Nothing can pass while this stands: {notice.text}"
            yield {
                "rule": notice.code,
                "group": None,
                "limit": None,
                **figure,
                "outcome": INCONCLUSIVE,
                "text": text,
            }


def _point(
    policy: Policy,
    method: str,
    summary: pd.DataFrame,
    groups: pd.DataFrame,
    recounts: pd.DataFrame | None,
    vocabulary: Vocabulary,
) -> _Point:
    """Select a case's rows that the policy judges: those of `method` at the policy's operating point."""
    summary, groups = as_judged(summary, groups)
    target = math.nan if policy.needs_fixed_threshold else policy.fmr or _first_target(summary, method)
    return _Point(
        method=method,
        overall=next(iter(rows_at(summary, method, target)), None),
        groups=rows_at(groups, method, target),
        recounts=rows_at(recounts, method, target),
        vocabulary=vocabulary,
    )


def _first_target(points: pd.DataFrame, method: str) -> float:
    """Return the first target FMR, or NaN if the system or this method comes with a threshold."""
    targets = points["target_fmr"].astype(float)
    given = targets.isna() & points["threshold_given"].eq(True) & points["method"].isin([BASELINE, method])
    return math.nan if given.any() or targets.isna().all() else float(targets.dropna().iloc[0])


def _checks(policy: Policy, point: _Point) -> Iterator[Row]:
    """Yield the result of each limit of the policy. A group under `min_subjects` shows only if it fails."""
    too_small = {row["group"] for row in point.groups if row["too_small"]}
    for rule, limit in policy.limits.items():
        for observed in _observations(policy, rule, point):
            check = _check(rule, limit, observed, point)
            # A group that the user set aside blocks nothing, but a clear failure is never hidden.
            if observed.group not in too_small or check["outcome"] == FAIL:
                yield check


def _gallery_check(least: int, people: float) -> Row:
    """Judge `min_gallery_subjects`. A gallery is counted, and so has no interval."""
    outcome, finding = (
        INCONCLUSIVE,
        "has a size that the input does not show. List it in `samples`, with roles",
    )
    if not math.isnan(people):
        outcome = PASS if people >= least else FAIL
        compared = "at least" if outcome == PASS else "fewer than"
        finding = f"has {people:,.0f} people, {compared} the {least:,} asked for"
    figure = for_json(asdict(Estimate(people)))
    text = f"The gallery {finding}."
    return {
        "rule": "min_gallery_subjects",
        "group": None,
        "limit": least,
        **figure,
        "outcome": outcome,
        "text": text,
    }


def _observations(policy: Policy, rule: str, point: _Point) -> Iterator[_Observation]:
    """Yield the figure that a rule limits or, for a rule on groups, each group's."""
    column, overall = RULES[rule], point.overall
    judged = [row for row in point.groups if not row["too_small"]]
    if overall is None:
        where = "a fixed threshold" if policy.needs_fixed_threshold else "the policy's operating point"
        yield _Observation(obstacle=f"the audit has no result for {point.method} at {where}")
    elif rule == "max_fmr":
        obstacle = None if overall["threshold_given"] else f"the threshold of {point.method} is fitted"
        yield _Observation(Estimate.of(overall, column), obstacle=obstacle)
    elif rule == "max_fnmr":
        yield _Observation(Estimate.of(overall, "tmr").complement())
    elif len(judged) < 2 and (column == "werm" or column.endswith("_relative")):
        yield _Observation(obstacle="there are fewer than two groups")
    elif rule == "max_werm":
        yield _werm(overall, point)
    else:
        if not judged:
            yield _Observation(obstacle="every group has fewer people than min_subjects")
        yield from (_Observation(Estimate.of(row, column), row["group"]) for row in point.groups)


def _werm(overall: Row, point: _Point) -> _Observation:
    """Return the WERM to judge, and name the groups that it leaves out.

    A group that is left out for want of a rate, and not for being too small, keeps it from passing.
    """
    remark, reservation = "", None
    if small := [row["group"] for row in point.groups if row["too_small"]]:
        remark = f"; it leaves out {examples(small)}, under min_subjects"
    unrated = [
        row["group"]
        for row in point.groups
        if math.isnan(number(row, "fmr") + number(row, "fnmr")) and not row["too_small"]
    ]
    if unrated:
        lacking = " or ".join(kind.trials for kind in point.vocabulary.errors.values())
        reservation = f"it leaves out {examples(unrated)}, for want of {lacking}"
    return _Observation(Estimate.of(overall, "werm"), reservation=reservation, remark=remark)


def _check(rule: str, limit: float, observed: _Observation, point: _Point) -> dict[str, Any]:
    """Judge one figure against its limit, and return the verdict's entry, with the outcome and a sentence."""
    outcome, finding = _finding(limit, observed)
    if outcome == PASS and (reservation := observed.reservation or _doubt(rule, limit, observed, point)):
        outcome, finding = INCONCLUSIVE, f"{finding}, but {reservation}"
    name = _figure_name(RULES[rule], point)
    subject = name if observed.group is None else f"For {observed.group}, {name}"
    return {
        "rule": point.vocabulary.column(rule),
        "group": observed.group,
        "limit": limit,
        **for_json(asdict(observed.figure)),
        "outcome": outcome,
        "text": f"{subject[0].upper()}{subject[1:]} {finding}{observed.remark}.",
    }


def _figure_name(column: str, point: _Point) -> str:
    if column == "failure_rate":
        return "the rate of failures to acquire"
    rate = column.removesuffix("_relative")
    name = "WERM" if rate == "werm" else point.vocabulary.errors[rate].rate
    if rate != "fmr" and point.overall and point.overall.get("fnmr_basis") == PEOPLE:
        name += " per person"
    return name if rate == column else f"{name} relative to that of all groups"


def _doubt(rule: str, limit: float, observed: _Observation, point: _Point) -> str | None:
    """Say why a figure that is within its limit cannot pass all the same, or return None."""
    column, overall = RULES[rule], point.overall
    assert overall
    if column != "failure_rate" and not overall["threshold_given"] and overall.get("false_matches") == 0:
        errors = point.vocabulary.errors["fmr"].errors
        return f"with no {errors} at all, the threshold for the target may lie anywhere above the one used"
    if not (recount := breaking_recount(point.recounts, column, observed.group, observed.figure, limit)):
        return None
    words = doubt_words(recount["reason"])
    return (
        f"{words.doubt}. {words.condition} it would be {_shown(recount['value'], limit)}, which may break "
        f"that limit. {words.remedy}"
    )


def _finding(limit: float, observed: _Observation) -> tuple[str, str]:
    """Judge a figure against `limit` by its interval alone, and return the outcome with its explanation."""
    value, low, high = observed.figure.value, observed.figure.low, observed.figure.high
    the_limit = f"the limit of {limit:g}"
    if observed.obstacle or math.isnan(value):
        why = observed.obstacle or "there are too few comparisons or errors to define it"
        return INCONCLUSIVE, f"cannot be judged against {the_limit}: {why}"
    if math.isnan(low) and math.isnan(high):
        return INCONCLUSIVE, f"is {_shown(value, limit)}, with no interval to judge against {the_limit}"
    ends = [_shown(end, limit) if math.isfinite(end) else "unbounded" for end in (low, high)]
    stated = f"is {_shown(value, limit)} (95% interval {ends[0]} to {ends[1]})"
    if low > limit:
        return FAIL, f"{stated}, above {the_limit}"
    if high <= limit and value <= limit:
        return PASS, f"{stated}, within {the_limit}"
    return INCONCLUSIVE, f"{stated}, so it may lie on either side of {the_limit}"


def _shown(value: float, limit: float) -> str:
    """Format a value to three digits, or as many more as keep it on the same side of the limit."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next(text for text in texts if (float(text) > limit) == (value > limit))
