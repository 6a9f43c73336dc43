"""Protocols whose pairs are drawn rather than given."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.schema import Draw
from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import PAIR_IDS
from fairnorm_spark.methods.normalizer import NEVER
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.subsets import Subset, thresholds_within
from fairnorm_spark.passes.thresholds import Rank
from fairnorm_spark.pipeline.dataset import Comparisons, check_tables, oriented
from fairnorm_spark.pipeline.ledgers import never_compared
from fairnorm_spark.pipeline.loading import load
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population, match_columns, open_tables
from fairnorm_spark.pipeline.reading.selection import selected_rows
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols.draws import PAIR_COLUMNS, Quota, draw_from_samples, draw_from_scores
from fairnorm_spark.spark.scoring import score_chunks
from fairnorm_spark.spark.tables import Table, with_groups


@dataclass(frozen=True, kw_only=True)
class ShortDraw(Notice):
    """Some groups have fewer pairs than a draw asks for."""

    code = "short_draw"
    blocks_pass = False
    key: str  # `pairs` or `cohort_pairs`
    kind: str  # `impostor` or `genuine`
    wanted: int
    found: tuple[int, ...]  # in each of `groups`

    def wording(self) -> str:
        short = ", ".join(f"{name}: {count:,}" for name, count in zip(self.groups, self.found, strict=True))
        wanted = f"{self.wanted:,} {self.kind} pairs"
        return f"{self.key}: some groups have fewer than {wanted}, so all are taken ({short})"


def repeats(case: Case) -> int:
    """Return how many times the protocol's random draw of pairs is made and audited: 1 if it draws none."""
    return max((draw.repeats for draw in case.protocol.draws), default=1)


def protocol_inputs(job: CaseRun, opened: Inputs, repeat: int = 0) -> Inputs:
    """Apply the protocol to the opened tables: select their rows, split off any cohort, and draw any pairs.

    `repeat` numbers the draw, and so changes its seed.
    """
    with job.journal.step("opening the tables"):
        inputs = selected_rows(job, opened)
    for part, key in (("test", "pairs"), ("cohort", "cohort_pairs")):
        draw, population = getattr(job.case.protocol, key), getattr(inputs, part)
        if isinstance(draw, Draw) and population:
            with job.journal.step(f"drawing {key.replace('_', ' ')}"):
                seed = job.config.seed + 2**31 * (repeat % draw.repeats)
                drawn = _drawn(job, population, part, key, draw, seed)
            inputs = replace(inputs, test=drawn) if part == "test" else replace(inputs, cohort=drawn)
    return inputs


def _drawn(job: CaseRun, population: Population, part: str, key: str, draw: Draw, seed: int) -> Population:
    """Draw each group's random, balanced or hardest pairs, and return the tables with only those to compare.

    Scores are cut down to the drawn pairs, and embeddings get them as a list. The draw may name another
    system to rank the hardest. `part` is `test` or `cohort`, and `key` is `pairs` or `cohort_pairs`.
    Notices tell of groups that fall short of the quota, and of genuine test scores across groups, which are
    set aside.
    """
    case, hardest = job.case, bool(draw.hardest)
    judge, judged = case, population
    if draw.system and draw.system != case.system_name:
        judge = Case.of(job.config, draw.system, case.protocol_name)
        judging = job.quietly(judge)
        judged = getattr(selected_rows(judging, open_tables(judging)), part)
        if not judged or (judged.scores and not judged.scores.has(*PAIR_IDS)):
            raise InputError(
                f"System {draw.system!r} cannot rank the {key}: it has no such table with sample ids."
            )
    judge = replace(judge, protocol=judge.protocol.model_copy(update={"cross_group": False}))
    judging = job.quietly(judge)
    compared = check_tables(
        judging, Inputs(replace(judged, pairs=None), Population()), to_load=hardest, tags=False
    ).test
    if hardest:  # this also checks, on all the scores, that genuine pairs lie on the right side
        compared = load(judging, compared)
    quota = Quota(draw.impostors, draw.genuines, [match_columns(case)[name] for name in draw.match], seed)

    if scores := compared.tables.scores:
        genuine = scores.is_genuine()
        frame = oriented(judging, scores, compared.grouping)
        rows = draw_from_scores(frame, genuine, quota, hardest=hardest)
        if part == "test":
            across = frame.where(genuine & (F.col("gallery_group") != F.col("probe_group")))
            sides = across.select(F.explode(F.array("gallery_group", "probe_group"))).groupBy("col").count()
            touching = {compared.groups[row[0]]: row[1] for row in sides.collect()}
            set_aside = population.set_aside + never_compared(job, scores, touching)
            population = replace(population, set_aside=set_aside)
    else:
        rows, genuine = _from_embeddings(job, compared, quota), F.col("genuine")
    rows = job.cluster.materialize(rows, "drawn")
    _note_shortfalls(job, key, rows.groupBy("gallery_group", genuine).count(), compared, quota)

    if judge.system_name == case.system_name and population.scores:
        as_given = rows.withColumn("score", case.sign * F.col("score")).select(*population.scores.columns)
        drawn = replace(population.scores.with_frame(as_given), hardest=hardest)
        return replace(population, scores=drawn, pairs=None)
    kind = "hardest" if draw.hardest else "balanced" if draw.balanced else "random"
    pairs = Table.of(key, f"the {kind} {key.replace('_', ' ')}", f"drawn: {kind}", rows.select(*PAIR_IDS))
    scores = population.scores and replace(population.scores, hardest=hardest)
    return replace(population, scores=scores, pairs=pairs)


def _from_embeddings(job: CaseRun, compared: Comparisons, quota: Quota) -> DataFrame:
    """Draw each group's quota of pairs from embeddings, as rows of two sample ids, a group and `genuine`.

    The impostor pairs are the top-scoring ones if `compared` is loaded, and are otherwise random. Genuine
    pairs are drawn at random either way.
    """
    assert compared.tables.embeddings
    samples, names = (
        with_groups(compared.tables.embeddings.frame, compared.grouping, ""),
        compared.grouping.names,
    )
    if not (source := compared.source):
        return draw_from_samples(samples, names, quota)
    subsets = [Subset(group) for group in range(source.groups)]
    thresholds = thresholds_within(job.cluster, source, subsets, Rank(quota.impostors), job.config.seed)
    # Where ties straddle the last place, the floor lies below them and the draw picks among them.
    floors = np.array([found.rejected if found else NEVER for (found,) in thresholds.found])
    highest = score_chunks(job.cluster, source, floors=floors).withColumn("genuine", F.lit(False))
    impostors = draw_from_scores(highest, F.col("genuine"), quota, hardest=True).select(*PAIR_COLUMNS)
    return impostors.unionByName(draw_from_samples(samples, names, replace(quota, impostors=0)))


def _note_shortfalls(job: CaseRun, key: str, counts: DataFrame, compared: Comparisons, quota: Quota) -> None:
    """Give notice of the groups that have fewer impostor or genuine pairs than the draw asks for."""
    drawn = {(row[0], row[1]): row[2] for row in counts.collect()}
    for genuine, kind, wanted in (
        (False, "impostor", quota.impostors),
        (True, "genuine", quota.genuines or 0),
    ):
        found = {name: drawn.get((code, genuine), 0) for code, name in enumerate(compared.grouping.names)}
        if short := {name: count for name, count in found.items() if count < wanted}:
            job.notice(
                ShortDraw(key=key, kind=kind, wanted=wanted, groups=tuple(short), found=tuple(short.values()))
            )
