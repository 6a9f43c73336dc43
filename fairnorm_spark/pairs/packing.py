"""Check a table of embeddings batch by batch, and sort its samples into blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from fairnorm_spark.errors import EXAMPLES, InputError, examples
from fairnorm_spark.limits import MAX_NORM, MIN_NORM
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.pairs.blocks import Block, Blocks, Rows
from fairnorm_spark.pairs.grouping import UNLABELLED, Described, Grouping
from fairnorm_spark.pairs.tally import SUMMARY, ReadSummary, counts_of
from fairnorm_spark.pairs.texts import Fingerprint, Texts, mix
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, positions_by_code, slices
from fairnorm_spark.stats.similarity import Similarity, prepared, row_dots, squared_norms
from fairnorm_spark.stats.sums import total
from fairnorm_spark.storage.arrow_files import save
from fairnorm_spark.storage.files import Location

_BLOCK_VALUES = 1 << 21
# Keys from 0 are blocks. Those from here down gather equal vectors, wherever their blocks are.
_TWINS = SUMMARY - 1
# A vector that so many subjects share is the matcher's placeholder for "no face". Two may be a slip in an id.
PLACEHOLDER_SUBJECTS = 3
FAILED_EMBEDDING = (
    f"a null, non-finite or all-zero embedding, or one that {PLACEHOLDER_SUBJECTS} or more subjects share"
)


def embedding_matrix(embeddings: pa.Array, length: int) -> tuple[Floats, Floats]:
    """Return the embeddings as a matrix with a row for each, and their squared norms.

    A null, empty, non-finite or all-zero embedding is a failure to acquire, and gets a row of zeros and the
    norm 0. A norm that overflows or underflows is given as infinity.
    """
    values = embeddings.flatten().to_numpy(zero_copy_only=False)
    vectors = np.asarray(values, np.float32 if values.dtype == np.float32 else float).reshape(-1, length)
    if len(vectors) < len(embeddings):
        vectors, given = np.zeros((len(embeddings), length), vectors.dtype), vectors
        vectors[pc.list_value_length(embeddings).fill_null(0).to_numpy() > 0] = given
    with np.errstate(over="ignore"):
        squares = np.concatenate([squared_norms(vectors[part]) for part in slices(len(vectors), 256)])
    odd = np.flatnonzero(~((squares > 0) & np.isfinite(squares)))
    # A norm that overflowed or underflowed is no failure to acquire. It stays beyond the limits.
    squares[odd] = np.where(np.isfinite(vectors[odd]).all(axis=1) & vectors[odd].any(axis=1), np.inf, 0)
    return (vectors if squares.all() else np.where(squares[:, None] > 0, vectors, 0)), squares


def vector_hashes(vectors: Floats) -> Ints:
    """Hash each row of a matrix, so that equal vectors can be found wherever they are."""
    return np.fromiter(map(xxh3_64_intdigest, vectors), np.uint64).view(np.int64)


def checked_matrix(embeddings: pa.Array, ids: pa.Array, length: int, first_id: str) -> tuple[Floats, Floats]:
    """Check embeddings, and return them as a matrix with their squared norms, as `embedding_matrix` does.

    Raise `InputError`, naming samples by their `ids`, if an embedding has another `length` or a norm outside
    `MIN_NORM` to `MAX_NORM`. `first_id` names a sample that has the right length, for the message.
    """
    lengths = pc.list_value_length(embeddings).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero((lengths != length) & (lengths > 0))):
        raise InputError(
            f"embeddings have mixed lengths: {examples([first_id])} has {length} values, "
            f"and {examples([ids[odd[0]].as_py()])} has {lengths[odd[0]]}."
        )
    vectors, squares = embedding_matrix(embeddings, length)
    if (extreme := (squares > 0) & ((squares < MIN_NORM**2) | (squares > MAX_NORM**2))).any():
        shown, limits = (
            examples(ids.filter(pa.array(extreme)).to_pylist()),
            f"{MIN_NORM:g} to {MAX_NORM:g}",
        )
        raise InputError(f"an embedding's norm must lie from {limits}, unlike in {shown}.")
    return vectors, squares


@dataclass(frozen=True)
class Packing:
    """A map-reduce job that checks a table of embeddings, and saves it as blocks.

    `send` runs on each batch of the table's rows, and `merge` on all that was sent under one key.
    """

    grouping: Grouping
    sizes: Sequence[int]  # samples in each group
    similarity: Similarity
    has_roles: bool
    length: int
    first_id: str  # a sample whose embedding has that length
    block_size: int
    folder: Location | None = field(repr=False)  # with None, the table is only checked
    tags: Sequence[Profile] = ()  # each has its codes in the column `{kind}_group`
    placeholders: Sequence[int] = ()  # the `vector_hashes` of embeddings that are failures to acquire

    def blocks_by_group(self) -> Ints:
        """Return the number of blocks for each group, so that a block averages at most `block_size` rows."""
        # Small tables still make enough blocks to share among the cores.
        rows = min(self.block_size, max(_BLOCK_VALUES // self.length, 256), max(sum(self.sizes) // 12, 512))
        return np.array([math.ceil(size / rows) for size in self.sizes])

    def send(self, rows: pa.Table) -> Iterator[tuple[int, Any]]:
        """Check a batch of embeddings, and yield the (key, part) items for `merge`. This is the map step.

        - A block's number, from 0, carries the rows and vectors of that block, if there is a `folder`.
        - SUMMARY carries a `ReadSummary` of the batch.
        - UNLABELLED carries the ids of the samples that lack a label, and so are left out.
        - `_TWINS` and lower keys carry hashes of the vectors, to find those that several subjects share.

        Raise `InputError` for an embedding of wrong length or extreme norm, or for an invalid role.
        """
        samples, people = Texts.of(rows, "sample_id"), Described.of(rows, self.grouping.attributes)
        subjects = people.subjects
        assert subjects
        group = np.array([self.grouping.codes.get(spelling, UNLABELLED) for spelling in people.spellings])[
            people.labels
        ]
        labels, ids, subject = people.label_hashes(), samples.array(), subjects.hashes()
        embeddings, hashes = rows["embedding"].combine_chunks(), mix(samples.hashes(), subject, labels)
        left_out = Fingerprint.of(hashes[group == UNLABELLED])
        if left_out.rows:
            yield SUMMARY, ReadSummary(left_out, unlabelled=left_out.rows)
            yield UNLABELLED, ids.filter(pa.array(group == UNLABELLED))
            if left_out.rows < len(rows):
                yield from self.send(rows.filter(pa.array(group != UNLABELLED)))
            return
        vectors, squares = checked_matrix(embeddings, ids, self.length, self.first_id)
        content, probe = vector_hashes(vectors), self._is_probe(rows, ids)
        if self.placeholders:
            squares = np.where(np.isin(content, self.placeholders), 0, squares)
            vectors = np.where(squares[:, None] > 0, vectors, 0)
        failed = squares == 0
        summary = ReadSummary(Fingerprint.of(mix(hashes, content, probe)))
        summary.failed = counts_of(group[failed])
        summary.examples = ids.filter(pa.array(failed)).sort()[: EXAMPLES + 1].to_pylist()
        yield SUMMARY, summary

        twins = pa.table({"content": content, "subject": subject, "id": ids}).filter(pa.array(~failed))
        for bucket, places in positions_by_code(content[~failed] % (sum(self.sizes) // 2_000_000 + 1)):
            yield _TWINS - bucket, twins.take(places)
        if self.folder:
            known = {"segment": 2 * failed + probe, "subject": subject, "sample_id": ids, "group": group}
            known |= {tag.key: rows[f"{tag.kind}_group"] for tag in self.tags}
            table = pa.table(known | {"subject_id": subjects.array(), "squares": squares})
            counts = self.blocks_by_group()
            blocks = (np.cumsum(counts) - counts)[group] + subject % counts[group]
            for number, places in positions_by_code(blocks):
                yield number, (table.take(places), vectors[places])

    def _is_probe(self, rows: pa.Table, ids: pa.Array) -> Ints:
        if not self.has_roles:
            return np.zeros(len(rows), np.int64)
        roles = Texts.of(rows, "role")
        probe = roles.look_up({"gallery": 0, "probe": 1})
        if probe[first := int(probe.argmin())] < 0:
            role = roles.array()[first].as_py()
            raise InputError(
                f"role must be gallery or probe, but {examples([ids[first].as_py()])} has "
                f"{'none' if role is None else examples([role])}."
            )
        return probe.astype(np.int64)

    def merge(self, key: int, parts: Iterator[Any]) -> Any:
        """Combine all that `send` yielded under one key. This is the reduce step, and the key decides how.

        - From 0, save the samples as a block. Return the `Block`, the mean of its vectors, and their typical
          distance from that mean.
        - For SUMMARY, return the sum of the batches' `ReadSummary`s.
        - For UNLABELLED, save the ids of the samples that lack a label, and return their `Saved`, or None if
          there is no `folder`.
        - For `_TWINS` and lower keys, return a `ReadSummary` of the vectors that several subjects share.
        """
        if key == SUMMARY:
            return total(parts)
        if key == UNLABELLED:
            return self.folder and save(pa.concat_arrays(list(parts)), self.folder)
        if key <= _TWINS:
            return _shared_vectors(pa.concat_tables(parts))
        tables, matrices = zip(*parts, strict=True)
        return self._block(pa.concat_tables(tables), np.concatenate(matrices))

    def _block(self, rows: pa.Table, vectors: Floats) -> tuple[Block, Floats, float]:
        """Sort one block's samples by segment, subject and id, and save them in `folder`.

        Return the `Block`, the mean of its usable vectors, and their median distance from that mean. `finish`
        later sets the block's number and its final radius.
        """
        assert self.folder
        order = pc.sort_indices(rows, [(key, "ascending") for key in ("segment", "subject", "sample_id")])
        rows, vectors = rows.take(order), vectors[order.to_numpy()]
        segment, subject, squares = (rows[name].to_numpy() for name in ("segment", "subject", "squares"))
        ends = np.cumsum(np.bincount(segment, minlength=4)).tolist()
        probe = segment % 2 == 1 if self.has_roles else None
        genuines, attempted = (_genuine_pairs(subject, probe, among) for among in (segment < 2, segment < 4))
        mean = prepared(self.similarity, vectors[: ends[1] : ends[1] // 512 + 1])
        mean = mean.sum(axis=0) / max(len(mean), 1)
        centred = (prepared(self.similarity, vectors[part]) - mean for part in slices(ends[1], 128))
        distances = np.sqrt(np.concatenate([[0], *(row_dots(part, part) for part in centred)]))
        tags = {tag.key: np.stack([rows[tag.key].to_numpy(), np.ones(len(rows))]) for tag in self.tags}
        block = Block(
            number=0,
            group=rows["group"][0].as_py(),
            ends=tuple(ends),
            genuines=genuines,
            failed_genuines=attempted - genuines,
            longest=math.sqrt(squares.max()),
            radius=float(distances.max()),
            saved_rows=save(Rows(subject, squares, rows["sample_id"], rows["subject_id"]), self.folder),
            saved_vectors=save(vectors, self.folder),
            saved_profiles=save(tags, self.folder) if tags else None,
        )
        return block, mean, float(np.median(distances))

    def finish(self, merged: dict[int, Any]) -> tuple[Blocks, ReadSummary]:
        """Assemble `merge`'s results into the table of blocks and one summary of the input."""
        summary = total(value for key, value in merged.items() if key == SUMMARY or key <= _TWINS)
        packed = [merged[key] for key in sorted(merged) if key >= 0]
        # Medians, so that one outlying vector spoils the precision of no block but its own.
        means = np.array([mean for _, mean, _ in packed] or [np.zeros(self.length)])
        centre = np.median(means, axis=0).astype(np.float32)
        offsets = np.linalg.norm(means - centre, axis=1)
        blocks = tuple(
            replace(block, number=number, radius=1.000001 * (block.radius + offsets[number]))
            for number, (block, _, _) in enumerate(packed)
        )
        spread = float(np.median(np.hypot([spread for _, _, spread in packed] or 0, offsets)))
        spread = max([spread, 1e-18, *(1e-6 * block.radius for block in blocks)])
        row_bits = max((block.size for block in blocks), default=0).bit_length()
        table = Blocks(
            blocks=blocks,
            length=self.length,
            has_roles=self.has_roles,
            similarity=self.similarity,
            centre=centre,
            spread=spread,
            row_bits=row_bits,
            unlabelled=merged.get(UNLABELLED),
        )
        return table, summary


def _shared_vectors(samples: pa.Table) -> ReadSummary:
    """Return a `ReadSummary` of the embeddings that occur, identically, under more than one subject.

    `samples` has each sample's vector hash (`content`), `subject` and `id`. The samples of a vector that two
    subjects share are counted as `twins`. A vector that `PLACEHOLDER_SUBJECTS` or more share is taken to mean
    "no face", and its hash is listed in `placeholders`.
    """
    by_vector = samples.group_by("content", use_threads=False).aggregate(
        [("subject", "count_distinct"), ("id", "min"), ("id", "count")]
    )
    subjects = by_vector["subject_count_distinct"].to_numpy()
    twins = by_vector.filter(pa.array((subjects > 1) & (subjects < PLACEHOLDER_SUBJECTS)))
    return ReadSummary(
        twins=sum(twins["id_count"].to_pylist()),
        twin_examples=sorted(twins["id_min"].to_pylist())[: EXAMPLES + 1],
        placeholders=by_vector["content"].to_numpy()[subjects >= PLACEHOLDER_SUBJECTS].tolist(),
    )


def _genuine_pairs(subject: Ints, probe: Bools | None, among: Bools) -> int:
    """Count the pairs of the same subject that the samples marked in `among` form.

    If the samples have roles, `probe` marks the probes, and only pairs of a gallery sample and a probe count.
    """
    code = np.unique(subject, return_inverse=True)[1]
    samples = np.bincount(code, among)
    if probe is None:
        return int(samples @ (samples - 1)) // 2
    probes = np.bincount(code, among & probe)
    return int(probes @ (samples - probes))
