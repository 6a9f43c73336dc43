"""A case's entry in the manifest, as typed data. A key that an older format lacks has its default here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from fairnorm_spark.results.accounting import Account
from fairnorm_spark.vocabulary import VERIFICATION, VOCABULARIES


@dataclass(frozen=True, kw_only=True)
class InputRecord:
    """The manifest's record of one input table: its source, its number of rows and its fingerprint."""

    table: str  # its key in the config
    source: str
    rows: int
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class LeftOutRecord:
    """The manifest's record of how many rows of one table and group were left out, and why."""

    table: str
    reason: str  # in words
    code: str = ""  # of the `omissions.Reason`
    group: str | None = None
    count: int
    unit: str

    @property
    def of_cohort(self) -> bool:
        """Whether the rows were left out of one of the cohort's tables, and not out of the test set."""
        return "cohort" in self.table


@dataclass(frozen=True, kw_only=True)
class DeployedRecord:
    """The manifest's record of a system's deployed model: its source, method, target FMR and fingerprint."""

    source: str
    method: str
    target_fmr: float | None
    fingerprint: str = ""


@dataclass(frozen=True, kw_only=True)
class CaseRecord:
    """The manifest's record of one case: its settings, inputs, groups, pair counts, models and timings.

    It also says which rows were left out and which methods were skipped. Error rates are in the tables.
    """

    system: str
    protocol: str
    task: str = VERIFICATION.task
    comparison: str = ""
    score_type: str = ""
    group_by: list[str] = field(default_factory=list)
    group_side: str = "both"
    min_subjects: int = 0
    threshold_from: str | None = None
    deployed: DeployedRecord | None = None
    groups: list[str] = field(default_factory=list)
    impostors: int = 0  # these two are stored under the task's own names
    genuines: int = 0
    independent: bool = False  # whether there were no subject ids
    inputs: list[InputRecord] = field(default_factory=list)
    left_out: list[LeftOutRecord] = field(default_factory=list)
    accounting: list[Account] = field(default_factory=list)
    unlabelled_share: float = 0.0  # of the test table's rows
    cohort_impostors: dict[str, int] | None = None
    skipped_methods: dict[str, str] = field(default_factory=dict)
    small_cohorts: dict[str, int] = field(default_factory=dict)
    methods_with_models: list[str] = field(default_factory=list)  # whether or not those were saved
    models: dict[str, str] = field(default_factory=dict)
    models_with_embeddings: list[str] = field(default_factory=list)
    selection_passes: int = 0
    kernels: dict[str, int] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)
    of_task: dict[str, Any] = field(default_factory=dict)  # the keys that only its task has

    def as_json(self) -> dict[str, Any]:
        """Convert the record to its dict in the manifest's `cases`, with pair counts under its task's names.

        The keys in `of_task` move to the top level.
        """
        entry, vocabulary = asdict(self), VOCABULARIES[self.task]
        of_task: dict[str, Any] = entry.pop("of_task")
        return {vocabulary.column(key) if key in _RENAMED else key: entry[key] for key in entry} | of_task

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> CaseRecord:
        """Build the record from its dict in a manifest's `cases`, of any format version.

        Missing keys get their defaults, and unknown keys go into `of_task`.
        """
        entry, vocabulary = dict(stored), VOCABULARIES[stored.get("task", VERIFICATION.task)]
        for key in _RENAMED:
            entry[key] = entry.pop(vocabulary.column(key), 0)
        known = {item.name: entry.pop(item.name) for item in fields(cls) if item.name in entry}
        for key, kind in (("inputs", InputRecord), ("left_out", LeftOutRecord), ("accounting", Account)):
            known[key] = [kind(**item) for item in known.get(key, [])]
        if known.get("deployed"):
            known["deployed"] = DeployedRecord(**known["deployed"])
        return cls(**known, of_task=entry)


_RENAMED = ("impostors", "genuines")
