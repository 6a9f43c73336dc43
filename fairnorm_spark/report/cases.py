"""Views of a result, one for each case: a system under a protocol."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from fairnorm_spark.config.schema import GAP_TOLERANCE
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.report.harm import harm
from fairnorm_spark.report.wording import point_name, quoted, visible, without_ids
from fairnorm_spark.results.result import AuditResult, as_arrow, of_task
from fairnorm_spark.results.schema import SCHEMAS, SEARCH_TABLES, TABLES
from fairnorm_spark.tasks import IDENTIFICATION, TASKS, VERIFICATION, Task
from fairnorm_spark.verdict.recommendation import DEFAULT_MAX_TMR_LOSS

BASELINE = "baseline"
DEPLOYED = "deployed"
UNNAMED_SYSTEM = "system"
MAX_GROUPS_SHOWN = 40
RECOMMENDED = "the recommended method"
LOWEST_WERM = "of the methods that do no harm here, the one that narrows the gap most; not a recommendation"

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class CaseView:
    """One case's rows of the result tables, seen at one operating point, `target`.

    A search's `summary`, `groups` and `det` have verification's names here, and `term` gives its own words.
    """

    result: AuditResult
    system: str
    protocol: str
    tables: dict[str, pd.DataFrame]
    summary: dict[float | None, dict[str, Row]]  # by target FMR (None: a fixed threshold), then by method
    target: float | None
    chosen: str | None = None  # a method that the caller wants to see beside the baseline
    task: Task = VERIFICATION

    @property
    def is_search(self) -> bool:
        return self.task is IDENTIFICATION

    def term(self, text: str) -> str:
        return self.task.term(text)

    @cached_property
    def names_system(self) -> bool:
        """Whether headings name the system: not if it is the only one, and the user gave it no name."""
        return any(case["system"] != UNNAMED_SYSTEM for case in self.result.manifest["cases"])

    @property
    def name(self) -> str:
        protocol = visible(self.protocol)
        return f"{visible(self.system)}, {protocol}" if self.names_system else protocol

    @property
    def heading(self) -> str:
        lead = f"System {quoted(self.system)}, protocol" if self.names_system else "Protocol"
        return f"{lead} {quoted(self.protocol)}"

    @property
    def point(self) -> str:
        if self.target is not None and self.threshold_from:
            return (
                f"the threshold for {self.term(point_name(self.target))} under {quoted(self.threshold_from)}"
            )
        if self.target is not None or DEPLOYED not in self.methods:
            return self.term(point_name(self.target))
        return "the thresholds in use" if self.baseline["threshold_given"] else "the model's own threshold"

    @property
    def threshold_from(self) -> str | None:
        """The other protocol whose thresholds this case uses."""
        source = self.record.get("threshold_from")
        return None if source == self.protocol else source

    @property
    def config(self) -> Row:
        return dict(self.result.manifest["config"])

    @property
    def methods(self) -> dict[str, Row]:
        """Each method's summary row at this operating point."""
        return self.summary[self.target]

    @property
    def baseline(self) -> Row:
        return self.methods[BASELINE]

    @property
    def subject(self) -> str:
        """The method that the finding is about: the shipped model if there is one, else the baseline."""
        return DEPLOYED if DEPLOYED in self.methods else BASELINE

    @property
    def own(self) -> Row:
        """The subject's summary row."""
        return self.methods[self.subject]

    @property
    def finding(self) -> str:
        return str(self.own["finding"]) if self.own["finding"] in ("gap", "even") else "cannot tell"

    @property
    def has_intervals(self) -> bool:
        return not (math.isnan(self.own["tmr_low"]) and math.isnan(self.own["fmr_high"]))

    @cached_property
    def groups(self) -> pd.DataFrame:
        """The subject's rows of `groups`, indexed by group."""
        return self.rows("groups", self.subject).set_index("group")

    @cached_property
    def set_aside(self) -> list[str]:
        """The groups under `min_subjects`."""
        return list(self.groups.index[self.groups["too_small"].eq(True)])

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The subject's rows of the groups that count in the finding."""
        return self.groups.drop(self.set_aside)

    @property
    def record(self) -> Row:
        """This case's entry in the manifest."""
        return self._entries(self.result.manifest["cases"])[0]

    @property
    def recommendations(self) -> list[Row]:
        return self._entries(self.result.manifest["recommendations"] or [])

    def _entries(self, entries: list[Row]) -> list[Row]:
        return [one for one in entries if (one["system"], one["protocol"]) == (self.system, self.protocol)]

    def at(self, target: float | None) -> CaseView:
        return replace(self, target=target)

    def rows(self, table: str, method: str | None = None) -> pd.DataFrame:
        """Select a table's rows at this operating point, of one method or all. A null number is NaN."""
        rows = self.tables[table]
        rows = rows if method is None else rows[rows["method"] == method]
        for column in {"target_fmr", "target_fpir"} & set(rows.columns):
            targets = rows[column]
            rows = rows[targets.isna() if self.target is None else targets == self.target]
        return as_arrow(table, rows).to_pandas()

    @property
    def fitted(self) -> list[str]:
        """The normalizations that this audit tried."""
        return [method for method in self.methods if method not in (BASELINE, DEPLOYED)]

    @property
    def tolerance(self) -> float:
        return float(self.config.get("gap_tolerance", GAP_TOLERANCE))

    @property
    def allowed_loss(self) -> float:
        return float(self.config.get("recommend_tmr_loss", DEFAULT_MAX_TMR_LOSS))

    @cached_property
    def harms(self) -> dict[str, str]:
        """What harm each harmful method does at this operating point."""
        by_method: dict[str, dict[str, Row]] = {method: {} for method in self.methods}
        for row in self.rows("groups").filter(regex="^(method|group|fn?mr(_low|_high)?)$").to_dict("records"):
            by_method[row["method"]][row["group"]] = row
        return {
            method: text
            for method, row in self.methods.items()
            if method != BASELINE
            and (text := harm(row, by_method[BASELINE], by_method[method], self.allowed_loss, self.task))
        }

    @property
    def _advice(self) -> Row | None:
        return min(self.recommendations, key=lambda one: one["target_fmr"] != self.target, default=None)

    @property
    def recommended(self) -> str | None:
        return self._advice["method"] if self._advice and self._advice["method"] in self.fitted else None

    @property
    def advised_against(self) -> bool:
        """Whether the advice is not to normalize. With no method assessed, nothing speaks against it."""
        return bool(self._advice and not self._advice["method"] and self._advice["candidates"])

    @property
    def best_harmless(self) -> str | None:
        """The method that lowers WERM most without doing harm, unless the advice is not to normalize."""
        werms = {method: self.methods[method]["werm"] for method in self.fitted if method not in self.harms}
        lower = [method for method, werm in werms.items() if werm < self.baseline["werm"]]
        return None if self.advised_against else min(lower, key=werms.__getitem__, default=None)

    @cached_property
    def after(self) -> tuple[str, str] | None:
        """The method to show beside the baseline, and why that one."""
        verdict = self.result.manifest["verdict"]
        choices = [
            (self.chosen, "as asked for"),
            (DEPLOYED, "the model as it is shipped"),
            (self.recommended, RECOMMENDED),
            (verdict["method"] if verdict else None, "the policy's method"),
            (self.best_harmless, LOWEST_WERM),
        ]
        others = self.methods.keys() - {BASELINE}
        return next(((method, why) for method, why in choices if method and method in others), None)

    @property
    def compared(self) -> list[str]:
        """The baseline and, if there is one, the method that is shown beside it."""
        return [BASELINE, self.after[0]] if self.after else [BASELINE]

    @cached_property
    def rates(self) -> dict[str, pd.DataFrame]:
        """The compared methods' rows of `groups`, indexed by group."""
        return {method: self.rows("groups", method).set_index("group") for method in self.compared}

    @property
    def group_count(self) -> int:
        return len(self.groups)

    def worst_served(self, limit: int = MAX_GROUPS_SHOWN) -> list[str]:
        """List the groups that rank highest in either rate, before or after, by falling baseline FMR.

        Those with a clear gap are never dropped for others, and those set aside come last.
        """
        rates = pd.concat([rows[["fmr", "fnmr"]] for rows in self.rates.values()], axis=1)
        rank = rates.where(rates > 0).rank(ascending=False, method="first", na_option="bottom").min(axis=1)
        order = pd.DataFrame(
            {
                "aside": self.groups["too_small"].eq(True),
                "unclear": ~self.groups[["fmr_gap", "fnmr_gap"]].eq(True).any(axis=1),
                "rank": rank.where(rates.gt(0).any(axis=1)),
                "fmr": -self.rates[BASELINE]["fmr"],
            },
            index=self.groups.index,
        )
        kept = order.sort_values(["aside", "unclear", "rank"]).index[:limit]
        return list(order[order.index.isin(kept)].sort_values(["aside", "fmr"]).index)

    def omission_note(self, shown: Sequence[str]) -> str:
        """Say that a table or figure shows only these groups; return no text if it shows them all."""
        if len(shown) == self.group_count:
            return ""
        return f"Shows only the {len(shown)} worst-served of {self.group_count:,} groups."


def cases_of(result: AuditResult) -> list[CaseView]:
    """Return a view of every case at its first operating point: in the config's order, but searches last."""
    return [case for task in TASKS.values() for case in _cases_of(result, task)]


def _cases_of(result: AuditResult, task: Task) -> list[CaseView]:
    keys = ["system", "protocol"]
    frames = {
        name: result.tables.get(name, pd.DataFrame(columns=SCHEMAS[name].names))
        for name in (*TABLES, *SEARCH_TABLES, "system_differences")
    }
    frames |= {name: of_task(frames, name, task) for name in ("summary", "groups", "det")}
    places = {name: rows.groupby(keys).indices for name, rows in frames.items()}
    summaries: dict[tuple[str, str], dict[float | None, dict[str, Row]]] = {}
    for row in as_arrow("summary", frames["summary"]).to_pandas().to_dict("records"):
        target = None if math.isnan(row["target_fmr"]) else row["target_fmr"]
        summaries.setdefault((row["system"], row["protocol"]), {}).setdefault(target, {})[row["method"]] = row
    return [
        CaseView(
            result,
            *key,
            tables={name: rows.iloc[places[name].get(key, [])] for name, rows in frames.items()},
            summary=summary,
            target=None if DEPLOYED in summary.get(None, {}) else next(iter(summary)),
            task=task,
        )
        for key, summary in summaries.items()
    ]


def safe_message(result: AuditResult, message: str) -> str:
    """Make a message of the audit fit to show: it may quote ids, and a report holds none."""
    names = {
        name
        for rows in (result.groups, result.search_groups)
        for name in (*rows["group"].unique(), *rows["method"].unique())
    }
    for record in result.manifest["cases"]:
        names.update(
            [record["system"], record["protocol"]], record["group_by"], record.get("small_cohorts") or ()
        )
    return visible(without_ids(message, names))


def select(
    result: AuditResult, system: str | None, protocol: str | None, method: str | None, target: float | None
) -> list[CaseView]:
    """Return the cases that match. None matches any, and as `target` means the first operating point."""
    cases = cases_of(result)
    choices: list[tuple[str, object, Callable[[CaseView], Sequence[object]]]] = [
        ("system", system, lambda case: [case.system]),
        ("protocol", protocol, lambda case: [case.protocol]),
        ("method", method, lambda case: list(case.methods)),
        ("target FMR", target, lambda case: [point for point in case.summary if point is not None]),
    ]
    for kind, wanted, offered in choices:
        known = dict.fromkeys(value for case in cases for value in offered(case))
        if wanted is not None and wanted not in known:
            raise InputError(f"The result has no {kind} {wanted!r}. It has: {examples(known, 25) or 'none'}.")
        cases = [case for case in cases if wanted is None or wanted in offered(case)]
    return [replace(case, chosen=method, target=case.target if target is None else target) for case in cases]


def by_protocol(cases: Sequence[CaseView]) -> dict[str, dict[float | None, list[CaseView]]]:
    """Group the cases by protocol and then by operating point."""
    arranged: dict[str, dict[float | None, list[CaseView]]] = {}
    for case in cases:
        for target in case.summary:
            arranged.setdefault(case.protocol, {}).setdefault(target, []).append(case.at(target))
    return arranged
