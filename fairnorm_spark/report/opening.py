"""What a reader must see first: the top of the page and of the notebook view, and the terminal's end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fairnorm_spark.report import advice, caveats, differences, findings
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.exclusions import exclusion
from fairnorm_spark.report.tasks import prose_of
from fairnorm_spark.report.wording import Statement
from fairnorm_spark.report.worst_served import worst_served
from fairnorm_spark.vocabulary import VERIFICATION, Vocabulary

_FINDINGS = ("gap", "cannot tell", "even")
_TONES = ("fail", "inconclusive", "pass")


_LIMITS_NAMED = 3  # on the first screen


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """The statements that open the report on one case.

    They are the `lead` under the headline, the warnings that block a pass (`obstacles`), the worst-served
    groups, the next steps and the caveats.
    """

    case: CaseView
    lead: list[Statement]
    obstacles: list[Statement]
    worst_served: list[Statement]
    next_steps: list[Statement]
    caveats: list[Statement]

    @property
    def scope(self) -> str:
        return findings.scope(self.case)

    @property
    def setting(self) -> str:
        return findings.setting(self.case)

    @property
    def headline(self) -> str:
        return findings.headline(self.case)

    @property
    def tone(self) -> str:
        """Return `pass`, `fail` or `inconclusive`, which chooses the colour of the finding.

        A gap fails, and so does a deployed threshold that misses its target FMR. An `even` passes only if no
        group, kind of error or genuine pair across groups was left out.
        """
        case = self.case
        if case.finding == "gap" or findings.drift(case) == "above":
            return "fail"
        is_partial = (
            case.set_aside
            or case.overall["genuines_left_out"] > 0
            or len(case.measured_rates) < len(case.words)
        )
        return "pass" if case.finding == "even" and not is_partial else "inconclusive"

    @property
    def _parts(self) -> dict[str, list[Statement]]:
        """Return the blocking warnings, the worst-served groups and the next steps, under their titles."""
        who = "Who is served worst" if self.case.finding == "gap" else "The highest rates"
        return {
            "Warnings that block a pass": self.obstacles,
            who: self.worst_served,
            "What to do next": self.next_steps,
        }

    @property
    def sections(self) -> dict[str, list[str]]:
        """Return the full sentences by title: warnings, worst-served groups, next steps and caveats."""
        parts = self._parts | {"What could change this": self.caveats}
        return {title: [one.text for one in statements] for title, statements in parts.items() if statements}

    @property
    def short_sections(self) -> dict[str, list[str]]:
        """Map each section's title to its short sentences, for the top of the report.

        The sections are the blocking warnings, the worst-served groups and the next steps, less any empty
        one.
        """
        parts = {
            title: [one.short for one in statements if one.short] for title, statements in self._parts.items()
        }
        return {title: sentences for title, sentences in parts.items() if sentences}

    @property
    def limits(self) -> str:
        """Join the first three short caveats into one sentence, or return no text if there are none."""
        shorts = [one.short for one in self.caveats if one.short]
        if len(shorts) > _LIMITS_NAMED:
            shorts[_LIMITS_NAMED:] = ["more, below"]
        return f"Limits of this finding: {'; '.join(shorts)}." if shorts else ""

    @property
    def digest(self) -> list[str]:
        """Sum up the case in at most three lines: what was found, the next steps and the limits."""
        found = " ".join(one.short for one in [*self.lead, *self.obstacles, *self.worst_served] if one.short)
        steps = " ".join(one.short for one in self.next_steps if one.short)
        return list(filter(None, [found, steps and f"Next: {steps}", self.limits]))


def conclusion(case: CaseView) -> Conclusion:
    """Collect the sentences with which the report opens for one case."""
    return Conclusion(
        case=case,
        lead=[
            *filter(None, [findings.reach(case), findings.promise(case), exclusion(case)]),
            *prose_of(case).lead(case),
        ],
        obstacles=caveats.obstacles(case),
        worst_served=worst_served(case),
        next_steps=advice.next_steps(case),
        caveats=caveats.caveats(case),
    )


def background(case: CaseView) -> list[str]:
    """List the paragraphs that support a case's finding: what was compared, the overall rates, and WERM."""
    prose = prose_of(case)
    werm = findings.werm(case) if case.has_werm and case.group_count > 1 else ""
    return list(filter(None, [prose.rules(case), prose.overall(case), findings.per_person(case), werm]))


def gravest_first(conclusions: Sequence[Conclusion]) -> list[Conclusion]:
    """Sort conclusions from the worst to the best: by `tone`, and then gap, cannot tell and even."""
    return sorted(conclusions, key=lambda one: (_TONES.index(one.tone), _FINDINGS.index(one.case.finding)))


def headline(cases: Sequence[CaseView]) -> str:
    """Write the headline of a whole audit: its gravest finding and, with several cases, how many have it.

    A gap is gravest, then `cannot tell`, then `even`.
    """
    if len(cases) == 1:
        return findings.headline(cases[0])
    counts = Counter(case.finding for case in cases)

    def share(finding: str) -> str:
        if counts[finding] == len(cases):
            return "both cases" if len(cases) == 2 else f"all {len(cases):,} cases"
        return f"{counts[finding]:,} of {len(cases):,} cases"

    if counts["gap"]:
        unsettled = (
            f" In {counts['cannot tell']:,} more, this audit cannot tell." if counts["cannot tell"] else ""
        )
        return f"The groups are served unequally in {share('gap')}.{unsettled}"
    if counts["cannot tell"]:
        return f"In {share('cannot tell')}, this audit cannot tell whether the groups are served equally."
    who = (
        "The groups that are large enough to judge" if any(case.set_aside for case in cases) else "The groups"
    )
    return f"{who} are served about equally in {share('even')}."


def preamble(cases: Sequence[CaseView]) -> list[str]:
    """Write the paragraphs that open an audit of several cases, or none if there is only one.

    They compare each system with the `reference_system`, and then define the terms that the summaries use.
    """
    if len(cases) == 1:
        return []
    protocols = len({case.protocol for case in cases})
    terms = [
        "A case is one system under one protocol, which is a way of grouping people.",
        *(_false_matches_explained(case.pair_vocabulary) for case in cases),
        *(prose_of(case).terms for case in cases),
    ]
    compared = (differences.sentence(case, protocols > 1) for case in cases)
    return [*filter(None, compared), " ".join(filter(None, dict.fromkeys(terms)))]


def _false_matches_explained(vocabulary: Vocabulary) -> str:
    words = vocabulary.errors["fmr"]
    if words is VERIFICATION.errors["fmr"]:
        return "A false match takes two different people for one, and the FMR is its rate."
    return f"The {words.rate} is the rate of {words.errors} ({words.meaning})."
