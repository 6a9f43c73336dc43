"""The report's sentences that a task can replace, where other names for the errors are not enough."""

from collections.abc import Iterable

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.report import wording
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.wording import Statement, percent, with_interval


class Prose:
    """Writes the report's sentences that depend on the task, such as overall rates, caveats and advice.

    This base class writes verification's. Other tasks subclass it and override what differs.
    """

    template = "case.html.j2"  # of a case in detail
    terms = ""  # a sentence that explains its words, beside those of verification

    def lead(self, case: CaseView) -> Iterable[Statement]:
        """List the statements that this task adds directly under the headline. Verification has none."""
        return ()

    def rules(self, case: CaseView) -> str:
        """Explain how this task's trials are counted, or return no text if that needs no explanation.

        Verification only says, under `group_side`, that a pair belongs to the group of its sample on that
        side.
        """
        if (side := case.record.group_side) == "both":
            return ""
        return f"A pair belongs to the group of its {side} sample, whatever the other sample's."

    def overall(self, case: CaseView) -> str:
        """Say what shares of all impostor pairs (FMR) and genuine pairs (TMR) are accepted."""
        row, words = case.over_pairs.overall, case.words
        shares = []
        if row["impostors"] > 0:
            trials = f"{wording.count(row['impostors'])} {words['fmr'].trials_in_plain}"
            shares.append(f"{percent(row['fmr'])} of {trials} (the {words['fmr'].rate})")
        if row["genuines"] > 0:
            tmr = with_interval(row, "tmr", lambda share: f"{wording.hundredths(share)}%")
            trials = f"{wording.count(row['genuines'])} {words['fnmr'].trials_in_plain}"
            shares.append(f"{tmr} of {trials} (the {case.vocabulary.accuracy})")
        return f"{self.at_point(case)}, the system accepts {', and '.join(shares)}."

    def at_point(self, case: CaseView) -> str:
        """Write a sentence's opening, such as "At target FMR 0.1%, with no normalization".

        It ends in "as shipped" for a deployed model, and gives the threshold's value if that is fixed.
        """
        row = case.overall
        fixed = f" (scores {row['accept']} {wording.exact(row['threshold'])})" if case.target is None else ""
        return (
            f"At {case.point}{fixed}, {'as shipped' if case.subject == DEPLOYED else 'with no normalization'}"
        )

    def caveats(self, case: CaseView) -> Iterable[Statement]:
        """List the caveats that only this task has. Verification has none."""
        return ()

    def steps_for_a_gap(self, case: CaseView) -> Iterable[Statement]:
        """List this task's advice for a clear gap, to come before any advice to normalize."""
        return ()

    def how_to_find_a_method(self, case: CaseView) -> str:
        """Advise rerunning with `--recommend`, to choose a normalization on people outside the test set."""
        options = "--recommend" if case.fitted else "--split 0.5 --recommend"
        return (
            f"To find a repair, run again with {options}, which chooses a score adjustment on other people."
        )

    def how_many_more(self) -> str:
        """Advise testing more people, and running `fairnorm plan` to learn how many would be enough."""
        return "Test more people. To learn how many, run fairnorm plan with this audit's folder as --pilot."
