"""Say what an `exclude` list took out of the test set, since leaving out hard cases flatters a system."""

from collections import Counter
from collections.abc import Iterator

from fairnorm_spark import omissions
from fairnorm_spark.errors import counted
from fairnorm_spark.labels import fold
from fairnorm_spark.report.cases import MAX_GROUPS_SHOWN, CaseView
from fairnorm_spark.report.wording import Statement, joined, listed, quoted


def _excluded(case: CaseView) -> Iterator[tuple[bool, str, Counter[str | None]]]:
    """Yield how much the `exclude` list removed from each input table.

    Each item is (whether the table is the cohort's, the unit counted, the counts by group). The key None
    counts the rows of no single group.
    """
    found: dict[tuple[str, str], Counter[str | None]] = {}
    for entry in case.record.left_out:
        if entry.code == omissions.EXCLUDED.code:
            found.setdefault((entry.table, entry.unit), Counter())[entry.group] += entry.count
    for (table, unit), counts in found.items():
        yield "cohort" in table, unit, counts


def _by_group(case: CaseView, counts: Counter[str | None]) -> str:
    """Say how many rows were excluded from each group, and which groups lost none."""
    named = [(group, number) for group, number in counts.most_common() if group is not None]
    parts = [f"{number:,} from {quoted(group)}" for group, number in named[:MAX_GROUPS_SHOWN]]
    if hidden := named[MAX_GROUPS_SHOWN:]:
        parts.append(f"{sum(number for _, number in hidden):,} from {counted(len(hidden), 'other group')}")
    if counts[None]:
        parts.append(f"{counts[None]:,} from no single group")
    touched = {fold(group) for group, _ in named}
    if spared := [group for group in case.groups.index if fold(group) not in touched]:
        parts.append(f"none from {listed(spared)}")
    return joined(parts)


def exclusion(case: CaseView) -> Statement | None:
    """Say what `exclude` took out of the test set, by group, or return None if it took nothing.

    What it took from the cohort is not mentioned, since the cohort only fits the methods.
    """
    taken = [(unit, counts) for of_cohort, unit, counts in _excluded(case) if not of_cohort]
    if not taken:
        return None
    amounts = "; and ".join(
        f"{counted(counts.total(), unit)}: {_by_group(case, counts)}" for unit, counts in taken
    )
    text = f"An exclude list was applied first. It took out {amounts}."
    present = {fold(group) for group in case.groups.index}
    names = dict.fromkeys(group for _, counts in taken for group in counts if group is not None)
    if gone := [group for group in names if fold(group) not in present]:
        text += f" Nothing is left of {listed(gone)}."
    advice = (
        "Leaving out hard cases flatters a system, so ask why each went, and for the audit without the list."
    )
    return Statement(f"{text} {advice}", text)
