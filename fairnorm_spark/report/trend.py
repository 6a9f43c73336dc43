"""A trend in words: what changed, for whom, since when and by how much."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import counted
from fairnorm_spark.report.tables import Cell, DisplayTable
from fairnorm_spark.report.wording import joined, percent, quoted, significant, times, visible
from fairnorm_spark.verdict.outcomes import FAIL, INCONCLUSIVE, PASS
from fairnorm_spark.verdict.trend.alarms import Watched
from fairnorm_spark.verdict.trend.series import POINT, SERIES
from fairnorm_spark.vocabulary import VOCABULARIES

_CHANGES_NAMED = 5
_GAP = "_versus_rest"


@dataclass(frozen=True, kw_only=True)
class TrendView:
    """The sentences and the table of alarms that report a trend, on its page and in the terminal.

    They are derived from the tested history, `watched`, the number of reference periods and the tolerance.
    """

    watched: Watched
    reference_periods: int
    tolerance: float

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Return the history's rows for the method in use: the deployed model, or else the baseline."""
        return self.watched.rows[self.watched.rows["is_watched"]]

    @cached_property
    def active(self) -> pd.DataFrame:
        """Return the active alarms: groups' rates, then overall rates, then gaps, each by falling ratio."""
        alarms = self.watched.alarms[self.watched.alarms["active"].eq(True)]
        order = alarms.assign(is_gap=alarms["figure"].str.endswith(_GAP), is_overall=alarms["group"] == "")
        return order.sort_values(["is_gap", "is_overall", "ratio"], ascending=[True, True, False])

    @property
    def outcome(self) -> str:
        """Return `fail` with an active alarm, `inconclusive` if a case cannot be tested yet, or `pass`."""
        return FAIL if len(self.active) else INCONCLUSIVE if self.watched.waiting else PASS

    @property
    def headline(self) -> str:
        if self.outcome == FAIL:
            groups = list(dict.fromkeys(group for group in self.active["group"] if group))
            whom = (
                joined([quoted(group) for group in groups])
                if 0 < len(groups) <= 3
                else counted(len(groups), "group")
            )
            return f"The system has got worse for {whom}." if groups else "The system has got worse."
        if self.outcome == INCONCLUSIVE:
            return "It is too early to tell whether the system has changed."
        return "No rate is above its reference, beyond the noise and the tolerance."

    @property
    def scope(self) -> str:
        """Say which periods and systems the trend covers, and what its reference and tolerance are."""
        periods = self.watched.rows["period"].unique()
        cases = self.watched.rows[["system", "protocol"]].drop_duplicates()
        what = counted(len(cases), "system") + " and protocols"
        if len(cases) == 1:
            what = f"system {quoted(cases['system'].iloc[0])}, protocol {quoted(cases['protocol'].iloc[0])}"
        return (
            f"{counted(len(periods), 'period')} from {periods[0]} to {periods[-1]}, of {what}. "
            f"The reference is the first {counted(self.reference_periods, 'period')}, "
            f"and the tolerance is {self.tolerance:g} times that."
        )

    @property
    def findings(self) -> list[str]:
        """List sentences on the first few active alarms: which figure rose, for whom, and by how much.

        With no active alarm, they say how large a rise in each rate could be unnoticed, and count past
        alarms.
        """
        if len(self.active):
            changes = [self._change(alarm) for alarm in self.active.head(_CHANGES_NAMED).to_dict("records")]
            more = len(self.active) - _CHANGES_NAMED
            return [*changes, f"The table has {counted(more, 'more alarm')}."] if more > 0 else changes
        found = []
        hidden = self.watched.hidden
        for figure, rows in hidden[~hidden["figure"].str.endswith(_GAP)].groupby("figure", sort=False):
            if figure != "failure_rate" or self.rows.loc[self.rows["figure"] == figure, "value"].any():
                worst = rows.loc[rows["ratio"].idxmax()].to_dict()
                found.append(
                    f"{self.subject(worst)} could lately be up to {times(worst['ratio'])} times "
                    "its reference, unnoticed."
                )
        if ended := len(self.watched.alarms):
            found.append(f"The table has {counted(ended, 'earlier alarm')}, no longer active.")
        return found

    def _change(self, alarm: dict[str, Any]) -> str:
        """Describe one alarm in words: which figure rose, for whom, since when, and from what to what."""
        rows = self.rows.merge(pd.DataFrame([{key: alarm[key] for key in SERIES}]), on=SERIES)
        latest, is_gap = rows.iloc[-1], alarm["figure"].endswith(_GAP)
        before, now = (
            f"{times(value)} times" if is_gap else percent(value) for value in latest[["reference", "value"]]
        )
        return (
            f"{self.subject(alarm)} has been up since {alarm['since']}: from {before} to {now} in "
            f"{latest['period']}. The alarm came in {alarm['period']}."
        )

    def subject(self, keys: dict[str, Any]) -> str:
        """Begin a sentence with a series' group and figure, as in `For "A", the false match rate`."""
        whose = f"For {quoted(keys['group'])}" if keys["group"] else "Over everyone"
        where = f" ({self.point_name(keys)})" if self.has_several_points else ""
        return f"{whose}{where}, the {figure_name(keys['figure'], keys['task'])}"

    @cached_property
    def has_several_points(self) -> bool:
        """Tell whether the trend follows several systems, protocols, methods or targets."""
        return len(self.rows[POINT].drop_duplicates()) > 1

    def point_name(self, keys: dict[str, Any]) -> str:
        """Label a series by system, protocol and operating point, as in "a, b, at target FMR 0.1%"."""
        point = "the model's own threshold" if keys["method"] == DEPLOYED else "the fixed threshold"
        if keys["target"]:
            rate = VOCABULARIES[keys["task"]].errors["fmr"].rate
            point = f"target {rate} {significant(100 * keys['target'], 6)}%"
        return f"{visible(keys['system'])}, {visible(keys['protocol'])}, at {point}"

    @property
    def notes(self) -> list[str]:
        """List the caveats on comparing the trend's periods, as sentences.

        They tell of changed settings that began a new reference, of thresholds found anew in each run, of
        newest periods that cannot be tested yet, and that a rejected attempt may be rightly rejected.
        """
        notes, names_cases = [], len(self.watched.rows[["system", "protocol"]].drop_duplicates()) > 1

        def of(system: str, protocol: str) -> str:
            return f" of {visible(system)}, {visible(protocol)}" if names_cases else ""

        for restart in self.watched.restarts:
            what = "fixed threshold" if restart.threshold_moved else "settings or the model"
            notes.append(
                f"The {what}{of(restart.system, restart.protocol)} changed in {restart.period}. That is not "
                "drift, so a new reference begins there. To see what the change did, use fairnorm compare."
            )
        notes += [
            f"Each run{of(*case)} found its threshold anew, which holds the overall rate of false accepts "
            "on its target and hides any drift in it. "
            "To follow the system as it runs, audit at its fixed threshold."
            for case in self.watched.refound
        ]
        notes += [
            f"The newest period{of(*case)} cannot be tested. That takes intervals, and more than "
            f"{counted(self.reference_periods, 'period')} under the same settings."
            for case in self.watched.waiting
        ]
        if self.rows["task"].eq("attempts").any():
            notes.append("A rejection may be right: a log does not show which claims came from someone else.")
        return notes

    @property
    def alarm_table(self) -> DisplayTable | None:
        alarms = self.watched.alarms.sort_values(["active", "ratio"], ascending=False).to_dict("records")
        rows = [
            [
                Cell(
                    visible(alarm["group"]) or "Everyone",
                    self.point_name(alarm) if self.has_several_points else "",
                ),
                Cell(figure_name(alarm["figure"], alarm["task"])),
                Cell("active" if alarm["active"] else "ended"),
                Cell(alarm["since"]),
                Cell(alarm["period"]),
                Cell(times(alarm["ratio"])),
            ]
            for alarm in alarms
        ]
        header = ["Group", "Figure", "State", "Since", "Alarm", "Times the reference"]
        note = "The ratio is over the periods from the start of the rise to the alarm."
        return DisplayTable("Every alarm", header, rows, labels=3, note=note) if rows else None


def figure_name(figure: str, task: str) -> str:
    """Name a figure in its task's words, such as "false match rate"."""
    if figure == "failure_rate":
        return "rate of failures to acquire"
    rate, _, rest = figure.partition("_")
    name = VOCABULARIES[task].errors[rate].rate_in_full
    return {"": name, "per_person": f"{name} per person", "versus_rest": f"{name} over the other groups'"}[
        rest
    ]
