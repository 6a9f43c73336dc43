"""What a task is: a way to check a case's tables, and to count errors on them.

To add one, subclass `Task` in a file of this folder, where `registry.py` finds it. Give it a `Vocabulary`,
listed in `vocabulary.VOCABULARIES`, from which its tables, its policy's keys and the report's words follow.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.passes.failures import FailureCounts
from fairnorm_spark.passes.recounting import Recounted
from fairnorm_spark.pipeline.dataset import Dataset
from fairnorm_spark.pipeline.measuring import Normalizers
from fairnorm_spark.pipeline.reading.inputs import Inputs, open_tables
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.results.accounting import Accounting
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Measured:
    """The error counts, result tables and accounting from measuring one case's test set."""

    errors: ErrorCounts
    tables: Tables  # at least `summary` and `groups`, in verification's names
    accounting: Accounting
    failures: FailureCounts | None  # None if nothing failed to acquire
    comparison: str  # what was compared, in the manifest's words
    recounted: Recounted | None = None  # if some pairs are copies, or genuine across groups
    kernels: dict[str, int] = field(default_factory=dict)
    selection_passes: int = 1
    record: dict[str, Any] = field(default_factory=dict)  # the task's own keys in the manifest


class Task(ABC):
    """The base of a kind of audit, such as verification: how it checks its tables and counts its errors.

    The fitting of methods, the statistics, the verdict and the report are shared by all tasks.
    """

    vocabulary: ClassVar[Vocabulary]
    # Whether its thresholds hold for one pair, so that a saved model can keep them.
    thresholds_serve_models: ClassVar[bool] = True

    def open(self, job: CaseRun) -> Inputs:
        """Open a case's input tables, unfiltered. This is quick, and raises for a missing file or column."""
        return open_tables(job)

    @abstractmethod
    def check(self, job: CaseRun, repeat: int = 0) -> Dataset:
        """Choose the rows that take part, check their ids, and form the groups. `repeat` numbers a draw."""

    @abstractmethod
    def measure(
        self, job: CaseRun, dataset: Dataset, normalizers: Normalizers, like: ErrorCounts | None
    ) -> Measured:
        """Find each method's thresholds on the loaded test set, or take those of `like`, and count errors."""
