"""What an audit found, in plain sentences that claim no more than the intervals support."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from fairnorm_spark.errors import counted
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import BASELINE, LOWEST_WERM, CaseView, Row
from fairnorm_spark.report.wording import Format, decimal, listed, percent, quoted, visible

Gap = Literal["clear", "borderline", "within noise", "not assessed", "not defined"]

HEADLINES: dict[Gap, str] = {
    "clear": "The groups are served unequally, by more than chance explains.",
    "borderline": "The groups may be served unequally: the evidence is borderline.",
    "within noise": "The overall gap between the groups is within what chance alone could produce.",
    "not assessed": "This audit does not say whether the gap between the groups is more than chance.",
    "not defined": "No overall figure for fairness can be given.",
}

_ERRORS = {
    "fmr": ("false_matches", "False matches (two different people taken for one)"),
    "fnmr": ("false_non_matches", "False non-matches (a person not recognized)"),
}
# Below this, simulation shows that a group's FMR interval can cover less than 90%.
FEW_SUBJECTS = 100
_OUTCOMES = ("fail", "inconclusive", "pass")


def gap(row: Row) -> Gap:
    """Classify the gap: it is clear only if WERM is above the noise floor and its interval above 1."""
    if math.isnan(row["werm"]):
        return "not defined"
    if math.isnan(row["werm_noise_floor"]):
        return "not assessed"
    signs = [row["werm"] > row["werm_noise_floor"], row["werm_low"] > 1]
    if all(signs):
        return "clear"
    one_rate_differs = row["fmr_ratio_low"] > 1 or row["fnmr_ratio_low"] > 1
    return "borderline" if any(signs) or one_rate_differs else "within noise"


def _with_interval(row: Row, column: str, write: Format, unit: str = "") -> str:
    span = wording.interval(row[f"{column}_low"], row[f"{column}_high"], write)
    return f"{write(row[column])}{unit}" + (f" (95% interval {span})" if span else "")


def _overall(case: CaseView) -> str:
    row = case.baseline
    tmr = _with_interval(row, "tmr", lambda share: f"{wording.hundredths(share)}%")
    fixed = f" (scores {row['accept']} {wording.exact(row['threshold'])})" if case.target is None else ""
    return (
        f"At {case.point}{fixed}, with no normalization, the system accepts {percent(row['fmr'])} of "
        f"{counted(row['impostors'], 'pair')} of different people, and {tmr} of "
        f"{counted(row['genuines'], 'pair')} of the same person."
    )


def highest(case: CaseView, rate: str) -> list[str]:
    """List the groups that share the highest baseline rate; none if no group has an error."""
    rates = case.rates[BASELINE][rate]
    return list(rates.index[(rates == rates.max()) & (rates > 0)])


def _worst_group(case: CaseView, rate: str) -> str:
    errors, subject = _ERRORS[rate]
    groups, worst = case.rates[BASELINE], highest(case, rate)
    if not worst:
        return f"{subject} were not seen within any group."
    row, lowest = groups.loc[worst[0]].to_dict(), list(groups.index[groups[rate] == groups[rate].min()])
    if lowest == worst:
        return f"{subject} have the same rate, {percent(row[rate])}, in each group where it can be measured."
    level = percent(row[rate])
    if len(worst) == 1:
        level = f"{_with_interval(row, rate, percent)}, from {counted(int(row[errors]), 'error')}"
    relative = row[f"{rate}_relative"]
    times = f"That is {decimal(relative, 2)} times the rate over all pairs; the" if relative > 0 else "The"
    sentences = [
        f"{subject} are most frequent for {listed(worst)}, at {level}.",
        f"{times} lowest rate is {percent(groups[rate].min())}, for {listed(lowest)}.",
    ]
    # The ratio's bound allows for picking the worst group after looking; the group's interval does not.
    bound = case.baseline[f"{rate}_ratio_low"]
    if bound > 1:
        sentences.append("The groups differ in this rate by more than chance explains.")
    elif not math.isnan(bound):
        sentences.append("The data do not establish that the groups differ in this rate.")
    return " ".join(sentences)


def _werm(case: CaseView) -> str:
    row, reading = case.baseline, gap(case.baseline)
    if reading == "not defined":
        return "WERM needs two or more groups with both kinds of pair, and some errors of each kind."
    figure = (
        "WERM, which sums up both gaps and is about 1 when all groups fare alike, is "
        f"{_with_interval(row, 'werm', decimal)}."
    )
    if reading == "not assessed":
        return f"{figure} No noise floor was computed, so part or all of the gap may be chance."
    floor = (
        f"A perfectly fair system tested on this much data would score up to "
        f"{decimal(row['werm_noise_floor'])} in 95 of 100 audits: that is the noise floor."
    )
    meaning = {
        "clear": "The gap is clear of the noise.",
        "borderline": "WERM is above the floor, but its interval does not rule out 1."
        if row["werm"] > row["werm_noise_floor"]
        else "WERM is not above the floor, although an interval points to a real gap.",
        "within noise": "This does not show that the system is fair: a real gap may be hidden in the noise.",
    }
    return f"{figure} {floor} {meaning[reading]}"


def sentences(case: CaseView) -> list[str]:
    """State the baseline's worst-served groups, whether the gap is clear of the noise, and its accuracy."""
    if case.group_count < 2:
        return [_overall(case), "Everyone is in one group, so there are no groups to compare."]
    return [_worst_group(case, "fmr"), _worst_group(case, "fnmr"), _werm(case), _overall(case)]


def _hidden_gaps(case: CaseView) -> list[str]:
    """Warn of a gap that a large group shows well, but that tiny groups hide by raising the noise floor."""
    if gap(case.baseline) != "within noise":
        return []
    groups, kinds = case.rates[BASELINE], {"fmr": "false match", "fnmr": "false non-match"}
    if not case.rows("cross_group", BASELINE).empty:
        del kinds["fmr"]  # pairs across groups seldom match, which puts every group above the overall FMR
    above = [
        f"the {kind} rate of {listed(names)}"
        for rate, kind in kinds.items()
        if (names := list(groups.index[groups[f"{rate}_relative_low"] > 1]))
    ]
    if not above:
        return []
    return [
        f"Taken one at a time, these are above the rate over all pairs, by their 95% intervals: "
        f"{'; '.join(above)}. Among many groups that can be chance, but it deserves a closer look."
    ]


def cautions(case: CaseView) -> list[str]:
    """List what limits the findings: too few pairs, people or errors, or no subject ids."""
    groups, found = case.rates[BASELINE], _hidden_gaps(case)
    if unsupported := list(groups.index[groups["supported"].eq(False)]):
        found.append(
            f"So low an FMR is not measured well for {listed(unsupported)}: there are too few comparisons, "
            "or the false matches come from too few people. More people would help."
        )
    if few := list(groups.index[groups["subjects"] < FEW_SUBJECTS]):
        found.append(
            f"The error rates of {listed(few)} rest on fewer than {FEW_SUBJECTS} people, "
            "so their intervals may be too narrow."
        )
    error_free = list(groups.index[(groups["fmr"] == 0) | (groups["fnmr"] == 0)])
    if error_free and not math.isnan(case.baseline["werm"]):
        found.append(
            f"No errors of one kind were seen for {listed(error_free)}, so the size of WERM depends on the "
            "small constant added to each rate. Rely on the groups' own rates."
        )
    if case.record["independent"] and not math.isnan(case.baseline["tmr_low"]):
        found.append(
            "The input does not say who is in each pair, so the intervals assume that pairs are independent. "
            "If people appear in several pairs, the intervals are too narrow and the noise floor too low."
        )
    return found


def change(case: CaseView, method: str) -> str:
    """Describe what a method does to fairness and accuracy on the test set."""
    row, parts = case.methods[method], []
    if not math.isnan(row["werm"] - case.baseline["werm"]):
        before, after = decimal(case.baseline["werm"]), decimal(row["werm"])
        parts.append(f"On the test set, {visible(method)} takes WERM from {before} to {after}.")
        low, high = row["werm_difference_low"], row["werm_difference_high"]
        if span := wording.interval(low, high, wording.signed):
            reading = "gain is" if high < 0 else "loss is" if low > 0 else "change is not"
            parts.append(f"That {reading} clear of the noise (95% interval of the change {span}).")
    if not math.isnan(row["tmr_difference"]):
        cost = _with_interval(row, "tmr_difference", wording.points, " percentage points")
        parts.append(f"The share of same-person pairs accepted (TMR) changes by {cost}.")
    return " ".join(parts)


def effect(case: CaseView) -> str:
    """Say which method is shown as "after", why, and what it changes."""
    if case.after is None:
        return "No normalization method was run."
    method, why = case.after
    parts = [f'"After" is {visible(method)} ({why}).', change(case, method)]
    if why == LOWEST_WERM and len(case.methods) > 2:
        parts.append("A method picked on the data that it is judged on tends to look better than it is.")
    return " ".join(parts)


def advice_headline(advice: Row) -> str:
    if advice["method"]:
        return f"Use {visible(advice['method'])}."
    # With no method assessed, nothing speaks for or against normalizing.
    return "Do not normalize." if advice["candidates"] else "None could be made."


def advice_reasons(advice: Row) -> str:
    return visible(advice["text"]).removeprefix(advice_headline(advice)).strip()


def verdict_sentence(verdict: Row) -> str:
    policy = f"the policy {quoted(verdict['policy'])}" if verdict["policy"] else "the policy"
    method = "no normalization" if verdict["method"] == BASELINE else visible(verdict["method"])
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


def across_cases(cases: Sequence[CaseView]) -> str:
    """Sum up many cases in one paragraph, for the head of a page."""
    readings = Counter(gap(case.baseline) for case in cases)
    counts = ", ".join(f"{reading} in {readings[reading]:,}" for reading in HEADLINES if readings[reading])
    return (
        f"This audit covers {len(cases):,} combinations of a system and a protocol (a way to choose pairs "
        f"and group people). The gap between the groups is {counts}. A clear gap is more than chance "
        "explains; one within noise does not show that a system is fair. FMR is how often two different "
        "people are taken for one, FNMR how often a person is not recognized, and WERM sums up the gaps in "
        "both: about 1 is equal. The findings for each, and their cautions, follow in detail."
    )
