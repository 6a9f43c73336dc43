"""The reasons for which a row of the input takes no part in an audit, and what each means for a verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fairnorm_spark.errors import counted
from fairnorm_spark.notices import Notice


@dataclass(frozen=True)
class Reason:
    """A reason for leaving input rows out of an audit, and its effect on a policy's verdict, `standing`.

    `blocking`, the default, keeps the policy from passing. `recounted` allows a pass only if it still holds
    with those rows counted against it, from their numbers in `Accounting`. `harmless` blocks nothing, as the
    user asked for it or the rows are not comparisons; they are still reported.
    """

    code: str
    words: str
    standing: Literal["blocking", "recounted", "harmless"] = "blocking"
    phrase: str | None = None  # what follows the number of rows in a notice, if "left out" would mislead


NO_LABEL = Reason("no_label", "no label", "recounted")
ACROSS_GROUPS = Reason(
    "across_groups", "their two samples are in different groups, so no FNMR includes them", "recounted"
)

# `on_invalid` is the user's choice, and failures have a rate and a finding of their own.
# Under `reject` they still count as errors, so they are not said to be left out.
FAILURE = Reason("failure", "failure to acquire", "harmless", phrase="with a failure to acquire")
FAILURE_IN_TEMPLATE = Reason(
    "failure_in_template", "failure to acquire, in a template with other samples", "harmless"
)
FAILURE_IN_SEARCH = Reason(
    "failure_in_search", "failure to acquire, in a search with other scores", "harmless"
)

SELF_PAIR = Reason("self_pair", "a sample meets itself", "harmless")
ATTACK = Reason("attack", "a presentation attack, by its probe_attack_type", "harmless")

NOT_KEPT = Reason("keep", "outside `keep`", "harmless")
EXCLUDED = Reason("exclude", "on the `exclude` list", "harmless")
THINNED = Reason("thinned", "beyond the protocol's samples for each subject", "harmless")
SAMPLE_LEFT_OUT = Reason("sample_left_out", "a sample that the protocol leaves out", "harmless")
SPLIT = Reason("split", "one subject in the test set and one in the cohort", "harmless")

REASONS = {value.code: value for value in list(globals().values()) if isinstance(value, Reason)}


@dataclass(frozen=True, kw_only=True)
class LeftOut(Notice):
    """A notice that some rows of a table were left out of the audit, with the reason and counts by group."""

    code = "left_out"
    table_key: str  # the table's key in the config
    reason: Reason
    unit: str  # what a row is: `sample`, `pair`, `genuine pair` or `probe`
    by_group: Mapping[str | None, int]  # None stands for rows of no single group

    @property
    def blocks_pass(self) -> bool:
        return self.reason.standing == "blocking"

    @property
    def rows(self) -> int:
        return sum(self.by_group.values())

    def wording(self) -> str:
        named = ", ".join(f"{group}: {rows:,}" for group, rows in self.by_group.items() if group is not None)
        phrase = self.reason.phrase or f"left out: {self.reason.words}"
        text = f"{counted(self.rows, self.unit)} {phrase}"
        return f"{text} ({named})" if named else text

    def facts(self) -> dict[str, object]:
        return {"table_key": self.table_key, "reason": self.reason.code, "unit": self.unit, "rows": self.rows}
