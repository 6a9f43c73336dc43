"""Read a case's vectors and scores into scratch, where the passes find them, and check them on the way."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from fairnorm_spark import omissions
from fairnorm_spark.errors import counted, examples
from fairnorm_spark.notices import Notice
from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.listed import ListedPairs
from fairnorm_spark.pairs.packing import FAILED_EMBEDDING, Packing
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.pairs.tally import NO_GROUP, ReadSummary
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.reading.checks import score_reader
from fairnorm_spark.pipeline.reading.score_checks import check_scores
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark import sources
from fairnorm_spark.spark.tables import INVALID_HINT, Table

_TILE_ERRORS = 8_000_000  # false matches of all methods that one tile may hold in memory


@dataclass(frozen=True, kw_only=True)
class Twins(Notice):
    """A notice that samples of different subjects have identical embeddings.

    That adds false matches, and so cannot flatter the system. It does not block a pass.
    """

    code = "twin_embeddings"
    blocks_pass = False
    samples: int

    def wording(self) -> str:
        return (
            f"{counted(self.samples, 'sample')} have the very embedding of another subject's sample. If that "
            "is how the matcher reports no face, make those embeddings null and set on_invalid. Otherwise, "
            "check their subject ids"
        )


@dataclass(frozen=True, kw_only=True)
class RepeatedPairs(Notice):
    """A notice that a table has some pairs more than once, and that the repeats are kept and counted.

    A verdict of pass must also hold in a recount with each pair counted once.
    """

    code = "repeated_pairs"
    blocks_pass = False
    pairs: int

    def wording(self) -> str:
        return f"{counted(self.pairs, 'repeated pair')}, kept"


def load(job: CaseRun, compared: Comparisons, *, pairs: bool = True) -> Comparisons:
    """Read and check the test set or the cohort into scratch, and return it with its blocks and pairs.

    Embeddings are packed into blocks. The pairs are the given scores, or else the listed pairs, which are
    scored here, or else all against all. Without `pairs`, given scores and listed pairs are not read.
    """
    tables = compared.tables
    if tables.embeddings:
        compared = pack_embeddings(job, compared)
    if tables.scores:
        return read_scores(job, compared) if pairs else compared
    if tables.pairs and compared.blocks:
        return _score_listed(job, compared, tables.pairs, compared.blocks) if pairs else compared
    if not compared.blocks:
        return compared
    all_pairs = AllPairs(
        table=compared.blocks,
        groups=len(compared.groups),
        cross_group=job.case.protocol.across_groups,
        reject=job.config.on_invalid == "reject",
        kernel=job.config.kernel,
    )
    return replace(compared, source=all_pairs)


def pack_embeddings(job: CaseRun, compared: Comparisons, *, only_check: bool = False) -> Comparisons:
    """Check the embeddings, write them to scratch in blocks by group, and return `compared` with the blocks.

    With `only_check`, nothing is written. Unlabelled, failed and identical embeddings get notices, but under
    `on_invalid: error` a failed one raises `InputError`.
    """
    table, grouping, case = compared.tables.embeddings, compared.grouping, job.case
    assert table
    sizes = compared.sizes[table.identity]
    # Only a target FMR fills a tile with false matches. A search keeps a few candidates for each probe.
    error_share = sum(case.targets) * len(case.methods) if case.vocabulary.targets_key == "fmr" else 0
    block_size = min(job.config.block_size, math.isqrt(int(_TILE_ERRORS / max(error_share, 1e-3))))

    def pack() -> tuple[Blocks, ReadSummary]:
        length, first_id = sources.first_length(table)
        packing = Packing(
            grouping=grouping,
            sizes=[sizes[code] for code in range(len(grouping.labels))],
            similarity=case.system.similarity,
            has_roles=table.has("role"),
            length=length,
            first_id=first_id,
            block_size=block_size,
            folder=None if only_check else job.cluster.folder("blocks"),
            tags=compared.profiles,
        )
        blocks, found = sources.pack(job.cluster, table, packing)
        if placeholders := found.placeholders:  # they show only once all rows are read
            blocks, found = sources.pack(job.cluster, table, replace(packing, placeholders=placeholders))
        return blocks, replace(found, placeholders=placeholders)

    with job.journal.step(f"packing {table.key.replace('_', ' ')}"):
        blocks, found = job.run.once(pack, table.identity, grouping.codes, case.system.similarity, block_size)
    _require_unchanged(table, sizes.total(), found)
    if found.failed and job.config.on_invalid == "error":
        raise table.error(
            f"{counted(sum(found.failed.values()), 'sample')} with {FAILED_EMBEDDING}: "
            f"{examples(sorted(found.examples))}.\n{INVALID_HINT}"
        )
    if found.twins:
        job.notice(
            Twins(table=table.name, samples=found.twins, example_ids=tuple(sorted(found.twin_examples)))
        )
    _note(job, compared, table, found, "sample")
    return replace(compared, blocks=blocks, samples_read=found)


def _score_listed(job: CaseRun, compared: Comparisons, table: Table, blocks: Blocks) -> Comparisons:
    """Score a list of pairs from the embeddings' `blocks`, and return `compared` with the scores as shards.

    Raise `InputError` if the list is empty, or names a sample that the embeddings lack.
    """
    groups = len(compared.groups)

    def score() -> tuple[Shards, ReadSummary]:
        if not (pairs := table.count()):
            raise table.error("it has no rows.")
        listed = ListedPairs(
            table=blocks,
            pairs=pairs,
            groups=groups,
            reject=job.config.on_invalid == "reject",
            exact=compared.in_cohort,
            folder=job.cluster.folder("shards"),
        )
        return sources.score_listed(job.cluster, table, listed)

    with job.journal.step(f"scoring {table.key.replace('_', ' ')}"):
        source, found = job.run.once(score, table.identity, blocks.blocks[0], groups, compared.in_cohort)
    if found.unknown:
        shown = examples(sorted(set(found.examples)))
        raise table.error(f"{counted(found.unknown, 'pair')} with an id that the embeddings lack: {shown}.")
    _note(job, compared, table, found, "pair")
    return replace(compared, source=source, pairs_read=found)


def read_scores(job: CaseRun, compared: Comparisons) -> Comparisons:
    """Write a table of scores to scratch as shards, check the scores, and return `compared` with the shards.

    Shards that were written while the ids were checked are reused.
    """
    table, dealt = compared.tables.scores, compared.dealt
    assert table
    rows = compared.sizes[table.identity].total() // 2

    def deal() -> sources.Dealt:
        with job.journal.step(f"reading {table.key.replace('_', ' ')}"):
            return sources.deal_scores(job.cluster, table, score_reader(job, table, rows, compared.profiles))

    dealt = dealt or job.run.once(deal, table.identity, job.case.sign, job.config.explain and table.key)
    code_of = compared.grouping.code_of_hash()
    source, found, distant = sources.score_shards(table, dealt, len(compared.groups), code_of)
    _require_unchanged(table, rows, found)
    check_scores(job, table, source, found, distant)
    _note(job, compared, table, found, "pair")
    return replace(compared, source=source, pairs_read=found)


def _require_unchanged(table: Table, rows: int, found: ReadSummary) -> None:
    if (now := found.fingerprint.rows) != rows:
        raise table.error(f"it had {rows:,} rows and then {now:,}; it must not change during a run.")


def _note(job: CaseRun, compared: Comparisons, table: Table, found: ReadSummary, unit: str) -> None:
    """Add a table to the manifest's inputs, and give notice of its rows that are left out or repeated.

    A row is left out if it has no label, failed to acquire, or pairs a sample with itself. `unit` is the word
    for a row: `sample` or `pair`.
    """
    names: dict[int, str | None] = {**dict(enumerate(compared.groups)), NO_GROUP: None}
    job.read(table, found.fingerprint)
    job.leave_out(table, omissions.NO_LABEL, unit, {None: found.unlabelled})
    if not table.of_searches:  # whose failures are counted by probe
        job.leave_out(
            table, omissions.FAILURE, unit, {names[code]: n for code, n in sorted(found.failed.items())}
        )
    self_pairs = {
        names[code]: pairs
        for (kind, _, code), pairs in found.pairs.items()
        if kind == omissions.SELF_PAIR.code
    }
    job.leave_out(table, omissions.SELF_PAIR, unit, dict(sorted(self_pairs.items(), key=str)))
    if repeats := max(found.repeated, found.copies):
        job.notice(RepeatedPairs(table=table.name, pairs=repeats))
