"""Views of a result, one for each case: a system under a protocol."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.report.wording import point_name, quoted, visible
from fairnorm_spark.results.result import AuditResult, as_arrow
from fairnorm_spark.results.schema import TABLES

BASELINE = "baseline"
UNNAMED_SYSTEM = "system"
MAX_GROUPS_SHOWN = 40
LOWEST_WERM = "the normalization with the lowest WERM on this test set; not a recommendation"

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class CaseView:
    """One case's rows of the result tables, seen at one operating point, `target`."""

    result: AuditResult
    system: str
    protocol: str
    tables: dict[str, pd.DataFrame]
    summary: dict[float | None, dict[str, Row]]  # by target FMR (None: a fixed threshold), then by method
    target: float | None
    chosen: str | None = None  # a method that the caller wants to see beside the baseline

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
        return point_name(self.target)

    @property
    def methods(self) -> dict[str, Row]:
        """Each method's summary row at this operating point."""
        return self.summary[self.target]

    @property
    def baseline(self) -> Row:
        return self.methods[BASELINE]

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

    def rows(self, table: str, method: str) -> pd.DataFrame:
        """Select a method's rows of a table at this operating point, with NaN for a null number."""
        rows = self.tables[table]
        rows = rows[rows["method"] == method]
        if "target_fmr" in rows:
            targets = rows["target_fmr"]
            rows = rows[targets.isna() if self.target is None else targets == self.target]
        return as_arrow(table, rows).to_pandas()

    @cached_property
    def after(self) -> tuple[str, str] | None:
        """The method to show beside the baseline, and why that one."""
        others = {method: row["werm"] for method, row in self.methods.items() if method != BASELINE}
        advised = sorted(self.recommendations, key=lambda advice: advice["target_fmr"] != self.target)
        verdict = self.result.manifest["verdict"]
        rated = [method for method, werm in others.items() if not math.isnan(werm)]
        choices = [
            (self.chosen, "as asked for"),
            (advised[0]["method"] if advised else None, "the recommended method"),
            (verdict["method"] if verdict else None, "the policy's method"),
            (min(rated, key=others.__getitem__, default=None), LOWEST_WERM),
            (next(iter(others), None), "the first method that was run; not a recommendation"),
        ]
        return next(((method, why) for method, why in choices if method in others), None)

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
        return len(self.rates[BASELINE])

    def worst_served(self, limit: int = MAX_GROUPS_SHOWN) -> list[str]:
        """List the groups that rank highest in either rate, before or after, by falling baseline FMR."""
        rates = pd.concat([rows[["fmr", "fnmr"]] for rows in self.rates.values()], axis=1)
        rank = rates.where(rates > 0).rank(ascending=False, method="first", na_option="bottom").min(axis=1)
        kept = rank.where(rates.gt(0).any(axis=1)).sort_values(kind="stable").index[:limit]
        fmr = self.rates[BASELINE]["fmr"]
        return list(fmr[fmr.index.isin(kept)].sort_values(ascending=False, kind="stable").index)

    def omission_note(self, shown: Sequence[str]) -> str:
        """Say that a table or figure shows only these groups; return no text if it shows them all."""
        if len(shown) == self.group_count:
            return ""
        return f"Shows only the {len(shown)} worst-served of {self.group_count:,} groups."


def cases_of(result: AuditResult) -> list[CaseView]:
    """Return a view of every case, in the config's order, at its first operating point."""
    keys = ["system", "protocol"]
    frames = {name: result.tables.get(name, pd.DataFrame(columns=TABLES[name].names)) for name in TABLES}
    places = {name: rows.groupby(keys).indices for name, rows in frames.items()}
    summaries: dict[tuple[str, str], dict[float | None, dict[str, Row]]] = {}
    for row in as_arrow("summary", result.summary).to_pandas().to_dict("records"):
        target = None if math.isnan(row["target_fmr"]) else row["target_fmr"]
        summaries.setdefault((row["system"], row["protocol"]), {}).setdefault(target, {})[row["method"]] = row
    return [
        CaseView(
            result,
            *key,
            tables={name: rows.iloc[places[name].get(key, [])] for name, rows in frames.items()},
            summary=summary,
            target=next(iter(summary)),
        )
        for key, summary in summaries.items()
    ]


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
