"""Stop at scores that cannot be what they seem: placeholders, a cut-off, a wrong scale or direction."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import functions as F

from fairnorm_spark.errors import counted
from fairnorm_spark.methods.base import score_range
from fairnorm_spark.notices import Notice
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.pairs.tally import GIVEN, ReadSummary
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.tables import INVALID_HINT, Table
from fairnorm_spark.stats.piles import holds_both_classes

# Empty scores look like a cut-off if there are so many impostors' of them, so large a share of all those,
# and at odds so much higher than among genuine pairs.
_CUT_OFF_ROWS, _CUT_OFF_SHARE, _CUT_OFF_ODDS = 20, 0.2, 5


@dataclass(frozen=True, kw_only=True)
class DistantScores(Notice):
    """A notice that many pairs have the same score, far from all others, which may be a placeholder."""

    code = "distant_scores"
    score: float
    pairs: int
    is_highest: bool

    @property
    def blocks_pass(self) -> bool:
        """Whether this notice blocks a pass, which it does only if the distant score is the highest of all.

        Such scores may be of samples compared with themselves. Low ones are rejected whatever they mean.
        """
        return self.is_highest

    def wording(self) -> str:
        meaning = (
            "those pairs compare a sample with itself" if self.is_highest else "it stands for no candidate"
        )
        remedy = "remove them" if self.is_highest else "leave it"
        return (
            f"{counted(self.pairs, 'pair')} have the score {self.score:g}, far from all others. If that is "
            f"how the matcher reports no face, set `invalid_scores: [{self.score!r}]` and on_invalid. If "
            f"{meaning}, {remedy}. If the scores are real, set `invalid_scores: []`"
        )


@dataclass(frozen=True, kw_only=True)
class AnotherPile(Notice):
    """A notice that a score which `invalid_scores` does not list also looks like a placeholder for no face.

    Many genuine and impostor pairs alike have exactly that score.
    """

    code = "another_pile"
    score: float
    pairs: int

    def wording(self) -> str:
        return (
            f"{counted(self.pairs, 'pair')}, genuine and impostor alike, have the score {self.score:g}. If "
            "that is a placeholder too, add it to invalid_scores"
        )


def check_scores(
    job: CaseRun, table: Table, source: Shards, found: ReadSummary, distant: list[tuple[float, int]]
) -> None:
    """Raise `InputError` for a bad `genuine`, a hidden cut-off, placeholders, or a wrong range or direction.

    Under `on_invalid: error`, so does any failure to acquire among the scores. `found` is what reading the
    table counted. `distant` lists common scores far from the others as (score, pairs), which get a notice.
    """
    _check_truth(table, found)
    if table.unreported is None:
        _refuse_cut_off(table, found)
    refuse_failures(job, table, sum(found.failed.values()))
    if job.case.system.invalid_scores != []:  # which says that every score is real
        _check_piles(job, table, source, found, distant)
    _check_scale(job, table, source, found)


def _check_truth(table: Table, found: ReadSummary) -> None:
    """Raise `InputError` if some row's `genuine` is not a truth value, or disagrees with its subject ids."""
    if not found.unknown:
        return
    problem = "is not true or false, 1 or 0, yes or no"
    if table.has("gallery_subject_id"):
        problem = "disagrees with the subject ids"
    shown = table.pair_examples(~F.coalesce(table.is_genuine() == F.col("genuine"), F.lit(False)))
    raise table.error(f"in {counted(found.unknown, 'row')}, `genuine` {problem}: {shown}.")


def _refuse_cut_off(table: Table, found: ReadSummary) -> None:
    """Raise `InputError` if impostor pairs lack a score far more often than genuine pairs do.

    That shows a matcher with an undeclared `score_cutoff`. Failures to acquire would strike both classes
    alike.
    """
    empty = {genuine: found.empty.get(genuine, 0) for genuine in (False, True)}
    given = {genuine: found.count(GIVEN, genuine) for genuine in (False, True)}
    odds = {genuine: (empty[genuine] + 0.5) / (given[genuine] - empty[genuine] + 0.5) for genuine in given}
    are_many = empty[False] >= max(_CUT_OFF_ROWS, _CUT_OFF_SHARE * given[False])
    are_commoner = empty[False] * given[True] > empty[True] * given[False]  # the odds mislead near 100%
    if are_many and are_commoner and odds[False] >= _CUT_OFF_ODDS * odds[True]:
        raise table.error(
            f"{empty[False] / given[False]:.0%} of its impostor pairs have no score, and only "
            f"{empty[True] / given[True]:.0%} of its genuine pairs. That is how a matcher looks that reports "
            "no score beyond a cut-off, and leaving those rows out would inflate the FMR.\nName the cut-off, "
            "as in --set score_cutoff=80. If these are failures to acquire after all, give them a "
            "placeholder, and name that in invalid_scores."
        )


def refuse_failures(job: CaseRun, table: Table, failed: int) -> None:
    """Raise `InputError` if `on_invalid` is `error` and `failed`, the number of failed scores, is not 0."""
    if failed and job.config.on_invalid == "error":
        kind = "a null or non-finite score" + (", or one of invalid_scores" if table.invalid else "")
        shown = table.pair_examples(table.usable_score().isNull())
        raise table.error(f"{counted(failed, 'pair')} with {kind}: {shown}.\n{INVALID_HINT}")


def _check_piles(
    job: CaseRun, table: Table, source: Shards, found: ReadSummary, distant: list[tuple[float, int]]
) -> None:
    """Raise `InputError` if many genuine and impostor pairs alike have one score, as with a placeholder.

    If `invalid_scores` names a placeholder for no face already, give a notice instead. Also give notice of
    the `distant` scores, which are common and far from all others.
    """
    given = {
        (genuine, group): pairs for (kind, genuine, group), pairs in found.pairs.items() if kind == GIVEN
    }
    ends = {*source.landmarks[[0, -1]].tolist()} if len(source.landmarks) else set()
    if table.unreported is not None:
        distant = [(value, pairs) for value, pairs in distant if value != job.case.sign * table.unreported]
    for value, pile in sorted(found.piles.items()):
        is_clipped_end = value in ends and value not in dict(distant)
        if holds_both_classes(pile, given, at_an_end=is_clipped_end):
            score, pairs = 0.0 + job.case.sign * value, sum(pile.pairs.values())
            if not table.invalid:
                raise table.error(
                    f"{counted(pairs, 'pair')}, genuine and impostor alike, have the score {score:g}, where "
                    "other scores seldom tie. That is how a matcher's placeholder for no face looks.\nIf it "
                    f"is one, set `invalid_scores: [{score!r}]`, and on_invalid to drop or reject. If these "
                    "scores are real, set `invalid_scores: []`."
                )
            job.notice(AnotherPile(table=table.name, score=score, pairs=pairs))
    for value, pairs in distant:
        score, is_highest = 0.0 + job.case.sign * value, bool(value == source.landmarks[-1])
        job.notice(DistantScores(table=table.name, score=score, pairs=pairs, is_highest=is_highest))


def _check_scale(job: CaseRun, table: Table, source: Shards, found: ReadSummary) -> None:
    """Stop if the scores lie outside their type's range, or genuine pairs score on the wrong side."""
    score_type = job.case.score_type
    low, high = score_range(score_type)
    if len(source.landmarks) and (source.landmarks[0] < low or source.landmarks[-1] > high):
        shown = table.pair_examples(~table.usable_score().between(low, high))
        raise table.error(
            f"a {score_type} score must lie from {low:g} to {high:g}, unlike those of {shown}. "
            "If the matcher writes a placeholder where it found no face, name it in invalid_scores."
        )
    if found.ranked_right < found.ranked / 2 and not table.hardest:
        side, other = ("higher", "similarity") if score_type == "distance" else ("lower", "distance")
        raise table.error(
            f"genuine pairs score {side} than impostor pairs, which is the wrong side for the score type "
            f"{score_type}. If these scores are a {other}, use --score-type {other} (score_type: {other})."
        )
