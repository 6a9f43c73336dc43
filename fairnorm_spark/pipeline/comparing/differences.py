"""Compare each system with the `reference_system`, on the pairs that both scored, at its own thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from pyspark.sql import functions as F

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.labels import fold
from fairnorm_spark.methods.normalizer import GroupNormalizer
from fairnorm_spark.notices import Notice
from fairnorm_spark.pipeline.case import CaseResult
from fairnorm_spark.pipeline.comparing.common_pairs import common_pairs, keyed_pairs
from fairnorm_spark.pipeline.comparing.contender import Contender
from fairnorm_spark.pipeline.dataset import check_tables
from fairnorm_spark.pipeline.deployed import as_normalizer
from fairnorm_spark.pipeline.fitting import Fitted
from fairnorm_spark.pipeline.loading import load
from fairnorm_spark.pipeline.measuring import has_intervals, measure_pairs
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population, deployed_model
from fairnorm_spark.pipeline.references import profile_embeddings
from fairnorm_spark.pipeline.run import CaseRun, stage
from fairnorm_spark.results.tables.differences import Changed, Point, difference_table
from fairnorm_spark.spark.normalizing import normalized


@dataclass(frozen=True, kw_only=True)
class ComparedOnFewerPairs(Notice):
    """A notice that a system is compared with the reference system on only the pairs that both scored.

    Each system's own figures still use all of its pairs.
    """

    code = "compared_on_fewer_pairs"
    blocks_pass = False
    reference: str
    common: int
    ours: int
    theirs: int

    def wording(self) -> str:
        return (
            f"the comparison with {self.reference!r} rests on the {counted(self.common, 'pair')} that both "
            f"scored, of this system's {self.ours:,} and its {self.theirs:,}"
        )


@dataclass(frozen=True, kw_only=True)
class ComparedOnUnlikeRows(Notice):
    """A notice that a system and the reference system count different numbers of rows for their common pairs.

    One may repeat a pair or hold it in both orders, or different pairs may have failed to acquire.
    """

    code = "compared_on_unlike_rows"
    blocks_pass = False
    reference: str

    def wording(self) -> str:
        return (
            f"this system and {self.reference!r} repeat some pairs differently, as when one has both orders, "
            "or failed to acquire different ones. Each rate is over its own rows, and WERM's difference has "
            "no interval"
        )


@stage
def system_differences(job: CaseRun, result: CaseResult, reference_result: CaseResult) -> pd.DataFrame:
    """Tabulate this system's FMR, FNMR and WERM less the reference system's, on the pairs that both scored.

    Each method and target that both have gets a row for all pairs and one for each group, with intervals and
    the genuine pairs gained and lost. Each system keeps its own thresholds.
    """
    system, reference = (
        Contender(job=each.job, test=each.fit.dataset.test, methods=each.fit.methods, errors=each.errors)
        for each in (result, reference_result)
    )
    name = reference.job.case.system_name
    theirs = {(point.method, point.target_fmr) for point in reference.errors.points}
    points = [key for point in system.errors.points if (key := (point.method, point.target_fmr)) in theirs]
    with job.journal.step(f"comparing with {name}"):
        if tables := common_pairs(system, reference):
            system, reference = _on_part(system, tables[0]), _on_part(reference, tables[1])
            sizes = {"ours": result.errors.trials, "theirs": reference_result.errors.trials}
            if set(sizes.values()) != {system.errors.trials}:
                job.notice(
                    ComparedOnFewerPairs(
                        reference=name,
                        common=system.errors.trials,
                        ours=sizes["ours"],
                        theirs=sizes["theirs"],
                    )
                )
        if system.errors.trials != reference.errors.trials:
            job.notice(ComparedOnUnlikeRows(reference=name))
        changed = _changed_genuines(system, reference, points)
        rows = difference_table(job.case, system.errors, reference.errors, points, changed)
    return rows.assign(reference_system=name)


def _on_part(contender: Contender, tables: Population) -> Contender:
    """Return the system with its errors recounted on `tables`, a subset of its test pairs.

    Nothing is refitted, and the thresholds stay the same.
    """
    job, whole, fitted = contender.job.quietly(), contender.test, {}
    part = check_tables(job, Inputs(tables, Population()), to_load=False, tags=False).test
    # The tables still hold their tags and, if they are scores, all their profiles.
    kept = [profile for profile in whole.profiles if tables.scores or profile.kind in whole.tags]
    part = load(job, replace(part, profiles=kept, tags=whole.tags))
    codes = [list(map(fold, whole.groups)).index(fold(name)) for name in part.groups]
    references = {
        profile: {
            name: by_group.get(whole.groups[code]) or by_group[None]
            for name, code in zip(part.groups, codes, strict=True)
        }
        for method in contender.methods.values()
        for profile, by_group in method.references.items()
    }
    if references:
        part, _ = profile_embeddings(job, part, references, list(references))  # type: ignore[arg-type]
    for name, method in contender.methods.items():
        normalizer = method.normalizer
        if name == DEPLOYED and (model := deployed_model(job)):
            part, normalizer = as_normalizer(job, part, model)
        elif isinstance(normalizer, GroupNormalizer):
            normalizer = replace(normalizer, curves=[normalizer.curves[code] for code in codes])
        fitted[name] = Fitted(normalizer, model=None)
    had_impostors = contender.errors.counts.impostors.any()
    if had_impostors and not (part.source and part.source.sizes().impostors.any()):
        raise InputError(f"{job.case.label}: it has no impostor pair in common with the reference system.")
    normalizers = {name: fitted[name].normalizer for name in contender.errors.normalizers}
    measured = measure_pairs(
        job, part, normalizers, like=contender.errors, intervals=has_intervals(job, part)
    )
    return Contender(job=job, test=part, methods=fitted, errors=measured.errors)


def _changed_genuines(system: Contender, reference: Contender, points: Sequence[Point]) -> Changed:
    """Count, by point and group, the genuine pairs that only `system` accepts, and only `reference`."""
    frames = []
    for contender, side in ((system, "new"), (reference, "old")):
        thresholds = {(point.method, point.target_fmr): point.threshold for point in contender.errors.points}
        methods, pairs = list(contender.methods), keyed_pairs(contender, only_genuines=True)
        decisions = normalized(
            [method.normalizer for method in contender.methods.values()],
            contender.test.profiles,
            decisions=True,
        )
        accepted = [F.col(f"decisions.n{methods.index(key[0])}") >= thresholds[key] for key in points]
        # A pair that is repeated, or given in both orders, is one row here, with the share that is accepted.
        shares = F.array(*(F.count_if(is_accepted) / F.count("*") for is_accepted in accepted)).alias(side)
        counts = (
            pairs.withColumn("decisions", decisions)
            .groupBy("key", "cell")
            .agg(shares, F.count("*").alias(f"{side}_rows"))
        )
        frames.append(counts if side == "new" else counts.drop("cell"))
    moved = F.zip_with(
        "new", "old", lambda new, old: F.round((new - old) * F.least("new_rows", "old_rows")).cast("long")
    )
    changes = frames[0].join(frames[1], "key", "inner").select("cell", F.posexplode(moved))
    gained, lost = (F.sum(F.greatest(sign * F.col("col"), F.lit(0))) for sign in (1, -1))
    rows = changes.where(F.col("col") != 0).groupBy("pos", "cell").agg(gained, lost).collect()
    return {(points[row[0]], row[1]): (row[2], row[3]) for row in rows}
