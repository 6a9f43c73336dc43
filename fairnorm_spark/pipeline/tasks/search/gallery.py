"""Who is in the gallery of a search, and under which labels."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.labels import NO_LABEL, label_columns
from fairnorm_spark.pairs.grouping import Grouping
from fairnorm_spark.pairs.texts import Spelling
from fairnorm_spark.passes.searching.search import Gallery
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.reading.inputs import Inputs
from fairnorm_spark.spark.tables import count_spellings, folded, with_groups


def with_no_label(frame: DataFrame, attributes: int, prefix: str = "") -> DataFrame:
    """Set all labels of a gallery sample that lacks any to `NO_LABEL`, so that such samples form one group.

    `attributes` is the number of label columns. `prefix` is `gallery_` for a table of scores, and empty for a
    table of samples, whose probes are left unchanged.
    """
    if not (columns := label_columns(attributes, prefix)):
        return frame
    lacking = F.exists(F.array(*columns), lambda label: label.isNull())
    lacking &= F.lit(True) if prefix else F.col("role") == "gallery"
    return frame.withColumns({name: F.when(lacking, NO_LABEL).otherwise(F.col(name)) for name in columns})


def with_subjects_labels(
    frame: DataFrame, samples: DataFrame, attributes: int, prefix: str = ""
) -> DataFrame:
    """Fill each null label in `frame` with the label that the same subject has in `samples`.

    The label stays null if the subject's samples disagree on it. `attributes` is the number of label columns,
    and `prefix` picks a side of a table of scores, as in `gallery_`.
    """
    for label in label_columns(attributes):
        known = samples.where(F.col(label) != NO_LABEL).select("subject_id", label).distinct()
        agreed = (
            known.withColumn("folded", folded(label))
            .groupBy(F.col("subject_id").alias(f"{prefix}subject_id"))
            .agg(F.when(F.count_distinct("folded") == 1, F.min(label)).alias("agreed"))
        )
        frame = frame.join(agreed, f"{prefix}subject_id", "left")
        frame = frame.withColumn(prefix + label, F.coalesce(prefix + label, "agreed")).drop("agreed")
    return frame


def listed_samples(inputs: Inputs, role: str) -> DataFrame:
    """Return the `samples` table's rows with this `role`, gallery or probe, without the cohort's subjects."""
    assert inputs.samples
    people = inputs.samples.frame
    for table, in_cohort, sides in inputs.described:
        subjects = [f"{prefix}subject_id" for prefix in table.prefixes(sides)]
        if in_cohort and table.has(*subjects):
            others = table.frame.select(F.explode(F.array(*subjects)).alias("subject_id"))
            people = people.join(others, "subject_id", "left_anti")
    return people.where(F.col("role") == role)


def scored_samples(scores: DataFrame, attributes: int) -> DataFrame:
    """Select each score's gallery sample, as a row of `sample_id`, `subject_id` and its label columns.

    Repeats are kept, and `sample_id` is null if the scores have no `gallery_id`.
    """
    sample = F.col("gallery_id") if "gallery_id" in scores.columns else F.lit(None).cast("string")
    others = (F.col(f"gallery_{name}").alias(name) for name in ("subject_id", *label_columns(attributes)))
    return scores.select(sample.alias("sample_id"), *others)


def whole_gallery(inputs: Inputs, scored: DataFrame, attributes: int) -> DataFrame:
    """Return the gallery samples that the `samples` table lists, plus `scored` rows of other subjects.

    `scored` holds the gallery side of the scores. Its labels are borrowed if no listed sample is fully
    labelled. Listed samples that still lack a label form a group of their own.
    """
    listed = listed_samples(inputs, "gallery")
    if attributes and listed.dropna(subset=label_columns(attributes)).isEmpty():
        listed = with_subjects_labels(listed, scored, attributes)
    unlisted = scored.join(listed.select("subject_id"), "subject_id", "left_anti")
    return with_no_label(listed, attributes).select(*scored.columns).unionByName(unlisted)


def with_more_groups(test: Comparisons, spellings: Mapping[Spelling, int]) -> tuple[Grouping, list[str]]:
    """Extend the test set's grouping with any further groups in `spellings`, and return (grouping, names).

    `spellings` counts each combination of labels as it is written. The test set's groups keep their codes and
    names, and the new groups follow.
    """
    tested = {spelling: 1 for spelling, code in test.grouping.codes.items() if code < test.grouping.tested}
    grouping = Grouping.of(test.grouping.attributes, tested, spellings)
    return grouping, [*test.groups, *grouping.names[len(test.groups) :]]


def make_up(test: Comparisons, samples: DataFrame) -> Gallery:
    """Count the subjects and samples in each group of the gallery `samples`, and the subjects in all.

    Groups that the test set lacks are counted too, after the test set's own.
    """
    labels = label_columns(len(test.grouping.attributes))
    grouping, names = with_more_groups(test, count_spellings(samples, labels))
    counts = (
        with_groups(samples, grouping, "")
        .rollup("group")
        .agg(F.count_distinct("subject_id"), F.count_distinct("sample_id"))
    )
    found = {row[0]: row[1:] for row in counts.collect()}
    subjects, images = np.array([found.get(code, (0, 0)) for code in range(len(grouping.labels))]).T
    return Gallery(names, subjects, images if images.any() else None, found[None][0])
