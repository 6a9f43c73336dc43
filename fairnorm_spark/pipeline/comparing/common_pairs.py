"""Find the pairs that two systems both scored. Two all-against-all audits are matched by their samples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, InputError, examples
from fairnorm_spark.labels import PAIR_IDS, SIDES, fold
from fairnorm_spark.pipeline.comparing.contender import Contender
from fairnorm_spark.pipeline.dataset import score_frame, with_original_sample_ids
from fairnorm_spark.pipeline.reading.inputs import Population
from fairnorm_spark.protocols.one_sided import COPY_SUFFIX
from fairnorm_spark.spark.scoring import meets, score_chunks
from fairnorm_spark.spark.tables import Table, look_up, with_groups


def common_pairs(system: Contender, reference: Contender) -> tuple[Population, Population] | None:
    """Cut two systems' test tables down to the pairs that both scored, and return (system's, reference's).

    Return None if they have the same pairs and groups already. Raise `InputError` if they share no pair, or
    disagree on a shared pair's groups or on whether it is genuine.
    """
    both = system, reference
    tiled = [contender.test.kind == "all-against-all" for contender in both]
    if all(tiled) and len({bool(a.test.blocks and a.test.blocks.has_roles) for a in both}) == 1:
        return _common_samples(system, reference)
    if all(tiled):
        raise InputError(f"{system.job.case.label}: it or the reference system has a `role`, but not both.")
    rows = [keyed_pairs(contender) for contender, is_tiled in zip(both, tiled, strict=True) if not is_tiled]
    if any(tiled):
        place = tiled.index(True)
        rows.insert(place, _among_samples(both[place], rows[0].select("key").distinct()))
    ours, theirs = (
        system.job.cluster.materialize(
            pairs.select("key", "facts", "given_gallery_id", "given_probe_id"), "pairs"
        )
        for pairs in rows
    )
    _require_agreement(system, ours, theirs, "their groups, or whether they are genuine")
    shared = [ours.join(theirs, "key", "left_semi"), theirs.join(ours, "key", "left_semi")]
    counts = [pairs.count() for pairs in shared]
    if counts == [contender.errors.trials for contender in both] and _same_groups(system, reference):
        return None
    return _only_pairs(system, shared[0]), _only_pairs(reference, shared[1])


def keyed_pairs(contender: Contender, *, only_genuines: bool = False) -> DataFrame:
    """Return the scored pairs that a system's audit counted, with the columns that match them to another's.

    `key` holds a pair's two sample ids, and `cell` its group's code, which is null across groups.
    """
    job, test = contender.job, contender.test
    if table := test.tables.scores:
        frame = score_frame(job, test).withColumn("genuine", table.is_genuine())
        return _keyed(contender, frame.where("genuine") if only_genuines else frame)
    assert test.source
    frame = score_chunks(job.cluster, test.source, test.profiles, only_genuines=only_genuines)
    return _keyed(
        contender, frame.withColumn("genuine", F.col("gallery_subject_id") == F.col("probe_subject_id"))
    )


def _keyed(contender: Contender, frame: DataFrame) -> DataFrame:
    """Add to pairs the columns `key` (both ids), `facts` (class and groups) and `cell` (group code, or null).

    Ids of copies made for `group_side` are restored, and the ids as they came stay in `given_*` columns.
    """
    frame = frame.withColumns({f"given_{name}": F.col(name) for name in PAIR_IDS})
    groups = F.array_sort(F.array(*(_group(contender, f"{side}_group") for side in SIDES)))
    return with_original_sample_ids(contender.job, contender.test, frame).withColumns(
        {
            "key": _key(contender),
            "facts": F.struct("genuine", groups.alias("groups")),
            "cell": F.when(F.col("gallery_group") == F.col("probe_group"), F.col("gallery_group")),
        }
    )


def _key(contender: Contender) -> Column:
    """Return the column that identifies a pair across systems: an array of its two sample ids.

    The ids are sorted, so that both orders match, unless `group_side` makes the order decide the group.
    """
    return (
        F.array_sort(F.array(*PAIR_IDS))
        if contender.job.case.protocol.group_side == "both"
        else F.array(*PAIR_IDS)
    )


def _group(contender: Contender, column: str) -> Column:
    """Turn a column of group codes into case-folded group names, which two systems can be matched on."""
    return look_up(list(map(fold, contender.test.groups)), F.col(column))


def _same_groups(system: Contender, reference: Contender) -> bool:
    return list(map(fold, system.test.groups)) == list(map(fold, reference.test.groups))


def _samples(contender: Contender) -> DataFrame:
    """Return a system's labelled test samples: `sample_id`, `subject_id`, `group`, any `role`, and `usable`.

    `usable` is false for a failure to acquire. Such samples are included only under `on_invalid: reject`.
    """
    table, blocks = contender.test.tables.embeddings, contender.test.blocks
    assert table and blocks

    def ids(numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for block in map(blocks.chunk, numbers):
            usable = pa.array(np.arange(block.size) < block.usable)
            yield pa.record_batch([block.rows().sample_id, usable], ["sample_id", "usable"])

    seconds = np.array([block.size * 1e-6 for block in blocks.blocks])
    packed = contender.job.cluster.frame(ids, seconds, "sample_id string, usable boolean")
    columns = ["sample_id", "subject_id", "group", *(["role"] if blocks.has_roles else [])]
    samples = with_groups(table.frame, contender.test.grouping, "").select(*columns).join(packed, "sample_id")
    return samples if contender.rejects_failures else samples.where("usable")


def _common_samples(system: Contender, reference: Contender) -> tuple[Population, Population] | None:
    """Cut two all-against-all systems' embeddings down to the samples that both have.

    Return (system's, reference's), or None if their samples and groups are the same already. Raise
    `InputError` if they share no sample, or disagree on one's subject, group or role.
    """
    both, frames = (system, reference), []
    for contender in both:
        samples = _samples(contender)
        described = [name for name in samples.columns if name in ("subject_id", "role")]
        facts = F.struct(_group(contender, "group").alias("group"), *described)
        keyed = samples.select(F.array("sample_id").alias("key"), "sample_id", facts.alias("facts"))
        frames.append(contender.job.cluster.materialize(keyed, "samples"))
    _require_agreement(system, frames[0], frames[1], "their subject, group or role")
    shared = frames[0].join(frames[1], "key", "left_semi").select("sample_id")
    sizes = {
        sum(block.size for block in contender.test.blocks.blocks)
        for contender in both
        if contender.test.blocks
    }
    if {shared.count()} == sizes and _same_groups(system, reference):
        return None
    return Population(_only_samples(system, shared)), Population(_only_samples(reference, shared))


def _among_samples(contender: Contender, keys: DataFrame) -> DataFrame:
    """Return those of another system's pairs that an all-against-all system's audit also counted.

    `keys` lists the pairs by their two sample ids. The result has the `key`, `facts` and `cell` columns on
    which two systems' pairs are matched, and no scores.
    """
    samples, protocol = _samples(contender).withColumnRenamed("sample_id", "id"), contender.job.case.protocol
    copied = protocol.group_side != "both"
    samples = samples.withColumn("name", F.regexp_replace("id", COPY_SUFFIX, "") if copied else F.col("id"))
    orders = [F.col("key")] if copied else [F.col("key"), F.reverse("key")]
    frame = keys.select(F.explode(F.array(*orders)).alias("names"))
    for place, side in enumerate(SIDES):
        of_side = samples.toDF(*(f"{side}_{name}" for name in samples.columns))
        frame = frame.join(of_side, F.col("names")[place] == F.col(f"{side}_name"), "inner")
    frame = frame.withColumn("genuine", F.col("gallery_subject_id") == F.col("probe_subject_id"))
    in_reach = F.lit(protocol.across_groups) | (F.col("gallery_group") == F.col("probe_group"))
    counted = F.col("genuine") | (F.col("gallery_usable") & F.col("probe_usable"))
    return _keyed(contender, frame.where(meets(samples.columns) & in_reach & counted))


def _require_agreement(system: Contender, ours: DataFrame, theirs: DataFrame, about: str) -> None:
    """Raise `InputError` if two systems share no pair or sample, or disagree about one that they share.

    Rows are matched by `key`, and compared on `facts`. `about` words those facts for the message.
    """
    joined = ours.join(theirs.select("key", F.col("facts").alias("other")), "key", "inner")
    problem = None
    if (
        odd := joined.where(F.col("facts") != F.col("other"))
        .select(F.concat_ws(" × ", "key"))
        .take(EXAMPLES + 1)
    ):
        problem = f"they disagree on {examples(row[0] for row in odd)}: on {about}"
    elif joined.isEmpty():
        problem = "they have no pair in common. Both must use the same sample ids"
    if problem:
        raise InputError(
            f"{system.job.case.label}: it cannot be compared with the reference system, as {problem}."
        )


def _only_samples(contender: Contender, ids: DataFrame) -> Table:
    table = contender.test.tables.embeddings
    assert table
    return table.with_frame(table.frame.join(ids.toDF("sample_id"), "sample_id", "left_semi"))


def _only_pairs(contender: Contender, shared: DataFrame) -> Population:
    """Return a system's test tables, cut down to the pairs that are `shared` with another system.

    A system of scores keeps those rows. One of embeddings gets those pairs as a list, and keeps only their
    samples.
    """
    if table := contender.test.tables.scores:
        common = table.frame.join(shared, _key(contender) == F.col("key"), "left_semi")
        return Population(scores=table.with_frame(common))
    pairs = shared.select(*(F.col(f"given_{name}").alias(name) for name in PAIR_IDS))
    samples = _only_samples(contender, pairs.select(F.explode(F.array(*PAIR_IDS))))
    return Population(samples, pairs=Table.of("pairs", "the common pairs", "common", pairs))
