"""Compare a system with the config's `reference_system` in words and tables, on the pairs both scored."""

from dataclasses import dataclass

import pandas as pd

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.errors import counted
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView, Row
from fairnorm_spark.report.tables import Cell, DisplayTable, estimate, group_cell
from fairnorm_spark.report.wording import NAMES_LISTED, count, joined, listed, quoted, with_interval
from fairnorm_spark.results.tables.differences import BETTER, TRADE, UNCLEAR, WORSE, judged_rates

_RELATIONS = {
    WORSE: "is worse overall than",
    TRADE: "trades one kind of error for the other, beside",
    BETTER: "is better overall than",
    UNCLEAR: "cannot be told apart overall from",
}


@dataclass(frozen=True)
class _Differences:
    """How one method of a system differs from the reference system, at the operating point of `case`.

    It holds the rows of `system_differences`: the `overall` one, and those of the `groups` by name.
    """

    case: CaseView
    method: str
    overall: Row
    groups: dict[str, Row]

    @property
    def have_one_fmr(self) -> bool:
        """Tell whether both systems' thresholds were found for the same target FMR.

        If so, their difference in overall FMR means nothing.
        """
        return self.case.target is not None and not self.case.methods[self.method]["threshold_given"]


def _at(case: CaseView) -> _Differences | None:
    """Return a case's differences from the reference system at its operating point, or None if it has none.

    They are those of the deployed model if it has any, and otherwise those of the baseline.
    """
    for method in dict.fromkeys([case.subject, BASELINE]):
        rows = case.rows("system_differences", method).to_dict("records")
        if overall := [row for row in rows if pd.isna(row["group"])]:
            groups = {row["group"]: row for row in rows if not pd.isna(row["group"])}
            return _Differences(case, method, overall[0], groups)
    return None


def _all(case: CaseView) -> list[_Differences]:
    """List a case's differences from the reference system, for each operating point that has any."""
    if case.tables["system_differences"].empty:
        return []
    return [found for target in case.summary if (found := _at(case.at(target)))]


def _points(difference: float) -> str:
    """Write a difference of two rates in percentage points, with its sign and two significant digits."""
    return ("+" if difference > 0 else "") + wording.significant(100 * difference, 2)


def sentence(case: CaseView, name_protocol: bool) -> str:
    """Say whether a system is better or worse than the `reference_system`, overall and for which groups.

    The text covers the first operating point that was compared, and is empty if none was. It gives the
    changes in the error rates, and names the protocol if `name_protocol`.
    """
    if not (points := _all(case)):
        return ""
    found, row = points[0], points[0].overall
    changes = [
        f"{case.words[kind].errors} change by "
        + with_interval(row, f"{rate}_difference", _points, " percentage points")
        for kind, rate in judged_rates(row).items()
        if kind in case.measured_rates and not (kind == "fmr" and found.have_one_fmr)
    ]
    where = f"protocol {quoted(case.protocol)}, " if name_protocol else ""
    plain = ", with no normalization" if found.method != case.subject else ""
    parts = [
        f"{quoted(case.system)} {_RELATIONS[row['reading']]} {quoted(row['reference_system'])} "
        f"on the same pairs ({where}at {found.case.point}{plain}): {joined(changes)}, with "
        f"{counted(int(row['lost']), 'same-person pair')} lost and {count(row['gained'])} gained."
    ]
    judged = {group: row for group, row in found.groups.items() if group not in case.set_aside}
    by_reading = []
    for reading in _RELATIONS:
        names = [group for group, row in judged.items() if row["reading"] == reading]
        if names and reading == TRADE:
            trades = [
                f"{quoted(group)} ({_both_sides(case, judged[group])})" for group in names[:NAMES_LISTED]
            ]
            trades += [f"{len(names) - NAMES_LISTED:,} more"] if len(names) > NAMES_LISTED else []
            by_reading.append(f"a trade for {joined(trades)}")
        elif names:
            by_reading.append(f"{reading} for {listed(names)}")
    if len(found.groups) > 1 and by_reading:
        parts.append(f"It is {'; '.join(by_reading)}.")
    return " ".join(parts)


def _both_sides(case: CaseView, row: Row) -> str:
    """Give both rates' changes, as in "false matches -0.5 points, false non-matches +12 points"."""
    rates = judged_rates(row).items()
    return ", ".join(
        f"{case.words[kind].errors} {_points(row[f'{rate}_difference'])} points" for kind, rate in rates
    )


def tables(case: CaseView) -> list[DisplayTable]:
    """Tabulate a system's differences from the `reference_system`, in one table for each operating point."""
    return [_table(found) for found in _all(case)]


def _table(found: _Differences) -> DisplayTable:
    """Tabulate the changes in FMR and FNMR, and the genuine pairs lost and gained, overall and by group."""
    case = found.case
    shown = [group for group in case.worst_served() if group in found.groups]
    labelled = [(Cell("All pairs"), found.overall)]
    labelled += [(group_cell(case, group), found.groups[group]) for group in shown if case.group_count > 1]
    rows = [
        [
            label,
            Cell(row["reading"]),
            *(estimate(row, f"{rate}_difference", _points) for rate in judged_rates(row).values()),
            *(Cell(count(row[column])) for column in ("lost", "gained")),
        ]
        for label, row in labelled
    ]
    per_person = judged_rates(found.overall)["fnmr"] != "fnmr"
    how = "as shipped" if found.method != BASELINE else "with no normalization"
    note = (
        "Changes are in percentage points, with 95% intervals. Lost and gained are same-person pairs that "
        "only one system accepts. A group's reading allows for the number of groups, so it asks for more "
        f"than its interval alone. {case.omission_note(shown) if len(shown) < len(found.groups) else ''}"
    )
    return DisplayTable(
        f"{case.heading}: against {quoted(found.overall['reference_system'])}, {how}, at {case.point}",
        [
            "Group",
            "Reading",
            "FMR change",
            f"FNMR{' per person' if per_person else ''} change",
            "Lost",
            "Gained",
        ],
        rows,
        labels=2,
        note=note.strip(),
    )
