"""What the report says of a search alone. What it shares with verification is in `findings` and `tables`."""

import math
from collections.abc import Iterator

from fairnorm_spark.errors import counted
from fairnorm_spark.report import findings, wording
from fairnorm_spark.report.cases import BASELINE, CaseView
from fairnorm_spark.report.tables import Cell, DisplayTable, group_cell
from fairnorm_spark.report.wording import Statement, count, people, percent, quoted, visible

_CANDIDATE_GROUPS = 3  # named for each group of probes


def gallery(case: CaseView) -> str:
    """Name the gallery, as in "a gallery of 1,000 people"."""
    size = case.record["gallery_subjects"]
    return f"a gallery of {people(size)}" if size else "a gallery of a size that the input does not show"


def rules(case: CaseView) -> str:
    """Say what was searched, and what counts as an error."""
    rank = case.record["rank"]
    behind = "is not the first candidate" if rank == 1 else f"is not among the first {rank:,} candidates"
    left_out = " Each probe of an enrolled person also ran without that person, as a non-mated search."
    return (
        f"Each probe searched {gallery(case)}, whatever their groups, and counts in its own group."
        f"{left_out * (case.record['non_mated_searches'] == 'leave_out')} A false negative is a search whose "
        f"person is not accepted, or {behind}."
    )


def caveats(case: CaseView) -> Iterator[Statement]:
    yield Statement(
        f"The finding holds only for what was searched: {gallery(case)}. False positives grow with a "
        "gallery's size, and a group's with its share of the gallery.",
        "another gallery",
    )
    if longest := case.record.get("candidates"):
        yield Statement(
            f"The scores hold at most {counted(longest, 'candidate')} of each search, which are taken to "
            "be its best. If they were chosen otherwise, false positives are more frequent than shown.",
            "how the candidates were chosen",
        )


def share_of_gallery(case: CaseView) -> Iterator[Statement]:
    """Point to the gallery's make-up, if the group with most false positives also has most of it."""
    shares = case.rows("search_gallery").set_index("group")["share"]
    for group in findings.clearly_worse(case, "fmr")[:1]:
        own, others = (
            shares.get(group, 0.0),
            shares.reindex(case.judged.index.drop(group), fill_value=0).mean(),
        )
        if own > case.tolerance * others:
            beside = (
                f"{wording.times(own / others)} times the other groups' mean share"
                if others
                else "and the other groups none"
            )
            yield Statement(
                f"Weigh the gallery's make-up: {quoted(group)} is {percent(own)} of it, "
                f"{beside}. People are mostly taken for "
                "others of their own group, so this can raise false positives under a matcher that is even "
                "on pairs. An audit of verification tells the two causes apart."
            )


def make_up(case: CaseView) -> DisplayTable | None:
    """Tabulate each group's part of the gallery beside its part of the false candidates."""
    rows = case.rows("search_gallery").sort_values("subjects", ascending=False, kind="stable")
    if rows.empty:
        return None
    named = case.rows("search_candidates", case.subject).groupby("candidate_group")["false_positives"].sum()
    cells = [
        [
            Cell(visible(row["group"])),
            *(Cell(count(row[column])) for column in ("subjects", "samples")),
            Cell(percent(row["share"])),
            Cell(
                percent(named.get(row["group"], 0) / (named.sum() or math.nan)),
                count(named.get(row["group"], 0)),
            ),
        ]
        for row in rows.head(len(case.worst_served()) + 1).to_dict("records")
    ]
    header = ["Group", "People", "Samples", "Share of the people", "Share of the false candidates"]
    note = f"Shows only the {len(cells)} largest of {len(rows):,} groups." * (len(cells) < len(rows))
    return DisplayTable("The gallery's make-up", header, cells, note=note)


def false_candidates(case: CaseView) -> DisplayTable | None:
    """Tabulate, for each group of probes, the groups of the people whom they were taken for."""
    stages = [case.rows("search_candidates", method) for method in case.compared]
    if stages[0].empty or len(case.rows("search_gallery")) == 1:
        return None
    shown, cells = case.worst_served(), []
    for group in shown:
        cells.append([group_cell(case, group)])
        for rows in stages:
            own = rows[rows["group"] == group].sort_values("false_positives", ascending=False, kind="stable")
            found = [
                f"{visible(r.candidate_group)}: {r.false_positives:,}"
                for r in own[:_CANDIDATE_GROUPS].itertuples()
            ]
            rest = own["false_positives"][_CANDIDATE_GROUPS:].sum()
            cells[-1].append(Cell("; ".join(found + [f"others: {rest:,}"] * bool(rest)) or "none"))
    titles = [
        "Taken for" + ("" if method == BASELINE else f", after {visible(method)}") for method in case.compared
    ]
    caption = f"Which groups the false candidates come from, at {case.point}"
    return DisplayTable(
        caption, ["Group of the probe", *titles], cells, labels=3, note=case.omission_note(shown)
    )
