"""What to do about a finding: the next steps, what a method would change, and the policy's verdict."""

import math
from collections.abc import Iterator

from fairnorm_spark.errors import counted
from fairnorm_spark.report import caveats, findings, searches, wording
from fairnorm_spark.report.cases import BASELINE, DEPLOYED, LOWEST_WERM, RECOMMENDED, CaseView, Row
from fairnorm_spark.report.wording import (
    NAMES_LISTED,
    Statement,
    decimal,
    joined,
    listed,
    people,
    percent,
    quoted,
    visible,
    with_interval,
)

_OUTCOMES = ("fail", "inconclusive", "pass")
_NORMALIZING = "Normalizing adjusts the scores so that one threshold suits all groups."


def next_steps(case: CaseView) -> list[Statement]:
    """List what to do about the finding, the most pressing first."""
    steps = []
    if findings.drift(case) == "above":
        text = "Set the shipped threshold anew, on current data."
        steps.append(Statement(text, text))
    if incomplete := case.own["genuines_left_out"] > 0:
        text = "Run again with cross_group: true, which compares the same-person pairs that were left out."
        steps.append(Statement(text, text))
    tiny = caveats.tiny_groups(case)
    if tiny:
        steps.append(_set_aside(case, tiny))
    if case.finding == "gap":
        steps += searches.share_of_gallery(case) if case.is_search else ()
        steps += _close_the_gap(case, werm_misleads=bool(tiny and tiny.inflate_werm))
    elif case.finding == "cannot tell":
        steps.append(_settle(case))
    elif not incomplete:
        text = "The groups that were judged need no correction."
        steps.append(Statement(f"{text} Audit again when the system or its users change.", text))
    if case.finding != "gap" and case.subject == BASELINE and (method := case.recommended):
        steps.append(_adopt(case, method))
    return steps


def _set_aside(case: CaseView, tiny: caveats.TinyGroups) -> Statement:
    effects = ["stand in the way of a conclusion"] if tiny.prevent_conclusion else []
    if tiny.inflate_werm:
        without, werm = decimal(tiny.werm_without, 2), decimal(case.own["werm"], 2)
        effects.append(f"inflate WERM, the summary figure for gaps, from {without} to {werm}")
    short = f"Run again with min_subjects: {tiny.min_subjects}, to judge the larger groups alone."
    text = f"{short} Groups of fewer people ({listed(tiny.names)}) {joined(effects)}."
    if hidden := [group for group in findings.with_gap(case) if group in tiny.names]:
        text += f" That run will not show the gap of {listed(hidden)}, which stands."
    return Statement(text, short)


def _rounded_up(number: float) -> int:
    """Round an estimate up to two significant digits."""
    step = 10 ** max(len(str(int(number))) - 2, 0)
    return int(math.ceil(number / step) * step)


def _settle(case: CaseView) -> Statement:
    needed = case.judged["subjects_needed"]
    needed = needed[needed > 0].sort_values(ascending=False, kind="stable").map(_rounded_up)
    if case.group_count < 2:
        text = "Run again with --group-by and an attribute that has two or more values."
    elif len(case.judged) < 2:
        text = "Test more people in the groups that were set aside, or lower min_subjects."
    elif not case.has_intervals:
        text = "Run again with intervals: true."
    elif needed.empty and case.is_search:
        text = "Search with more people."
    elif needed.empty:
        text = "Test more people. To learn how many, run fairnorm plan with this audit's folder as --pilot."
    else:
        total = f"{'Search with' if case.is_search else 'Test'} about {people(needed.sum(), 'more')}"
        if len(needed) == 1:
            return Statement(f"{total} in {quoted(needed.index[0])}, to settle it.", f"{total}.")
        shares = [f"{wording.count(n)} in {quoted(group)}" for group, n in needed[:NAMES_LISTED].items()]
        if len(rest := needed[NAMES_LISTED:]):
            shares.append(f"{wording.count(rest.sum())} in {counted(len(rest), 'other group')}")
        return Statement(f"{total}, to settle it: {joined(shares)}.", f"{total}.")
    return Statement(text, text)


def _close_the_gap(case: CaseView, werm_misleads: bool) -> Iterator[Statement]:
    method = case.recommended or (None if werm_misleads else case.best_harmless)
    if case.subject == DEPLOYED:
        text = "Fit the model again on a current cohort, and audit the new one."
        harm = case.harms.get(DEPLOYED)
        yield Statement(f"{text} Beside no normalization, this one {harm}." if harm else text, text)
        if method and not case.methods[method]["werm"] < case.own["werm"]:
            method = None
    if method:
        yield _adopt(case, method)
        return
    if werm_misleads and case.fitted:
        yield Statement(
            "Decide on normalizing (adjusting) the scores only after that run: the small groups also "
            "distort the comparison of methods."
        )
    elif case.subject == BASELINE:
        yield _no_method(case)
    worst = findings.with_gap(case)
    whom = listed(worst) if worst else "the worst-served group"
    yield Statement(f"Look for the cause: check the labels and the quality of the samples of {whom}.")


def _adopt(case: CaseView, method: str) -> Statement:
    name = visible(method)
    if method == case.recommended:
        if harm := case.harms.get(method):
            short = f"Do not adopt the normalization {name} yet."
            return Statement(f"{short} The cohort speaks for it, but on the test set it {harm}.", short)
        short, basis = (
            f"Normalize the scores with {name}.",
            f"{name} was chosen by cross-validation on other people.",
        )
    else:
        short = f"Try normalizing the scores with {name}."
        confirm = "more data" if case.recommendations or case.is_search else "--recommend"
        clear = case.methods[method]["werm_difference_high"] < 0
        doubt = "" if clear else ", and its gain may be chance"
        basis = f"{name} was picked on these same {case.term('pairs')}{doubt}, "
        basis += f"so confirm it with {confirm}."
    parts = [short, _NORMALIZING, _outcome(case, method), basis, caveats.small_cohorts(case)]
    return Statement(" ".join(filter(None, parts)), short)


def _outcome(case: CaseView, method: str) -> str:
    """Say in plain words what a method does for the worst-served group, and what it costs."""
    row, after, effects = case.methods[method], case.rows("groups", method).set_index("group"), []
    # Both of a group's rates, since a method lowers one by raising the other.
    for group in dict.fromkeys(g for rate in findings.RATES for g in findings.clearly_worse(case, rate)[:1]):
        changes = [
            case.term(f"{errors} from {percent(case.groups.at[group, rate])} ")
            + f"to {percent(after.at[group, rate])}"
            for rate, errors in findings.ERRORS.items()
        ]
        effects.append(f"For {quoted(group)}, it takes {joined(changes)}.")
    if not math.isnan(row["tmr"]):
        old, new = percent(1 - case.own["tmr"]), percent(1 - row["tmr"])
        effects.append(case.term(f"Overall, false non-matches go from {old} to {new}."))
    remains = "The audit cannot tell whether a gap remains."
    if row["finding"] == "gap":
        ratios = [after.loc[after[f"{rate}_gap"].eq(True), f"{rate}_versus_rest"] for rate in findings.RATES]
        largest = max((ratio for some in ratios for ratio in some), default=math.inf)
        size = f", of {wording.times(largest)} times the other groups' rate" if largest < math.inf else ""
        remains = f"A gap remains{size}."
    elif row["finding"] == "even":
        remains = "The groups are then served about equally."
    return " ".join([*effects, remains])


def _no_method(case: CaseView) -> Statement:
    if not case.fitted:
        short = "Test whether normalizing narrows the gap."
        how = "It needs methods to try, and a cohort of other people to fit them on, as from --split 0.5."
        return Statement(f"{short} {_NORMALIZING} {how}", short)
    short = "Do not normalize the scores."
    return Statement(f"{short} {_NORMALIZING} But {_why_none(case)}.", short)


def _why_none(case: CaseView) -> str:
    """Say why no method is put forward, as a clause."""
    if case.advised_against:
        return "no method clearly narrowed the gap at an acceptable cost in cross-validation"
    lower = [method for method in case.fitted if case.methods[method]["werm"] < case.baseline["werm"]]
    if not lower:
        return "no method that was tried narrows the gap"
    best = min(lower, key=lambda method: case.methods[method]["werm"])
    return (
        f"each method that narrows the gap does harm: {visible(best)}, which narrows it most, "
        f"{case.harms[best]}"
    )


def change(case: CaseView, method: str) -> str:
    """Describe what a method does to WERM and TMR on the test set."""
    row, parts = case.methods[method], []
    if not math.isnan(row["werm"] - case.baseline["werm"]):
        before, after = decimal(case.baseline["werm"]), decimal(row["werm"])
        parts.append(f"On the test set, {visible(method)} takes WERM from {before} to {after}.")
        low, high = row["werm_difference_low"], row["werm_difference_high"]
        if span := wording.interval(low, high, wording.signed):
            reading = "gain is" if high < 0 else "loss is" if low > 0 else "change is not"
            parts.append(f"That {reading} clear of the noise (95% interval of the change {span}).")
    if not math.isnan(row["tmr_difference"]):
        cost = with_interval(row, "tmr_difference", wording.points, " percentage points")
        parts.append(case.term(f"The share of same-person pairs accepted (TMR) changes by {cost}."))
    return " ".join(parts)


def effect(case: CaseView) -> str:
    """Say which method is shown as "after" and what it changes, or why there is none."""
    if case.after is None:
        if not case.fitted:
            return "No normalization method was run."
        return f"No method is put forward, as {_why_none(case)}."
    method, why = case.after
    parts = [f'"After" is {visible(method)} ({why}).']
    if method == DEPLOYED and (shipped := case.record.get("deployed")):
        parts.append(f"It is the method {visible(shipped['method'])}, from {visible(shipped['source'])}.")
    parts.append(change(case, method))
    if why not in (LOWEST_WERM, RECOMMENDED) and (harm := case.harms.get(method)):
        parts.append(f"Beside no normalization, it does harm: it {harm}.")
    return " ".join(parts)


def verdict_sentence(verdict: Row) -> str:
    policy = f"the policy {quoted(verdict['policy'])}" if verdict["policy"] else "the policy"
    methods = {BASELINE: "no normalization", DEPLOYED: "the shipped model"}
    method = methods.get(verdict["method"], visible(verdict["method"]))
    finding = {
        "pass": "the results meet",
        "fail": "the results do not meet",
        "inconclusive": "the data cannot settle whether the results meet",
    }
    outcomes = [rule["outcome"] for rule in verdict["rules"]]
    failed, unsure, passed = (outcomes.count(outcome) for outcome in _OUTCOMES)
    return (
        f"With {method}, {finding[verdict['outcome']]} {policy}. Of {counted(len(outcomes), 'check')}: "
        f"{failed:,} failed, {unsure:,} inconclusive, {passed:,} passed."
    )


def failures_first(verdict: Row) -> list[Row]:
    return sorted(verdict["rules"], key=lambda rule: _OUTCOMES.index(rule["outcome"]))
