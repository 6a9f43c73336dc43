"""The tables that people read, as cells of plain text. Each output format escapes and lays them out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fairnorm_spark.config.policy import BASELINE, DEPLOYED
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView, Row
from fairnorm_spark.report.harm import harm
from fairnorm_spark.report.wording import Format, count, decimal, hundredths, percent, visible
from fairnorm_spark.results.schema import COUNTS_OF

HARM_MARK = "(!)"
SET_ASIDE = "set aside"


@dataclass(frozen=True)
class Cell:
    """One cell of a displayed table: its text, a detail shown under it, and whether it is marked as best."""

    text: str
    detail: str = ""  # an interval, or a remark
    rank: int = 0  # 1 for the best of a column, 2 for the runner-up


@dataclass(frozen=True)
class DisplayTable:
    """A table for a reader, in no particular output format: a caption, a header, rows of cells and a note.

    `spans` are headings over several columns, and `labels` counts the columns at the left that hold words.
    """

    caption: str
    header: list[str]
    rows: list[list[Cell]]
    labels: int = 1  # how many columns at the left hold words, not numbers
    spans: list[tuple[str, int]] = field(default_factory=list)  # headings over several columns each
    note: str = ""

    @property
    def flat_header(self) -> list[str]:
        """Return the column titles, each prefixed with the heading that spans it, for a one-line header."""
        above = [title for title, width in self.spans for _ in range(width)] or [""] * len(self.header)
        return [f"{span} {title}".strip() for span, title in zip(above, self.header, strict=True)]


def _drop_empty_columns(table: DisplayTable) -> DisplayTable:
    kept = [place for place in range(len(table.header)) if any(row[place] != Cell("") for row in table.rows)]
    return replace(
        table,
        header=[table.header[place] for place in kept],
        rows=[[row[place] for place in kept] for row in table.rows],
        labels=sum(place < table.labels for place in kept),
    )


def estimate(row: Row, column: str, write: Format, rank: int = 0) -> Cell:
    """Make a table cell of the figure in `row[column]`, with its interval as the detail."""
    span = wording.interval(row[f"{column}_low"], row[f"{column}_high"], write)
    return Cell(write(row[column]), "" if math.isnan(row[column]) else span, rank)


def ranks(case: CaseView, column: str) -> dict[str, int]:
    """Map each method to 1 if it is best by `column` (`tmr` or `werm`), 2 if runner-up, and otherwise 0.

    Ties share a rank. Harmful methods get 0, and so do the fitted ones if the advice is not to normalize. All
    get 0 if there is nothing to tell them apart, or if `column` is a WERM that is mostly noise.
    """
    if column == "werm" and case.werm_is_noise:
        return dict.fromkeys(case.methods, 0)
    unranked = {*case.harmful, *(case.fitted if case.advised_against else ())}
    values = {
        method: row[column]
        for method, row in case.methods.items()
        if not math.isnan(row[column]) and method not in unranked
    }
    order = sorted(set(values.values()), reverse=column == "tmr")
    places = dict(zip(order, (1, 2), strict=False)) if len(order) > 1 else {}
    return {method: places.get(values.get(method), 0) for method in case.methods}


def ranking_note(cases: Sequence[CaseView]) -> str:
    """Write the footnote that explains why some methods are not marked as best, or no text if none applies.

    The reasons are that a method does harm, that WERM is mostly noise, or that the advice is not to
    normalize.
    """
    notes, lowered = [], " or ".join(dict.fromkeys(case.vocabulary.accuracy for case in cases))
    if any(case.harmful for case in cases):
        notes.append(
            f"{HARM_MARK} marks a method that does harm: it lowers {lowered} by more than "
            f"{100 * cases[0].allowed_loss:g} in 100, leaves a group worse off, or widens the gap. "
            "It is never marked as best."
        )
    if any(case.werm_is_noise for case in cases):
        notes.append("Where WERM is mostly noise, it ranks no method: go by the rates.")
    if any(case.advised_against for case in cases):
        notes.append("Where the advice is not to normalize, none of the methods tried is marked as best.")
    return " ".join(notes)


def group_cell(case: CaseView, group: str, *remarks: str) -> Cell:
    """Make the table cell that names a group, with any remarks and "set aside" if it is too small."""
    return Cell(visible(group), "; ".join([*remarks, *([SET_ASIDE] if group in case.set_aside else [])]))


def comparison(systems: Sequence[CaseView], places: int = 3) -> DisplayTable:
    """Tabulate TMR and WERM with a row per method and two columns per system, like the paper's Table 4.

    `systems` are views of one protocol at one operating point, and `places` is WERM's number of decimals. The
    best and the harmful methods are marked, and a last row gives any noise floor.
    """
    systems, write_werm = [case.over_pairs for case in systems], partial(decimal, places=places)
    methods = dict.fromkeys(method for case in systems for method in case.methods)
    rows = {method: [Cell(visible(method))] for method in methods}
    floor = [Cell("Noise floor")]
    for case in systems:
        for column, write in (("tmr", hundredths), ("werm", write_werm)):
            placed = ranks(case, column)
            for method, cells in rows.items():
                row = case.methods.get(method)
                cell = estimate(row, column, write, placed[method]) if row else Cell("not run")
                marked = column == "werm" and method in case.harmful
                cells.append(replace(cell, text=f"{cell.text} {HARM_MARK}") if marked else cell)
        floor += [Cell(""), Cell(write_werm(case.baseline["werm_noise_floor"]))]
    has_floor = any(not math.isnan(case.baseline["werm_noise_floor"]) for case in systems)
    return DisplayTable(
        f"Protocol: {visible(systems[0].protocol)}, at {systems[0].point}",
        ["Method", *[f"{systems[0].vocabulary.accuracy} %", "WERM"] * len(systems)],
        [*rows.values(), *([floor] if has_floor else [])],
        spans=[("", 1), *((visible(case.system), 2) for case in systems)] if systems[0].names_system else [],
        note=ranking_note(systems),
    )


def highest_rates(case: CaseView) -> DisplayTable | None:
    """Tabulate each method's highest group rates and their ratios to the lowest, where WERM would mislead.

    Return None unless WERM is mostly noise or mostly describes a few people, and two groups can be judged.
    """
    if not (case.over_pairs.werm_is_noise or case.is_per_person) or len(case.judged) < 2:
        return None
    rows = []
    for method, overall in case.methods.items():
        groups = case.rows("groups", method).set_index("group").drop(case.set_aside)
        cells = [
            Cell(visible(method) + (f" {HARM_MARK}" if method in case.harmful else "")),
            Cell(overall["finding"]),
        ]
        for rate in case.measured_rates:
            rates = groups[rate].dropna()
            cells.append(Cell(percent(rates.max()), visible(rates.idxmax()) if rates.max() > 0 else ""))
            cells.append(estimate(overall, f"{rate}_worst_over_best", wording.times))
        rows.append(cells)
    why = (
        "WERM is mostly noise here"
        if case.over_pairs.werm_is_noise
        else "WERM mostly describes a few people here"
    )
    return DisplayTable(
        f"{case.heading}: each method's highest rates, at {case.point}",
        ["Method", "Finding", *["Highest", "Over the lowest"] * len(case.measured_rates)],
        rows,
        labels=2,
        spans=[("", 2), *((case.label(rate), 2) for rate in case.measured_rates)],
        note=f"{why}, so go by these rates, and not by the table of WERM that follows.",
    )


def rate_cells(stages: Sequence[Row], rates: Iterable[str]) -> list[Cell]:
    """Make a group's table cells for each of `rates`: its count of errors, and its rate in each of `stages`.

    `stages` are the group's rows before and, if there is one, after normalization. The count is the first
    row's.
    """
    cells = []
    for rate in rates:
        errors, trials = COUNTS_OF[rate]
        cells.append(Cell(count(stages[0][errors]), f"of {count(stages[0][trials])}"))
        cells += [estimate(row, rate, percent) for row in stages]
    return cells


def group_rates(case: CaseView) -> DisplayTable:
    """Tabulate the worst-served groups' error counts, FMR and FNMR, before and after any normalization.

    Rates come with their intervals, and failures to acquire are added if there were any.
    """
    shown, rates = case.worst_served(), case.measured_rates
    stages = [rows.loc[shown].to_dict("index") for rows in case.rates.values()]
    has_failures, rows = case.overall["failures"] > 0, []
    for group in shown:
        before = stages[0][group]
        remarks = [] if math.isnan(before["subjects"]) else [wording.people(before["subjects"])]
        kinds = {rate: case.words[rate].rate for rate in rates} | {"failure": "failure rate"}
        if clear := [name for kind, name in kinds.items() if case.groups[f"{kind}_gap"].eq(True)[group]]:
            remarks.append(
                f"clearly higher {' and '.join(clear)}{' as shipped' if case.subject == DEPLOYED else ''}"
            )
        if before["comparisons_needed"] > 0 and group not in case.set_aside:
            remarks.append(
                f"needs about {wording.about(before['comparisons_needed'])} more {case.vocabulary.trials}"
            )
        rows.append(
            [group_cell(case, group, *remarks), *rate_cells([stage[group] for stage in stages], rates)]
        )
        if has_failures:
            rows[-1] += [Cell(count(before["failures"])), estimate(before, "failure_rate", percent)]
    columns = ["Count before", "Before", "After"] if case.after else ["Count", "Rate"]
    spans = [("", 1), *((case.long_label(rate), len(columns)) for rate in rates)]
    per_person = "A rate per person weighs everyone alike, so it is not the count over its total. "
    return DisplayTable(
        f"Rates by group, at {case.point}",
        ["Group", *columns * len(rates), *(["Count", "Rate"] if has_failures else [])],
        rows,
        spans=[*spans, ("Failures to acquire", 2)] if has_failures else spans,
        note=f"{per_person if case.is_per_person else ''}{case.omission_note(shown)}".strip(),
    )


def changes(case: CaseView) -> DisplayTable | None:
    """Tabulate each method's WERM and TMR against the baseline's, its WERM ratios and its threshold.

    The ratios are the worst group's FMR and FNMR over the groups' geometric mean. Return None unless both
    kinds of error were measured.
    """
    if not case.has_werm:
        return None

    def effect(row: Row) -> str:
        low, high = row["werm_difference_low"], row["werm_difference_high"]
        if row["method"] == BASELINE or math.isnan(high):
            return ""
        return "narrows" if high < 0 else "widens" if low > 0 else "uncertain"

    rows = [
        [
            Cell(visible(method)),
            Cell(effect(row)),
            Cell("") if method == BASELINE else estimate(row, "werm_difference", wording.signed),
            Cell("") if method == BASELINE else estimate(row, "tmr_difference", wording.points),
            estimate(row, "fmr_ratio", decimal),
            estimate(row, "fnmr_ratio", decimal),
            Cell("", f"{row['accept']} {wording.exact(row['threshold'])}"),
        ]
        for method, row in case.methods.items()
    ]
    header = [
        "Method",
        "Effect on the gap",
        f"{case.label('werm')} change",
        f"{case.label('tmr')} change, points",
        f"{case.words['fmr'].rate} ratio",
        f"{case.words['fnmr'].rate} ratio",
        "Accepts scores",
    ]
    caption = (
        "Each method against the baseline" if len(rows) > 1 else "The threshold and the two parts of WERM"
    )
    note = "A ratio is the worst group's rate over the geometric mean of all groups' rates."
    return _drop_empty_columns(DisplayTable(f"{caption}, at {case.point}", header, rows, labels=2, note=note))


def harms(case: CaseView) -> DisplayTable | None:
    """Tabulate the methods that do harm on the test set, with the harm in words, or return None."""
    rows = [[Cell(visible(method)), Cell(harm(case, method))] for method in case.harmful]
    caption = f"Methods that do harm on the test set, at {case.point}"
    return DisplayTable(caption, ["Method", "Harm"], rows, labels=2) if rows else None


def separation(case: CaseView) -> DisplayTable | None:
    """Tabulate how far the worst-served groups' genuines lie from impostors: EER, d′, Cllr, minCllr.

    The figures are given before and after any normalization. Return None if none was computed.
    """
    shown = case.worst_served()
    stages = [case.rows("separation", method).set_index("group").reindex(shown) for method in case.compared]
    figures: list[tuple[str, str, Format]] = [
        ("eer", "EER", percent),
        ("d_prime", "d′", partial(decimal, places=2)),
        ("cllr", "Cllr", decimal),
        ("min_cllr", "minCllr", decimal),
    ]
    known = [[figure for figure in figures if stage[figure[0]].notna().any()] for stage in stages]
    columns = [(stage, *figure) for stage, some in zip(stages, known, strict=True) for figure in some]
    if not columns:
        return None
    sampled = stages[0]["sampled"].eq(True)
    used = stages[0][["impostor_sample", "genuine_sample"]]
    rows = [
        [
            group_cell(case, group),
            *(Cell(count(pairs)) for pairs in used.loc[group]),
            *(Cell(write(stage.at[group, column])) for stage, column, _, write in columns),
        ]
        for group in shown
    ]
    titles = ("Before", "After") if case.after else ("",)
    spans = [(title, len(some)) for title, some in zip(titles, known, strict=False) if some]
    basis = "a seeded sample of pairs, of the size given" if sampled.any() else "all of each group's pairs"
    note = f"These figures and the score distributions rest on {basis}. {case.omission_note(shown)}"
    return DisplayTable(
        "How well scores separate the two kinds of pair, whatever the threshold",
        ["Group", "Impostor", "Genuine", *(title for _, _, title, _ in columns)],
        rows,
        spans=[("", 1), ("Pairs used", 2), *spans],
        note=note.strip(),
    )


def repeats(case: CaseView) -> DisplayTable | None:
    """Tabulate each method's mean and standard deviation of TMR and WERM over repeated draws of the pairs.

    Return None if the protocol has only one draw.
    """
    if case.tables["repeats"].empty:
        return None
    rows = [
        [
            Cell(visible(row["method"])),
            Cell(count(row["splits"])),
            *(Cell(hundredths(row[column])) for column in ("tmr_mean", "tmr_std")),
            *(Cell(decimal(row[column])) for column in ("werm_mean", "werm_std")),
        ]
        for method in case.methods
        for row in case.rows("repeats", method).to_dict("records")
    ]
    tmr = case.vocabulary.accuracy
    return DisplayTable(
        f"Over repeated draws of the pairs, at {case.point}",
        ["Method", "Draws", f"{tmr} % mean", f"{tmr} % std", "WERM mean", "WERM std"],
        rows,
        note="std is the standard deviation over draws. All other figures come from the first draw.",
    )
