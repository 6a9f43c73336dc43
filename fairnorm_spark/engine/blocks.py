"""Embeddings packed into blocks in scratch, so that vectors travel by the thousand and never per pair.

A block holds whole subjects of one group, chosen by hash and sorted. So the layout does not depend on how
the input was partitioned, and all pairs of two subjects meet in one task.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from fairnorm_spark.engine.cluster import Cluster, load, save
from fairnorm_spark.engine.regrouping import by_key
from fairnorm_spark.engine.roster import Grouping
from fairnorm_spark.engine.tables import INVALID_HINT, Fingerprint, OnInvalid, Table, look_up
from fairnorm_spark.errors import EXAMPLES, InputError, counted, examples
from fairnorm_spark.limits import MAX_EMBEDDING_LENGTH, MAX_NORM, MIN_NORM
from fairnorm_spark.methods.base import Role
from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, slices
from fairnorm_spark.stats.similarity import Similarity, prepared, squared_norms
from fairnorm_spark.storage.files import Location

UNLABELLED = -1
_BLOCK_VALUES = 1 << 21


@dataclass(frozen=True)
class Block:
    """Rows are in four segments, each sorted by subject: galleries, probes, and the failed of each.

    With no roles, every sample stands among the galleries.
    """

    number: int
    group: int
    ends: tuple[int, int, int, int]
    genuines: int  # pairs among its usable samples
    failed_genuines: int  # and with a failed one
    longest: float  # the greatest norm

    @property
    def usable(self) -> int:
        return self.ends[1]

    @property
    def failed(self) -> int:
        return self.ends[3] - self.ends[1]

    def segment(self, index: int) -> slice:
        return slice(self.ends[index - 1] if index else 0, self.ends[index])


@dataclass(frozen=True)
class Rows:
    subject: Ints  # the hash of the subject id
    squares: Floats
    sample_id: pa.Array
    subject_id: pa.Array


@dataclass(frozen=True)
class Blocks:
    """A packed table. It holds no data, and travels to the tasks."""

    folder: Location
    blocks: tuple[Block, ...]
    length: int
    dtype: str
    has_roles: bool
    similarity: Similarity
    fingerprint: Fingerprint
    # A sample's address is its block's place among the blocks, then its row in this many bits.
    row_bits: int = 0
    profiles: Location | None = None

    def rows(self, block: Block) -> Rows:
        rows: Rows = load(self.folder / f"{block.number}.rows")
        return rows

    def vectors(self, block: Block) -> Floats:
        with (self.folder / f"{block.number}.vectors").open() as stream:
            return np.frombuffer(stream.read_buffer(), self.dtype).reshape(-1, self.length)

    def span(self, block: Block, role: Role | None) -> slice:
        """The usable rows that serve in a role."""
        return block.segment(role == "probe") if role and self.has_roles else slice(0, block.usable)

    def prepared(self, block: Block, role: Role | None = None) -> Floats:
        return prepared(self.similarity, self.vectors(block)[self.span(block, role)])

    def sides(self, block: Block) -> Sides:
        profiles = load(self.profiles / str(block.number)) if self.profiles else {}
        return Sides(np.full(block.ends[3], block.group, np.int32), profiles)

    def with_profiles(self, folder: Location) -> Blocks:
        return replace(self, profiles=folder)


@dataclass(frozen=True)
class _Packed:
    block: Block | None
    fingerprint: Fingerprint
    failed_examples: list[str]


def pack(
    cluster: Cluster,
    table: Table,
    grouping: Grouping,
    similarity: Similarity,
    on_invalid: OnInvalid,
    rows: int,
) -> Blocks:
    """Pack a table of embeddings into blocks of at most about `rows` samples."""
    length, first_id = _first_length(table)
    sizes = [grouping.sizes[table.key][code] for code in range(len(grouping.labels))]
    # Small tables still make enough blocks to share among the cores.
    rows = min(rows, max(_BLOCK_VALUES // length, 256), max(sum(sizes) // 12, 512))
    shares = [math.ceil(size / rows) for size in sizes]
    firsts = [0, *np.cumsum(shares).tolist()]

    group, subject = F.col("group"), F.xxhash64("subject_id")
    block = look_up(firsts, "long", group) + F.pmod(
        subject, look_up([max(n, 1) for n in shares], "long", group)
    )
    frame = grouping.coded(table.frame).select(
        F.coalesce(block, F.lit(UNLABELLED)).alias("key"),
        F.xxhash64(*table.frame.columns).alias("hash"),
        subject.alias("subject"),
        *("group", "sample_id", "subject_id"),
        *(["role"] if table.has("role") else []),
        F.when(group.isNotNull(), F.col("embedding")).alias("embedding"),
    )
    dtype = "float32" if dict(frame.dtypes)["embedding"] == "array<float>" else "float64"
    target = Blocks(cluster.folder("blocks"), (), length, dtype, table.has("role"), similarity, Fingerprint())
    tasks = min(cluster.task_count(sum(sizes) * length * 3e-8), firsts[-1])
    packed = by_key(cluster, frame, partial(_pack, target, table.name, first_id), tasks)

    blocks = tuple(sorted((p.block for p in packed if p.block), key=lambda block: block.number))
    failed = sum(block.failed for block in blocks)
    if failed and on_invalid == "error":
        shown = examples(sorted(sample for p in packed for sample in p.failed_examples))
        raise table.error(
            f"{counted(failed, 'sample')} with a null, non-finite or all-zero embedding: "
            f"{shown}.\n{INVALID_HINT}"
        )
    fingerprint = sum((p.fingerprint for p in packed), Fingerprint())
    row_bits = max((block.ends[3] for block in blocks), default=0).bit_length()
    return replace(target, blocks=blocks, fingerprint=fingerprint, row_bits=row_bits)


def _first_length(table: Table) -> tuple[int, str]:
    length = F.size("embedding")
    found = table.frame.where(length > 0).select(length, "sample_id").limit(1).collect()
    if not found:
        raise table.error("every embedding is null or empty.")
    if found[0][0] > MAX_EMBEDDING_LENGTH:
        raise table.error(
            f"embeddings have {found[0][0]:,} values, and the limit is {MAX_EMBEDDING_LENGTH:,}."
        )
    return found[0][0], found[0][1]


def fingerprint_of(hashes: pa.ChunkedArray) -> Fingerprint:
    return Fingerprint(len(hashes), int(hashes.to_numpy().view(np.uint64).sum()))


def _pack(target: Blocks, name: str, first_id: str, number: int, rows: pa.Table) -> _Packed:
    try:
        block, failed = (None, []) if number == UNLABELLED else _pack_block(target, first_id, number, rows)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return _Packed(block, fingerprint_of(rows["hash"]), failed)


def _pack_block(target: Blocks, first_id: str, number: int, rows: pa.Table) -> tuple[Block, list[str]]:
    ids = rows["sample_id"].combine_chunks()
    vectors = _matrix(rows["embedding"].combine_chunks(), ids, target, first_id)
    failed = ~np.asarray(np.isfinite(vectors).all(axis=1) & vectors.any(axis=1))
    vectors[failed] = 0
    with np.errstate(over="ignore"):
        squares = np.concatenate([squared_norms(vectors[part]) for part in slices(len(vectors), 256)])
    extreme = ~failed & ((squares < MIN_NORM**2) | (squares > MAX_NORM**2))
    if extreme.any():
        shown = examples(ids.filter(extreme).to_pylist())
        raise InputError(
            f"an embedding's norm must lie from {MIN_NORM:g} to {MAX_NORM:g}, unlike in {shown}."
        )

    segment = 2 * failed + (_is_probe(rows["role"], ids) if target.has_roles else 0)
    subject = rows["subject"].to_numpy()
    keys = pa.table({"segment": segment, "subject": subject, "id": ids})
    order = pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]).to_numpy()
    ends = np.cumsum(np.bincount(segment, minlength=4)).tolist()

    (target.folder / f"{number}.vectors").write_bytes(pa.py_buffer(vectors[order]))
    kept = Rows(
        subject[order], squares[order], ids.take(order), rows["subject_id"].combine_chunks().take(order)
    )
    save(kept, target.folder / f"{number}.rows")
    probe = segment % 2 == 1 if target.has_roles else None
    genuines, attempted = (_genuine_pairs(subject, probe, among) for among in (~failed, np.ones_like(failed)))
    group, longest = rows["group"][0].as_py(), math.sqrt(squares.max())
    block = Block(number, group, tuple(ends), genuines, attempted - genuines, longest)
    return block, kept.sample_id[ends[1] : ends[1] + EXAMPLES + 1].to_pylist()


def _genuine_pairs(subject: Ints, probe: Bools | None, among: Bools) -> int:
    code = np.unique(subject, return_inverse=True)[1]
    samples = np.bincount(code, among)
    if probe is None:
        return int(samples @ (samples - 1)) // 2
    probes = np.bincount(code, among & probe)
    return int(probes @ (samples - probes))


def _matrix(embeddings: pa.Array, ids: pa.Array, target: Blocks, first_id: str) -> Floats:
    """The embeddings as rows. A missing one is all zeros, and a null value is NaN."""
    lengths = pc.list_value_length(embeddings).fill_null(0).to_numpy()
    odd = np.flatnonzero((lengths != target.length) & (lengths > 0))
    if len(odd):
        raise InputError(
            f"embeddings have mixed lengths: {examples([first_id])} has {target.length} values, "
            f"and {examples([ids[odd[0]].as_py()])} has {lengths[odd[0]]}."
        )
    vectors = np.zeros((len(embeddings), target.length), target.dtype)
    vectors[lengths > 0] = embeddings.flatten().to_numpy(zero_copy_only=False).reshape(-1, target.length)
    return vectors


def _is_probe(roles: pa.ChunkedArray, ids: pa.Array) -> Ints:
    codes = pc.index_in(roles, pa.array(["gallery", "probe"], roles.type)).fill_null(-1).to_numpy()
    if (codes < 0).any():
        first = int(np.argmin(codes))
        role = roles[first].as_py()
        raise InputError(
            f"role must be gallery or probe, but {examples([ids[first].as_py()])} has "
            f"{'none' if role is None else examples([role])}."
        )
    return np.asarray(codes)
