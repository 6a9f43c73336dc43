"""What was left out or measured thinly, and so could change a finding."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from fairnorm_spark import omissions
from fairnorm_spark.errors import counted
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.tasks import prose_of
from fairnorm_spark.report.wording import Statement, joined, listed, people, percent, quoted, visible
from fairnorm_spark.verdict.distortions import FEW_SUBJECTS

_REASONS_NAMED = 3
_MANY_UNLABELLED = 0.1  # from this share on, the first screen gives it
_FAILURES = {omissions.FAILURE.code, omissions.FAILURE_IN_TEMPLATE.code, omissions.FAILURE_IN_SEARCH.code}


WRONG_LABELS = "Wrong labels mix the groups, and so make a gap look smaller than it is."
_FROM_A_MODEL = re.compile(r"(?i)model|classif|predict|infer|estimat|automat|network|machine|algorithm")


def _labels_from_a_model(case: CaseView) -> Iterator[Statement]:
    """Yield a caveat if the text of `about.labels` suggests that a model inferred the labels."""
    if _FROM_A_MODEL.search((case.config.get("about") or {}).get("labels") or ""):
        yield Statement(
            f"If a model had a part in the labels, some are wrong. {WRONG_LABELS}",
            "any model's wrong labels hide part of a gap",
        )


def obstacles(case: CaseView) -> list[Statement]:
    """Return the distinct texts of the case's notices that block an `even` finding and a policy's pass."""
    texts = [visible(notice.text) for notice in case.notices if notice.blocks(case.subject)]
    return [Statement(text, text) for text in dict.fromkeys(texts)]


def _unlabelled(case: CaseView) -> Iterator[Statement]:
    """Yield a caveat if more than a tenth of the data have no label."""
    if (share := case.record.unlabelled_share) > _MANY_UNLABELLED:
        short = f"{share:.0%} of the data have no label"
        yield Statement(f"{short}, and are in no group. The finding says nothing about those people.", short)


def _genuines_left_out(case: CaseView) -> Iterator[Statement]:
    """Yield caveats on genuine pairs across groups, which were not compared or are in no group's rate."""
    row, fnmr = case.over_pairs.overall, case.words["fnmr"].rate_in_full
    if (missing := row["genuines_left_out"]) > 0:
        pairs = counted(int(missing), "same-person pair")
        worst = percent((row["false_non_matches"] + missing) / (row["genuines"] + missing))
        yield Statement(
            f"The audit never compared {pairs} whose two samples are in different groups. If they all "
            f"failed, the {fnmr} would be {worst}, not {percent(1 - row['tmr'])}.",
            f"{pairs} never compared, so the {fnmr} could be {worst}",
        )
    if (across := row["genuines"] - case.groups["genuines"].sum()) > 0:
        pairs = counted(int(across), "same-person pair")
        rate = percent((row["false_non_matches"] - case.groups["false_non_matches"].sum()) / across)
        within = case.groups["genuines"].sum()
        against = f", against {percent(case.groups['false_non_matches'].sum() / within)}" if within else ""
        yield Statement(
            f"No group's rate includes the {pairs} whose two samples are in different groups. Their "
            f"{fnmr} is {rate}{against and f'{against} within groups'}.",
            f"{pairs} across groups, with a {fnmr} of {rate}",
        )


def _rows_left_out(case: CaseView) -> Iterator[Statement]:
    """Yield a caveat that counts the test set's rows that were left out, by their commonest reasons."""
    totals: Counter[tuple[str, str]] = Counter()
    # The cohort only fits the methods, and the pairs across groups have their own sentence.
    entries = [e for e in case.record.left_out if not e.of_cohort and e.code != omissions.ACROSS_GROUPS.code]
    for entry in entries:
        totals[entry.unit, entry.reason] += entry.count
    if not totals:
        return
    named = [f"{counted(n, unit)} ({visible(why)})" for (unit, why), n in totals.most_common(_REASONS_NAMED)]
    if len(totals) > _REASONS_NAMED:
        named.append(f"more for {counted(len(totals) - _REASONS_NAMED, 'other reason')}")
    text, codes, words = (
        f"The audit left out {joined(named)}.",
        {entry.code for entry in entries},
        case.words["fnmr"],
    )
    if case.config["on_invalid"] == "reject" and codes & _FAILURES:
        text += f" {words.trials_in_plain.capitalize()} that failed to acquire count as {words.errors}."
    # Failures and missing labels have their own place on the first screen, and a split changes no finding.
    is_told = codes <= {*_FAILURES, omissions.NO_LABEL.code, omissions.SPLIT.code, omissions.EXCLUDED.code}
    yield Statement(text, "" if is_told else f"{joined(named)} left out")


def _unjudged_groups(case: CaseView) -> Iterator[Statement]:
    """Yield caveats on groups set aside as too small, and on error rates that could not be measured."""
    if aside := case.set_aside:
        # Setting a group aside must not bury a rate that stands out even on so few people.
        rows, overall = case.groups.loc[aside], case.overall
        high = (rows["fmr_low"] > overall["fmr"]) | (rows["fnmr_low"] > 1 - overall["tmr"])
        remark = (
            f" The rates of {listed(list(rows.index[high]))} look high, so test more of their people."
            if high.any()
            else ""
        )
        least = case.record.min_subjects
        why = f"with fewer than {people(least)}" if least else "with too few people"
        yield Statement(
            f"The finding says nothing about {counted(len(aside), 'group')} {why}, set aside by "
            f"min_subjects: {listed(aside)}.{remark}",
            f"{counted(len(aside), 'group')} set aside as too small",
        )
    if unrated := list(case.judged.index[case.judged[case.measured_rates].isna().any(axis=1)]):
        yield Statement(
            f"One kind of error could not be measured for {listed(unrated)}, "
            f"for want of such {case.vocabulary.trials}.",
            f"{counted(len(unrated), 'group')} with a rate missing",
        )
    for rate in (rate for rate in case.words if rate not in case.measured_rates):
        words = case.words[rate]
        text = f"There are no {words.trials_in_plain}, so the audit says nothing about {words.errors}."
        yield Statement(text, f"{words.errors} were not measured")


def _thin_evidence(case: CaseView) -> Iterator[Statement]:
    """Yield caveats on groups with too few people or trials, and on intervals that lack subject ids."""
    groups = case.judged
    few = groups["subjects"] < FEW_SUBJECTS
    if names := list(groups.index[few]):
        yield Statement(
            f"The rates of {listed(names)} rest on fewer than {FEW_SUBJECTS} people, so even their "
            "intervals may be too narrow.",
            f"{counted(len(names), 'group')} of under {FEW_SUBJECTS} people",
        )
    if "fmr" in case.measured_rates and (names := list(groups.index[groups["supported"].eq(False) & ~few])):
        yield Statement(
            f"{case.words['fmr'].errors.capitalize()} this rare are not measured well for {listed(names)}: "
            f"there are too few {case.vocabulary.trials}, or the errors come from too few people.",
            f"too few {case.vocabulary.trials} in {counted(len(names), 'group')}",
        )
    if case.record.independent and case.has_intervals:
        yield Statement(
            "The input does not say who is in each pair, so the intervals assume that pairs are independent. "
            "If people appear in several pairs, the finding is less sure than it looks.",
            "no subject ids, so the intervals may be too narrow",
        )


def _other_points(case: CaseView) -> Iterator[Statement]:
    """Yield a caveat if the finding is different at another operating point."""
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
    """List the caveats on a case's finding, the gravest first.

    They cover pairs, rows and groups left out, missing or inferred labels, other findings at other operating
    points, thin evidence, and whatever the task adds.
    """
    kinds = (
        _genuines_left_out,
        _unlabelled,
        _labels_from_a_model,
        _unjudged_groups,
        _rows_left_out,
        _other_points,
        _thin_evidence,
    )
    return [statement for kind in (*kinds, prose_of(case).caveats) for statement in kind(case)]


def small_cohorts(case: CaseView) -> str:
    """Write a sentence that names the groups with few people in the cohort, or no text if there are none.

    It begins "It was fitted on", to follow a sentence about a method.
    """
    small = case.record.small_cohorts
    if not small:
        return ""
    fewest = min(small, key=small.__getitem__)
    if len(small) == 1:
        return f"It was fitted on only {people(small[fewest])} for {quoted(fewest)}."
    return f"It was fitted on few people for {listed(sorted(small, key=small.__getitem__))}."


def biometric_data(cases: Sequence[CaseView]) -> str:
    """Write a warning that names the saved models that hold embeddings, or no text if none does."""
    methods = dict.fromkeys(name for case in cases for name in case.record.models_with_embeddings)
    if not methods:
        return ""
    return (
        f"Before you share this audit's folder: models/ holds embeddings, which are biometric data (for "
        f"{joined([visible(name) for name in methods])}). Only write_models: all writes those."
    )
