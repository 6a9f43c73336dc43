"""Each task's prose. A task that is not listed gets verification's, in its own vocabulary."""

from fairnorm_spark.report.attempts import AttemptProse
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.prose import Prose
from fairnorm_spark.report.searches import SearchProse

_PROSE = {"identification": SearchProse(), "attempts": AttemptProse()}


def prose_of(case: CaseView) -> Prose:
    """Return the `Prose` that writes the report's sentences for this case's task."""
    return _PROSE.get(case.record.task, Prose())
