"""One of two systems that are compared on the same pairs."""

from dataclasses import dataclass

from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.fitting import Fitted
from fairnorm_spark.pipeline.run import CaseRun


@dataclass(frozen=True, kw_only=True)
class Contender:
    """One of two systems being compared: its job, test set, fitted methods and error counts.

    The test set may be cut down to the pairs that both systems scored.
    """

    job: CaseRun
    test: Comparisons
    methods: dict[str, Fitted]
    errors: ErrorCounts

    @property
    def rejects_failures(self) -> bool:
        """Whether a genuine pair that failed to acquire counts as a false non-match, and is not left out."""
        return self.job.config.on_invalid == "reject"
