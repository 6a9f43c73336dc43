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
    """The figure, overall or of one group, that a policy's limit is checked against, or why there is none.

    It may also carry a reason why the figure cannot pass, and a remark for the verdict's sentence.
    """

    figure: Estimate = field(default_factory=Estimate)
    group: str | None = None
    obstacle: str | None = None  # why the rule cannot be judged
    reservation: str | None = None  # why it may fail, and cannot pass
    remark: str = ""


def judge(
    policy: Policy, tables: Mapping[str, pd.DataFrame], notices: Sequence[NoticeRecord] = ()
) -> dict[str, Any]:
    """Check every case against the policy's limits, and return the verdict as a dict for the manifest.

    It has the overall `outcome`, the `policy`'s name, the `method` judged, and an entry in `rules` for each
    check. A notice that blocks a pass counts as inconclusive. A fail outranks an inconclusive, and that a
    pass.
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
    """Yield an `inconclusive` entry of the verdict for each notice that keeps `method` from passing.

    Only the notices of the case `key`, a (system, protocol), and those of the whole audit count.
    """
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
    """Choose the operating point for a policy that names none, from a case's rows of `summary`.

    It is NaN, meaning the fixed threshold, if the baseline or `method` has one or there is no target.
    Otherwise it is the first target FMR.
    """
    targets = points["target_fmr"].astype(float)
    given = targets.isna() & points["threshold_given"].eq(True) & points["method"].isin([BASELINE, method])
    return math.nan if given.any() or targets.isna().all() else float(targets.dropna().iloc[0])


def _checks(policy: Policy, point: _Point) -> Iterator[Row]:
    """Yield a verdict's entry for each limit of the policy, or for each group if the limit is on groups.

    A group with fewer people than `min_subjects` gets an entry only if it fails.
    """
    too_small = {row["group"] for row in point.groups if row["too_small"]}
    for rule, limit in policy.limits.items():
        for observed in _observations(policy, rule, point):
            check = _check(rule, limit, observed, point)
            # A group that the user set aside blocks nothing, but a clear failure is never hidden.
            if observed.group not in too_small or check["outcome"] == FAIL:
                yield check


def _gallery_check(least: int, people: float) -> Row:
    """Return the verdict's entry for `min_gallery_subjects`: whether the gallery has at least `least` people.

    `people` is an exact count, with no interval. If it is NaN, the outcome is inconclusive.
    """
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
    """Yield the figure that a policy's `rule` is checked against: one overall, or one for each group.

    Where the rule cannot be judged, as with fewer than two groups, the item holds the reason as its
    `obstacle`.
    """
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
    """Return a case's WERM and its interval for a policy to judge, with words on any groups left out of it.

    Groups under `min_subjects` get only a remark. A group that is left out for want of an FMR or FNMR gives a
    reservation, which keeps WERM from passing.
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
    """Judge one figure against its limit, and return the verdict's entry, with the outcome and a sentence.

    The figure's 95% interval decides. A pass becomes inconclusive if something casts doubt on the figure,
    such as a recount of doubtful pairs that may break the limit.
    """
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
    """Say why a figure that is within its limit still cannot pass, or return None if it can.

    Either the threshold was fitted with no false match to place it, or a recount with doubtful pairs counted
    against the figure may break the limit.
    """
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
    """Judge a figure against an upper `limit` by its 95% interval, and return `(outcome, explanation)`.

    It passes if the whole interval is within the limit, and fails if all of it is above. Anything else, or a
    missing figure or interval, is inconclusive.
    """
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
    """Format a value to three significant digits, or more if rounding would move it across `limit`."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next(text for text in texts if (float(text) > limit) == (value > limit))
