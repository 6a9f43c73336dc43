"""What was left out or measured thinly, and so could change a finding."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from fairnorm_spark.errors import counted
from fairnorm_spark.report import findings, searches
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.wording import Statement, joined, listed, people, percent, quoted, visible
from fairnorm_spark.stats.fairness import fairness

FEW_SUBJECTS = 12  # from here up, simulation shows that a group's intervals cover at least 92%
_MIN_SUBJECTS = (FEW_SUBJECTS, 20, 30, 10, 5)  # the values that may be suggested, in order of choice
_INFLATED = 1.1  # WERM over what it is without the tiny groups
_WIDENED = 2  # the same, for the gap that could hide
_REASONS_NAMED = 3


@dataclass(frozen=True)
class TinyGroups:
    """Groups that distort the figures, and the `min_subjects` that would set them aside."""

    names: list[str]
    min_subjects: int
    werm_without: float  # NaN unless they inflate WERM
    prevent_conclusion: bool

    @property
    def inflate_werm(self) -> bool:
        return not math.isnan(self.werm_without)


def tiny_groups(case: CaseView) -> TinyGroups | None:
    """Find groups so small beside the others that they inflate WERM or prevent a conclusion."""
    sizes = case.judged["subjects"].dropna()
    if len(sizes) < 3:
        return None
    # Two groups must remain, well above the value. If it can be, so does each group with a clear gap.
    most = sizes.nlargest(2).iloc[1] / 2
    smallest_with_gap = sizes[sizes.index.isin(findings.with_gap(case))].min()
    values = [value for value in _MIN_SUBJECTS if value <= most]
    values.sort(key=lambda value: value > smallest_with_gap)
    return next(filter(None, (_under(case, value) for value in values)), None)


def _under(case: CaseView, value: int) -> TinyGroups | None:
    sizes = case.judged["subjects"]
    names = list(sizes.index[sizes < value])
    if not names:
        return None
    tiny, rest = case.judged.loc[names], case.judged.drop(names)
    fmr, fnmr = (rest[rate].to_numpy(float) for rate in findings.RATES)
    without = fairness(fmr, fnmr, case.config["alpha"], case.own["epsilon"]).werm
    # A group with enough people and errors that raises WERM may simply be served worse.
    noisy = tiny["subjects"].min() < FEW_SUBJECTS or tiny[list(findings.RATES)].eq(0).any(axis=None)
    inflate = noisy and case.own["werm"] > _INFLATED * without
    bound = _widest(rest)
    decisive = _widest(tiny) > case.tolerance >= bound
    prevent = case.finding == "cannot tell" and (decisive or _widest(tiny) > _WIDENED * bound)
    return TinyGroups(names, value, without if inflate else math.nan, prevent) if inflate or prevent else None


def _widest(groups: pd.DataFrame) -> float:
    return float(groups[["fmr_relative_high", "fnmr_relative_high"]].fillna(math.inf).max().max())


def _genuines_left_out(case: CaseView) -> Iterator[Statement]:
    row = case.own
    if (missing := row["genuines_left_out"]) > 0:
        pairs = counted(int(missing), "same-person pair")
        worst = percent((row["false_non_matches"] + missing) / (row["genuines"] + missing))
        yield Statement(
            f"The audit never compared {pairs} whose two samples are in different groups. If they all "
            f"failed, the false non-match rate would be {worst}, not {percent(1 - row['tmr'])}.",
            f"{pairs} never compared, so the false non-match rate could be {worst}",
        )
    if (across := row["genuines"] - case.groups["genuines"].sum()) > 0:
        pairs = counted(int(across), "same-person pair")
        rate = percent((row["false_non_matches"] - case.groups["false_non_matches"].sum()) / across)
        within = case.groups["genuines"].sum()
        against = f", against {percent(case.groups['false_non_matches'].sum() / within)}" if within else ""
        yield Statement(
            f"No group's rate includes the {pairs} whose two samples are in different groups. Their false "
            f"non-match rate is {rate}{against and f'{against} within groups'}.",
            f"{pairs} across groups, with a false non-match rate of {rate}",
        )


def _rows_left_out(case: CaseView) -> Iterator[Statement]:
    totals: Counter[tuple[str, str]] = Counter()
    for entry in case.record["left_out"]:
        # The cohort only fits the methods, and the pairs across groups have their own sentence.
        if "cohort" not in entry["table"] and "genuine" not in entry["unit"]:
            totals[entry["unit"], entry["reason"]] += entry["count"]
    if not totals:
        return
    named = [f"{counted(n, unit)} ({visible(why)})" for (unit, why), n in totals.most_common(_REASONS_NAMED)]
    if len(totals) > _REASONS_NAMED:
        named.append(f"more for {counted(len(totals) - _REASONS_NAMED, 'other reason')}")
    rejected = case.config["on_invalid"] == "reject" and any("acquire" in why for _, why in totals)
    remark = " Same-person pairs that failed to acquire count as false non-matches." if rejected else ""
    yield Statement(f"The audit left out {joined(named)}.{case.term(remark)}", f"{joined(named)} left out")


def _unjudged_groups(case: CaseView) -> Iterator[Statement]:
    if aside := case.set_aside:
        # Setting a group aside must not bury a rate that stands out even on so few people.
        rows, overall = case.groups.loc[aside], case.own
        high = (rows["fmr_low"] > overall["fmr"]) | (rows["fnmr_low"] > 1 - overall["tmr"])
        remark = (
            f" The rates of {listed(list(rows.index[high]))} look high, so test more of their people."
            if high.any()
            else ""
        )
        least = case.record.get("min_subjects")
        why = f"with fewer than {people(least)}" if least else "with too few people"
        yield Statement(
            f"The finding says nothing about {counted(len(aside), 'group')} {why}, set aside by "
            f"min_subjects: {listed(aside)}.{remark}",
            f"{counted(len(aside), 'group')} set aside as too small",
        )
    if unrated := list(case.judged.index[case.judged[list(findings.RATES)].isna().any(axis=1)]):
        yield Statement(
            f"One kind of error could not be measured for {listed(unrated)}, "
            f"for want of such {case.term('pairs')}.",
            f"{counted(len(unrated), 'group')} with a rate missing",
        )


def _thin_evidence(case: CaseView) -> Iterator[Statement]:
    groups = case.judged
    few = groups["subjects"] < FEW_SUBJECTS
    if names := list(groups.index[few]):
        yield Statement(
            f"The rates of {listed(names)} rest on fewer than {FEW_SUBJECTS} people, so even their "
            "intervals may be too narrow.",
            f"{counted(len(names), 'group')} of under {FEW_SUBJECTS} people",
        )
    if names := list(groups.index[groups["supported"].eq(False) & ~few]):
        yield Statement(
            f"{case.term('False matches')} this rare are not measured well for {listed(names)}: "
            f"there are too few {case.term('comparisons')}, or the errors come from too few people.",
            f"too few {case.term('comparisons')} in {counted(len(names), 'group')}",
        )
    if case.record["independent"] and case.has_intervals:
        yield Statement(
            "The input does not say who is in each pair, so the intervals assume that pairs are independent. "
            "If people appear in several pairs, the finding is less sure than it looks.",
            "no subject ids, so the intervals may be too narrow",
        )


def _other_points(case: CaseView) -> Iterator[Statement]:
    others = [case.at(target) for target in case.summary if target != case.target]
    differing = [one for one in others if case.subject in one.methods and one.finding != case.finding]
    words = {"gap": "there is a clear gap", "even": "the groups are even", "cannot tell": "it is unsettled"}
    if differing:
        text = "; ".join(
            f"at {joined(points)} {reading}"
            for finding, reading in words.items()
            if (points := [one.point for one in differing if one.finding == finding])
        )
        yield Statement(f"The finding depends on the threshold: {text}.", text)


def caveats(case: CaseView) -> list[Statement]:
    """List what could change the finding, the gravest first."""
    kinds = _genuines_left_out, _unjudged_groups, _rows_left_out, _other_points, _thin_evidence
    return [statement for kind in (*kinds, *[searches.caveats] * case.is_search) for statement in kind(case)]


def small_cohorts(case: CaseView) -> str:
    """Warn that a method was fitted on very few people of some groups."""
    small = case.record.get("small_cohorts") or {}
    if not small:
        return ""
    fewest = min(small, key=small.__getitem__)
    if len(small) == 1:
        return f"It was fitted on only {people(small[fewest])} for {quoted(fewest)}."
    return f"It was fitted on few people for {listed(sorted(small, key=small.__getitem__))}."


def biometric_data(cases: Sequence[CaseView]) -> str:
    """Warn that the output folder holds embeddings; return no text if it holds none."""
    methods = dict.fromkeys(
        name for case in cases for name in case.record.get("models_with_embeddings") or []
    )
    if not methods:
        return ""
    return (
        f"Before you share this audit's folder: models/ holds embeddings, which are biometric data (for "
        f"{joined([visible(name) for name in methods])}). --write-models no-embeddings writes none."
    )
