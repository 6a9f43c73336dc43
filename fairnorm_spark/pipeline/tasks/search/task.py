"""Identification, or 1:N: each probe searches the whole gallery."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from fairnorm_spark import omissions
from fairnorm_spark.errors import examples
from fairnorm_spark.labels import has_no_label
from fairnorm_spark.notices import Notice
from fairnorm_spark.pairs.blocks import FAILED_PROBES, GALLERIES, PROBES
from fairnorm_spark.pairs.grouping import UNLABELLED
from fairnorm_spark.pairs.tally import GIVEN
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.passes.failures import FailureCounts
from fairnorm_spark.passes.searching.measuring import Decisions, measure_searches
from fairnorm_spark.passes.searching.search import Searched, search_gallery
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset, check_tables
from fairnorm_spark.pipeline.failures import count_failures, needs_failure_counts
from fairnorm_spark.pipeline.measuring import (
    Normalizers,
    note_kernels,
    plan_points,
    require_reported_thresholds,
)
from fairnorm_spark.pipeline.reading.inputs import Inputs, open_tables
from fairnorm_spark.pipeline.reading.pair_lists import protocol_inputs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.tasks.base import Measured, Task
from fairnorm_spark.pipeline.tasks.search.from_scores import search_scores
from fairnorm_spark.pipeline.tasks.search.gallery import listed_samples, with_no_label, with_subjects_labels
from fairnorm_spark.pipeline.tasks.search.no_candidates import with_empty_searches_apart
from fairnorm_spark.pipeline.tasks.search.outcome import SearchOutcome
from fairnorm_spark.pipeline.tasks.truth import check_truth
from fairnorm_spark.results.accounting import Accounting, Class, Ledger
from fairnorm_spark.results.tables.rates import rate_tables
from fairnorm_spark.results.tables.searches import search_tables, target_cautions
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.stats.arrays import Bools, Ints
from fairnorm_spark.stats.sums import ByKey
from fairnorm_spark.vocabulary import IDENTIFICATION

SHOWN_RANKS = 10  # the rate by rank goes this far, or as far as the protocol's `rank`


@dataclass(frozen=True, kw_only=True)
class UnlabelledGallery(Notice):
    code = "unlabelled_gallery"
    blocks_pass = False
    with_methods: bool

    def wording(self) -> str:
        text = "gallery samples with no label are searched like any other"
        if not self.with_methods:
            return text
        return (
            f"{text}. The whole cohort stands in for their group, so methods that go by the gallery's group, "
            "such as M3 and tail, repair nothing for them"
        )


@dataclass(frozen=True, kw_only=True)
class GroupNeverSearches(Notice):
    """A notice that some groups are in the gallery but have no probe, so their error rates are unknown."""

    code = "group_never_searches"

    def wording(self) -> str:
        return (
            f"no probe is of the gallery's group {examples(self.groups, 20)}, so its rates are unknown. Add "
            "such probes or, if those people only fill the gallery, give them no label"
        )


class Identification(Task):
    """The task that audits 1:N search, counting each group's FPIR and FNIR from embeddings or from scores."""

    vocabulary = IDENTIFICATION
    thresholds_serve_models = False  # a search's threshold holds for one gallery

    def open(self, job: CaseRun) -> Inputs:
        inputs = open_tables(job, search=True)
        table = inputs.test.main
        if inputs.test.scores and not table.has("probe_id", "gallery_subject_id"):
            raise table.error("a search needs probe_id, gallery_subject_id and probe_subject_id.")
        return inputs

    def check(self, job: CaseRun, repeat: int = 0) -> Dataset:
        """Open and validate a search's input tables, form the groups, and return the `Dataset` to measure.

        Gallery samples with no label are kept as a group of their own, with a notice, since a probe may be
        mistaken for one. `repeat` numbers the protocol's random draw.
        """
        inputs = protocol_inputs(job, with_empty_searches_apart(job, self.open(job)), repeat)
        table, attributes = inputs.test.main, len(job.case.protocol.group_by)
        if not (inputs.test.scores or table.has("role")):
            raise table.error(
                "a search needs to know the gallery. Add a `role` column (gallery or probe), or set "
                "enrolment."
            )
        labelled, step = inputs, inputs.samples and inputs.samples.identity
        if inputs.samples and attributes and not table.has("gallery_id"):
            frame = with_subjects_labels(
                table.frame, listed_samples(inputs, "gallery"), attributes, "gallery_"
            )
            labelled = _with_test_table(job, inputs, frame, ("labelled by", step))
        dataset = check_tables(job, labelled)
        if not any(sizes[UNLABELLED] for sizes in dataset.test.sizes.values()):
            return dataset
        frame = with_no_label(labelled.test.main.frame, attributes, table.prefixes(["gallery"])[0])
        dataset = check_tables(job.quietly(), _with_test_table(job, inputs, frame, ("whole gallery", step)))
        if any(map(has_no_label, dataset.test.groups)):
            job.notice(UnlabelledGallery(table=table.name, with_methods=len(job.case.methods) > 1))
        return dataset

    def measure(
        self, job: CaseRun, dataset: Dataset, normalizers: Normalizers, like: ErrorCounts | None
    ) -> Measured:
        case, protocol, test = job.case, job.case.protocol, dataset.test
        ranks = max(protocol.rank, SHOWN_RANKS)
        with job.journal.step("searching the gallery"):
            search = search_scores if test.tables.scores else _search_embeddings
            outcome = search(job, dataset, normalizers, ranks)
        found = outcome.found
        with job.journal.step("counting errors"):
            # A group that is only in the gallery has no rates.
            codes, group = np.unique(found.searches.group, return_inverse=True)
            groups = [outcome.groups[code] for code in codes]
            leave_out = protocol.non_mated == "leave_out"
            decided = Decisions(replace(found.searches, group=group), len(groups), protocol.rank, leave_out)
            decided, errors = _count_errors(job, test, decided, normalizers, groups, like)
        with job.journal.step("working out the figures"):
            tables = rate_tables(case, errors)
            tables |= search_tables(tables["summary"], found, decided, errors, outcome.groups)
        _note_cautions(job, outcome, groups, tables["summary"] if not like else tables["summary"][:0])
        if test.tables.scores:
            _check_truth(job, decided, errors)
        return Measured(
            errors=errors,
            tables=tables,
            accounting=_accounting(outcome, leave_out),
            failures=_failures(job, test, decided, codes),
            comparison="searches",
            kernels=found.kernels,
            record={
                "rank": protocol.rank,
                "non_mated_searches": protocol.non_mated,
                "gallery_subjects": found.gallery.size if found.gallery else None,
                "candidates": outcome.longest_list,
            },
        )


def _with_test_table(job: CaseRun, inputs: Inputs, frame: DataFrame, step: object) -> Inputs:
    """Save `frame` to scratch, and return the inputs with it in place of the test set's scores or embeddings.

    `step` describes how the frame was derived, and becomes part of the table's identity.
    """
    table = saved(job.cluster, inputs.test.main.with_frame(frame, step))
    test = (
        replace(inputs.test, scores=table) if inputs.test.scores else replace(inputs.test, embeddings=table)
    )
    return replace(inputs, test=test)


def _search_embeddings(job: CaseRun, dataset: Dataset, normalizers: Normalizers, ranks: int) -> SearchOutcome:
    test = dataset.test
    table, blocks = test.tables.main, test.blocks
    assert blocks and test.samples_read
    if not any(block.segment_size(GALLERIES) for block in blocks.blocks):
        raise table.error("the gallery is empty: no usable sample has the role gallery.")
    if not any(block.segment_size(PROBES) for block in blocks.blocks):
        raise table.error("there is nothing to search with: no usable, labelled sample has the role probe.")
    found: Searched = search_gallery(
        job.cluster,
        blocks,
        list(normalizers.values()),
        test.groups,
        ranks,
        mixed=test.mixed,
        reject=job.config.on_invalid == "reject",
        kernel=job.config.kernel,
        slots=job.cluster.slots,
    )
    probes = np.zeros(len(test.groups), np.int64)
    for block in blocks.blocks:
        probes[block.group] += block.segment_size(PROBES) + block.segment_size(FAILED_PROBES)
    # The gallery's samples with no label have a group of their own, so any that are left out are probes.
    return SearchOutcome(
        found=found, groups=test.groups, probes=probes, unlabelled=test.samples_read.unlabelled
    )


def _count_errors(
    job: CaseRun,
    test: Comparisons,
    decided: Decisions,
    normalizers: Normalizers,
    groups: list[str],
    like: ErrorCounts | None,
) -> tuple[Decisions, ErrorCounts]:
    """Find the searches' thresholds, or take those of `like`, and count the errors at each operating point.

    Return `decided`, less any method for which no threshold could be found, and the counts.
    """
    table, best = test.tables.main, decided.best_scores(0)
    has_candidates = bool(np.isfinite(best).any())
    kept, targets = plan_points(job, test, normalizers, like, impostors=has_candidates)
    if not has_candidates and any(len(getattr(target, "thresholds", ())) < len(kept) for target in targets):
        if len(best):
            raise table.error("no non-mated search has a candidate, so no threshold can be found.")
        raise table.error(
            "every probe's subject is in the gallery, so there are no non-mated searches to set a threshold "
            "on. Add probes of other people, set `non_mated: leave_out`, or give the `threshold` that is in "
            "use."
        )
    decided = replace(
        decided, searches=decided.searches.under([list(normalizers).index(name) for name in kept])
    )
    errors = measure_searches(decided, kept, groups, targets, intervals=job.config.intervals)
    errors = errors.with_thresholds_of(like)
    if table.unreported is not None:
        require_reported_thresholds(job, test, errors, int(np.sum(best > job.case.sign * table.unreported)))
    return decided, errors


def _note_cautions(job: CaseRun, outcome: SearchOutcome, groups: list[str], found_here: pd.DataFrame) -> None:
    """Give notice of gallery groups with no probe, of a replaced kernel, and of poorly measured target FPIRs.

    `found_here` holds the summary's rows whose thresholds were not taken from another case.
    """
    if idle := tuple(name for name in outcome.groups if name not in groups and not has_no_label(name)):
        job.notice(GroupNeverSearches(groups=idle))
    note_kernels(job, outcome.found.kernels)
    for notice in target_cautions(found_here):
        job.notice(notice)


def _check_truth(job: CaseRun, decided: Decisions, errors: ErrorCounts) -> None:
    """Give notice if the searches' subject ids seem to come from the matcher's own decisions.

    The sign is that the baseline makes no error at a fixed threshold, with almost no margin between the
    highest score of a non-mated search and the lowest score of a mate.
    """
    best, mates = decided.best_scores(0), decided.searches.mate[0, decided.searches.mated]
    best, mates = best[np.isfinite(best)], mates[np.isfinite(mates)]
    if len(best) and len(mates):
        distance = float(np.median(mates) - np.median(best))
        check_truth(job, errors, best.max(), mates.min(), distance, np.union1d(best, mates))


def _accounting(outcome: SearchOutcome, leave_out: bool) -> Accounting:
    """Reconcile each group's probes in the input with those judged as searches and those left out.

    A probe is left out if it has no label, or if it failed to acquire and has no mate. With `leave_out`,
    mated probes also serve as non-mated searches, but count once.
    """
    searches, names = outcome.found.searches, outcome.groups

    def by_group(marked: Bools) -> list[tuple[str, int]]:
        return list(
            zip(names, np.bincount(searches.group[marked], minlength=len(names)).tolist(), strict=True)
        )

    rows = ByKey[tuple[str, Class, str | None], int]()
    rows.update({(GIVEN, "probe", name): n for name, n in zip(names, outcome.probes.tolist(), strict=True)})
    rows.update(
        {
            (omissions.FAILURE.code, "probe", name): n
            for name, n in by_group(searches.failed & ~searches.mated)
        }
    )
    ledger = Ledger(rows) + Ledger.omitting(omissions.NO_LABEL, "probe", outcome.unlabelled)
    judged = by_group(searches.mated | searches.non_mated(leave_out))
    return Accounting.close(ledger, {("probe", name): probes for name, probes in judged})


def _failures(job: CaseRun, test: Comparisons, decided: Decisions, codes: Ints) -> FailureCounts | None:
    """Count the failures to acquire in each group that has probes, whose group codes are `codes`.

    With embeddings, all of a group's samples count. With scores, only its probes do. Return None if nothing
    failed and no policy limits the failure rate.
    """
    searches = decided.searches
    if not test.tables.scores:
        counts = count_failures(job, test)
        return counts and counts.of_groups(codes)
    if not needs_failure_counts(job, int(searches.failed.sum())):
        return None
    return FailureCounts.of(searches.subject, searches.group, searches.failed, decided.groups)
