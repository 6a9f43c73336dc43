"""Searches that are given as scores: every one, or only each search's best candidates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, counted, examples
from fairnorm_spark.labels import label_columns
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.passes.searching.search import Searched
from fairnorm_spark.pipeline.dataset import FAILURE, Comparisons, Dataset, oriented
from fairnorm_spark.pipeline.inputs import Inputs, open_tables
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.search.gallery import listed_samples, make_up, scored_samples, whole_gallery
from fairnorm_spark.spark.candidate_lists import Lists, read_lists, unclear_probes
from fairnorm_spark.spark.normalizing import normalized
from fairnorm_spark.spark.tables import Table, fingerprint
from fairnorm_spark.stats.arrays import Bools


def search_scores(
    job: CaseRun, dataset: Dataset, normalizers: Mapping[str, Normalizer], ranks: int
) -> Searched:
    """Find the outcome of each search, with the mate's rank up to `ranks` if the lists go so far."""
    test, protocol, table = dataset.test, job.case.protocol, dataset.test.tables.scores
    assert table
    frame, attributes = _labelled_searches(job, test, table), len(protocol.group_by)
    # These take people out of the gallery, so what the input says of the gallery no longer holds.
    filtered = bool(protocol.keep or protocol.exclude or protocol.split)
    listed = bool(dataset.inputs.samples) and not filtered
    enrolled = scored_samples(frame, attributes)
    if listed:
        enrolled = whole_gallery(dataset.inputs, enrolled, attributes)
        _record_samples(job, dataset.inputs, frame)
    gallery = make_up(test, enrolled)

    scores = frame.withColumn("all", normalized(list(normalizers.values()), test.profiles, decisions=True))
    lists = read_lists(job.cluster, scores, [F.col(f"all.n{n}") for n in range(len(normalizers))], enrolled)
    whole = bool(lists.length.min() == gallery.size)
    if filtered and (not whole or _has_unscored_people(open_tables(job.quietly()))):
        raise table.error(
            "it does not hold each probe's score with the whole gallery. keep, exclude and split change the "
            "gallery, and so need every score. To audit only some probes, remove the others' rows."
        )
    mated = lists.enrolled if filtered else _mated(job, table, lists, whole=whole, listed=listed)
    if not (whole := whole and not (mated & ~lists.enrolled).any()):
        _check_cut_lists(job, table, lists, mated, list(normalizers))
        ranks = min(ranks, int(lists.length.max()))

    searches = lists.searches
    if job.config.on_invalid != "error":
        _record_failures(job, test, frame, lists)
        if whole:  # a sample that failed is in no search
            gallery = make_up(test, scored_samples(frame.dropna(subset="score"), attributes))
    if job.config.on_invalid != "reject":  # as if the failed probe, or the mate's sample, had not been there
        mated = mated & ~searches.failed & ~(searches.mated & (searches.mate[0] == -np.inf))
    return Searched(replace(searches, mated=mated), gallery if whole or listed else None, ranks)


def _labelled_searches(job: CaseRun, test: Comparisons, table: Table) -> DataFrame:
    """Return the score frame of the probes that have a label."""
    frame = oriented(job, table, test.grouping).where(F.col("probe_group").isNotNull())
    if frame.isEmpty():
        raise table.error(f"no probe has a label for {examples(job.case.protocol.group_by)}.")
    if unclear := unclear_probes(frame).take(EXAMPLES + 1):
        shown = examples(sorted(row[0] or "(empty)" for row in unclear))
        raise table.error(f"a probe_id must name one search, of one subject and group, unlike {shown}.")
    # The fingerprint of the scores covers only what pairs need.
    own = (name for name in ("probe_id", "gallery_subject_id", "score", "mated") if table.has(name))
    job.journal.read(replace(table, key="searches"), fingerprint(frame.select(*own)))
    return frame


def _record_samples(job: CaseRun, inputs: Inputs, scores: DataFrame) -> None:
    """Record the table of samples as an input, and count its probes that have no score."""
    assert inputs.samples
    job.journal.read(inputs.samples, fingerprint(inputs.samples.frame))
    probes = listed_samples(inputs, "probe").dropna(
        subset=["role", *label_columns(len(job.case.protocol.group_by))]
    )
    unsearched = probes.join(scores.select(F.col("probe_id").alias("sample_id")), "sample_id", "left_anti")
    job.journal.leave_out(inputs.samples, "no row in the scores", "probe", {None: unsearched.count()})


def _record_failures(job: CaseRun, test: Comparisons, scores: DataFrame, lists: Lists) -> None:
    """Count the probes whose every score failed, by their group, and the other probes' failed scores."""
    table, searches = test.tables.scores, lists.searches
    assert table
    probes = np.bincount(searches.group[searches.failed], minlength=len(test.groups))
    job.journal.leave_out(table, FAILURE, "probe", dict(zip(test.groups, probes.tolist(), strict=True)))
    usable = scores.dropna(subset="score").select("probe_id")
    others = scores.where(F.col("score").isNull()).join(usable, "probe_id", "left_semi")
    job.journal.leave_out(table, f"{FAILURE}, in a search with other scores", "pair", {None: others.count()})


def _has_unscored_people(given: Inputs) -> bool:
    """Tell whether `mated` or `samples` puts someone in the gallery who has no score there."""
    table = given.test.scores
    assert table
    named = [listed_samples(given, "gallery").select("subject_id")] if given.samples else []
    if table.has("mated"):
        named.append(table.frame.where(F.col("mated")).select(F.col("probe_subject_id").alias("subject_id")))
    scored = table.frame.select(F.col("gallery_subject_id").alias("subject_id"))
    return any(not people.join(scored, "subject_id", "left_anti").isEmpty() for people in named)


def _check_cut_lists(job: CaseRun, table: Table, lists: Lists, mated: Bools, methods: list[str]) -> None:
    """Refuse what lists of the best candidates cannot answer, and say how they are read."""
    protocol, longest, searches = job.case.protocol, int(lists.length.max()), lists.searches
    holds = f"it holds at most {counted(longest, 'candidate subject')} for each search"
    if protocol.rank > longest:
        raise table.error(
            f"{holds}, so it cannot show a rank of {protocol.rank}. Set rank to {longest} or less."
        )
    alone = int((searches.mated & ~searches.failed & (lists.length < 2)).sum())
    if protocol.non_mated == "leave_out" and alone:
        raise table.error(
            f"`non_mated: leave_out` needs the best candidate after the mate, and {counted(alone, 'list')} "
            "held only the mate. Supply longer lists or, if they were cut at a score, give each of those a "
            "row with some other subject and a score under every threshold."
        )
    job.journal.candidates = longest
    job.journal.warn(
        f"{table.name}: {holds}, not the whole gallery, so these are taken to be its best. If they were "
        "chosen otherwise, as pairs within groups are, the FPIR is too low"
    )
    if short := int((mated & ~searches.mated & ~searches.failed & (lists.length < protocol.rank)).sum()):
        job.journal.warn(
            f"{table.name}: {counted(short, 'list')} of fewer than {protocol.rank} subjects lacked the mate. "
            "Each counts as a false negative, although a longer list might hold the mate within that rank"
        )
    if reordering := [name for name in methods[1:] if not name.startswith("M2")]:
        job.journal.warn(
            f"{table.name}: {examples(reordering, 25)} could reorder only the listed candidates. Applied to "
            "the whole gallery, they may bring up others"
        )


def _mated(job: CaseRun, table: Table, lists: Lists, *, whole: bool, listed: bool) -> Bools:
    """Mark the mated searches. The gallery is known if the scores are `whole`, or if it is `listed`."""
    if not table.has("mated"):
        if not (whole or listed) and (count := int((~lists.enrolled).sum())):
            raise table.error(
                f"it holds only some candidates of each search, and the subject of {counted(count, 'probe')} "
                "is never among them, so it cannot show whether those searches are mated.\nAdd a `mated` "
                "column (true or false), or give --samples a table whose `role` column lists the gallery."
            )
        return lists.enrolled
    stated: Bools = lists.stated == 1
    for wrong, problem in (
        (lists.stated < 0, "must be true or false, and alike in all rows of a search, unlike in {}"),
        (lists.searches.mated & ~stated, "is false for {} whose own subject is a candidate"),
        ((lists.enrolled != stated) & listed, "disagrees with the gallery that `samples` lists, for {}"),
    ):
        if wrong.any():
            raise table.error(f"`mated` {problem.format(counted(int(wrong.sum()), 'probe'))}.")
    if count := int((lists.enrolled & ~stated).sum()):
        job.journal.warn(
            f"{table.name}: `mated` is false for {counted(count, 'probe')} whose subject is a candidate of "
            "other searches. It must say whether the person was in the gallery, not whether they were found"
        )
    return stated
