"""The report's sentences and tables that are particular to 1:N search."""

import math
from collections.abc import Iterable

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.errors import counted
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.prose import Prose
from fairnorm_spark.report.tables import Cell, DisplayTable, group_cell
from fairnorm_spark.report.wording import Statement, count, people, percent, quoted, visible
from fairnorm_spark.report.worst_served import clearly_worse

_CANDIDATE_GROUPS = 3  # named for each group of probes


def gallery(case: CaseView) -> str:
    """Write a phrase for the gallery's size, such as "a gallery of 1,000 people", or that it is unknown."""
    size = case.record.of_task.get("gallery_subjects")
    return f"a gallery of {people(size)}" if size else "a gallery of a size that the input does not show"


class SearchProse(Prose):
    """The report's sentences for 1:N search: its rules, overall FPIR and TPIR, and caveats on the gallery."""

    template = "search.html.j2"
    terms = (
        "In a search of a gallery, a false positive names someone for a person who is not enrolled, and the "
        "FPIR is its rate. A false negative misses a person who is."
    )

    def rules(self, case: CaseView) -> str:
        rank = case.record.of_task["rank"]
        behind = "is not the first candidate" if rank == 1 else f"is not among the first {rank:,} candidates"
        parts = [f"Each probe searched {gallery(case)}, whatever their groups, and counts in its own group."]
        if case.record.of_task["non_mated_searches"] == "leave_out":
            parts.append(
                "Each probe of an enrolled person also ran without that person, as a non-mated search."
            )
        return " ".join([*parts, f"A false negative is a search whose person is not accepted, or {behind}."])

    def overall(self, case: CaseView) -> str:
        row = case.over_pairs.overall
        named, found = "no search was for a person who is not enrolled", "No search was for a person who is"
        if row["impostors"]:
            named = (
                f"the system names someone in {percent(row['fmr'])} of the {count(row['impostors'])} "
                "searches for people who are not enrolled (the FPIR)"
            )
        if row["genuines"]:
            tpir = wording.with_interval(row, "tmr", lambda share: f"{wording.hundredths(share)}%")
            searches = f"{count(row['genuines'])} searches for those who are"
            found = f"It finds the person in {tpir} of the {searches} (the TPIR)"
        return f"{self.at_point(case)}, {named}. {found}."

    def caveats(self, case: CaseView) -> Iterable[Statement]:
        yield Statement(
            f"The finding holds only for what was searched: {gallery(case)}. False positives grow with a "
            "gallery's size, and a group's with its share of the gallery.",
            "another gallery",
        )
        if longest := case.record.of_task.get("candidates"):
            yield Statement(
                f"The scores hold at most {counted(longest, 'candidate')} of each search, which are taken to "
                "be its best. If they were chosen otherwise, false positives are more frequent than shown.",
                "how the candidates were chosen",
            )

    def steps_for_a_gap(self, case: CaseView) -> Iterable[Statement]:
        """Advise weighing the gallery's make-up, if the group with the worst FPIR gap fills much of it.

        That is so if its share of the gallery is over `gap_tolerance` times the other groups' mean share.
        """
        shares = case.rows("search_gallery").set_index("group")["share"]
        for group in clearly_worse(case, "fmr")[:1]:
            share = shares.get(group, 0.0)
            others = shares.reindex(case.judged.index.drop(group), fill_value=0).mean()
            if share > case.tolerance * others:
                beside = "and the other groups none"
                if others:
                    beside = f"{wording.times(share / others)} times the other groups' mean share"
                short = f"Weigh the gallery's make-up: {quoted(group)} is {percent(share)} of it"
                yield Statement(
                    f"{short}, {beside}. People are mostly taken for others of their own group, so this can "
                    "raise false positives under a matcher that is even on pairs. An audit of verification "
                    "tells the two causes apart.",
                    f"{short}.",
                )

    def how_to_find_a_method(self, case: CaseView) -> str:
        return "To find a repair, choose a score adjustment on other people, and audit only that one here."

    def how_many_more(self) -> str:
        return "Search with more people."


def make_up(case: CaseView) -> DisplayTable | None:
    """Tabulate each group's share of the gallery beside its share of the people wrongly returned."""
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
    note = f"Shows only the {len(cells)} largest of {len(rows):,} groups." if len(cells) < len(rows) else ""
    return DisplayTable("The gallery's make-up", header, cells, note=note)


def false_candidates(case: CaseView) -> DisplayTable | None:
    """Tabulate each worst-served probe group's false positives by the group of the person wrongly returned.

    There is a column before normalization, and one for any method shown after. Return None if there are no
    such counts, or the gallery has only one group.
    """
    stages = [case.rows("search_candidates", method) for method in case.compared]
    if stages[0].empty or len(case.rows("search_gallery")) == 1:
        return None
    shown, cells = case.worst_served(), []
    for group in shown:
        cells.append([group_cell(case, group)])
        for rows in stages:
            named = rows[rows["group"] == group].sort_values(
                "false_positives", ascending=False, kind="stable"
            )
            found = [
                f"{visible(r.candidate_group)}: {r.false_positives:,}"
                for r in named[:_CANDIDATE_GROUPS].itertuples()
            ]
            rest = named["false_positives"][_CANDIDATE_GROUPS:].sum()
            cells[-1].append(Cell("; ".join([*found, f"others: {rest:,}"] if rest else found) or "none"))
    titles = [
        "Taken for" + ("" if method == BASELINE else f", after {visible(method)}") for method in case.compared
    ]
    caption = f"Which groups the false candidates come from, at {case.point}"
    return DisplayTable(
        caption, ["Group of the probe", *titles], cells, labels=3, note=case.omission_note(shown)
    )
