"""What a reader must see first: the top of the page and of the notebook view, and the terminal's end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fairnorm_spark.report import advice, caveats, differences, findings
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.wording import Statement

_FINDINGS = ("gap", "cannot tell", "even")
_TONES = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class Conclusion:
    """One case's finding, with who is served worst, what to do, and what could change it."""

    case: CaseView
    lead: list[Statement]
    worst_served: list[Statement]
    next_steps: list[Statement]
    caveats: list[Statement]

    @property
    def setting(self) -> str:
        return findings.setting(self.case)

    @property
    def headline(self) -> str:
        return findings.headline(self.case)

    @property
    def tone(self) -> str:
        """The colour of the finding, named as a verdict's is. Only a finding with no reservation is green."""
        if self.case.finding == "gap" or findings.drift(self.case) == "above":
            return "fail"
        complete = not self.case.set_aside and not self.case.own["genuines_left_out"] > 0
        return "pass" if self.case.finding == "even" and complete else "inconclusive"

    @property
    def sections(self) -> dict[str, list[str]]:
        who = "Who is served worst" if self.case.finding == "gap" else "The highest error rates"
        parts = {
            who: self.worst_served,
            "What to do next": self.next_steps,
            "What could change this": self.caveats,
        }
        return {title: [one.text for one in statements] for title, statements in parts.items() if statements}

    @property
    def digest(self) -> list[str]:
        """The same in a few lines, for an audit of several cases."""
        found = " ".join(one.short for one in [*self.lead, *self.worst_served] if one.short)
        steps = " ".join(one.short for one in self.next_steps if one.short)
        limits = "; ".join(one.short for one in self.caveats if one.short)
        return list(filter(None, [found, f"Next: {steps}", limits and f"Could change this: {limits}."]))


def conclusion(case: CaseView) -> Conclusion:
    lead = list(filter(None, [findings.reach(case), findings.promise(case)]))
    return Conclusion(case, lead, findings.worst_served(case), advice.next_steps(case), caveats.caveats(case))


def gravest_first(conclusions: Sequence[Conclusion]) -> list[Conclusion]:
    return sorted(conclusions, key=lambda one: (_TONES.index(one.tone), _FINDINGS.index(one.case.finding)))


def headline(cases: Sequence[CaseView]) -> str:
    """State the finding of a whole audit, which is that of its gravest case."""
    if len(cases) == 1:
        return findings.headline(cases[0])
    counts = Counter(case.finding for case in cases)

    def share(finding: str) -> str:
        if counts[finding] == len(cases):
            return "both cases" if len(cases) == 2 else f"all {len(cases):,} cases"
        return f"{counts[finding]:,} of {len(cases):,} cases"

    if counts["gap"]:
        unsettled = f" In {counts['cannot tell']:,} more, this audit cannot tell." * bool(
            counts["cannot tell"]
        )
        return f"The groups are served unequally in {share('gap')}.{unsettled}"
    if counts["cannot tell"]:
        return f"In {share('cannot tell')}, this audit cannot tell whether the groups are served equally."
    who = (
        "The groups that are large enough to judge" if any(case.set_aside for case in cases) else "The groups"
    )
    return f"{who} are served about equally in {share('even')}."


def preamble(cases: Sequence[CaseView]) -> list[str]:
    """Give what concerns several cases together: the systems' differences, and the digests' terms."""
    if len(cases) == 1:
        return []
    protocols = len({case.protocol for case in cases})
    terms = (
        "A case is one system under one protocol, which is a way of grouping people. A false match takes two "
        "different people for one, and the FMR is its rate. A false non-match fails to recognize a person. "
        "Normalizing adjusts the scores so that one threshold suits all groups."
    )
    if any(case.is_search for case in cases):
        terms += (
            " In a search of a gallery, a false positive names someone for a person who is not enrolled, and "
            "the FPIR is its rate. A false negative misses a person who is."
        )
    return [*filter(None, (differences.sentence(case, protocols > 1) for case in cases)), terms]
