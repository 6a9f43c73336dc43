"""Sentences that name the worst-served group, and compare it with the best served and with all the others."""

import math

from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView, Row
from fairnorm_spark.report.wording import Statement, listed, percent, quoted, times


def worst_served(case: CaseView) -> list[Statement]:
    """Write the report's statements on which group is served worst in FMR, FNMR and failures to acquire.

    Statements with a clear gap come first. The error rates get one only if several groups are judged, and
    failures only if there are any.
    """
    found = {rate: _of_rate(case, rate) for rate in case.measured_rates if len(case.judged) > 1}
    if case.overall["failures"] > 0:
        found["failure"] = _of_failures(case)
    return [found[kind] for kind in sorted(found, key=lambda kind: not clearly_worse(case, kind))]


def clearly_worse(case: CaseView, kind: str) -> list[str]:
    """List the groups whose rate is above the other groups' beyond the noise, highest rate first.

    `kind` is `fmr`, `fnmr`, or `failure` for failures to acquire. Groups too small to judge are left out.
    """
    rows = case.judged[case.judged[f"{kind}_gap"].eq(True)]
    rate = "failure_rate" if kind == "failure" else kind
    return list(rows.sort_values(rate, ascending=False, kind="stable").index)


def with_gap(case: CaseView) -> list[str]:
    """List, once each, the groups whose FMR, FNMR or failure rate is above the others' beyond the noise."""
    return list(
        dict.fromkeys(group for kind in (*case.words, "failure") for group in clearly_worse(case, kind))
    )


def _named(case: CaseView, group: str) -> str:
    """Quote a group's name, with its number of people if that is known."""
    people = case.judged.at[group, "subjects"]
    return quoted(group) + ("" if math.isnan(people) else f" ({wording.people(people)})")


def _span(row: Row, column: str) -> str:
    """Write ` (95% interval A to B)` for the ratio in `column`, or no text if it has no interval."""
    span = wording.interval(row[f"{column}_low"], row[f"{column}_high"], times)
    return f" (95% interval {span})" if span else ""


def _the_others(case: CaseView, group: str) -> str:
    """Word whom `group` is compared with: "for the other groups", or "for NAME" if there is just one."""
    return (
        f"for {quoted(case.judged.index.drop(group)[0])}" if len(case.judged) == 2 else "for the other groups"
    )


def _times_as_frequent(case: CaseView, group: str, rate: str, ratio: str, others: str) -> str:
    """Write "N times as frequent for GROUP as `others`", with the interval and both rates.

    `rate` and `ratio` name columns of the group's row.
    """
    row: Row = case.judged.loc[group].to_dict()
    return (
        f"{times(row[ratio])} times as frequent for {_named(case, group)} as {others}{_span(row, ratio)}: "
        f"{percent(row[rate])} against {percent(row[rate] / row[ratio])}"
    )


def _beside_the_rest(case: CaseView, group: str, rate: str) -> str:
    """Word a group's error rate as a multiple of the other groups' rate, to follow "False matches are".

    If that ratio is missing, the overall rate stands in for the others'. If the others have no errors, the
    words give the group's rate "against none".
    """
    row: Row = case.judged.loc[group].to_dict()
    column, others = f"{rate}_versus_rest", _the_others(case, group)
    if math.isnan(row[column]):
        column, others = f"{rate}_relative", f"over all {case.vocabulary.trials}"
    if 0 < row[column] < math.inf:
        return _times_as_frequent(case, group, rate, column, others)
    bound = _span(row, column).replace("interval", "interval of the ratio:")
    return f"at {percent(row[rate])} for {_named(case, group)}, against none {others}{bound}"


def _best_served(case: CaseView, worst: str, rate: str) -> str:
    """Name the best-served group: the one, other than `worst`, whose error rate has the lowest upper bound.

    A small group may have the lowest rate by chance, so the rate itself is used only if it has no interval. A
    group with a higher rate than `worst` is named only if there is no other.
    """
    others = case.judged.drop(worst).dropna(subset=rate)
    lower = others[others[rate] <= case.judged.at[worst, rate]]
    lower = lower if len(lower) else others
    return str(lower[f"{rate}_high"].fillna(lower[rate]).idxmin())


def _beside_the_best(case: CaseView, worst: str, rate: str) -> str | None:
    """Word the `worst` group's error rate as a multiple of the best-served group's, with both rates.

    The words follow "False matches are". Return None unless those two groups have the highest and the lowest
    rate, and the ratio is finite.
    """
    rates, best, column = case.judged[rate], _best_served(case, worst, rate), f"{rate}_worst_over_best"
    if (rates[worst], rates[best]) != (rates.max(), rates.min()) or not math.isfinite(case.overall[column]):
        return None
    return (
        f"{times(case.overall[column])} times as frequent for {_named(case, worst)} as for the best served, "
        f"{quoted(best)}{_span(case.overall, column)}: {percent(rates[worst])} against {percent(rates[best])}"
    )


def _of_rate(case: CaseView, rate: str) -> Statement:
    """Say which group is served worst in `fmr` or `fnmr`, by how much, and whether that may be chance."""
    words, rates = case.words[rate], case.judged[rate]
    subject = f"{words.errors.capitalize()} ({words.meaning})"
    clear, top = clearly_worse(case, rate), list(rates.index[(rates == rates.max()) & (rates > 0)])
    if not rates.count():
        return Statement(f"{subject} could not be measured within any group.")
    if not top:
        return Statement(f"{subject} were not seen within any group.")
    if rates.count() == 1:
        return Statement(f"{subject} could be measured only for {listed(top)}: {percent(rates.max())}.")
    if len(top) == rates.count():
        return Statement(f"{subject} have the same rate, {percent(rates.max())}, wherever it is measured.")
    worst = (clear or top)[0]
    # Format 1 did not test each group, so its gap is shown by the worst group's ratio alone.
    untested = case.judged[f"{rate}_gap"].isna().all()
    is_clear = bool(clear) or (untested and case.finding == "gap" and case.overall[f"{rate}_ratio_low"] > 1)

    short = full = f"{subject} are {_beside_the_rest(case, worst, rate)}."
    if rates.count() > 2 and (contrast := _beside_the_best(case, worst, rate)):
        short = f"{subject} are {contrast}."
        full = f"{short} They are {_beside_the_rest(case, worst, rate)}."
    elif rates.count() > 2:
        best = _best_served(case, worst, rate)
        allowing = "" if rates[best] == rates.min() else " once chance is allowed for"
        short = full = f"{short} The best served{allowing}, {quoted(best)}, has {percent(rates[best])}."
    if clear[1:]:
        others = [f"{quoted(group)} ({percent(rates[group])})" for group in clear[1:3]]
        others += [f"{len(clear) - 3:,} more"] if len(clear) > 3 else []
        also = f" They are also clearly more frequent for {wording.joined(others)}."
        short, full = short + also, full + also
    if clear and worst not in top:
        higher = f" The rate of {_named(case, top[0])} is higher still, but may be chance."
        short, full = short + higher, full + higher
    if is_clear:
        return Statement(full, short)

    if top[1:]:
        full += f" The rate is as high for {listed(top[1:])}."
    if case.judged.at[worst, f"{rate}_versus_rest_low"] > 1:
        full += " As the highest of several rates, this may be chance, but it deserves a closer look."
    else:
        full += " This difference may be chance."
    lowest, highest = (f"{percent(rates[group])} for {quoted(group)}" for group in (rates.idxmin(), worst))
    return Statement(full, f"{subject} range from {lowest} to {highest}, which may be chance.")


def _of_failures(case: CaseView) -> Statement:
    """Say which group has the highest rate of failures to acquire, and whether that may be chance."""
    subject = "Failures to acquire (no usable face or score)"
    if not (clear := clearly_worse(case, "failure")):
        rates = case.groups["failure_rate"]
        short = f"{subject} are at {percent(case.overall['failure_rate'])}"
        if len(rates) < 2:
            return Statement(f"{short}.", f"{short}.")
        highest = f"{short}, and at most {percent(rates.max())}, for {quoted(rates.idxmax())}."
        return Statement(f"{highest} That difference may be chance.", highest)
    worst, others = clear[0], _the_others(case, clear[0])
    if math.isfinite(case.judged.at[worst, "failure_versus_rest"]):
        contrast = _times_as_frequent(case, worst, "failure_rate", "failure_versus_rest", others)
        text = f"{subject} are {contrast}."
    else:
        rate = percent(case.judged.at[worst, "failure_rate"])
        text = f"{subject} are at {rate} for {_named(case, worst)}, against none {others}."
    if clear[1:]:
        text += f" They are also clearly more frequent for {listed(clear[1:])}."
    return Statement(text, text)
