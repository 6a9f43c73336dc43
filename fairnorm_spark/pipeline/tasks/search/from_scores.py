"""Searches that are given as scores: every one, or only each search's best candidates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark import omissions
from fairnorm_spark.errors import EXAMPLES, counted, examples
from fairnorm_spark.labels import label_columns
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.searching.search import Searched
from fairnorm_spark.pipeline.dataset import Dataset, oriented
from fairnorm_spark.pipeline.measuring import Normalizers
from fairnorm_spark.pipeline.reading.inputs import Inputs, open_tables
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.tasks.search.gallery import (
    listed_samples,
    make_up,
    scored_samples,
    whole_gallery,
    with_more_groups,
)
from fairnorm_spark.pipeline.tasks.search.outcome import SearchOutcome
from fairnorm_spark.spark.candidate_lists import SELF_PAIR, Lists, read_lists, unclear_probes
from fairnorm_spark.spark.normalizing import normalized
from fairnorm_spark.spark.tables import Table, count_spellings, fingerprint, with_groups
from fairnorm_spark.stats.arrays import Bools


@dataclass(frozen=True, kw_only=True)
class CandidateLists(Notice):
    """A notice that the scores list only some candidates for each search, which are taken to be its best."""

    code = "candidate_lists"
    blocks_pass = False
    longest: int

    def wording(self) -> str:
        return (
            f"it holds at most {counted(self.longest, 'candidate subject')} for each search, not the whole "
            "gallery, so these are taken to be its best"
        )


@dataclass(frozen=True, kw_only=True)
class EmptySearches(Notice):
    """A notice that some searches returned no candidate. Each is a false negative if its probe is mated."""

    code = "empty_searches"
    blocks_pass = False
    searches: int

    def wording(self) -> str:
        return (
            f"{counted(self.searches, 'probe')} had no candidate. Each is a false negative if it is mated, "
            "and no false positive"
        )


@dataclass(frozen=True, kw_only=True)
class ShortLists(Notice):
    code = "short_lists"
    blocks_pass = False
    lists: int
    rank: int

    def wording(self) -> str:
        return (
            f"{counted(self.lists, 'list')} of fewer than {self.rank} subjects lacked the mate. Each counts "
            "as a false negative, although a longer list might hold the mate within that rank"
        )


@dataclass(frozen=True, kw_only=True)
class OnlyListsReordered(Notice):
    """A notice that some methods could rescore only each search's listed candidates, not the whole gallery.

    They might raise unlisted candidates above the threshold, so their false positives are not known.
    """

    code = "only_lists_reordered"

    def wording(self) -> str:
        return (
            f"{examples(self.methods, 25)} could reorder only the listed candidates. Applied to the whole "
            "gallery, they may bring up others"
        )


@dataclass(frozen=True, kw_only=True)
class MatedMayMeanFound(Notice):
    """A notice that `mated` is false for some probes whose subject is a candidate in other searches.

    The column may then say who was found, not who was enrolled, which would hide misses as non-mated
    searches.
    """

    code = "mated_may_mean_found"
    probes: int

    def wording(self) -> str:
        return (
            f"`mated` is false for {counted(self.probes, 'probe')} whose subject is a candidate of other "
            "searches. It must say whether the person was in the gallery, not whether they were found"
        )


def search_scores(job: CaseRun, dataset: Dataset, normalizers: Normalizers, ranks: int) -> SearchOutcome:
    """Work out each 1:N search's mate score, mate rank and best non-mate from a table of given scores.

    The table holds each probe's scores with the whole gallery, or with its best candidates only. The mate's
    rank is followed up to `ranks`, if the lists go so far.
    """
    test, inputs, protocol = dataset.test, dataset.inputs, job.case.protocol
    table, attributes = test.tables.main, len(protocol.group_by)
    # These take people out of the gallery, so what the input says of the gallery no longer holds.
    filtered = bool(protocol.keep or protocol.exclude or protocol.split)
    listed = bool(inputs.samples) and not filtered

    scores = oriented(job, table, test.grouping)
    frame = _labelled_searches(job, table, scores)
    enrolled = scored_samples(frame, attributes)
    if listed and inputs.samples:
        enrolled = whole_gallery(inputs, enrolled, attributes)
        job.read(inputs.samples, fingerprint(inputs.samples.frame))
    gallery = make_up(test, enrolled)
    rows, groups, unlabelled = _search_rows(job, dataset, scores, normalizers)
    lists = read_lists(job.cluster, rows, [F.col(f"all.n{n}") for n in range(len(normalizers))], enrolled)
    searches = lists.searches

    whole = bool((lists.length[(lists.length > 0) | ~searches.failed] == gallery.size).all())
    if filtered and (not whole or _has_unscored_people(open_tables(job.quietly(), search=True))):
        raise table.error(
            "it does not hold each probe's score with the whole gallery. keep, exclude and split change the "
            "gallery, and so need every score. To audit only some probes, remove the others' rows."
        )
    mated = lists.enrolled if filtered else _mated(job, table, lists, whole=whole, listed=listed)
    whole = whole and not (mated & ~lists.enrolled).any()
    if not whole:
        _check_cut_lists(job, table, lists, mated, list(normalizers))
        ranks = min(ranks, int(lists.length.max()))
    if test.failures or searches.failed.any():
        _note_failures(job, table, frame, lists, groups)
        if whole:  # a sample that failed is in no search
            gallery = make_up(test, scored_samples(frame.dropna(subset="score"), attributes))
    if job.config.on_invalid != "reject":  # as if the failed probe, or the mate's sample, had not been there
        mated = mated & ~searches.failed & ~(searches.mated & (searches.mate[0] == -np.inf))
    return SearchOutcome(
        found=Searched(replace(searches, mated=mated), gallery if whole or listed else None, ranks),
        groups=groups,
        probes=np.bincount(searches.group, minlength=len(groups)),
        unlabelled=unlabelled,
        longest_list=None if whole else int(lists.length.max()),
    )


def _labelled_searches(job: CaseRun, table: Table, scores: DataFrame) -> DataFrame:
    """Return the scores of the probes that have a label, and add their fingerprint to the manifest's inputs.

    Raise `InputError` if there are none, or if a `probe_id` is empty or has several subjects or groups.
    """
    frame = scores.where(F.col("probe_group").isNotNull())
    if frame.isEmpty():
        raise table.error(f"no probe has a label for {examples(job.case.protocol.group_by)}.")
    if unclear := unclear_probes(frame).take(EXAMPLES + 1):
        shown = examples(sorted(row[0] or "(empty)" for row in unclear))
        raise table.error(f"a probe_id must name one search, of one subject and group, unlike {shown}.")
    # The fingerprint of the scores covers only what pairs need.
    columns = [name for name in ("probe_id", "gallery_subject_id", "score", "mated") if table.has(name)]
    job.read(replace(table, key="searches"), fingerprint(frame.select(*columns)))
    return frame


def _search_rows(
    job: CaseRun, dataset: Dataset, scores: DataFrame, normalizers: Normalizers
) -> tuple[DataFrame, list[str], int]:
    """Return the labelled probes' score rows, the groups' names, and the number of probes with no label.

    Each row gains `all`, with every method's normalized score, and `void`, which marks a sample compared with
    itself. Searches that returned no candidate are added as rows with no score.
    """
    test, empty = dataset.test, dataset.inputs.without_candidates
    table, groups = test.tables.main, test.groups
    labelled = F.col("probe_group").isNotNull()
    decisions = normalized(list(normalizers.values()), test.profiles, decisions=True)
    rows = scores.where(labelled).withColumns(
        {"all": decisions, "void": F.when(table.meets_itself(), SELF_PAIR)}
    )
    probes = scores.select("probe_id", "probe_group")
    if empty is not None:
        # A group whose every search came back empty is in no score.
        labels = label_columns(len(test.grouping.attributes), "probe_")
        grouping, groups = with_more_groups(test, count_spellings(empty, labels))
        empty = with_groups(empty, grouping, "probe_")
        rows = rows.unionByName(empty.where(labelled), allowMissingColumns=True)
        probes = probes.unionByName(empty.select(*probes.columns))
    unlabelled = 0
    if empty is not None or (test.pairs_read and test.pairs_read.unlabelled):
        unlabelled = probes.where(~labelled).distinct().count()
        job.leave_out(table, omissions.NO_LABEL, "probe", {None: unlabelled})
    return rows, groups, unlabelled


def _note_failures(job: CaseRun, table: Table, scores: DataFrame, lists: Lists, groups: list[str]) -> None:
    """Give notice of the probes whose every score failed to acquire, and of other probes' failed scores."""
    searches = lists.searches
    probes = np.bincount(searches.group[searches.failed], minlength=len(groups))
    job.leave_out(table, omissions.FAILURE, "probe", dict(zip(groups, probes.tolist(), strict=True)))
    usable = scores.dropna(subset="score").select("probe_id")
    others = scores.where(F.col("score").isNull()).join(usable, "probe_id", "left_semi")
    job.leave_out(table, omissions.FAILURE_IN_SEARCH, "pair", {None: others.count()})


def _has_unscored_people(given: Inputs) -> bool:
    """Tell whether `mated` or `samples` puts someone in the gallery who has no score there."""
    table, named = given.test.main, []
    if given.samples and given.samples.has("subject_id"):
        named.append(listed_samples(given, "gallery").select("subject_id"))
    if table.has("mated"):
        named.append(table.frame.where(F.col("mated")).select(F.col("probe_subject_id").alias("subject_id")))
    scored = table.frame.select(F.col("gallery_subject_id").alias("subject_id"))
    return any(not people.join(scored, "subject_id", "left_anti").isEmpty() for people in named)


def _check_cut_lists(job: CaseRun, table: Table, lists: Lists, mated: Bools, methods: list[str]) -> None:
    """Check searches that list only their best candidates, and give notice of how those lists are read.

    The notices tell of empty and short lists, and of methods that could reorder only the listed candidates.
    Raise `InputError` if the lists are too short for the protocol's `rank`, or for `non_mated: leave_out`.
    """
    protocol, longest, searches = job.case.protocol, int(lists.length.max()), lists.searches
    if protocol.rank > longest:
        raise table.error(
            f"it holds at most {counted(longest, 'candidate subject')} for each search, so it cannot show a "
            f"rank of {protocol.rank}. Set rank to {longest} or less."
        )
    alone = int((searches.mated & ~searches.failed & (lists.length < 2)).sum())
    if protocol.non_mated == "leave_out" and alone:
        raise table.error(
            f"`non_mated: leave_out` needs the best candidate after the mate, and {counted(alone, 'list')} "
            "held only the mate. Supply longer lists or, if they were cut at a score, give each of those a "
            "row with some other subject and a score under every threshold."
        )
    job.notice(CandidateLists(table=table.name, longest=longest))
    if empty := int(((lists.length == 0) & ~searches.failed).sum()):
        job.notice(EmptySearches(table=table.name, searches=empty))
    lacks_mate = mated & ~searches.mated & ~searches.failed
    if short := int((lacks_mate & (lists.length > 0) & (lists.length < protocol.rank)).sum()):
        job.notice(ShortLists(table=table.name, lists=short, rank=protocol.rank))
    if reordering := tuple(name for name in methods[1:] if not name.startswith("M2")):
        job.notice(OnlyListsReordered(table=table.name, methods=reordering))


def _mated(job: CaseRun, table: Table, lists: Lists, *, whole: bool, listed: bool) -> Bools:
    """Mark the searches whose subject is in the gallery, by the `mated` column or else by the known gallery.

    The gallery is known if the scores cover the `whole` of it, or it is `listed` in `samples`. Raise
    `InputError` if neither source exists, or if `mated` is unclear or contradicted.
    """
    if not table.has("mated"):
        if not (whole or listed):
            raise table.error(
                "it lacks some probes' scores with some of the gallery. Scores that were made for "
                "verification cannot be searched, and would give too low an FPIR.\nIf these are each "
                "search's best candidates, add a `mated` column (true or false), or give --samples a table "
                "whose `role` column lists the gallery."
            )
        return lists.enrolled
    # A probe that only `samples` lists has no `mated` of its own.
    unstated = (lists.stated < 0) & (lists.length == 0) & listed
    stated: Bools = np.where(unstated, lists.enrolled, lists.stated == 1)
    for wrong, problem in (
        (
            (lists.stated < 0) & ~unstated,
            "must be true or false, and alike in all rows of a search, unlike in {}",
        ),
        (lists.searches.mated & ~stated, "is false for {} whose own subject is a candidate"),
        ((lists.enrolled != stated) & listed, "disagrees with the gallery that `samples` lists, for {}"),
    ):
        if wrong.any():
            raise table.error(f"`mated` {problem.format(counted(int(wrong.sum()), 'probe'))}.")
    if count := int((lists.enrolled & ~stated).sum()):
        job.notice(MatedMayMeanFound(table=table.name, probes=count))
    return stated
