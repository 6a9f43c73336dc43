"""The tables that let a reader trace an audit: its checks, choices, inputs, omissions and settings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import counted
from fairnorm_spark.methods.registry import METHODS
from fairnorm_spark.report import wording
from fairnorm_spark.report.advice import failures_first
from fairnorm_spark.report.cases import CaseView, Row
from fairnorm_spark.report.caveats import WRONG_LABELS
from fairnorm_spark.report.tables import Cell, DisplayTable
from fairnorm_spark.report.wording import count, decimal, percent, quoted, visible
from fairnorm_spark.results.schema import MANIFEST
from fairnorm_spark.stats.inference.estimates import number

Rows = Sequence[Sequence[object]]

MAX_ROWS = 100
MAX_RISES = 8
# Named one by one: the rest of a config may hold anything.
_SETTINGS = (
    *("alpha", "epsilon", "ddof", "platt_l2", "seed", "intervals", "on_invalid", "on_missing_cohort"),
    *("gap_tolerance", "recommend_tmr_loss", "threshold_from", "reference_system", "write_models"),
)


def _table(caption: str, header: list[str], rows: Rows, labels: int) -> DisplayTable | None:
    """Make a table of the first `MAX_ROWS` rows, with a note on the rest, or return None if there are none.

    `labels` is the number of columns at the left that hold words.
    """
    if not rows:
        return None
    cells = [[Cell(visible(value)) for value in row] for row in rows[:MAX_ROWS]]
    note = f"The other {len(rows) - MAX_ROWS:,} rows are in {MANIFEST}." if len(rows) > MAX_ROWS else ""
    return DisplayTable(caption, header, cells, labels, note=note)


def _merged(cases: Sequence[CaseView], rows_of: Callable[[CaseView], Iterable[tuple[str, ...]]]) -> Rows:
    """List each distinct row that `rows_of` gives for the cases, once.

    With several cases, a row starts with the names of the cases that have it, or with "all".
    """
    owners: dict[tuple[str, ...], list[str]] = {}
    for case in cases:
        for row in rows_of(case):
            owners.setdefault(row, []).append(case.name)
    if len(cases) == 1:
        return list(owners)
    return [("all" if len(names) == len(cases) else "; ".join(names), *row) for row, names in owners.items()]


def _case_column(cases: Sequence[CaseView]) -> list[str]:
    """Return the title of the column that names the case, as a list that is empty for a single case."""
    return ["System, protocol"] if len(cases) > 1 else []


def checks(verdict: Row, cases: Sequence[CaseView]) -> DisplayTable | None:
    """Tabulate the policy's checks with their outcomes, the failed ones first."""
    where = _case_column(cases)
    rows = [
        [rule["outcome"], *(f"{rule['system']}, {rule['protocol']}" for _ in where), rule["text"]]
        for rule in failures_first(verdict)
    ]
    return _table("Each check, the gravest first", ["Outcome", *where, "Finding"], rows, labels=3)


def candidates(advice: Row) -> DisplayTable | None:
    """Tabulate the methods that a recommendation weighed, with their cross-validated WERM and TMR changes."""
    rows = [
        [
            one["method"],
            "; ".join(filter(None, ["eligible" if one["eligible"] else "not eligible", one["reason"]])),
            decimal(number(one, "werm")),
            wording.signed(number(one, "werm_difference")),
            wording.signed(number(one, "werm_difference_high")),
            wording.points(number(one, "tmr_difference")),
        ]
        for one in advice["candidates"]
    ]
    header = ["Method", "Standing", "WERM", "WERM change", "Its upper bound", "TMR change, points"]
    caption = "How the advice was reached: cross-validation inside the cohort, not on the test set"
    return _table(caption, header, rows, labels=2)


def worse_groups(advice: Row) -> DisplayTable | None:
    """Tabulate, for each method, the groups whose error rates it raises on the test set."""

    def rises(harms: list[Row], beyond_noise: bool) -> str:
        named = [
            f"{quoted(one['group'])} {one['rate'].upper()} {percent(one['before'])} → {percent(one['after'])}"
            for one in harms
            if bool(one.get("beyond_noise")) == beyond_noise
        ]
        if len(named) > MAX_RISES:
            named[MAX_RISES:] = [f"{len(named) - MAX_RISES:,} more in {MANIFEST}"]
        return "; ".join(named) or "none"

    advised_first = sorted(advice["worse_groups"].items(), key=lambda item: item[0] != advice["method"])
    rows = [[method, rises(harms, True), rises(harms, False)] for method, harms in advised_first if harms]
    header = ["Method", "Clear of the noise", "Not clear of the noise"]
    return _table("Groups that a method makes worse on the test set", header, rows, labels=3)


def left_out(cases: Sequence[CaseView]) -> DisplayTable | None:
    """Tabulate the rows that the audit left out and the methods that it skipped, with the reasons."""

    def rows(case: CaseView) -> Iterator[tuple[str, ...]]:
        for entry in case.record.left_out:
            group = "" if entry.group is None else f", in group {quoted(entry.group)}"
            yield f"{counted(entry.count, entry.unit)} of {entry.table}{group}", entry.reason
        for name, why in case.record.skipped_methods.items():
            yield f"method {name}", why

    return _table("", [*_case_column(cases), "What", "Why"], _merged(cases, rows), labels=3)


def warnings(cases: Sequence[CaseView]) -> DisplayTable | None:
    """Tabulate the distinct texts of the audit's notices, those that block a pass first.

    Notices of rows left out and of models that hold embeddings are omitted, since the page gives them
    elsewhere.
    """
    given = {"left_out"}
    if any(case.record.models_with_embeddings for case in cases):
        given.add("model_holds_embeddings")
    notices = [notice for notice in cases[0].result.notices if notice.code not in given]
    texts = dict.fromkeys(
        notice.text for notice in sorted(notices, key=lambda notice: not notice.blocks_pass)
    )
    return _table("", ["Warnings"], [[text] for text in texts], labels=1)


def inputs(cases: Sequence[CaseView]) -> DisplayTable | None:
    """Tabulate each input table's source, fingerprint and number of rows."""

    def rows(case: CaseView) -> Iterator[tuple[str, ...]]:
        for entry in case.record.inputs:
            yield entry.table, entry.source, entry.fingerprint, count(entry.rows)

    header = [*_case_column(cases), "Table", "Source", "Fingerprint", "Rows"]
    return _table("Inputs", header, _merged(cases, rows), labels=len(header) - 1)


def methods(cases: Sequence[CaseView]) -> DisplayTable | None:
    """Tabulate the audit's methods, each with a description of its score."""
    known = {name: method.description for name, method in METHODS.items()}
    known[DEPLOYED] = "that of the saved model, as it is shipped"
    rows = [
        [name, known.get(name, "not known to this version of fairnorm")]
        for name in dict.fromkeys(method for case in cases for method in case.methods)
    ]
    return _table("Methods", ["Method", "Its score"], rows, labels=2)


def run(manifest: Row) -> DisplayTable | None:
    """Tabulate the run's id, digest of results, start time, main settings and software versions."""
    config = manifest["config"]
    rows = [
        ["Run", manifest["run_id"]],
        *([["Digest of the results", manifest["results_digest"]]] if "results_digest" in manifest else []),
        ["Started", manifest["started"]],
        [
            "Settings",
            ", ".join(f"{name}: {config[name]}" for name in _SETTINGS if config.get(name) is not None),
        ],
        ["Software", ", ".join(f"{name} {version}" for name, version in manifest["versions"].items())],
    ]
    return _table("This run", [], rows, labels=2)


def about(manifest: Row) -> DisplayTable | None:
    """Tabulate the config's `about` entries, the user's own notes on such things as the matcher and the data.

    An entry on the labels adds a note that wrong labels hide gaps. Return None if there are no entries.
    """
    given = {name: text for name, text in (manifest["config"].get("about") or {}).items() if text}
    table = _table(
        "About this audit", [], [[name.capitalize(), text] for name, text in given.items()], labels=2
    )
    return replace(table, note=WRONG_LABELS) if table and "labels" in given else table
