"""Warnings that follow from the error counts: missing classes, targets out of reach, no errors seen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import examples
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.results.schema import COUNTS_OF, Tables
from fairnorm_spark.results.tables.rates import dominated_groups

_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class MissingClass(Notice):
    """A notice that some groups have no impostor trials, or no genuine ones.

    The rate that needs them is null there. It blocks no pass, since a policy's rules on that rate are already
    inconclusive.
    """

    code = "missing_class"
    blocks_pass = False
    trials: str

    def wording(self) -> str:
        names = examples(self.groups, _NAMED)
        return f"no {self.trials} in {names}: a null rate, and no part in the fairness figures"


@dataclass(frozen=True, kw_only=True)
class TooSmall(Notice):
    """A notice that some groups have fewer people than `min_subjects`, and are in no fairness figure."""

    code = "too_small"
    blocks_pass = False

    def wording(self) -> str:
        names = examples(self.groups, _NAMED)
        return f"fewer people than min_subjects in {names}, so no part in the fairness figures"


@dataclass(frozen=True, kw_only=True)
class TargetOutOfReach(Notice):
    """A notice that no impostor score meets a target FMR, so the threshold lies just above the highest.

    Not one false match shows where it should lie, and no rule passes at that point.
    """

    code = "target_out_of_reach"
    blocks_pass = False
    rate: str
    target: float
    trials: str
    impostors: int

    def wording(self) -> str:
        return (
            f"no score gives an {self.rate} of {self.target:g} or less, among {self.impostors:,} "
            f"{self.trials}, so the threshold lies just above the highest, "
            f"for {examples(self.methods, _NAMED)}"
        )


@dataclass(frozen=True, kw_only=True)
class NoErrors(Notice):
    """A notice that some groups have no errors of one kind at an operating point, so ε drives WERM."""

    code = "no_errors"
    blocks_pass = False
    point: str
    errors: str

    def wording(self) -> str:
        return (
            f"{self.point}, no {self.errors} in {examples(self.groups, _NAMED)}, each under one or more of "
            f"{examples(self.methods, _NAMED)}, so ε drives WERM there"
        )


@dataclass(frozen=True, kw_only=True)
class FewPeopleDominate(Notice):
    """A notice that a few people have most of some groups' genuine pairs, so rates per person are judged."""

    code = "few_people_dominate"
    blocks_pass = False
    trials: str
    accuracy: str

    def wording(self) -> str:
        return (
            f"a few people have most of the {self.trials} in {examples(self.groups, _NAMED)}, so "
            f"{self.accuracy} and WERM mostly describe them. The finding, any policy and the advice rest on "
            "the rates per person"
        )


def cautions(case: Case, tables: Tables, errors: ErrorCounts) -> Iterator[Notice]:
    """Yield notices about weak evidence in one case's `summary` and `groups`.

    They tell of groups with no impostor or no genuine pairs, with too few people, with no errors, or whose
    genuine pairs are mostly a few people's, and of target FMRs that no score reaches.
    """
    summary, groups, words = tables["summary"], tables["groups"], case.vocabulary.errors
    for rate, kind in words.items():
        if len(empty := groups[groups[COUNTS_OF[rate].trials] == 0]):
            yield MissingClass(groups=_distinct(empty["group"]), trials=kind.trials)
    if len(small := groups[groups["too_small"]]):
        yield TooSmall(groups=_distinct(small["group"]))
    rated = groups[(groups["impostors"] > 0) & (groups["genuines"] > 0) & ~groups["too_small"]]
    for target, rows in summary.groupby(summary["target_fmr"].fillna(0), sort=False):
        if target and len(unreached := rows[(rows["false_matches"] == 0) & ~rows["threshold_given"]]):
            yield TargetOutOfReach(
                methods=_distinct(unreached["method"]),
                rate=words["fmr"].rate,
                target=float(target),
                trials=words["fmr"].trials,
                impostors=int(rows["impostors"].iloc[0]),
            )
        at_point = rated[rated["target_fmr"].fillna(0) == target]
        for rate, kind in words.items():
            spotless = at_point[at_point[COUNTS_OF[rate].errors] == 0]
            if at_point["group"].nunique() > 1 and len(spotless):
                yield NoErrors(
                    groups=_distinct(spotless["group"]),
                    methods=_distinct(spotless["method"]),
                    point=f"at {words['fmr'].rate} {target:g}" if target else "at the fixed threshold",
                    errors=kind.errors,
                )
    if dominated := dominated_groups(case, errors):
        yield FewPeopleDominate(
            groups=tuple(dominated), trials=words["fnmr"].trials, accuracy=case.vocabulary.accuracy
        )


def _distinct(values: pd.Series) -> tuple[str, ...]:
    return tuple(values.unique())
