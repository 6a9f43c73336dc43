"""What an audit found, in plain sentences that claim no more than the intervals support."""

import math

from fairnorm_spark.errors import counted
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import DEPLOYED, CaseView, Row
from fairnorm_spark.report.wording import Statement, decimal, listed, percent, quoted, times, with_interval

RATES = ("fmr", "fnmr")
ERRORS = {"fmr": "false matches", "fnmr": "false non-matches"}
_MEANINGS = {"fmr": "two different people taken for one", "fnmr": "a person not recognized"}


def setting(case: CaseView) -> str:
    """Say which system the finding is about, and where its threshold comes from."""
    if case.subject == DEPLOYED:
        return f"The system as shipped, at {case.point}"
    if case.target is None:
        return "The system as it is, at its fixed threshold"
    lead = case.term(
        f"The system as it is, set to accept {percent(case.target)} of pairs of different people"
    )
    if not (source := case.threshold_from):
        return lead
    return f"{lead} under the protocol {quoted(source)}; here it accepts {percent(case.own['fmr'])}"


def headline(case: CaseView) -> str:
    if case.finding == "gap":
        return "The groups are served unequally, by more than chance explains."
    if case.finding == "cannot tell":
        return "This audit cannot tell whether the groups are served equally."
    who = "The groups that are large enough to judge" if case.set_aside else "The groups"
    where = ", on the pairs that were compared" if case.own["genuines_left_out"] > 0 else ""
    return f"{who} are served about equally{where}."


def reach(case: CaseView) -> Statement | None:
    """Say how large a gap the data rule out, or leave open."""
    bound = case.own["possible_gap"]
    if case.finding == "gap":
        # A large audit finds gaps that are too small to matter.
        text = (
            f"The gap is within the tolerance: no group has over {times(bound)} times the overall error rate."
        )
        return Statement(text, text) if bound <= case.tolerance else None
    # A large group makes up much of the overall rate, so the bound on that ratio alone sounds too mild.
    to_rest = case.judged[[f"{rate}_versus_rest_high" for rate in RATES]].max().max()
    rest = f", or {times(to_rest)} times the other groups'" if math.isfinite(to_rest) else ""
    if case.finding == "even":
        text = f"Allowing for chance, no group has over {times(bound)} times the overall error rate{rest}."
        return Statement(f"{text} The tolerance is {case.tolerance:g} times the overall rate.", text)
    if case.group_count < 2:
        text = "Everyone is in one group, so there are no groups to compare."
    elif len(case.judged) < 2:
        text = "Fewer than two groups are large enough to judge, so a gap of any size could be hidden."
    elif not case.has_intervals:
        text = "No intervals were computed, so a gap may be chance, and a real one may be hidden."
    elif math.isfinite(bound):
        rest = ", and any multiple of the other groups'" if to_rest == math.inf else rest
        text = f"Unnoticed here, a group could have {times(bound)} times the overall error rate{rest}."
    else:
        text = "There are so few errors that a gap of any size could be hidden."
    return Statement(f"That is not a sign of fairness. {text}", text)


def drift(case: CaseView) -> str | None:
    """Tell whether a shipped threshold's FMR is `above` its target, `within` it, or `unsettled`."""
    target = (case.record.get("deployed") or {}).get("target_fmr")
    if case.is_search or case.subject != DEPLOYED or target is None or case.target is not None:
        return None
    low, high = case.own["fmr_low"], case.own["fmr_high"]
    return "above" if low > target else "within" if high <= target else "unsettled"


def promise(case: CaseView) -> Statement | None:
    """Say whether a shipped model still meets the FMR that its threshold was made for."""
    if case.subject != DEPLOYED or case.target is not None:
        return None
    achieved = case.term(f"accepts {with_interval(case.own, 'fmr', percent)} of pairs of different people")
    if not (state := drift(case)):
        why = (
            "It was made for a pair, not for a search"
            if case.is_search
            else "The model records no target to hold that against"
        )
        text = f"The shipped threshold {achieved}. {why}."
        return Statement(text, text)
    made_for = f"the {percent(case.record['deployed']['target_fmr'])} that it was made for"
    text = {
        "above": f"The shipped threshold no longer meets {made_for}: it {achieved}.",
        "within": f"The shipped threshold still meets {made_for}: it {achieved}.",
        "unsettled": f"The shipped threshold {achieved}, which may be over or under {made_for}.",
    }[state]
    return Statement(text, text)


def clearly_worse(case: CaseView, rate: str) -> list[str]:
    """List the groups whose rate is above the others' beyond the noise, the highest first."""
    rows = case.judged[case.judged[f"{rate}_gap"].eq(True)]
    return list(rows.sort_values(rate, ascending=False, kind="stable").index)


def with_gap(case: CaseView) -> list[str]:
    """List the groups that are clearly served worse in either rate."""
    return list(dict.fromkeys(group for rate in RATES for group in clearly_worse(case, rate)))


def highest(case: CaseView, rate: str) -> list[str]:
    """List the judged groups that share the highest rate; none if no group has an error."""
    rates = case.judged[rate]
    return list(rates.index[(rates == rates.max()) & (rates > 0)])


def _named(case: CaseView, group: str) -> str:
    people = case.judged.at[group, "subjects"]
    return quoted(group) + ("" if math.isnan(people) else f" ({wording.people(people)})")


def _contrast(case: CaseView, group: str, rate: str) -> str:
    """Say how frequent a group's errors are beside the others', to follow "False matches are"."""
    row: Row = case.judged.loc[group].to_dict()
    column, others = f"{rate}_versus_rest", "for the other groups"
    if math.isnan(row[column]):
        column, others = f"{rate}_relative", case.term("over all pairs")
    elif len(case.judged) == 2:
        others = f"for {quoted(case.judged.index.drop(group)[0])}"
    own, ratio = row[rate], row[column]
    span = wording.interval(row[f"{column}_low"], row[f"{column}_high"], times)
    if not 0 < ratio < math.inf:
        bound = f" (95% interval of the ratio: {span})" if span else ""
        return f"at {percent(own)} for {_named(case, group)}, against none {others}{bound}"
    return (
        f"{times(ratio)} times as frequent for {_named(case, group)} as {others}"
        f"{f' (95% interval {span})' if span else ''}: {percent(own)} against {percent(own / ratio)}"
    )


def _worst_group(case: CaseView, rate: str) -> Statement:
    errors = case.term(ERRORS[rate]).capitalize()
    subject = f"{errors} ({case.term(_MEANINGS[rate])})"
    clear, top, rates = clearly_worse(case, rate), highest(case, rate), case.judged[rate]
    if not rates.count():
        return Statement(f"{subject} could not be measured within any group.")
    if not top:
        return Statement(f"{subject} were not seen within any group.")
    if rates.count() == 1:
        return Statement(f"{subject} could be measured only for {listed(top)}: {percent(rates.max())}.")
    if len(top) == rates.count():
        return Statement(f"{subject} have the same rate, {percent(rates.max())}, wherever it is measured.")
    worst = (clear or top)[0]
    contrast, remarks = _contrast(case, worst, rate), []
    if clear[1:]:
        remarks.append(f"They are also clearly more frequent for {listed(clear[1:])}.")
    if clear and worst not in top:
        remarks.append(f"The rate of {_named(case, top[0])} is higher still, but may be chance.")
    if not clear and top[1:]:
        remarks.append(f"The rate is as high for {listed(top[1:])}.")
    # Format 1 did not test each group, so its gap is shown by the worst group's ratio alone.
    untested = case.judged[f"{rate}_gap"].isna().all()
    shown = bool(clear) or (untested and case.finding == "gap" and case.own[f"{rate}_ratio_low"] > 1)
    if not shown:
        suspect = case.judged.at[worst, f"{rate}_versus_rest_low"] > 1
        remarks.append(
            "As the highest of several rates, this may be chance, but it deserves a closer look."
            if suspect
            else "This difference may be chance."
        )
    short = f"{errors} are {contrast}{'' if shown else ', which may be chance'}."
    brief = shown or case.finding == "cannot tell"
    return Statement(" ".join([f"{subject} are {contrast}.", *remarks]), short if brief else "")


def worst_served(case: CaseView) -> list[Statement]:
    """Name the worst-served group for each kind of error, the kind with a clear gap first."""
    if len(case.judged) < 2:
        return []
    return [
        _worst_group(case, rate) for rate in sorted(RATES, key=lambda rate: not clearly_worse(case, rate))
    ]


def _overall(case: CaseView) -> str:
    row = case.own
    tmr = with_interval(row, "tmr", lambda share: f"{wording.hundredths(share)}%")
    fixed = f" (scores {row['accept']} {wording.exact(row['threshold'])})" if case.target is None else ""
    how = "as shipped" if case.subject == DEPLOYED else "with no normalization"
    if case.is_search:
        found = (
            f"It finds the person in {tmr} of the {wording.count(row['genuines'])} searches for those who are"
        )
        return (
            f"At {case.point}{fixed}, {how}, the system names someone in {percent(row['fmr'])} of the "
            f"{wording.count(row['impostors'])} searches for people who are not enrolled (the FPIR). "
            + (f"{found} (the TPIR)." if row["genuines"] else "No search was for a person who is.")
        )
    return (
        f"At {case.point}{fixed}, {how}, the system accepts {percent(row['fmr'])} of "
        f"{counted(row['impostors'], 'pair')} of different people (the FMR), and {tmr} of "
        f"{counted(row['genuines'], 'pair')} of the same person (the TMR)."
    )


def _werm(case: CaseView) -> str:
    row = case.own
    if math.isnan(row["werm"]):
        return "WERM, the summary figure for gaps, needs two or more groups with some errors of each kind."
    parts = [
        "WERM sums up the gaps in both kinds of error, and is about 1 when all groups fare alike. "
        f"Here it is {with_interval(row, 'werm', decimal)}."
    ]
    if not math.isnan(floor := row["werm_noise_floor"]):
        parts.append(
            f"By chance alone, a fair system would score up to {decimal(floor)} in 95 of 100 such audits: "
            "that is the noise floor. The finding rests on the groups' own rates, not on WERM."
        )
    if error_free := list(case.judged.index[case.judged[list(RATES)].eq(0).any(axis=1)]):
        parts.append(
            f"No errors of one kind were seen for {listed(error_free)}, so the size of WERM depends on the "
            "small constant added to each rate."
        )
    return " ".join(parts)


def background(case: CaseView) -> list[str]:
    """Give the figures behind the finding: the overall rates, WERM, and which pairs a group has."""
    sentences = [_overall(case), *([_werm(case)] if case.group_count > 1 else [])]
    if (side := case.record.get("group_side", "both")) != "both":
        sentences.append(f"A pair belongs to the group of its {side} sample, whatever the other sample's.")
    return sentences
