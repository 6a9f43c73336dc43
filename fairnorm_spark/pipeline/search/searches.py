"""Run a protocol's searches: through the gallery's embeddings, or from a table of their scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from fairnorm_spark.labels import has_no_label
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.grouping import UNLABELLED
from fairnorm_spark.passes.searching.search import Searched, search_gallery
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset, check_tables
from fairnorm_spark.pipeline.inputs import Inputs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.search.from_scores import search_scores
from fairnorm_spark.pipeline.search.gallery import listed_samples, with_no_label, with_subjects_labels
from fairnorm_spark.spark.reading import saved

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
    given, frame, attributes = inputs, table.frame, len(protocol.group_by)
    step = inputs.samples and inputs.samples.identity
    if inputs.test.scores and inputs.samples and attributes and not table.has("gallery_id"):
        frame = with_subjects_labels(frame, listed_samples(inputs, "gallery"), attributes, "gallery_")
        given = _with_test_table(job, inputs, frame, ("labelled by", step))
    dataset = check_tables(job, given)
    if not any(sizes[UNLABELLED] for sizes in dataset.test.sizes.values()):
        return dataset
    frame = with_no_label(frame, attributes, table.prefixes(["gallery"])[0])
    dataset = check_tables(job.quietly(), _with_test_table(job, inputs, frame, ("whole gallery", step)))
    if any(map(has_no_label, dataset.test.groups)):
        pooled = (
            ". The whole cohort stands in for their group, so methods that go by the gallery's group, "
            "such as M3 and tail, repair nothing for them"
        ) * (len(job.case.methods) > 1)
        job.journal.warn(f"{table.name}: gallery samples with no label are searched like any other{pooled}")
    return dataset


def _with_test_table(job: CaseRun, inputs: Inputs, frame: DataFrame, step: object) -> Inputs:
    key = "scores" if inputs.test.scores else "embeddings"
    table = saved(job.cluster, getattr(inputs.test, key).with_frame(frame, step))
    return replace(inputs, test=replace(inputs.test, **{key: table}))


def run_searches(job: CaseRun, dataset: Dataset, normalizers: Mapping[str, Normalizer]) -> Searched:
    test, protocol = dataset.test, job.case.protocol
    table = test.tables.scores or test.tables.embeddings
    assert table
    ranks = max(protocol.rank, SHOWN_RANKS)
    with job.journal.stage("searching the gallery"):
        found = (
            search_scores(job, dataset, normalizers, ranks)
            if test.tables.scores
            else _by_kernels(job, test, normalizers, ranks)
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


def _by_kernels(
    job: CaseRun, test: Comparisons, normalizers: Mapping[str, Normalizer], ranks: int
) -> Searched:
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
        ranks,
        mixed=test.mixed,
        reject=config.on_invalid == "reject",
        kernel=config.kernel,
        slots=job.cluster.slots,
    )
