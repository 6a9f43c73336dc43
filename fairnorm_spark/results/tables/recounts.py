"""The table `recounts`: what each figure would be, with the doubtful pairs counted against it.

A pass, and the finding `even`, must stand under every one of these recounts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from fairnorm_spark import omissions
from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import counted
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.passes.recounting import Recounted
from fairnorm_spark.results.accounting import Accounting, Class
from fairnorm_spark.results.basis import PEOPLE, as_judged
from fairnorm_spark.results.schema import COUNTS_OF, Tables
from fairnorm_spark.results.tables.rates import point_keys, rate, too_small
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.fairness import fairness
from fairnorm_spark.stats.sums import Additive

# The reasons for a recount, beside those of `omissions` that set pairs aside.
COPIES, COMPARED_ACROSS, TOGETHER = "copies", "compared_across_groups", "together"
_CLASS_OF: dict[str, Class] = {"fmr": "impostor", "fnmr": "genuine"}
# Without its copies, a point's FMR may lie this far over its target: by this share, and so many errors.
_SLACK_SHARE, _SLACK_ERRORS = 0.02, 2


@dataclass(frozen=True)
class _Change(Additive):
    """How a recount of doubtful pairs, such as repeated or unlabelled ones, changes the counts of one rate.

    `pairs` are added or, if negative, removed, and `errors` are the errors among them at each operating
    point. `unknown` are further pairs whose outcome is not known. Each array has a column for each group, and
    a last one for all pairs together.
    """

    pairs: Floats  # [group], added or, if negative, taken out
    errors: Floats  # [point, group], among those
    unknown: Floats  # [group]: more pairs, whose outcome is not known

    @classmethod
    def none(cls, errors: ErrorCounts) -> _Change:
        columns = len(errors.groups) + 1
        return cls(np.zeros(columns), np.zeros((len(errors.points), columns)), np.zeros(columns))


_Changes = dict[str, _Change]  # under `fmr` and `fnmr`


def recount_table(
    case: Case, errors: ErrorCounts, tables: Tables, accounting: Accounting, recounted: Recounted | None
) -> pd.DataFrame:
    """Tabulate the worst that FMR, FNMR and WERM could be if omitted or repeated pairs were recounted.

    Pairs that were set aside count as errors, repeats are removed, and genuine pairs across groups count in
    their groups. There is a row for each operating point, reason, group and figure that this affects. The
    reason `together` combines the others, and a null group stands for all pairs.
    """
    doubts = _doubts(errors, accounting, recounted)
    if len(doubts) > 1:
        doubts[TOGETHER] = {
            kind: reduce(add, [changes[kind] for changes in doubts.values()]) for kind in COUNTS_OF
        }
    frames = [
        rows.assign(reason=reason)
        for reason, changes in doubts.items()
        for rows in _recounted_figures(case, errors, tables, changes)
    ]
    return pd.concat(frames).dropna(subset="value") if frames else pd.DataFrame()


def _doubts(errors: ErrorCounts, accounting: Accounting, recounted: Recounted | None) -> dict[str, _Changes]:
    """Return, by reason and then by `fmr` and `fnmr`, how recounting doubtful pairs would change the counts.

    The reasons are those for which pairs were set aside, repeated pairs, and genuine pairs that were compared
    across groups. A reason with no pairs has no entry.
    """
    none, doubts = _Change.none(errors), dict[str, _Changes]()

    def note(reason: str, kind: str, change: _Change) -> None:
        if change.pairs.any() or change.unknown.any():
            doubts.setdefault(reason, dict.fromkeys(COUNTS_OF, none))[kind] = change

    for kind, of_class in _CLASS_OF.items():
        for reason, pairs in accounting.set_aside(of_class).items():
            by_group = [0] * len(errors.groups)
            if reason == omissions.ACROSS_GROUPS.code:
                by_group = [accounting.never_compared.get(group, 0) for group in errors.groups]
            note(reason, kind, replace(none, unknown=np.array([*by_group, pairs], float)))
    if recounted:
        for kind, copies in (("fmr", recounted.copied_impostors), ("fnmr", recounted.copied_genuines)):
            removed = -np.c_[copies[:, :-1], copies.sum(axis=1)].astype(float)
            note(COPIES, kind, replace(none, pairs=removed[0], errors=removed[1:]))
        across = recounted.genuines_across.astype(float)  # the overall rate has them already
        note(COMPARED_ACROSS, "fnmr", replace(none, pairs=across[0], errors=across[1:]))
    return doubts


def _recounted_figures(
    case: Case, errors: ErrorCounts, tables: Tables, changes: _Changes
) -> Iterator[pd.DataFrame]:
    """Yield frames of the table `recounts`, with the worst rates, relative rates and WERM under `changes`.

    Pairs of unknown outcome count as errors. Each frame holds one `figure` and its `value` at every operating
    point, overall or by group. Figures that the changes do not touch are skipped.
    """
    keys, groups = point_keys(errors), len(errors.groups)
    known, worst = {}, {}
    for kind, change in changes.items():
        wrong, pairs, unknown, added = _recounted_counts(errors, tables, kind, change)
        known[kind] = rate(wrong, pairs)[:, :-1]
        rates = np.minimum(rate(wrong + unknown, pairs + added), 1)
        worst[kind] = rates[:, :-1]
        if not (change.pairs.any() or change.unknown.any()):
            continue
        if change.pairs[-1] or change.unknown[-1]:
            yield keys.assign(group=None, figure=kind, value=rates[:, -1])
        if change.pairs[:-1].any() or change.unknown[:-1].any():
            # A group's ratio is highest if its own unknown pairs all fail, and no others do.
            pooled = rate(
                wrong[:, :-1].sum(axis=1, keepdims=True) + unknown[:-1], pairs[:-1].sum() + added[:-1]
            )
            rows = keys.loc[keys.index.repeat(groups)].assign(group=errors.groups * len(keys))
            yield rows.assign(figure=kind, value=worst[kind].ravel())
            yield rows.assign(figure=f"{kind}_relative", value=rate(worst[kind], pooled).ravel())
    if any(change.pairs[:-1].any() or change.unknown[:-1].any() for change in changes.values()):
        judged, epsilons = ~too_small(case, errors), tables["summary"]["epsilon"]
        werms = [
            _worst_werm(
                worst["fmr"][point, judged],
                known["fnmr"][point, judged],
                worst["fnmr"][point, judged],
                case.config.alpha,
                epsilon,
            )
            for point, epsilon in enumerate(epsilons)
        ]
        yield keys.assign(group=None, figure="werm", value=werms)


def _recounted_counts(
    errors: ErrorCounts, tables: Tables, kind: str, change: _Change
) -> tuple[Floats, Floats, Floats, Floats]:
    """Apply a recount's `change` to one rate's counts; return (errors, pairs, extra errors, extra pairs).

    The extras are what the pairs of unknown outcome add if they all fail. Each array has a column for each
    group and a last for all pairs. Where the FNMR is judged per person, people take the place of pairs.
    """
    if kind == "fnmr" and tables["summary"]["fnmr_basis"].eq(PEOPLE).any():
        # One more failed pair, or one fewer that passed, raises one person's own rate by 1 at the most.
        assert errors.evidence and errors.evidence.by_person
        summary, groups = as_judged(tables["summary"], tables["groups"])
        people = np.r_[errors.evidence.genuine_subjects[:-1], errors.evidence.by_person.overall_people]
        rates = np.c_[groups["fnmr"].to_numpy(float).reshape(len(summary), -1), 1 - summary["tmr"]]
        against = np.where(change.pairs < 0, change.errors - change.pairs, change.errors)
        wrong = np.minimum(np.nan_to_num(rates) * people + against, people)
        return wrong, people.astype(float), change.unknown, np.zeros_like(change.unknown)
    wrong, pairs = (
        getattr(errors.counts, COUNTS_OF[kind].errors),
        getattr(errors.counts, COUNTS_OF[kind].trials),
    )
    wrong, pairs = np.c_[wrong[:, :-1], wrong.sum(axis=1)], np.r_[pairs[:-1], pairs.sum()]
    return wrong + change.errors, pairs + change.pairs, change.unknown, change.unknown


def _worst_werm(fmr: Floats, known: Floats, worst: Floats, alpha: float, epsilon: float) -> float:
    """Return the higher of two WERMs: with all groups at their `worst` FNMR, or only the highest of those.

    In the second, the other groups keep their `known` FNMR.
    """
    if np.isnan(worst).all():
        return np.nan
    only_one = np.where(np.arange(len(worst)) == np.nanargmax(worst), worst, known)
    return float(np.fmax.reduce([fairness(fmr, fnmr, alpha, epsilon).werm for fnmr in (worst, only_one)]))


@dataclass(frozen=True, kw_only=True)
class CopiesLoosenThreshold(Notice):
    """A notice that repeated, easy impostor pairs dilute the FMR, so that a threshold is too lenient."""

    code = "copies_loosen_threshold"
    copies: int

    def wording(self) -> str:
        return (
            f"without the {counted(self.copies, 'impostor pair')} that only repeat another, the threshold "
            "would miss its target. Remove the repeated rows"
        )


def loosened_thresholds(errors: ErrorCounts, recounted: Recounted | None) -> Iterator[Notice]:
    """Yield a notice if removing repeated impostor pairs would noticeably raise the FMR at a target.

    The one notice names the methods affected. Thresholds that were given, and not found here, are ignored.
    """
    if recounted is None or not (copies := int(recounted.copied_impostors[0].sum())):
        return
    impostors, false_matches = errors.counts.impostors.sum(), errors.counts.false_matches.sum(axis=1)
    remaining = false_matches - recounted.copied_impostors[1:].sum(axis=1)
    allowed = false_matches * (1 - copies / impostors) * (1 + _SLACK_SHARE) + _SLACK_ERRORS
    loosened = [
        point.method
        for point, over in zip(errors.points, remaining > allowed, strict=True)
        if over and not point.given
    ]
    if loosened:
        yield CopiesLoosenThreshold(copies=copies, methods=tuple(dict.fromkeys(loosened)))
