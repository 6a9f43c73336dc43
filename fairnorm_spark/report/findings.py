"""What an audit found, in plain sentences that claim no more than the intervals support."""

import math
from pathlib import PurePosixPath

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.wording import (
    Statement,
    decimal,
    listed,
    percent,
    quoted,
    times,
    visible,
    with_interval,
)
from fairnorm_spark.verdict.doubts import doubt_words


def scope(case: CaseView) -> str:
    """Write the line that names the matcher, the data, the number of people and the attributes grouped by."""
    about, record = case.config.get("about") or {}, case.record
    sources = [entry.source for entry in record.inputs if entry.table in ("embeddings", "scores")]
    files = wording.joined(
        [visible(PurePosixPath(source).name or source) for source in dict.fromkeys(sources)]
    )
    if case.names_system:
        matcher = visible(case.system)
    else:
        matcher = visible(about.get("matcher") or "not named (set about.matcher)")
    people = case.groups["subjects"].sum(min_count=1)
    # Where one person may be in several groups, the sum counts them again.
    is_exact = not (case.noticed("mixed_labels") or record.group_side != "both" or math.isnan(people))
    parts = [
        visible(about.get("data") or files or "its tables"),
        *([wording.people(people)] if is_exact else []),
    ]
    if record.group_by:
        parts.append(f"by {wording.joined([visible(name) for name in record.group_by])}")
    return f"Matcher: {matcher}. Data: {', '.join(parts)}."


def setting(case: CaseView) -> str:
    """Say in a phrase whether the finding is on the deployed model or raw scores, at which threshold."""
    if case.subject == DEPLOYED:
        return f"The system as shipped, at {case.point}"
    if case.target is None:
        return "The system as it is, at its fixed threshold"
    lead = f"The system as it is, set to accept {percent(case.target)} of {case.words['fmr'].trials_in_plain}"
    if not (source := case.threshold_from):
        return lead
    return f"{lead} under the protocol {quoted(source)}; here it accepts {percent(case.overall['fmr'])}"


def headline(case: CaseView) -> str:
    """Say in one sentence whether the groups are served equally, unequally, or the audit cannot tell."""
    if case.finding == "gap":
        return "The groups are served unequally, by more than chance explains."
    if case.finding == "cannot tell":
        return "This audit cannot tell whether the groups are served equally."
    who = "The groups that are large enough to judge" if case.set_aside else "The groups"
    where = ", on the pairs that were compared" if case.overall["genuines_left_out"] > 0 else ""
    if len(case.measured_rates) < len(case.words):
        where += f", as far as {case.words[case.measured_rates[0]].errors} go"
    return f"{who} are served about equally{where}."


def held_back(case: CaseView) -> str | None:
    """Return the code of the notice or recount that turned an `even` finding into `cannot tell`, or None."""
    cause = case.overall["held_back_by"]
    return cause if isinstance(cause, str) else None


def reach(case: CaseView) -> Statement | None:
    """State how many times the overall error rate a group could have, allowing for chance.

    For `cannot tell`, it may instead say why a gap could be hidden. For a clear gap, it says that the gap is
    within the tolerance if that is so, and otherwise the result is None.
    """
    bound = case.overall["possible_gap"]
    if case.finding == "gap":
        if not bound <= case.tolerance or case.judged["failure_gap"].eq(True).any():
            return None
        # A large audit finds gaps that are too small to matter.
        text = f"The gap is within the tolerance: no group has over {times(bound)} times the overall rate."
        return Statement(text, text)
    # A large group makes up much of the overall rate, so the bound on that ratio alone sounds too mild.
    to_rest = case.judged[[f"{rate}_versus_rest_high" for rate in case.measured_rates]].max().max()
    rest = f", or {times(to_rest)} times the other groups'" if math.isfinite(to_rest) else ""
    if case.finding == "even":
        text = f"Allowing for chance, no group has over {times(bound)} times the overall rate{rest}."
        return Statement(f"{text} The tolerance is {case.tolerance:g} times the overall rate.", text)
    errors = "errors" if len(case.measured_rates) != 1 else case.words[case.measured_rates[0]].errors
    if cause := held_back(case):
        doubt = "a warning below stands" if case.noticed(cause) else doubt_words(cause).doubt
        text = f"The groups look even in what was judged, but {doubt}, and that could hide a gap."
    elif case.group_count < 2:
        text = "Everyone is in one group, so there are no groups to compare."
    elif len(case.judged) < 2:
        text = "Fewer than two groups are large enough to judge, so a gap of any size could be hidden."
    elif not case.has_intervals:
        text = "No intervals were computed, so a gap may be chance, and a real one may be hidden."
    elif math.isfinite(bound):
        rest = ", and any multiple of the other groups'" if to_rest == math.inf else rest
        text = f"A group could have {times(bound)} times the overall rate of {errors}{rest}."
    else:
        text = f"There are so few {errors} that a gap of any size could be hidden."
    text = f"That is not a sign of fairness. {text}"
    return Statement(text, text)


def _made_for(case: CaseView) -> float | None:
    """Return the target FMR that the deployed model's threshold was set for.

    Return None if no model is deployed, it records no target, or this task's targets are not FMRs.
    """
    shipped = case.record.deployed
    return shipped.target_fmr if shipped and case.vocabulary.targets_key == "fmr" else None


def drift(case: CaseView) -> str | None:
    """Tell if the FMR at a deployed model's threshold is `above` its target, `within` it or `unsettled`.

    The FMR's interval decides, and is `unsettled` if it spans the target. Return None if the view is not at
    such a threshold, or there is no target or no measured FMR.
    """
    target = _made_for(case)
    if (
        case.subject != DEPLOYED
        or target is None
        or case.target is not None
        or "fmr" not in case.measured_rates
    ):
        return None
    low, high = case.overall["fmr_low"], case.overall["fmr_high"]
    return "above" if low > target else "within" if high <= target else "unsettled"


def promise(case: CaseView) -> Statement | None:
    """Give the FMR at a deployed model's threshold, and say whether it still meets the target it was set for.

    Return None unless the view is of a deployed model at its own threshold, with an FMR measured.
    """
    if case.subject != DEPLOYED or case.target is not None or "fmr" not in case.measured_rates:
        return None
    achieved = f"accepts {with_interval(case.overall, 'fmr', percent)} of {case.words['fmr'].trials_in_plain}"
    state, target = drift(case), _made_for(case)
    if not (state and target):
        why = "The model records no target to hold that against"
        if case.vocabulary.targets_key != "fmr":
            why = f"It was made for pairs, not for {case.vocabulary.trials}"
        text = f"The shipped threshold {achieved}. {why}."
        return Statement(text, text)
    made_for = f"the {percent(target)} that it was made for"
    text = {
        "above": f"The shipped threshold no longer meets {made_for}: it {achieved}.",
        "within": f"The shipped threshold still meets {made_for}: it {achieved}.",
        "unsettled": f"The shipped threshold {achieved}, which may be over or under {made_for}.",
    }[state]
    return Statement(text, text)


def werm(case: CaseView) -> str:
    """Explain WERM, and give its value, its interval and the level that chance alone could reach."""
    row = case.overall
    if math.isnan(row["werm"]):
        return "WERM, the summary figure for gaps, needs two or more groups with some errors of each kind."
    parts = [
        "WERM sums up the gaps in both kinds of error, and is about 1 when all groups fare alike. "
        f"Here{', per person,' if case.is_per_person else ''} it is {with_interval(row, 'werm', decimal)}."
    ]
    if not math.isnan(floor := row["werm_noise_floor"]):
        parts.append(
            f"By chance alone, a fair system would score up to {decimal(floor)} in 95 of 100 such audits: "
            "that is the noise floor. The finding rests on the groups' own rates, not on WERM."
        )
    if error_free := list(case.judged.index[case.judged[list(case.words)].eq(0).any(axis=1)]):
        parts.append(
            f"No errors of one kind were seen for {listed(error_free)}, so the size of WERM depends on the "
            "small constant added to each rate."
        )
    return " ".join(parts)


def per_person(case: CaseView) -> str:
    """Explain that FNMR weighs each person equally, as a few have most pairs, and give the overall rate.

    Return no text if the case's rates are counted over pairs.
    """
    if not case.is_per_person:
        return ""
    words, rate = case.words["fnmr"], with_interval(case.overall, "fnmr_per_person", percent)
    return (
        f"A few people have most of the {words.trials_in_plain} of some group, so a rate over "
        f"{case.vocabulary.trials} mostly describes them. The finding, the advice and the groups' "
        f"{words.rate} here give each person the same weight. Overall, the {words.rate} per person is {rate}."
    )
