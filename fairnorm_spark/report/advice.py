"""What to do about a finding: the next steps, what a method would change, and the policy's verdict."""

import math
from collections.abc import Iterator

from fairnorm_spark.config.policy import BASELINE, DEPLOYED
from fairnorm_spark.errors import counted
from fairnorm_spark.methods.base import SampleMethod
from fairnorm_spark.methods.registry import METHODS
from fairnorm_spark.report import caveats, findings, wording
from fairnorm_spark.report.cases import CaseView, Row
from fairnorm_spark.report.harm import harm
from fairnorm_spark.report.tasks import prose_of
from fairnorm_spark.report.wording import (
    NAMES_LISTED,
    Statement,
    decimal,
    joined,
    listed,
    percent,
    quoted,
    visible,
    with_interval,
)
from fairnorm_spark.report.worst_served import clearly_worse, with_gap
from fairnorm_spark.verdict.distortions import TinyGroups
from fairnorm_spark.verdict.doubts import doubt_words
from fairnorm_spark.verdict.effects import RateChange, effect_of

_OUTCOMES = ("fail", "inconclusive", "pass")


def _brief(text: str) -> Statement:
    """Make a statement whose full and short forms are the same text."""
    return Statement(text, text)


def next_steps(case: CaseView) -> list[Statement]:
    """List the report's advice on what to do about a case's finding, the most pressing first.

    It may be to reset a deployed threshold, rerun with other settings, test more people, adopt a method or
    look for the cause of a gap, or it may say that no correction is needed.
    """
    steps, overall = [], case.overall
    if findings.drift(case) == "above":
        steps.append(_brief("Set the shipped threshold anew, on current data."))
    if across := overall["genuines_left_out"] > 0 or overall["genuines"] > case.groups["genuines"].sum():
        steps.append(
            _brief("Run again with group_side: probe, so that same-person pairs across groups are judged.")
        )
    if case.tiny_groups:
        steps.append(_set_aside(case, case.tiny_groups))
    if case.finding == "gap":
        steps += [*prose_of(case).steps_for_a_gap(case), *_close_the_gap(case)]
    elif case.finding == "cannot tell":
        steps += [] if across and findings.held_back(case) else [_settle(case)]
    elif not across:
        text = "The groups that were judged need no correction."
        steps.append(Statement(f"{text} Audit again when the system or its users change.", text))
    if case.finding != "gap" and case.subject == BASELINE and (method := case.recommended):
        steps.append(_adopt(case, method))
    return steps


def _set_aside(case: CaseView, tiny: TinyGroups) -> Statement:
    """Advise a rerun with a `min_subjects` that leaves out tiny groups, and say how they distort results."""
    effects = ["stand in the way of a conclusion"] if tiny.prevent_conclusion else []
    if tiny.inflate_werm:
        without, werm = decimal(tiny.werm_without, 2), decimal(case.overall["werm"], 2)
        effects.append(f"inflate WERM, the summary figure for gaps, from {without} to {werm}")
    short = f"Run again with min_subjects: {tiny.min_subjects}, to judge the larger groups alone."
    text = f"{short} Groups of fewer people ({listed(tiny.names)}) {joined(effects)}."
    if hidden := [group for group in with_gap(case) if group in tiny.names]:
        text += f" That run will not show the gap of {listed(hidden)}, which stands."
    return Statement(text, short if tiny.prevent_conclusion else "")


def _settle(case: CaseView) -> Statement:
    """Advise the step that would turn a `cannot tell` into a finding, such as testing more people."""
    needed = case.judged["subjects_needed"]
    needed = needed[needed > 0].sort_values(ascending=False, kind="stable")
    if caveats.obstacles(case):
        return _brief("Mend what the warning names, and audit again.")
    if cause := findings.held_back(case):
        return _brief(f"{doubt_words(cause).remedy}.")
    if case.group_count < 2:
        return _brief("Run again with --group-by and an attribute that has two or more values.")
    if len(case.judged) < 2:
        return _brief("Test more people in the groups that were set aside, or lower min_subjects.")
    if not case.has_intervals:
        return _brief("Run again with intervals: true.")
    if needed.empty:
        return _brief(prose_of(case).how_many_more())
    total = f"Test about {wording.about(needed.sum())} more {'person' if needed.sum() == 1 else 'people'}"
    if len(needed) == 1:
        return _brief(f"{total} in {quoted(needed.index[0])}, to settle it.")
    shares = [f"{wording.about(more)} in {quoted(group)}" for group, more in needed[:NAMES_LISTED].items()]
    if len(rest := needed[NAMES_LISTED:]):
        shares.append(f"{wording.about(rest.sum())} in {counted(len(rest), 'other group')}")
    return Statement(f"{total}, to settle it: {joined(shares)}.", f"{total}, to settle it.")


def _close_the_gap(case: CaseView) -> Iterator[Statement]:
    """Yield the advice for a clear gap: mend capture, refit the model, adopt a method or seek the cause.

    Capture is named if a group fails to acquire more often, and refitting if the finding is about a deployed
    model. The cause is to be sought if there is no recommended method to adopt.
    """
    if failing := clearly_worse(case, "failure"):
        yield _brief(
            f"Find out why capture fails for {listed(failing)}: no adjustment of scores can mend that."
        )
        if not any(clearly_worse(case, rate) for rate in case.words):
            return
    method = case.recommended
    if case.subject == DEPLOYED:
        text = "Fit the model again on a current cohort, and audit the new one."
        does = harm(case, DEPLOYED)
        yield Statement(f"{text} Beside no normalization, this one {does}." if does else text, text)
        if method and not case.methods[method]["werm"] < case.overall["werm"]:
            method = None
    if method:
        yield _adopt(case, method)
        return
    worst = with_gap(case)
    whom = listed(worst) if worst else "the worst-served group"
    cause = f"check the labels and the quality of the samples of {whom}"
    if case.subject == BASELINE and (step := _no_method(case)):
        yield step
    yield Statement(f"Look for the cause: {cause}.", f"{wording.capitalized(cause)}.")


def in_plain(method: str) -> str:
    """Describe in plain words how a method adjusts scores, and whether it needs group labels or embeddings.

    The phrase follows "it", as in "rescales each group's scores, so the service must know each person's
    group".
    """
    found = METHODS.get(method)
    if not isinstance(found, SampleMethod):
        return "rescales each group's scores, so the service must know each person's group"
    if any(profile.kind == "group" for profile in found.profiles):
        return "adjusts each sample's scores by others of its group, so it needs embeddings and labels"
    return "adjusts each sample's scores by reference samples, so it needs embeddings, but no labels"


def _adopt(case: CaseView, method: str) -> Statement:
    """Advise adopting a method, and say which group gains most, which loses most, and what gaps are left."""
    after = case.rows("groups", method).set_index("group").drop(case.set_aside)
    effect, row = effect_of(case.judged, after, case.measured_rates), case.methods[method]

    def moved(change: RateChange) -> str:
        return f"{case.words[change.rate].errors} go from {percent(change.before)} to {percent(change.after)}"

    def gaps(changes: list[RateChange]) -> str:
        first = changes[0]
        size = (
            f" ({wording.times(first.versus_rest)} times the others')" if first.versus_rest < math.inf else ""
        )
        others = sum(change.versus_rest > case.tolerance for change in changes[1:])
        more = f", and {counted(others, 'other gap')}" if others else ""
        return f"in {case.words[first.rate].errors} for {quoted(first.group)}{size}{more}"

    parts = [
        f"Adjust the scores with the method {visible(method)}, chosen on other people. It {in_plain(method)}."
    ]
    if effect.gain:
        parts.append(f"{quoted(effect.gain.group)} gains most: {moved(effect.gain)}.")
    parts.append(
        f"{quoted(effect.cost.group)} pays most: {moved(effect.cost)}." if effect.cost else "No group pays."
    )
    if effect.new_gaps:
        parts.append(f"It opens a new gap, {gaps(effect.new_gaps)}.")
    if effect.remaining_gaps:
        parts.append(f"A gap remains {gaps(effect.remaining_gaps)}.")
    if row["finding"] != "gap":
        even = row["finding"] == "even"
        parts.append("The groups are then served about equally." if even else "No clear gap is left.")
    short, more = " ".join(parts), []
    if effect.gain and case.has_werm:  # a method lowers one of a group's rates by raising the other
        other, group = ("fnmr" if effect.gain.rate == "fmr" else "fmr"), effect.gain.group
        old, new = percent(case.judged.at[group, other]), percent(after.at[group, other])
        more.append(f"For {quoted(group)}, {case.words[other].errors} go from {old} to {new}.")
    if not math.isnan(row["tmr"]):
        old, new = percent(1 - case.overall["tmr"]), percent(1 - row["tmr"])
        more.append(f"Overall, {case.words['fnmr'].errors} go from {old} to {new}.")
    if row["finding"] == "cannot tell":
        more.append("The audit cannot tell whether a smaller gap remains.")
    if folder := case.record.models.get(method):
        more.append(f"Its model is in {visible(folder)}.")
    elif case.config.get("write_models") == "no-embeddings" and case.noticed("models_withheld"):
        more.append("Its model holds embeddings, and so is saved only with write_models: all.")
    return Statement(" ".join(filter(None, [short, *more, caveats.small_cohorts(case)])), short)


def _no_method(case: CaseView) -> Statement | None:
    """Explain why no normalization is recommended for a gap, and what to try in order to find one.

    Return None if only one kind of error was measured, so that there is no WERM to choose by.
    """
    if not case.has_werm:
        return None
    if case.config.get("systems", {}).get(case.system, {}).get("score_cutoff") is not None:
        return _brief(
            "To find a repair, have the matcher report all its scores: an adjustment is fitted on them."
        )
    if not case.advice:
        return _brief(prose_of(case).how_to_find_a_method(case))
    if not case.advice["candidates"]:
        short = "To find a repair, give the audit more people on whom to choose a score adjustment."
        return Statement(f"{short} {recommendation(case.advice)}", short)
    short = "Do not adjust the scores: no method that was tried narrows the gap clearly and without harm."
    if method := case.advice["method"]:
        does = harm(case, method) or "has no model to ship"
        return Statement(f"{short} The cohort speaks for {visible(method)}, but it {does}.", short)
    return Statement(f"{short} A larger cohort, or --methods best, may find one.", short)


def recommendation(entry: Row) -> str:
    """Return the text of one of the manifest's recommendations, in the form that quotes no ids.

    In an older format `text` could quote ids, so `text_without_ids` is used if the entry has it.
    """
    return visible(entry.get("text_without_ids", entry["text"]))


def change(case: CaseView, method: str) -> str:
    """Describe in sentences how a method changes WERM and TMR from the baseline's, with intervals."""
    row, parts = case.methods[method], []
    if not math.isnan(row["werm"] - case.baseline["werm"]):
        before, after = decimal(case.baseline["werm"]), decimal(row["werm"])
        parts.append(
            f"On the test set, {visible(method)} takes {case.label('werm')} from {before} to {after}."
        )
        low, high = row["werm_difference_low"], row["werm_difference_high"]
        if span := wording.interval(low, high, wording.signed):
            reading = "gain is" if high < 0 else "loss is" if low > 0 else "change is not"
            parts.append(f"That {reading} clear of the noise (95% interval of the change {span}).")
    if not math.isnan(row["tmr_difference"]):
        cost = with_interval(row, "tmr_difference", wording.points, " percentage points")
        accepted = f"{case.words['fnmr'].trials_in_plain} accepted ({case.label('tmr')})"
        parts.append(f"The share of {accepted} changes by {cost}.")
    return " ".join(parts)


def effect(case: CaseView) -> str:
    """Say which method the report shows as "after" and what it changes, or why none is shown."""
    if case.after is None:
        if not case.fitted:
            return "No normalization method was run."
        if case.advice:
            return "No method is put forward, for the reason that the recommendation below gives."
        return (
            "No method is put forward, since the one that looks best on the test set may owe that to chance. "
            + prose_of(case).how_to_find_a_method(case)
        )
    method, why = case.after
    parts = [f'"After" is {visible(method)} ({why}).']
    if method == DEPLOYED and (shipped := case.record.deployed):
        parts.append(f"It is the method {visible(shipped.method)}, from {visible(shipped.source)}.")
    parts.append(change(case, method))
    if does := harm(case, method):
        parts.append(f"Beside no normalization, it does harm: it {does}.")
    return " ".join(parts)


def verdict_sentence(verdict: Row) -> str:
    """Say whether the results meet the policy, and how many checks failed, were unsure or passed."""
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
    """List a verdict's checks: the failed ones, then the inconclusive, then those that passed."""
    return sorted(verdict["rules"], key=lambda rule: _OUTCOMES.index(rule["outcome"]))
