"""Attempts: a log with no ground truth, in which each row is one person's claim and its score.

Nobody knows which claims were true, so each is counted as a genuine pair would be, and is called an attempt.
"""

from dataclasses import replace

from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset
from fairnorm_spark.pipeline.measuring import Normalizers
from fairnorm_spark.pipeline.reading.inputs import Inputs, open_tables, reader_for
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.tasks.base import Measured
from fairnorm_spark.pipeline.tasks.verification import Verification
from fairnorm_spark.results.schema import Tables, fnmr_from_tmr
from fairnorm_spark.vocabulary import ATTEMPTS


class Attempts(Verification):
    """The task that audits how often each group's identity claims are rejected, at the threshold in use."""

    vocabulary = ATTEMPTS
    has_curves = False

    def open(self, job: CaseRun) -> Inputs:
        """Open the log of attempts, which needs a `subject_id`, and drop any column `genuine`."""
        system = job.case.system
        assert system.scores
        found = reader_for(job, test_set=True).open("scores", system.scores, "scores")
        found.require("subject_id", otherwise="An attempt names the person who was claimed. ")
        inputs = open_tables(job)
        # The matcher's own decision may stand under that name, and says nothing of who it was.
        scores = inputs.test.main.without("genuine") if inputs.test.main.has("genuine") else inputs.test.main
        return replace(inputs, test=replace(inputs.test, scores=scores))

    def more_tables(self, job: CaseRun, test: Comparisons, measured: Measurement) -> Tables:
        return {}

    def measure(
        self, job: CaseRun, dataset: Dataset, normalizers: Normalizers, like: ErrorCounts | None
    ) -> Measured:
        """Count each group's rejected attempts as false non-matches, and add their rate to the summary."""
        measured = super().measure(job, dataset, normalizers, like)
        summary = measured.tables["summary"]
        summary = summary.assign(**fnmr_from_tmr(summary))
        return replace(measured, tables=measured.tables | {"summary": summary}, comparison="attempts")
