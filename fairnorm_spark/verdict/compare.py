"""What changed between two audits by more than chance."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.results.basis import PEOPLE, as_judged
from fairnorm_spark.results.records import CaseRecord
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.storing import of_task
from fairnorm_spark.results.tables.buckets import bucket_rates
from fairnorm_spark.stats.inference.estimates import Estimate, Row, bonferroni_factor, number
from fairnorm_spark.stats.inference.paired import clear_change, mostly_same_people, share_in_common
from fairnorm_spark.stats.inference.rates import Z
from fairnorm_spark.verdict.outcomes import EXIT_STATUS, FAIL, INCONCLUSIVE, PASS
from fairnorm_spark.vocabulary import VERIFICATION, VOCABULARIES, Vocabulary

_Case = tuple[str, str]  # a system and a protocol
_LEAST_IN_COMMON = 0.5  # the share of their people from which two audits are paired
_CHANGES = {1: "worse", 0: "none", -1: "better"}


class _Key(NamedTuple):
    """The system, protocol, method, operating point, group and task that identify a row of figures."""

    system: str
    protocol: str
    method: str
    target_fmr: float | None  # None at a fixed threshold
    group: str | None  # None for all pairs
    vocabulary: Vocabulary

    @classmethod
    def of(cls, row: Row) -> "_Key":
        target, group = number(row, "target_fmr"), row.get("group")
        return cls(
            system=row["system"],
            protocol=row["protocol"],
            method=row["method"],
            target_fmr=None if math.isnan(target) else target,
            group=None if pd.isna(group) else group,
            vocabulary=row["vocabulary"],
        )

    @property
    def case(self) -> _Case:
        return self.system, self.protocol


class _Run:
    """One of the two audits being compared, with its rows of `summary`, `groups` and `buckets` at hand.

    The rows of every task are read once, under verification's column names.
    """

    def __init__(self, result: AuditResult) -> None:
        self.result = result
        self._cases: list[tuple[_Case, Vocabulary, pd.DataFrame, pd.DataFrame]] = []
        for vocabulary in VOCABULARIES.values():
            if result.table(vocabulary.table("summary")).empty:
                continue
            summary, groups = (of_task(result.tables, table, vocabulary) for table in ("summary", "groups"))
            for case, overall in summary.groupby(["system", "protocol"], sort=False):
                by_group = groups[(groups["system"] == case[0]) & (groups["protocol"] == case[1])]
                self._cases.append((case, vocabulary, overall, by_group))
        self.summary = self.rows("summary")
        tasks = {case: vocabulary for case, vocabulary, _, _ in self._cases}
        self.buckets = {
            _Key.of(row | {"vocabulary": tasks[row["system"], row["protocol"]]}): row
            for row in result.table("buckets").to_dict("records")
        }

    def rows(self, name: str, per_person: Collection[_Case] = ()) -> list[Row]:
        """List the rows of the table `summary` or `groups` for all cases, each with its task's `vocabulary`.

        In the cases listed in `per_person`, the FNMR that weighs people equally replaces the FNMR over pairs.
        """
        rows: list[Row] = []
        for case, vocabulary, overall, by_group in self._cases:
            if case in per_person:
                overall, by_group = as_judged(overall.assign(fnmr_basis=PEOPLE), by_group)
            chosen = overall if name == "summary" else by_group
            rows += [row | {"vocabulary": vocabulary} for row in chosen.to_dict("records")]
        return rows


def _per_person_cases(old: _Run, new: _Run) -> set[_Case]:
    """Find the cases to compare by the FNMR per person: either audit is judged by it, and both have it."""
    rows = [*old.summary, *new.summary]
    dominated = {_Key.of(row).case for row in rows if row["fnmr_basis"] == PEOPLE}
    return dominated - {_Key.of(row).case for row in rows if math.isnan(row["fnmr_per_person"])}


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of comparing two audits: a table of old and new figures, notes, and an overall outcome.

    Each row of `figures` has a `change`: worse, better, none or unknown.
    """

    figures: pd.DataFrame
    notes: list[str]
    outcome: str  # pass, fail or inconclusive

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome]

    @property
    def changes(self) -> pd.DataFrame:
        """The rows of `figures` that got significantly worse or better between the two audits."""
        return self.figures[self.figures["change"].isin(["worse", "better"])].reset_index(drop=True)


def compare(old: AuditResult, new: AuditResult) -> Comparison:
    """Judge whether each error rate and WERM got worse or better between two audits, and give an outcome.

    Chance alone flags any figure in at most one run of twenty. The outcome is a fail if a figure is worse or
    the verdict newly fails, and else inconclusive if a figure is gone or cannot be judged.
    """
    runs = _Run(old), _Run(new)
    per_person = _per_person_cases(*runs)
    before, after = (_figures(run, per_person) for run in runs)
    pairs = [
        (key, name, figure, after[key][name])
        for key in before
        if key in after
        for name, figure in before[key].items()
        if not math.isnan(figure.value) and name in after[key]
        if name != "failure_rate" or figure.value or after[key][name].value
    ]
    if not pairs:
        raise InputError(
            "The two audits have no figure in common for any system, protocol, method and operating point.\n"
            f"The old one has {_contents(runs[0])}.\nThe new one has {_contents(runs[1])}.\n"
            "Give what should be compared the same names and target FMR in both."
        )
    settings = [result.manifest.get("config", {}) for result in (old, new)]
    redefined = [name for name in ("alpha", "epsilon") if settings[0].get(name) != settings[1].get(name)]
    if _differing(old, new, lambda case: case.min_subjects):
        redefined.append("min_subjects")
    ruled_apart = _differing(old, new, lambda case: case.of_task.get("rank"))
    ruled_apart |= _differing(old, new, lambda case: case.of_task.get("non_mated_searches"))
    galleries = _differing(old, new, lambda case: case.of_task.get("gallery_subjects"))
    widen = bonferroni_factor(len(pairs))
    rows, paired = [], _paired_changes(*runs, Z * widen)
    for key, name, was, now in pairs:
        is_per_person = name == "fnmr" and key.case in per_person
        change = _change(was, now, widen)
        if key.case in ruled_apart or (name == "werm" and redefined):
            change = "unknown"
        elif change == "none" and not is_per_person:  # the buckets hold the rates over pairs
            change = paired.get((key, name), change)
        figure = key.vocabulary.column(name) + ("_per_person" if is_per_person else "")
        point = {"target_fmr": None, key.vocabulary.column("target_fmr"): key.target_fmr}
        judged = {"figure": figure, "old": was.value, "new": now.value, "change": change}
        rows.append(dict(zip(_Key._fields[:-1], key, strict=False)) | point | judged)
    figures = pd.DataFrame(rows)
    figures = figures.astype({column: float for column in figures if column.startswith("target_")})
    vanished, appeared = _only_in(before, after), _only_in(after, before)
    notes = [
        *(f"Only in the old run: {what}." for what in vanished),
        *(f"Only in the new run: {what}." for what in appeared),
        *(f"The runs set {name} differently, so their WERMs cannot be compared." for name in redefined),
        *(
            f"The runs set rank or non_mated differently under {protocol!r}, "
            "so its figures cannot be compared."
            for _, protocol in ruled_apart
        ),
        *(
            f"The gallery of system {system!r}, protocol {protocol!r} went from {was:,} to {now:,} "
            "people, which alone moves the rates."
            for (system, protocol), (was, now) in galleries.items()
        ),
        *_pairing_notes(*runs, {key.case for key, _ in paired}),
        *_caveats(*runs),
    ]
    changes = set(figures["change"])
    if "worse" in changes or (new.verdict == FAIL and old.verdict != FAIL):
        return Comparison(figures, notes, FAIL)
    return Comparison(figures, notes, INCONCLUSIVE if vanished or "unknown" in changes else PASS)


def _figures(run: _Run, per_person: Collection[_Case]) -> dict[_Key, dict[str, Estimate]]:
    """Collect the figures to compare from one audit, as {row's key: {figure's name: value and interval}}.

    An overall row has `fnmr`, `werm` unless its case is `per_person`, and `fmr` at a fixed threshold. A
    group's row has `fmr`, `fnmr` and, for the baseline, `failure_rate`. For all of them, higher is worse.
    """
    found, has_failures = {}, any(row["failures"] > 0 for row in run.summary)
    for row in run.rows("summary", per_person):
        key = _Key.of(row)
        # A fitted threshold holds the overall FMR on its target.
        found[key] = {"fmr": Estimate.of(row, "fmr")} if row["threshold_given"] and not key.target_fmr else {}
        found[key]["fnmr"] = Estimate.of(row, "tmr").complement()
        if key.case not in per_person:
            found[key]["werm"] = Estimate.of(row, "werm")
    for row in run.rows("groups", per_person):
        key, fnmr = _Key.of(row), Estimate.of(row, "fnmr")
        if "fmr" not in found[key._replace(group=None)]:
            fnmr = _with_threshold_noise(fnmr, found[key._replace(group=None)]["fnmr"])
        found[key] = {"fmr": Estimate.of(row, "fmr"), "fnmr": fnmr}
        if key.method == BASELINE and not math.isnan(row["failure_rate"]):
            found[key]["failure_rate"] = _failure_rate(row, has_failures)
    return found


def _failure_rate(row: Row, was_counted: bool) -> Estimate:
    """Read a group's rate of failures to acquire, with its interval, from its row.

    `was_counted` is false if the whole audit had no such failure, and so stored no interval. The rate is then
    0, with an upper bound of 3 / the group's people, by the rule of three.
    """
    if was_counted or not row["subjects"] > 0:
        return Estimate.of(row, "failure_rate")
    return Estimate(0.0, 0.0, min(3 / row["subjects"], 1))


def _differing(
    old: AuditResult, new: AuditResult, fact: Callable[[CaseRecord], Any]
) -> dict[_Case, tuple[Any, Any]]:
    """Map each (system, protocol) whose `fact` differs between two audits to its old and its new value.

    `fact` reads one value from a case's record. A case is skipped if either value is None.
    """
    was, now = ({(case.system, case.protocol): fact(case) for case in result.cases} for result in (old, new))
    values = {case: (value, now.get(case)) for case, value in was.items()}
    return {case: both for case, both in values.items() if None not in both and both[0] != both[1]}


def _shares_in_common(old: _Run, new: _Run) -> dict[_Case, float]:
    """Estimate the share of people that the runs have in common, in each case where both counted them."""
    shares = {
        key.case: share_in_common(new.buckets[key]["people"], row["people"])
        for key, row in old.buckets.items()
        if key in new.buckets and np.ndim(row["people"]) and np.ndim(new.buckets[key]["people"])
    }
    return {case: share for case, share in shares.items() if not math.isnan(share)}


def _cases_to_pair(old: _Run, new: _Run) -> set[_Case]:
    """Find the cases in which two audits share at least half of their people, and so get the paired test.

    Results of format 2 did not count people, so there the pairs of the largest group tell. The row for all
    pairs cannot: small groups fill only its first buckets, which makes any two audits look alike.
    """
    shares = _shares_in_common(old, new)
    in_both = [key for key in old.buckets if key in new.buckets and key.group is not None]
    largest = {key.case: key for key in sorted(in_both, key=lambda key: old.buckets[key]["impostors"].sum())}
    paired = {case for case, share in shares.items() if share >= _LEAST_IN_COMMON}
    for case in largest.keys() - shares.keys():
        was, now = (run.buckets[largest[case]] for run in (old, new))
        if mostly_same_people(now["impostors"] + now["genuines"], was["impostors"] + was["genuines"]):
            paired.add(case)
    return paired


def _paired_changes(old: _Run, new: _Run, critical: float) -> dict[tuple[_Key, str], str]:
    """Test each FMR and FNMR for a change, person by person, in the cases where two audits share most people.

    Map each (row's key, rate's name) to "worse", "better" or "none". `critical` is the test's z value.
    """
    before, after, changes = old.buckets, new.buckets, {}
    paired = _cases_to_pair(old, new)
    for key in before.keys() & after.keys():
        was, now = before[key._replace(group=None)], after[key._replace(group=None)]
        if key.case in paired:
            sides = key.vocabulary.people_per_impostor
            new_rates, old_rates = bucket_rates(after[key], now, sides), bucket_rates(before[key], was, sides)
            for name in key.vocabulary.errors:
                changes[key, name] = _CHANGES[clear_change(new_rates[name], old_rates[name], critical)]
    return changes


def _pairing_notes(old: _Run, new: _Run, paired: set[_Case]) -> Iterator[str]:
    """Yield a note on the share of people that two audits have in common, if any case was `paired`.

    If none was, and an audit's format is too old for the paired test, yield a note that says so.
    """
    if not paired:
        if min(run.result.manifest["format_version"] for run in (old, new)) == 1:
            yield "A run of format 1 cannot be paired. With the same people, a small change may be missed."
        return
    common = "many of their people in common"  # format 2 did not count them
    if known := [share for case, share in _shares_in_common(old, new).items() if case in paired]:
        least, most = (f"{5 * round(20 * share)}%" for share in (min(known), max(known)))
        common = f"about {least if least == most else f'{least} to {most}'} of their people in common"
        common = "the same people" if min(known) == 1 else common
    cases = set.intersection(*({_Key.of(row).case for row in run.summary} for run in (old, new)))
    where = "" if paired == cases else f" under {len(paired)} of {len(cases)} systems and protocols"
    yield f"The runs have {common}{where}, so their error rates were compared person by person."


def _with_threshold_noise(group: Estimate, overall: Estimate) -> Estimate:
    """Widen the interval of a group's FNMR to include the sampling noise of an estimated threshold.

    A group's interval holds at the threshold found, but each run finds its own. Only the `overall` FNMR's
    interval includes how far that moves by chance, so its relative margins are added to the group's.
    """
    if not (overall.value > 0 and group.value > 0):
        return group
    share = group.value / overall.value
    below = math.hypot(group.value - group.low, share * (overall.value - overall.low))
    above = math.hypot(group.high - group.value, share * (overall.high - overall.value))
    return Estimate(group.value, group.value - below, group.value + above)


def _change(old: Estimate, new: Estimate, widen: float) -> str:
    """Return "worse" if a figure rose significantly, "better" if it fell so, and otherwise "none".

    It is "unknown" if either estimate has no interval. `widen` scales the margins, for multiple comparisons.
    """
    if not (old.has_interval and new.has_interval):
        return "unknown"
    return "worse" if new.exceeds(old, widen) else "better" if old.exceeds(new, widen) else "none"


def _only_in(these: dict[_Key, dict[str, Estimate]], those: dict[_Key, dict[str, Estimate]]) -> list[str]:
    """List in words the systems, protocols, methods, points, groups and figures that only `these` has.

    `these` and `those` are two audits' figures. Each loss is named once at its widest scope, so a missing
    system is not named row by row. A figure that is NaN only in `those` counts as missing.
    """
    known = {scope for key in those for scope in _scopes(key)}
    missing = (next((scope for scope in _scopes(key) if scope not in known), None) for key in these)
    named = [scope for scope in missing if scope]
    named += [
        f"the {key.vocabulary.column(name).upper()} of {_scopes(key)[-1]}"
        for key in these
        if key in those
        for name, figure in these[key].items()
        if name in those[key] and math.isnan(those[key][name].value) and not math.isnan(figure.value)
    ]
    return list(dict.fromkeys(named))


def _scopes(key: _Key) -> list[str]:
    """Return six labels for the scopes that a row of figures lies in, from the widest to the row itself.

    They name its system, its case, the case with its method, with its operating point and with its group, and
    last all of these together.
    """
    system, method, point = f"system {key.system!r}", f"method {key.method}", f"at {_point(key)}"
    task = "" if key.vocabulary is VERIFICATION else f" ({key.vocabulary.task})"
    case = f"{system}, protocol {key.protocol!r}{task}"
    group = case if key.group is None else f"{case}, group {key.group!r}"
    return [system, case, f"{case}, {method}", f"{case}, {point}", group, f"{group}, {method}, {point}"]


def _point(key: _Key) -> str:
    if key.target_fmr is None:
        return "the fixed threshold"
    return f"{key.vocabulary.errors['fmr'].rate} {key.target_fmr}"


def _contents(run: _Run) -> str:
    """Name an audit's systems, protocols and operating points, for an error message."""
    keys = map(_Key.of, run.summary)
    named = zip(*((key.system, key.protocol, _point(key)) for key in keys), strict=True)
    systems, protocols, points = (examples(dict.fromkeys(names)) for names in named)
    return f"systems {systems}, protocols {protocols}, at {points}"


def _fixed_thresholds(run: _Run) -> dict[str, float]:
    return {
        row["system"]: row["threshold"]
        for row in run.summary
        if row["threshold_given"] and row["method"] == BASELINE and math.isnan(row["target_fmr"])
    }


def _caveats(old: _Run, new: _Run) -> Iterator[str]:
    """Yield notes on missing intervals or subject ids, a moved fixed threshold, and a changed verdict."""
    for age, result in (("old", old.result), ("new", new.result)):
        if not result.has_intervals:
            yield f"The {age} run has no intervals, so change cannot be told from noise."
        elif any(case.independent for case in result.cases):
            yield f"The {age} run has scores with no subject ids, so it may understate the noise."
    was, now = _fixed_thresholds(old), _fixed_thresholds(new)
    for system in was:
        if now.get(system, was[system]) != was[system]:
            yield f"The fixed threshold of system {system!r} moved from {was[system]} to {now[system]}."
    if old.result.verdict != new.result.verdict:
        yield f"The verdict went from {old.result.verdict or 'none'} to {new.result.verdict or 'none'}."
