"""Run a protocol's searches: through the gallery's embeddings, or from a table of their scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, counted, examples
from fairnorm_spark.labels import NO_LABEL, has_no_label, label_columns
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.grouping import UNLABELLED, Grouping
from fairnorm_spark.passes.searching.search import Gallery, Searched, search_gallery
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset, check_tables, oriented
from fairnorm_spark.pipeline.inputs import Inputs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.candidate_lists import Lists, read_lists, unclear_probes
from fairnorm_spark.spark.normalizing import normalized
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.tables import Table, count_spellings, with_groups
from fairnorm_spark.stats.arrays import Bools

SHOWN_RANKS = 10  # the rate by rank goes this far, or as far as the protocol's `rank`


def check_search(job: CaseRun, inputs: Inputs) -> Dataset:
    """Check the tables. Gallery samples with no label stay, since a probe may be taken for any of them."""
    table, protocol = inputs.test.scores or inputs.test.embeddings, job.case.protocol
    assert table
    if inputs.test.scores and not table.has("probe_id", "gallery_subject_id"):
        raise table.error("a search needs probe_id, gallery_subject_id and probe_subject_id.")
    if not (inputs.test.scores or table.has("role")):
        raise table.error(
            "a search needs to know the gallery. Add a `role` column (gallery or probe), or set enrolment."
        )
    dataset = check_tables(job, inputs)
    if not any(sizes[UNLABELLED] for sizes in dataset.test.sizes.values()):
        return dataset
    frame = _with_no_label(table.frame, len(protocol.group_by), table.prefixes(["gallery"])[0])
    filled = saved(job.cluster, table.with_frame(frame, "whole gallery"))
    test = (
        replace(inputs.test, scores=filled) if inputs.test.scores else replace(inputs.test, embeddings=filled)
    )
    dataset = check_tables(job.quietly(), replace(inputs, test=test))
    if any(map(has_no_label, dataset.test.groups)):
        pooled = ", and the whole cohort stands in for their group" * (len(job.case.methods) > 1)
        job.journal.warn(f"{table.name}: gallery samples with no label are searched like any other{pooled}")
    return dataset


def _with_no_label(frame: DataFrame, attributes: int, prefix: str = "") -> DataFrame:
    columns = label_columns(attributes, prefix)
    lacking = F.exists(F.array(*columns), lambda label: label.isNull())
    lacking &= F.lit(True) if prefix else F.col("role") == "gallery"
    return frame.withColumns({name: F.when(lacking, NO_LABEL).otherwise(F.col(name)) for name in columns})


def run_searches(job: CaseRun, dataset: Dataset, normalizers: Mapping[str, Normalizer]) -> Searched:
    test, protocol = dataset.test, job.case.protocol
    table = test.tables.scores or test.tables.embeddings
    assert table
    with job.journal.stage("searching the gallery"):
        found = (
            _from_scores(job, dataset, normalizers)
            if test.tables.scores
            else _by_kernels(job, test, normalizers)
        )
    non_mated = found.searches.non_mated(protocol.non_mated == "leave_out")
    if not non_mated.any():
        raise table.error(
            "every probe's subject is in the gallery, so there are no non-mated searches to set a threshold "
            "on. Add probes of other people, or set `non_mated: leave_out`."
        )
    if not np.isfinite(found.searches.best[0, non_mated]).any():
        raise table.error("no non-mated search has a candidate, so no threshold can be found.")
    return found


def _by_kernels(job: CaseRun, test: Comparisons, normalizers: Mapping[str, Normalizer]) -> Searched:
    table, blocks, config = test.tables.embeddings, test.blocks, job.config
    assert table and blocks
    galleries = sum(block.ends[0] for block in blocks.blocks)
    if not galleries:
        raise table.error("the gallery is empty: no usable sample has the role gallery.")
    if galleries == sum(block.usable for block in blocks.blocks):
        raise table.error("there is nothing to search with: no usable, labelled sample has the role probe.")
    return search_gallery(
        job.cluster,
        blocks,
        list(normalizers.values()),
        test.groups,
        max(job.case.protocol.rank, SHOWN_RANKS),
        mixed=test.mixed,
        reject=config.on_invalid == "reject",
        kernel=config.kernel,
        slots=job.cluster.slots,
    )


def _from_scores(job: CaseRun, dataset: Dataset, normalizers: Mapping[str, Normalizer]) -> Searched:
    test, protocol = dataset.test, job.case.protocol
    table = test.tables.scores
    assert table
    frame = oriented(job, table, test.grouping).where(F.col("probe_group").isNotNull())
    if unclear := unclear_probes(frame).take(EXAMPLES + 1):
        shown = examples(sorted(row[0] or "(empty)" for row in unclear))
        raise table.error(f"a probe_id must name one search, of one subject and group, unlike {shown}.")
    names = {
        "id": "sample_id",
        **{name: name for name in ("subject_id", *label_columns(len(protocol.group_by)))},
    }
    enrolled = frame.select(
        *(F.col(f"gallery_{old}").alias(new) for old, new in names.items() if table.has(f"gallery_{old}"))
    )
    # These take people out of the gallery, so what the input says of the gallery no longer holds.
    filtered = bool(protocol.keep or protocol.exclude or protocol.split)
    listed = None if filtered else _listed_gallery(job, dataset, frame)
    enrolled = (
        listed.unionByName(enrolled.select(*listed.columns[1:]), allowMissingColumns=True)
        if listed
        else enrolled
    )
    gallery = _make_up(test, enrolled)

    frame = frame.withColumn("all", normalized(list(normalizers.values()), test.profiles, decisions=True))
    lists = read_lists(job.cluster, frame, [F.col(f"all.n{n}") for n in range(len(normalizers))], enrolled)
    whole = bool(lists.length.min() == gallery.size)
    if not whole:
        _check_cut_lists(job, table, int(lists.length.max()), filtered, list(normalizers))
    mated = lists.enrolled if filtered else _mated(table, lists, known=whole or listed is not None)
    if job.config.on_invalid != "reject":  # as if the failed probe, or the mate's sample, had not been there
        searches = lists.searches
        mated = mated & ~searches.failed & ~(searches.mated & (searches.mate[0] == -np.inf))
    ranks = min(max(protocol.rank, SHOWN_RANKS), np.inf if whole else lists.length.max())
    return Searched(replace(lists.searches, mated=mated), gallery if whole or listed else None, int(ranks))


def _listed_gallery(job: CaseRun, dataset: Dataset, scores: DataFrame) -> DataFrame | None:
    """Return the gallery that the samples table lists, if it has roles, and count probes with no score."""
    if not (samples := dataset.inputs.samples):
        return None
    people, cohort = samples.frame, dataset.cohort.tables.scores
    if cohort and cohort.has("gallery_subject_id"):
        others = cohort.frame.select(
            F.explode(F.array("gallery_subject_id", "probe_subject_id")).alias("subject_id")
        )
        people = people.join(others, "subject_id", "left_anti")
    if odd := people.where(~F.coalesce(F.col("role").isin("gallery", "probe"), F.lit(False))).take(1):
        raise samples.error(f"role must be gallery or probe, unlike that of {examples([odd[0].sample_id])}.")
    labels = label_columns(len(job.case.protocol.group_by))
    searched = scores.select(F.col("probe_id").alias("sample_id"))
    unsearched = (
        people.where(F.col("role") == "probe")
        .dropna(subset=labels or None)
        .join(searched, "sample_id", "left_anti")
    )
    job.journal.leave_out(samples, "no row in the scores", "probe", {None: unsearched.count()})
    gallery = _with_no_label(people, len(labels)) if labels else people
    return gallery.where(F.col("role") == "gallery").select("sample_id", "subject_id", *labels)


def _make_up(test: Comparisons, samples: DataFrame) -> Gallery:
    """Count a gallery by group. It may have groups that the scores never name."""
    attributes, codes = test.grouping.attributes, test.grouping.codes
    tested = {spelling: 1 for spelling, code in codes.items() if code < test.grouping.tested}
    grouping = Grouping.of(attributes, tested, count_spellings(samples, label_columns(len(attributes))))
    sample = F.col("sample_id") if "sample_id" in samples.columns else F.lit(None).cast("string")
    counts = (
        with_groups(samples, grouping, "")
        .rollup("group")
        .agg(F.count_distinct("subject_id"), F.count_distinct(sample))
    )
    found = {row[0]: row[1:] for row in counts.collect()}
    subjects, images = np.array([found.get(code, (0, 0)) for code in range(len(grouping.labels))]).T
    names = [*test.groups, *grouping.names[len(test.groups) :]]
    return Gallery(names, subjects, images if images.any() else None, found[None][0])


def _check_cut_lists(job: CaseRun, table: Table, longest: int, filtered: bool, methods: list[str]) -> None:
    """Refuse what lists of the best candidates cannot answer."""
    protocol, holds = (
        job.case.protocol,
        f"it holds at most {counted(longest, 'candidate subject')} for each search",
    )
    if filtered:
        raise table.error(
            f"{holds}, not the whole gallery. keep, exclude and split change the gallery, and so need every "
            "score. To audit only some probes, remove the others' rows."
        )
    if protocol.rank > longest:
        raise table.error(
            f"{holds}, so it cannot show a rank of {protocol.rank}. Set rank to {longest} or less."
        )
    if protocol.non_mated == "leave_out" and longest < 2:
        raise table.error(f"{holds}, and `non_mated: leave_out` needs the best candidate after the mate.")
    if reordering := [name for name in methods[1:] if not name.startswith("M2")]:
        job.journal.warn(
            f"{table.name}: {holds}, so {examples(reordering, 25)} could reorder only those. Applied to the "
            "whole gallery, they may bring up others"
        )


def _mated(table: Table, lists: Lists, *, known: bool) -> Bools:
    """Mark the mated searches. `known` says that a subject who is not `enrolled` is surely absent."""
    if table.has("mated"):
        if count := int((lists.stated < 0).sum()):
            raise table.error(
                "`mated` must be true or false, and alike in all rows of a search, "
                f"unlike in {counted(count, 'probe')}."
            )
        if count := int((lists.searches.mated & (lists.stated == 0)).sum()):
            raise table.error(
                f"`mated` is false for {counted(count, 'probe')} whose own subject is a candidate."
            )
        return np.asarray(lists.stated == 1)
    if not known and (count := int((~lists.enrolled).sum())):
        raise table.error(
            f"it holds only some candidates of each search, and the subject of {counted(count, 'probe')} is "
            "never among them, so it cannot show whether those searches are mated.\nAdd a `mated` column "
            "(true or false), or give --samples a table whose `role` column lists the whole gallery."
        )
    return lists.enrolled
