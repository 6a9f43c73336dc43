"""What may lie behind the errors: the words and tables for `explain` and `adjust_for`.

Of the tables that hold ids, only the key columns and the suspects' kinds are read.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fairnorm_spark.config.policy import BASELINE, DEPLOYED
from fairnorm_spark.errors import counted
from fairnorm_spark.labels import band_names
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView, Row
from fairnorm_spark.report.tables import Cell, DisplayTable, estimate, group_cell
from fairnorm_spark.report.wording import (
    count,
    decimal,
    joined,
    people,
    percent,
    quoted,
    times,
    visible,
    with_interval,
)
from fairnorm_spark.results.schema import COUNTS_OF, EXPLANATIONS, MANIFEST, REPORT
from fairnorm_spark.stats.concentration import TOP_SHARE
from fairnorm_spark.vocabulary import VERIFICATION

RATES = tuple(VERIFICATION.errors)  # only verification is explained and adjusted
ERRORS = {rate: words.errors for rate, words in VERIFICATION.errors.items()}
FEW_ERRORS = 10
TOP = f"{TOP_SHARE:.0%}"
KINDS = {"fmr": "false match", "fnmr": "false non-match"}
CLASSES = {"fmr": "impostor", "fnmr": "genuine"}
NO_EXCUSE = "Adjustment shows association, not cause, and excuses nothing. Verdicts never use adjusted rates."

_REMAINS, _APPEARS = "a gap remains among like pairs", "a gap appears among like pairs"
_WITH_IDS = ("worst_pairs", "subject_errors", "suspects")
_SUSPECTS = {
    "duplicate sample": "Two samples are too alike to be two captures.",
    "one person, two ids": "Two subjects score as if they were one person. They may be look-alikes.",
    "wrong subject": "A sample is unlike the others of its subject. It may only be a poor sample.",
}


def _setting(case: CaseView, method: str) -> str:
    """Name a method and the operating point, as in "the method M3, at target FMR 0.1%"."""
    names = {BASELINE: "the baseline (no normalization)", DEPLOYED: "the model as it is shipped"}
    return f"{names.get(method, f'the method {visible(method)}')}, at {case.point}"


def share(value: float) -> str:
    """Format a fraction as a whole percentage, such as `37%`.

    A value that would round to 0% or 100% gets more digits instead, as in `0.12%`.
    """
    return percent(value) if not 0.005 < value < 0.995 else f"{value:.0%}"


@dataclass(frozen=True, eq=False)
class Explanation:
    """The report's view of what `explain` found: errors that fall on a few people, and suspect ids.

    `case` and `method` are at the operating point and method that were explained, and `is_of_finding` tells
    whether the finding is about the same ones.
    """

    case: CaseView
    method: str
    is_of_finding: bool

    @property
    def setting(self) -> str:
        return _setting(self.case, self.method)

    @cached_property
    def spread(self) -> dict[str, pd.DataFrame]:
        """Map `fmr` and `fnmr` to a table of how concentrated each group's errors are on a few people.

        Each holds the rows of `concentration` for that kind of error, indexed by group, with the group's
        number of `errors`.
        """
        rows, groups = self.case.tables["concentration"], self.case.rows("groups", self.method)
        return {
            rate: rows[rows["kind"] == kind]
            .set_index("group")
            .join(groups.set_index("group")[COUNTS_OF[rate].errors].rename("errors"))
            for rate, kind in KINDS.items()
        }

    @property
    def concentration(self) -> list[str]:
        """List a sentence for each kind of error, on the groups whose errors fall most on a few people.

        A further sentence cautions if chance alone would give those few people over half of the errors.
        """
        sentences = [self._concentration(rate) for rate in RATES]
        if any((self._telling(rate)["chance_share"] > 0.5).any() for rate in RATES):
            sentences.append(
                "Chance alone gives over half where a few people are in most of the pairs, or errors are few."
            )
        return sentences

    def _telling(self, rate: str) -> pd.DataFrame:
        """Return the error concentration rows for `rate`, of the kept groups with enough errors."""
        rows = self.spread[rate]
        return rows[(rows["errors"] >= FEW_ERRORS) & ~rows.index.isin(self.case.set_aside)]

    def _concentration(self, rate: str) -> str:
        """Say what share of this kind of error the most error-prone people have, against the share by chance.

        The sentence names the two groups that are furthest above chance, or says that errors are too few.
        """
        rows, lead = self._telling(rate), ERRORS[rate].capitalize()
        if self.spread[rate].empty:
            return f"{lead}: no group has any."
        if rows.empty:
            return f"{lead}: too few to tell how they are spread."
        order = (rows["top_share"] - rows["chance_share"]).sort_values(ascending=False, kind="stable").index
        parts = [
            f"in {quoted(group)}, {count(row['top_subjects'])} of {people(row['subjects'])} "
            f"{'has' if row['top_subjects'] == 1 else 'have'} {share(row['top_share'])} of them, "
            f"against {share(row['chance_share'])} by chance"
            for group, row in rows.loc[order[:2]].iterrows()
        ]
        more = f" Of {len(rows):,} groups with enough errors, these are furthest above chance."
        return f"{lead}: {'; '.join(parts)}.{more if len(rows) > 2 else ''}"

    @property
    def concentration_table(self) -> DisplayTable | None:
        if all(rows.empty for rows in self.spread.values()):
            return None

        def cells(rows: pd.DataFrame, group: str) -> list[Cell]:
            if group not in rows.index:
                return [Cell("0"), *[Cell(wording.UNDEFINED)] * 2]
            row = rows.loc[group]
            return [
                Cell(count(row["errors"]), "too few to tell" if row["errors"] < FEW_ERRORS else ""),
                Cell(share(row["top_share"]), f"{count(row['top_subjects'])} of {people(row['subjects'])}"),
                Cell(share(row["chance_share"])),
            ]

        shown = self.case.worst_served()
        return DisplayTable(
            f"The share of a group's errors that its top {TOP} of people have",
            ["Group", *["Errors", f"Top {TOP}", "By chance"] * 2],
            [
                [
                    group_cell(self.case, group),
                    *(c for rate in RATES for c in cells(self.spread[rate], group)),
                ]
                for group in shown
            ],
            spans=[("", 1), *((ERRORS[rate].capitalize(), 3) for rate in RATES)],
            note=(
                "A false match counts once for each of its two people. Only people with such pairs count, "
                f"and only pairs within the group. {self.case.omission_note(shown)}"
            ).strip(),
        )

    @cached_property
    def suspects(self) -> Counter[str]:
        """Count the suspected faults by kind: duplicate sample, one person with two ids, or wrong subject."""
        return Counter(self.case.tables["suspects"]["kind"])

    @property
    def suspicion(self) -> str:
        """Say how many suspected faults the subject ids have, by kind, and which checks could not run."""
        if self.case.noticed("no_suspects"):
            return (
                "The audit could not look for faults in the labels, as it had no genuine pairs to judge by."
            )
        kinds = ", ".join(f"{number:,} {quoted(kind)}" for kind, number in self.suspects.most_common())
        parts = [
            f"The scores point to {counted(self.suspects.total(), 'possible fault')} in the labels: {kinds}."
            if self.suspects
            else "The scores point to no fault in the labels, which does not prove the labels right."
        ]
        if self.case.noticed("more_suspects"):
            parts.append("These are only the strongest; raise explain_top to see the rest.")
        if self.case.noticed("no_sample_suspects"):
            parts.append("With no sample ids, the audit could not look for duplicate or misfiled samples.")
        return " ".join(parts)

    @property
    def suspect_table(self) -> DisplayTable | None:
        rows = [
            [Cell(visible(kind)), Cell(_SUSPECTS.get(kind, "")), Cell(count(self.suspects[kind]))]
            for kind in dict.fromkeys([*_SUSPECTS, *self.suspects])
        ]
        header = ["Kind", "What the scores show", "Suspects"]
        return DisplayTable("Suspects by kind", header, rows, labels=2) if self.suspects else None


def explanation(case: CaseView) -> Explanation | None:
    """Return what `explain` found for a case, or None if its tables are empty.

    It is seen at the method and operating point of those tables, which need not be the finding's.
    """
    for table in EXPLANATIONS:
        if len(rows := case.tables[table]):
            method, target = rows[["method", "target_fmr"]].iloc[0]
            target = None if math.isnan(target) else float(target)
            return Explanation(case.at(target), method, (method, target) == (case.subject, case.target))
    return None


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The report's view of `adjust_for`: groups' error rates compared among pairs alike in other attributes.

    It is for one `method` at the operating point of `case`, and `strata` holds the counts by group and
    stratum.
    """

    case: CaseView
    method: str
    strata: pd.DataFrame

    @property
    def setting(self) -> str:
        return _setting(self.case, self.method)

    @property
    def _protocol(self) -> Row:
        return dict(self.case.config.get("protocols", {}).get(self.case.protocol, {}))

    @property
    def attributes(self) -> str:
        """Name the attributes of `adjust_for` in one phrase, such as "age and pose"."""
        return joined([visible(name) for name in self._protocol.get("adjust_for") or ["the attributes"]])

    @property
    def bands(self) -> list[str]:
        """List the names of the bands that the numeric `adjust_for` attributes are cut into, low to high."""
        edges = self._protocol.get("bands") or {}
        banded = [name for name in self._protocol.get("adjust_for") or [] if name in edges]
        return [band for name in banded for band in band_names(edges[name])]

    @property
    def overall(self) -> Row:
        return self.case.methods[self.method]

    @cached_property
    def groups(self) -> pd.DataFrame:
        return self.case.rows("groups", self.method).set_index("group")

    @cached_property
    def judged(self) -> pd.DataFrame:
        return self.groups.drop(self.case.set_aside)

    @cached_property
    def untold(self) -> list[str]:
        """List the rates, of `fmr` and `fnmr`, that cannot be adjusted as groups share too few strata.

        No adjusted figure that uses one of them is shown.
        """
        return [rate for rate in RATES if self.case.noticed("poor_overlap", rate=rate)]

    def counted_strata(self, rate: str) -> set[str]:
        """Name the strata that enter an adjusted rate: those in which every judged group has such pairs."""
        pairs = COUNTS_OF[rate].trials
        groups = self.judged.index[self.judged[pairs] > 0]
        held = self.strata[self.strata["group"].isin(groups) & (self.strata[pairs] > 0)]
        sizes = held.groupby("stratum").size()
        return set(sizes.index[sizes == len(groups)])

    @property
    def warning(self) -> str:
        """Warn if the groups share too few strata to adjust a rate, and otherwise return no text."""
        if not self.untold:
            return ""
        errors = " or ".join(ERRORS[rate] for rate in self.untold)
        return (
            f"The strata overlap too little to tell what gap in {errors} remains among like pairs, so no "
            f"adjusted WERM is given. Whether that gap goes with {self.attributes} stays open. Adjust for "
            "fewer attributes, or use wider bands."
        )

    @property
    def sentences(self) -> list[str]:
        """Describe the gaps and WERM before and after adjustment, and the share of pairs it covers."""
        gaps = [self._gap(rate) for rate in RATES if rate not in self.untold]
        return list(filter(None, [*gaps, self._werm(), self._coverage()]))

    def _werm(self) -> str:
        if self.untold or math.isnan(self.overall["werm_adjusted"]):
            return ""
        before, after = (with_interval(self.overall, name, decimal) for name in ("werm", "werm_adjusted"))
        return f"WERM is {before} as measured, and {after} among like pairs."

    def _coverage(self) -> str:
        parts = []
        for kind in CLASSES.values():
            column = f"adjusted_{kind}_share"
            if not math.isnan(covered := self.overall[column]):
                by_group = self.judged[column]
                least = f" (only {share(by_group.min())} in {quoted(by_group.idxmin())})"
                parts.append(
                    f"{share(covered)} of the {kind} pairs{least if by_group.min() < covered - 0.05 else ''}"
                )
        return f"The adjustment covers {joined(parts)}." if parts else ""

    def _gap(self, rate: str) -> str:
        """Say whether a gap in one rate remains, or appears, among pairs alike in the adjusted attributes."""
        column, lead = f"{rate}_adjusted", ERRORS[rate].capitalize()
        rows = self.judged.dropna(subset=column)
        if len(rows) < 2:
            return f"{lead}: fewer than two groups can be compared."
        named, highest = rows[rows[f"{rate}_gap"].eq(True)], rows[column].idxmax()
        first = named[rate].idxmax() if len(named) else highest
        reading, figures = self._compared(rows, first, rate)
        if highest != first:
            other_reading, other_figures = self._compared(rows, highest, rate)
            if other_reading in (_REMAINS, _APPEARS):
                reading, figures = (
                    reading if reading == _REMAINS else other_reading,
                    f"{figures} {other_figures}",
                )
        return f"{lead}: {reading}. {figures}".strip()

    def _compared(self, rows: pd.DataFrame, group: str, rate: str) -> tuple[str, str]:
        """Compare a group's adjusted rate with the other groups', and return two texts.

        The first is the conclusion, and the second gives the ratio before and after adjustment.
        """
        row, column = rows.loc[group], f"{rate}_adjusted_versus_rest"
        if math.isnan(row[column]):
            return "among like pairs, there are too few to give a ratio between groups", ""
        others = f"that of {quoted(rows.index.drop(group)[0])}" if len(rows) == 2 else "the other groups'"
        figures = (
            f"The rate of {quoted(group)} is {times(row[f'{rate}_measured_versus_rest'])} times {others} as "
            f"measured, and {with_interval(row, column, times, ' times')} among like pairs."
        )
        return self._reading(row.to_dict(), rate), figures

    def _reading(self, row: Row, rate: str) -> str:
        """Say whether a group's gap in `rate` remains, appears, goes or is unclear once adjusted."""
        high, was_clear = row[f"{rate}_adjusted_versus_rest_high"], row[f"{rate}_gap"] is True
        if math.isnan(row[f"{rate}_adjusted_versus_rest_low"]):
            return "with no intervals, this audit cannot tell whether a gap remains"
        if row[f"{rate}_adjusted_gap"] is True:
            return _REMAINS if was_clear else _APPEARS
        if high > self.case.tolerance:
            return "this audit cannot tell whether like pairs have a gap"
        return "among like pairs, little or no excess is left" if was_clear else "like pairs show no gap"

    @property
    def table(self) -> DisplayTable:
        """Tabulate each group's rates as measured and as adjusted, with the share of its pairs covered."""

        def cells(row: Row, rate: str) -> list[Cell]:
            after = Cell("cannot tell") if rate in self.untold else estimate(row, f"{rate}_adjusted", percent)
            return [estimate(row, rate, percent), after, Cell(share(row[f"adjusted_{CLASSES[rate]}_share"]))]

        shown = self.case.worst_served()
        return DisplayTable(
            f"Error rates as measured, and adjusted for {self.attributes}",
            ["Group", *["Measured", "Adjusted", "Covers"] * 2],
            [
                [group_cell(self.case, group), *(cell for rate in RATES for cell in cells(row, rate))]
                for group, row in self.groups.loc[shown].to_dict("index").items()
            ],
            spans=[("", 1), ("False matches (FMR)", 3), ("False non-matches (FNMR)", 3)],
            note=(
                "An adjusted rate covers the share of the group's pairs that lie in strata where every group "
                f"has such pairs. The threshold stays the audit's. {self.case.omission_note(shown)}"
            ).strip(),
        )


def adjustment(case: CaseView) -> Adjustment | None:
    """Return what `adjust_for` found for a case, or None if it has no strata.

    It is for the method that the caller chose, or else for the one that the finding is about.
    """
    method = case.chosen or case.subject
    strata = case.rows("strata", method)
    return Adjustment(case.over_pairs, method, strata) if len(strata) else None


def lines(case: CaseView) -> list[tuple[str, list[str]]]:
    """Sum up what `adjust_for` and `explain` found, as titles with their sentences, for a terminal."""
    parts = []
    if adjusted := adjustment(case):
        title = f"Among pairs alike in {adjusted.attributes}, for {adjusted.setting}"
        parts.append((title, list(filter(None, [adjusted.warning, *adjusted.sentences, NO_EXCUSE]))))
    if found := explanation(case):
        step = " Review suspects.parquet, and give --exclude a copy that lists only the real faults."
        suspicion = found.suspicion + (step if found.suspects else "")
        parts.append((f"Who has the errors, for {found.setting}", [*found.concentration, suspicion]))
    return parts


def files_with_ids(cases: Sequence[CaseView]) -> str:
    """Name the files of `explain` that hold ids; return no text if none does."""
    tables = cases[0].result.tables
    names = [f"{name}.parquet" for name in _WITH_IDS if len(tables.get(name, ()))]
    if not names:
        return ""
    return (
        f"{joined(names)} {'holds' if len(names) == 1 else 'hold'} the ids of people, and the warnings in "
        f"{MANIFEST} may quote some. {REPORT} holds none."
    )
