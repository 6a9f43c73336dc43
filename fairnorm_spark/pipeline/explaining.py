"""Wire `explain` and `adjust_for` into the pass that counts errors, and make tables of what they find."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.limits import MAX_STRATUM_VALUES
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.base import ErrorPass
from fairnorm_spark.passes.error_counts import OperatingPoint
from fairnorm_spark.passes.explaining.people import PeopleErrors
from fairnorm_spark.passes.explaining.strata import StratumCounts
from fairnorm_spark.passes.explaining.suspects import Suspects
from fairnorm_spark.passes.explaining.worst_pairs import WorstPairs
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.passes.sampling import Sampled
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols.one_sided import COPY_SUFFIX
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.tables.explanations import concentration_table, subject_table, worst_pair_table
from fairnorm_spark.results.tables.strata import with_strata
from fairnorm_spark.results.tables.suspects import suspect_table
from fairnorm_spark.stats.curves import QUANTILES
from fairnorm_spark.stats.suspicion import ScoreScale

_SUBJECTS_PER_KEY = 100_000
# So many more clues are gathered than are listed, since their final order needs them all together.
_CLUES_PER_ROW = 20
_SAMPLE_COLUMNS = ("gallery_id", "probe_id", "sample_id", "other_sample_id")


@dataclass(frozen=True, kw_only=True)
class NoSampleSuspects(Notice):
    """A notice that the scores have no sample ids, so that `explain` can name subjects but no samples."""

    code = "no_sample_suspects"
    blocks_pass = False

    def wording(self) -> str:
        return (
            "it has no gallery_id and probe_id, so explain names subjects but no sample, and cannot look for "
            "duplicate or misfiled samples"
        )


@dataclass(frozen=True, kw_only=True)
class NoSuspects(Notice):
    """Nothing shows what a genuine score looks like."""

    code = "no_suspects"
    blocks_pass = False

    def wording(self) -> str:
        return "explain: with no genuine pairs within groups to judge by, it can name no suspects"


@dataclass(frozen=True, kw_only=True)
class MoreSuspects(Notice):
    """The table of suspects was cut short."""

    code = "more_suspects"
    blocks_pass = False
    listed: int

    def wording(self) -> str:
        return (
            f"explain: only the {self.listed:,} strongest suspects are listed. Raise explain_top to see more"
        )


def check_explainable(job: CaseRun, test: Comparisons) -> None:
    """Raise `InputError` if `explain` lacks subject ids, or if `adjust_for` has no values or too many.

    If `explain` has scores with subject ids but no sample ids, give a notice.
    """
    if job.case.asks_for("explain") and (scores := test.tables.scores):
        if test.independent:
            raise scores.error(
                "explain names the people behind the errors, but there is no gallery_subject_id and "
                "probe_subject_id. Add them, or give --samples, a table that holds them by sample_id."
            )
        if not scores.has("gallery_id", "probe_id"):
            job.notice(NoSampleSuspects(table=scores.name))
    if (strata := test.tags.get("stratum")) and not 0 < len(strata.labels) <= MAX_STRATUM_VALUES:
        raise InputError(
            f"adjust_for: {examples(strata.attributes)} must have from 1 to {MAX_STRATUM_VALUES} values, or "
            f"combinations of them, not {len(strata.labels):,}. Cut a number into `bands`."
        )


def explained_point(case: Case, points: Sequence[OperatingPoint]) -> int:
    """Return the index of the operating point whose errors `explain` describes.

    That is the point that the policy judges or, with no policy, the baseline's first.
    """
    if not (policy := case.config.policy):
        return 0
    of_method = [index for index, point in enumerate(points) if point.method == case.judged_method]
    if not policy.fmr and (case.system.threshold is not None or points[of_method[0]].given):
        return of_method[0]
    at_targets = [index for index in of_method if points[index].target_fmr is not None]
    return next(index for index in at_targets if policy.fmr in (None, points[index].target_fmr))


def explaining_passes(
    job: CaseRun, test: Comparisons, points: Sequence[OperatingPoint], samples: Sequence[Sampled]
) -> list[ErrorPass[Any]]:
    """List the further passes that `adjust_for` and `explain` need, to run while the errors are counted.

    For `adjust_for`, one counts errors by stratum. For `explain`, others find the worst pairs, the people
    with the most errors, and suspected label errors.
    """
    passes: list[ErrorPass[Any]] = []
    if strata := test.tags.get("stratum"):
        passes.append(StratumCounts(range(len(points)), len(test.groups), len(strata.labels)))
    if job.case.asks_for("explain"):
        point, top = explained_point(job.case, points), job.config.explain_top
        people = list((test.subjects or {}).values())
        keys = min(sum(people) // _SUBJECTS_PER_KEY + 1, 256)
        passes += [
            WorstPairs((point,), points[point].normalizer, top),
            PeopleErrors((point,), len(test.groups), top, keys),
        ]
        if scale := _score_scale(job.case, samples[0], people):
            passes.append(Suspects((point,), scale, _CLUES_PER_ROW * top, keys))
        else:
            job.notice(NoSuspects())
    return passes


def _score_scale(case: Case, baseline: Sampled, people: Sequence[int]) -> ScoreScale | None:
    """Estimate the usual impostor and genuine raw scores, against which suspected label errors are judged.

    The groups' quantiles are averaged by their numbers of sampled pairs. The result is None if the groups
    have no sampled impostor pairs, or no genuine ones. It also holds the score of identical samples, and how
    many subjects each subject is compared with, from `people`, the number of subjects in each group.
    """
    found = []
    for genuine, kind in enumerate(("impostor", "genuine")):
        rows = [
            np.sort(case.sign * curve.quantiles["score"][curve.quantiles["pairs"] == kind])
            for curve in baseline.curves
        ]
        weights = [size for size, row in zip(baseline.sizes[genuine], rows, strict=False) if len(row)]
        if not weights:
            return None
        means = np.average([row for row in rows if len(row)], axis=0, weights=weights)
        found.append(dict(zip(QUANTILES.tolist(), means.tolist(), strict=True)))
    perfect = {"cosine": 1.0, "euclidean": 0.0}.get(case.system.similarity) if case.of_embeddings else None
    met = sum(people) if case.protocol.across_groups else np.average(people, weights=people)
    return ScoreScale(found[0], found[1], perfect, float(met))


def with_explanations(job: CaseRun, test: Comparisons, measured: Measurement, tables: Tables) -> Tables:
    """Return `tables` with the results of `adjust_for` and `explain`, from the passes run with the counting.

    `adjust_for` adds `strata` and the adjusted rates. `explain` adds `worst_pairs`, `subject_errors`,
    `concentration` and `suspects`, all at one operating point.
    """
    case, groups, top, found = job.case, measured.errors.groups, job.config.explain_top, Tables()
    for follower, parts in measured.followed:
        if isinstance(follower, StratumCounts):
            tables = with_strata(case, tables, follower, parts[0], test.tags["stratum"].names, job.notice)
        elif isinstance(follower, WorstPairs):
            found["worst_pairs"] = worst_pair_table(follower, parts[0], groups, case.sign)
            found["suspects"] = pd.DataFrame()
        elif isinstance(follower, PeopleErrors):
            at_point = tables["groups"][follower.points[0] * len(groups) :][: len(groups)]
            found["subject_errors"] = subject_table(follower, parts, at_point)
            found["concentration"] = concentration_table(parts, groups, job.config.seed)
        elif isinstance(follower, Suspects):
            suspects = suspect_table(follower, parts, case.sign)
            found["suspects"] = suspects.head(top)
            if len(suspects) > top:
                job.notice(MoreSuspects(listed=top))
    for name, rows in found.items():
        point = measured.errors.points[explained_point(case, measured.errors.points)]
        if case.protocol.group_side != "both" and case.of_embeddings:
            copied = [column for column in rows if column in _SAMPLE_COLUMNS]
            rows = rows.replace(dict.fromkeys(copied, COPY_SUFFIX), "", regex=True)
        tables = tables | {name: rows.assign(method=point.method, target_fmr=point.target_fmr)}
    return tables
