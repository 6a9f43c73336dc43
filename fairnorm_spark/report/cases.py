"""Views of a result, one for each case: a system under a protocol."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from fairnorm_spark.config.policy import BASELINE, DEPLOYED
from fairnorm_spark.config.schema import GAP_TOLERANCE, RECOMMEND_TMR_LOSS
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.notices import NoticeRecord
from fairnorm_spark.report.wording import quoted, significant, visible
from fairnorm_spark.results.basis import PEOPLE, as_judged
from fairnorm_spark.results.records import CaseRecord
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import SCHEMAS, TASK_TABLES
from fairnorm_spark.results.storing import of_task
from fairnorm_spark.verdict.distortions import TinyGroups, tiny_groups, werm_is_mostly_noise
from fairnorm_spark.vocabulary import VERIFICATION, VOCABULARIES, ErrorWords, Vocabulary

UNNAMED_SYSTEM = "system"
MAX_GROUPS_SHOWN = 40
RECOMMENDED = "the recommended method"

Row = dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class CaseView:
    """One case's results for the report, at the target FMR `target` or, if None, the fixed threshold.

    It holds the audit's `result`, the case's `record` and its rows of each table, and derives the finding,
    the groups and the methods to show. Every task's tables have verification's names here. Where a few people
    have most of the genuine pairs, `fnmr`, `tmr` and `werm` weigh each person equally, except in
    `over_pairs`.
    """

    result: AuditResult
    record: CaseRecord
    stored: Mapping[str, pd.DataFrame]  # its rows of each table
    target: float | None
    chosen: str | None = None  # a method that the caller wants to see beside the baseline
    as_stored: bool = False  # whether the figures over pairs are wanted, whatever the basis

    @property
    def system(self) -> str:
        return self.record.system

    @property
    def protocol(self) -> str:
        return self.record.protocol

    @property
    def vocabulary(self) -> Vocabulary:
        return VOCABULARIES[self.record.task]

    @property
    def pair_vocabulary(self) -> Vocabulary:
        """Return the task's vocabulary if it compares pairs, and otherwise verification's."""
        return self.vocabulary if self.vocabulary.compares_pairs else VERIFICATION

    @property
    def words(self) -> Mapping[str, ErrorWords]:
        """The task's words for each kind of error that it has, under `fmr` and `fnmr`."""
        return self.vocabulary.errors

    @cached_property
    def measured_rates(self) -> list[str]:
        """List which of `fmr` and `fnmr` were measured for at least one group.

        If neither was, list every error rate that the task has.
        """
        return [rate for rate in self.words if self.groups[rate].notna().any()] or list(self.words)

    @property
    def has_werm(self) -> bool:
        """Tell whether both kinds of error are measured, as WERM needs."""
        return len(self.measured_rates) > 1

    @cached_property
    def is_per_person(self) -> bool:
        """Tell whether this view's FNMR, TMR and WERM weigh each person equally, and not each pair."""
        return not self.as_stored and bool(self.stored["summary"]["fnmr_basis"].eq(PEOPLE).any())

    @property
    def over_pairs(self) -> CaseView:
        """Return the same view with FNMR, TMR and WERM counted over pairs, as the paper defines them."""
        return replace(self, as_stored=True) if self.is_per_person else self

    def label(self, figure: str) -> str:
        """Return the task's short name for `fmr`, `fnmr`, `tmr` or `werm`, such as "FPIR".

        If the view weighs each person equally, all but `fmr` end in "per person".
        """
        names = {rate: words.rate for rate, words in self.words.items()}
        name = (names | {"tmr": self.vocabulary.accuracy, "werm": "WERM"})[figure]
        return f"{name} per person" if self.is_per_person and figure != "fmr" else name

    def long_label(self, rate: str) -> str:
        """Name a rate in full, as in "False match rate (FMR)"."""
        in_full, label = self.words[rate].rate_in_full.capitalize(), self.label(rate)
        return (
            label.capitalize()
            if self.words[rate].rate == self.words[rate].rate_in_full
            else f"{in_full} ({label})"
        )

    @cached_property
    def tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the case's rows of each result table, at all operating points, by the table's name.

        If `is_per_person`, the FNMR, TMR and WERM in `summary` and `groups` are replaced by those per person.
        """
        if not self.is_per_person:
            return self.stored
        summary, groups = as_judged(self.stored["summary"], self.stored["groups"])
        return {**self.stored, "summary": summary, "groups": groups}

    @cached_property
    def summary(self) -> dict[float | None, dict[str, Row]]:
        """The rows of `summary` by target, which is None for a fixed threshold, and then by method."""
        rows: dict[float | None, dict[str, Row]] = {}
        for row in self.tables["summary"].to_dict("records"):
            rows.setdefault(None if math.isnan(row["target_fmr"]) else row["target_fmr"], {})[
                row["method"]
            ] = row
        return rows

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
        """Describe the operating point in words that follow "at", such as "target FMR 0.1%"."""
        if self.target is not None:
            target = f"target {self.label('fmr')} {significant(100 * self.target, 6)}%"
            source = self.threshold_from
            return f"the threshold for {target} under {quoted(source)}" if source else target
        if DEPLOYED not in self.methods:
            return "the fixed threshold"
        is_given = BASELINE in self.methods and self.baseline["threshold_given"]
        return "the thresholds in use" if is_given else "the model's own threshold"

    @property
    def threshold_from(self) -> str | None:
        """Name the protocol whose thresholds this case borrows, or return None if it uses its own."""
        return None if self.record.threshold_from == self.protocol else self.record.threshold_from

    @property
    def config(self) -> Row:
        return dict(self.result.manifest["config"])

    @property
    def methods(self) -> dict[str, Row]:
        """Each method's summary row at this operating point."""
        return self.summary[self.target]

    @property
    def first_method(self) -> str:
        """Name the method that others are compared with: the baseline, or else the first one listed.

        The baseline is absent where only a model's threshold is known.
        """
        return next(iter(self.methods)) if BASELINE not in self.methods else BASELINE

    @property
    def baseline(self) -> Row:
        """Return the summary row of `first_method`, which is normally the baseline."""
        return self.methods[self.first_method]

    @property
    def subject(self) -> str:
        """Name the method that the finding is about: `deployed` if it has a row here, else the baseline."""
        return DEPLOYED if DEPLOYED in self.methods else BASELINE

    @property
    def overall(self) -> Row:
        """Return the summary row, over all groups, of the method that the finding is about."""
        return self.methods[self.subject]

    @property
    def finding(self) -> str:
        return str(self.overall["finding"]) if self.overall["finding"] in ("gap", "even") else "cannot tell"

    @property
    def has_intervals(self) -> bool:
        return bool(self.groups[["fmr_high", "fnmr_high"]].notna().any(axis=None))

    @cached_property
    def groups(self) -> pd.DataFrame:
        """Return each group's row, indexed by group, for the method that the finding is about."""
        return self.rows("groups", self.subject).set_index("group")

    @cached_property
    def set_aside(self) -> list[str]:
        """List the groups that the finding leaves out because they have under `min_subjects` people."""
        return list(self.groups.index[self.groups["too_small"].eq(True)])

    @cached_property
    def judged(self) -> pd.DataFrame:
        """Return the rows of `groups` that count in the finding, leaving out those set aside as too small."""
        return self.groups.drop(self.set_aside)

    @cached_property
    def tiny_groups(self) -> TinyGroups | None:
        """Find the groups so small that they inflate WERM or prevent a conclusion, if there are any."""
        return tiny_groups(self.overall, self.judged, alpha=self.config["alpha"], tolerance=self.tolerance)

    @property
    def werm_is_noise(self) -> bool:
        """Whether chance alone could account for most of the baseline's WERM."""
        return werm_is_mostly_noise(self.baseline, self.tolerance)

    @cached_property
    def notices(self) -> list[NoticeRecord]:
        """List the notices given for this case, and those given for the audit as a whole."""
        cases = ((self.system, self.protocol), (None, None))
        return [notice for notice in self.result.notices if (notice.system, notice.protocol) in cases]

    def noticed(self, code: str, **details: object) -> bool:
        """Tell whether this case or the whole audit has a notice with this code and these details."""
        return any(
            notice.code == code and details.items() <= notice.details.items() for notice in self.notices
        )

    @property
    def recommendations(self) -> list[Row]:
        entries = self.result.manifest["recommendations"] or []
        return [
            entry for entry in entries if (entry["system"], entry["protocol"]) == (self.system, self.protocol)
        ]

    def at(self, target: float | None) -> CaseView:
        """Return the same case at another target FMR or, with None, at the fixed threshold."""
        return replace(self, target=target)

    def rows(self, table: str, method: str | None = None) -> pd.DataFrame:
        """Select a table's rows at this operating point, of one method or all. A null number is NaN."""
        rows = self.tables[table]
        rows = rows if method is None else rows[rows["method"] == method]
        for column in {"target_fmr", "target_fpir"} & set(rows.columns):
            targets = rows[column]
            rows = rows[targets.isna() if self.target is None else targets == self.target]
        return rows.reset_index(drop=True)

    @property
    def fitted(self) -> list[str]:
        """Name the methods at this operating point, other than the baseline and the deployed model."""
        return [method for method in self.methods if method not in (BASELINE, DEPLOYED)]

    @property
    def tolerance(self) -> float:
        """Return `gap_tolerance`: how many times the overall error rate a group may have and be even."""
        return float(self.config.get("gap_tolerance", GAP_TOLERANCE))

    @property
    def allowed_loss(self) -> float:
        """Return `recommend_tmr_loss`, the most TMR that a method may lose without doing harm."""
        return float(self.config.get("recommend_tmr_loss", RECOMMEND_TMR_LOSS))

    @property
    def harmful(self) -> list[str]:
        """Name the methods that do harm at this operating point, compared with the baseline.

        Harm is losing more TMR than is allowed, leaving a group worse off, or widening the gap.
        """
        return [method for method, row in self.methods.items() if row["harmful"] is True]

    @property
    def advice(self) -> Row | None:
        """Return the manifest's entry that recommends a method for this case, or None if it has none.

        The entry for this operating point is preferred, and otherwise the first is taken.
        """
        return min(self.recommendations, key=lambda entry: entry["target_fmr"] != self.target, default=None)

    @property
    def recommended(self) -> str | None:
        """Name the method that cross-validation in the cohort recommends, or return None.

        It is also None if that method does harm on the test set, was not run here, or has no model to deploy.
        """
        method = self.advice["method"] if self.advice else None
        can_ship = method in self.record.methods_with_models
        return method if method in self.fitted and method not in self.harmful and can_ship else None

    @property
    def advised_against(self) -> bool:
        """Tell whether the recommendation assessed some methods, and chose none of them."""
        return bool(self.advice and not self.advice["method"] and self.advice["candidates"])

    @cached_property
    def after(self) -> tuple[str, str] | None:
        """Choose the method to show beside the baseline as "after", and return (method, reason) or None.

        It is the first there is of: the caller's choice, the deployed model, the recommended method, the
        policy's method, and a sole method tried that is neither harmful nor advised against. It is never
        chosen for how well it does on the test set.
        """
        verdict = self.result.manifest["verdict"]
        is_alone = len(self.fitted) == 1 and not (self.harmful or self.advised_against)
        choices = [
            (self.chosen, "as asked for"),
            (DEPLOYED, "the model as it is shipped"),
            (self.recommended, RECOMMENDED),
            (verdict["method"] if verdict else None, "the policy's method"),
            (self.fitted[0] if is_alone else None, "the one method that was tried; not a recommendation"),
        ]
        others = self.methods.keys() - {self.first_method}
        return next(((method, why) for method, why in choices if method and method in others), None)

    @property
    def compared(self) -> list[str]:
        """Name the one or two methods that the report shows: the baseline, then any shown as "after"."""
        return [self.first_method, self.after[0]] if self.after else [self.first_method]

    @cached_property
    def rates(self) -> dict[str, pd.DataFrame]:
        """Map the baseline, and any method shown as "after", to its `groups` rows, indexed by group."""
        return {method: self.rows("groups", method).set_index("group") for method in self.compared}

    @property
    def group_count(self) -> int:
        return len(self.groups)

    def worst_served(self, limit: int = MAX_GROUPS_SHOWN) -> list[str]:
        """Choose up to `limit` groups to show: those with the highest FMR or FNMR, before or after.

        Groups with a clear gap are chosen first, and those set aside as too small last. The result is sorted
        by falling baseline FMR (or FNMR, if there is no FMR), with those set aside at the end.
        """
        rates = pd.concat([rows[["fmr", "fnmr"]] for rows in self.rates.values()], axis=1)
        rank = rates.where(rates > 0).rank(ascending=False, method="first", na_option="bottom").min(axis=1)
        order = pd.DataFrame(
            {
                "aside": self.groups["too_small"].eq(True),
                "unclear": ~self.groups[["fmr_gap", "fnmr_gap", "failure_gap"]].eq(True).any(axis=1),
                "rank": rank.where(rates.gt(0).any(axis=1)),
                "fmr": -self.rates[self.first_method][self.measured_rates[0]],
            },
            index=self.groups.index,
        )
        kept = order.sort_values(["aside", "unclear", "rank"]).index[:limit]
        return list(order[order.index.isin(kept)].sort_values(["aside", "fmr"]).index)

    def omission_note(self, shown: Sequence[str]) -> str:
        """Write the note "Shows only the N worst-served of M groups", or no text if `shown` has them all."""
        if len(shown) == self.group_count:
            return ""
        return f"Shows only the {len(shown)} worst-served of {self.group_count:,} groups."


def cases_of(result: AuditResult) -> list[CaseView]:
    """Return a view of every case in a result, ordered by task and then as in the config.

    A view is at the deployed model's own threshold if that was audited, and otherwise at the case's first
    operating point.
    """
    return [case for vocabulary in VOCABULARIES.values() for case in _cases_of(result, vocabulary)]


def _cases_of(result: AuditResult, vocabulary: Vocabulary) -> list[CaseView]:
    records = [record for record in result.cases if record.task == vocabulary.task]
    if not records:
        return []
    frames = {name: result.table(name) for name in SCHEMAS}
    frames |= {name: of_task(frames, name, vocabulary) for name in TASK_TABLES}
    places = {
        name: rows.groupby(["system", "protocol"]).indices for name, rows in frames.items() if len(rows)
    }
    views = []
    for record in records:
        key = record.system, record.protocol
        stored = frames | {name: frames[name].iloc[rows.get(key, [])] for name, rows in places.items()}
        targets = stored["summary"]["target_fmr"]
        is_shipped = (targets.isna() & stored["summary"]["method"].eq(DEPLOYED)).any()
        target = None if is_shipped or math.isnan(targets.iloc[0]) else float(targets.iloc[0])
        views.append(CaseView(result=result, record=record, stored=stored, target=target))
    return views


def select(
    result: AuditResult, system: str | None, protocol: str | None, method: str | None, target: float | None
) -> list[CaseView]:
    """Return views of the cases that have this system, protocol, method and target FMR.

    Each view is at `target`, and shows `method` beside the baseline. None matches any case, and keeps its
    default operating point or method. An unknown value raises `InputError`.
    """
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
    """Arrange the cases as {protocol: {target: views}}, with a view of each system at that operating point.

    The target is None for a fixed threshold.
    """
    arranged: dict[str, dict[float | None, list[CaseView]]] = {}
    for case in cases:
        for target in case.summary:
            arranged.setdefault(case.protocol, {}).setdefault(target, []).append(case.at(target))
    return arranged
