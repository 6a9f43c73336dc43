"""The report's sentences that are particular to `task: attempts`."""

from collections.abc import Iterable

from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.prose import Prose
from fairnorm_spark.report.wording import Statement, count, interval, percent
from fairnorm_spark.results.schema import fnmr_from_tmr


class AttemptProse(Prose):
    """The report's sentences for `task: attempts`, which speak of rejections, as the truth is unknown."""

    template = "attempts.html.j2"
    terms = "An attempt is a claim to be some person. Its rejection may be right."

    def lead(self, case: CaseView) -> Iterable[Statement]:
        text = "A rejection may be right: the log does not show which claims came from someone else."
        yield Statement(f"{text} A group that is attacked more often is rightly rejected more often.", text)

    def overall(self, case: CaseView) -> str:
        row = case.over_pairs.overall
        rejected = fnmr_from_tmr(row)
        span = interval(rejected["fnmr_low"], rejected["fnmr_high"], percent)
        rate = percent(rejected["fnmr"]) + (f" (95% interval {span})" if span else "")
        return f"{self.at_point(case)}, the system rejects {rate} of {count(row['genuines'])} attempts."

    def steps_for_a_gap(self, case: CaseView) -> Iterable[Statement]:
        text = "Find out if those rejections were right: review a sample, or audit pairs of known truth."
        yield Statement(text, text)

    def how_many_more(self) -> str:
        return "Audit the attempts of more people."
