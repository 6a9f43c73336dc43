"""Count the pairs that a test set was given, apart from the passes that judge them, as a check on those."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark import omissions
from fairnorm_spark.config.schema import Draw
from fairnorm_spark.labels import SIDES, label_columns
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.tally import GIVEN, NO_GROUP, Tally
from fairnorm_spark.passes.uncompared import GenuinesAcross
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols.one_sided import COPY_SUFFIX
from fairnorm_spark.results.accounting import Ledger
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.stats.arrays import Ints
from fairnorm_spark.stats.sums import ByKey, total


def pair_ledger(job: CaseRun, test: Comparisons) -> Ledger:
    """Count the pairs that a loaded test set was given and, by reason, those that will not be judged."""
    tables, protocol = test.tables, job.case.protocol
    tally = test.pairs_read.pairs if test.pairs_read else _all_pairs(job, test)
    ledger = tables.set_aside + Ledger.of(tally, test.groups)
    if tables.scores or not (tables.embeddings and test.samples_read):
        return ledger
    with job.journal.step("checking the tables"):
        if test.pairs_read and test.pairs_read.unlabelled and tables.pairs:
            ledger += unlabelled_listed_pairs(
                tables.pairs.frame, tables.embeddings.frame, len(protocol.group_by)
            )
        elif test.samples_read.unlabelled and not tables.pairs:
            ledger += _pairs_of_unlabelled(job, tables.embeddings)
        within_groups = isinstance(protocol.pairs, Draw) or not (protocol.pairs or protocol.cross_group)
        if within_groups and test.mixed:
            touching = _genuines_across(job, test, with_failed=job.config.on_invalid == "reject")
            ledger += never_compared(
                job, tables.embeddings, dict(zip(test.groups, touching.tolist(), strict=True))
            )
    return ledger


def never_compared(job: CaseRun, table: Table, touching: Mapping[str, int]) -> Ledger:
    """Give notice of the genuine pairs across groups that are never compared, and return them as a ledger.

    `touching` holds their number by group, with each pair under both of its groups.
    """
    pairs = sum(touching.values()) // 2
    job.leave_out(table, omissions.ACROSS_GROUPS, "genuine pair", {None: pairs})
    return Ledger.omitting(omissions.ACROSS_GROUPS, "genuine", pairs) + Ledger(never_compared=ByKey(touching))


def _genuines_across(job: CaseRun, test: Comparisons, *, with_failed: bool) -> Ints:
    """Count, for each group, the genuine pairs that have one sample in it and the other in another group."""
    assert test.blocks
    counting = GenuinesAcross(test.blocks, len(test.groups), reject=with_failed)
    touching: Ints = total(job.cluster.run_by_key(counting, test.blocks).values())
    return touching


def _all_pairs(job: CaseRun, test: Comparisons) -> Tally:
    """Tally an all-against-all test set's pairs from its blocks' sizes, with no scoring.

    By class and group, it has the pairs that are given, and those left out as failures to acquire.
    """
    assert test.blocks
    table, tally, reject = test.blocks, Tally(), job.config.on_invalid == "reject"

    def enter(group: int, given: int, usable: int, given_genuines: int, usable_genuines: int) -> None:
        tally[GIVEN, True, group] = given_genuines
        tally[GIVEN, False, group] = given - given_genuines
        tally[omissions.FAILURE.code, True, group] = 0 if reject else given_genuines - usable_genuines
        tally[omissions.FAILURE.code, False, group] = (given - given_genuines) - (usable - usable_genuines)

    # By group: galleries, probes, the failed of each, genuine pairs, and genuine pairs that failed.
    sums = np.zeros((len(test.groups), 6), np.int64)
    for block in table.blocks:
        sums[block.group] += [*np.diff(block.ends, prepend=0), block.genuines, block.failed_genuines]
    within = np.array([_pairs_among(table, segments) for segments in sums[:, :4]])
    for group, ((given, usable), (genuines, failed)) in enumerate(
        zip(within.tolist(), sums[:, 4:].tolist(), strict=True)
    ):
        enter(group, given, usable, genuines + failed, genuines)
    if job.case.protocol.across_groups:
        given, usable = (_pairs_among(table, sums[:, :4].sum(axis=0)) - within.sum(axis=0)).tolist()
        given_genuines = usable_genuines = 0
        if test.mixed:
            given_genuines = usable_genuines = int(_genuines_across(job, test, with_failed=True).sum()) // 2
            if test.failures:
                usable_genuines = int(_genuines_across(job, test, with_failed=False).sum()) // 2
        enter(NO_GROUP, given, usable, given_genuines, usable_genuines)
    return tally


def _pairs_among(table: Blocks, segments: Ints) -> Ints:
    """Count the all-against-all pairs of some samples, and return [all pairs, pairs with no failed sample].

    `segments` holds the numbers of usable galleries, usable probes, failed galleries and failed probes.
    """
    galleries = np.array([segments[0] + segments[2], segments[0]])
    probes = np.array([segments[1] + segments[3], segments[1]])
    pairs: Ints = galleries * probes if table.has_roles else galleries * (galleries - 1) // 2
    return pairs


def _lacks_label(attributes: int) -> Column:
    return F.exists(F.array(*label_columns(attributes)), lambda label: label.isNull())


def _pairs_of_unlabelled(job: CaseRun, embeddings: Table) -> Ledger:
    """Count the genuine and impostor pairs that all-against-all leaves out because a sample has no label.

    Such a sample could be in any group, so its pairs with the samples of every group are counted.
    """
    samples, protocol = embeddings.frame, job.case.protocol
    if protocol.group_side != "both":  # one copy of the other side stands for them all
        samples = samples.where(~F.col("sample_id").rlike(COPY_SUFFIX) | F.col("sample_id").endswith(" 0)"))
    labelled = ~_lacks_label(len(protocol.group_by))
    is_probe = F.col("role") == "probe" if embeddings.has("role") else F.lit(False)
    counts = [
        F.count_if(F.coalesce(of_side & among, F.lit(False))).alias(f"{side}{kind}")
        for kind, among in (("", F.lit(True)), ("_labelled", labelled))
        for side, of_side in (("galleries", ~is_probe), ("probes", is_probe))
    ]

    def touching_unlabelled(sizes: DataFrame) -> int:
        def pairs(kind: str) -> Column:
            galleries, probes = F.col(f"galleries{kind}"), F.col(f"probes{kind}")
            return (
                galleries * probes if embeddings.has("role") else F.shiftright(galleries * (galleries - 1), 1)
            )

        return int(sizes.agg(F.sum(pairs("") - pairs("_labelled"))).collect()[0][0])

    genuines = touching_unlabelled(samples.groupBy("subject_id").agg(*counts))
    return _no_label(genuines=genuines, impostors=touching_unlabelled(samples.agg(*counts)) - genuines)


def unlabelled_listed_pairs(
    pairs: DataFrame, samples: DataFrame, attributes: int, sides: tuple[str, ...] = SIDES
) -> Ledger:
    """Count the listed genuine and impostor pairs that are left out because a sample on `sides` has no label.

    `attributes` is the number of label columns in `samples`. A sample paired with itself is not counted.
    """
    described = samples.select("sample_id", "subject_id", _lacks_label(attributes))
    for side in SIDES:
        pairs = pairs.join(described.toDF(f"{side}_id", f"{side}_subject", f"{side}_lacks"), f"{side}_id")
    lacking = F.array_contains(F.array(*(f"{side}_lacks" for side in sides)), True)
    by_class = pairs.where(lacking & (F.col("gallery_id") != F.col("probe_id"))).groupBy(
        F.col("gallery_subject") == F.col("probe_subject")
    )
    counts = {row[0]: row[1] for row in by_class.count().collect()}
    return _no_label(genuines=counts.get(True, 0), impostors=counts.get(False, 0))


def _no_label(*, genuines: int, impostors: int) -> Ledger:
    """Make a ledger of so many genuine and impostor pairs that are omitted for want of a label."""
    reason = omissions.NO_LABEL
    return Ledger.omitting(reason, "genuine", genuines) + Ledger.omitting(reason, "impostor", impostors)
