"""Recognize a "truth" that is only the matcher's own decision, and so can never show an error."""

from dataclasses import dataclass

import numpy as np

from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.stats.arrays import Floats

_LEAST_ROOM = 0.1  # between two classes that really do not overlap, as a share of their medians' distance


@dataclass(frozen=True, kw_only=True)
class TruthMayBeTheDecision(Notice):
    code = "truth_may_be_the_decision"

    def wording(self) -> str:
        return (
            "the two classes meet at the fixed threshold, with no error and no room between them, so the "
            "truth may be the matcher's own decision. Take it from a source that the matcher had no part in"
        )


def check_truth(
    job: CaseRun,
    errors: ErrorCounts,
    highest_impostor: float,
    lowest_genuine: float,
    distance: float,
    scores: Floats,
) -> None:
    """Give notice if the genuine and impostor labels seem to come from the matcher's own decisions.

    The sign is no error at a fixed threshold, with almost no margin between the highest impostor score and
    the lowest genuine one. That margin is judged against `distance`, between the two classes' medians, and
    against the smallest step in `scores`, which are distinct and sorted.
    """
    counts = errors.counts
    if not errors.points[0].fixed or counts.false_matches[0].any() or counts.false_non_matches[0].any():
        return
    step = np.diff(scores).min() if len(scores) > 1 else 0.0
    if lowest_genuine - highest_impostor <= max(_LEAST_ROOM * distance, 1.5 * step):
        job.notice(TruthMayBeTheDecision())
