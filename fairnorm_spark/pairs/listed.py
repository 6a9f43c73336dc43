"""Listed pairs: find their samples' addresses, sort them into shards, and score them beside their vectors.

The blocks are divided into stripes, and the pairs of two stripes make one shard. A task gathers only the
rows that its pairs use, so the work follows the number of pairs, however sparse they are. Where they are
dense it multiplies those rows in float32, and later passes rescore what lies near a threshold.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark import omissions
from fairnorm_spark.errors import EXAMPLES
from fairnorm_spark.labels import PAIR_IDS, SIDES
from fairnorm_spark.pairs.addresses import Gathered
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import FAILED, Pairs
from fairnorm_spark.pairs.grouping import UNLABELLED
from fairnorm_spark.pairs.shards import SHARD_PAIRS, Content, Shard, SortedScores
from fairnorm_spark.pairs.tally import GIVEN, NO_GROUP, SUMMARY, ReadSummary, tally
from fairnorm_spark.pairs.texts import Fingerprint, Texts
from fairnorm_spark.stats.arrays import Ints, distinct, positions_by_code
from fairnorm_spark.stats.sums import total
from fairnorm_spark.storage.files import Location

UNKNOWN = -2  # the address of a sample that the embeddings lack
_STRIPE_BYTES = 1 << 27


def address_index(table: Blocks, numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """Yield record batches of the `id` and `address` of each sample in the blocks with these `numbers`.

    An address is one integer, `block number << table.row_bits | row`. Samples left out for lack of a label
    follow block 0, with the address UNLABELLED.
    """
    for number in numbers:
        ids = table.blocks[number].rows().sample_id
        yield pa.record_batch([ids, np.arange(len(ids)) + (number << table.row_bits)], ["id", "address"])
        if table.unlabelled and not number:
            ids = table.unlabelled.load()
            yield pa.record_batch([ids, np.full(len(ids), UNLABELLED)], ["id", "address"])


@dataclass(frozen=True)
class ListedPairs:
    """A map-reduce job that scores a list of pairs from their embeddings, and saves them as shards.

    `send` runs on each batch of the list's rows, and `merge` on all that was sent under one key.
    """

    table: Blocks
    pairs: int
    groups: int
    reject: bool  # whether a genuine pair that failed to acquire counts as rejected
    exact: bool  # else dense impostor pairs get float32 scores, whose last bits differ between machines
    folder: Location

    @cached_property
    def stripes(self) -> int:
        """The number of sets (stripes) to deal the blocks into, so that two sets' pairs fit one task."""
        for_pairs = math.sqrt(2 * max(self.pairs / SHARD_PAIRS, min(self.pairs / 1e5, 4)))
        for_memory = sum(block.saved_vectors.size for block in self.table.blocks) / _STRIPE_BYTES
        return min(math.ceil(max(for_pairs, for_memory)), len(self.table.blocks))

    @property
    def shards(self) -> int:
        return self.stripes * (self.stripes + 1) // 2

    @cached_property
    def _index(self) -> tuple[pa.Array, Ints]:
        """The lookup from id to address: all sample ids, and their addresses (block and row) in that order.

        The addresses end with an extra UNKNOWN, so that the index −1 serves an id that is not found.
        """
        index = pa.Table.from_batches(address_index(self.table, range(len(self.table.blocks))))
        return index["id"].combine_chunks(), np.append(index["address"].to_numpy(), UNKNOWN)

    def send(self, rows: pa.Table) -> Iterator[tuple[int, Any]]:
        """Locate the samples of a batch of listed pairs, and yield (key, part) items for `merge`.

        The key SUMMARY carries the batch's `ReadSummary`. A shard's number carries that shard's pairs, as a 2
        × n array of gallery and probe addresses (block and row). Addresses are looked up here, unless a join
        has added them. A pair with an unknown or unlabelled sample is only counted.
        """
        ids = Texts.of(rows, *PAIR_IDS)
        if "gallery" in rows.column_names:
            addresses = np.concatenate([rows[side].fill_null(UNKNOWN).to_numpy() for side in SIDES])
        else:
            known, places = self._index
            addresses = places.take(pc.index_in(ids.values, known).fill_null(-1).to_numpy()).take(ids.codes)
        (gallery, probe), (left, right) = np.split(addresses, 2), np.split(ids.hashes(), 2)
        # Neither symmetric nor a sum of two parts, so a fingerprint changes if pairs turn or swap partners.
        summary = ReadSummary(Fingerprint.of(left ^ right * (left >> 31 | 1)))
        lower = np.minimum(gallery, probe)
        if lower.min() < 0:
            summary.unknown, summary.unlabelled = (
                int(np.sum(lower == kind)) for kind in (UNKNOWN, UNLABELLED)
            )
            strangers = ids.values.take(np.unique(ids.codes[addresses == UNKNOWN])).fill_null("(empty)")
            summary.examples = strangers.unique().sort()[: EXAMPLES + 1].to_pylist()
            gallery, probe = gallery[lower >= 0], probe[lower >= 0]
        yield SUMMARY, summary

        stripe = np.arange(len(self.table.blocks), dtype=np.int32) % self.stripes
        first, second = (stripe.take(side >> self.table.row_bits) for side in (gallery, probe))
        later = np.maximum(first, second)
        narrow = np.int32 if len(self.table.blocks) << self.table.row_bits <= 1 << 31 else np.int64
        sides = gallery.astype(narrow), probe.astype(narrow)
        for shard, positions in positions_by_code((later * (later + 1) >> 1) + np.minimum(first, second)):
            yield shard, np.stack([side.take(positions) for side in sides])

    def merge(self, key: int, parts: Iterator[Any]) -> tuple[list[Shard], ReadSummary]:
        """Score the pairs that `send` yielded under one key from their embeddings, and save them as a shard.

        Return a list of that one `Shard`, and a `ReadSummary` of its given, omitted and repeated pairs. For
        the key SUMMARY, return no shards, and the sum of the batches' summaries.
        """
        if key == SUMMARY:
            return [], total(parts)
        sides = np.concatenate(list(parts), axis=1, dtype=np.int64)
        addresses, codes = distinct(sides.ravel(), len(self.table.blocks) << self.table.row_bits)
        # Sorted pairs have an order that no partitioning changes, and reuse a gallery vector while it is hot.
        bits, (gallery, probe) = len(addresses).bit_length(), np.split(codes, 2)
        keys = np.sort((gallery << bits | probe).astype(np.uint32 if bits <= 16 else np.int64))
        gallery, probe = (keys >> bits).astype(np.intp), (keys & (1 << bits) - 1).astype(np.intp)
        samples = Gathered(self.table, addresses)
        sides_of_samples, subject, acquired = samples.sides(), samples.subjects(), samples.squares > 0
        genuine, meets_itself = subject[gallery] == subject[probe], gallery == probe
        usable = acquired[gallery] & acquired[probe]
        judged = ~meets_itself & (usable | (genuine & self.reject))
        is_copy = np.r_[False, keys[1:] == keys[:-1]] & judged

        pairs = Pairs(gallery, probe, np.full(len(keys), FAILED))
        exact, error = usable & (genuine | self.exact), 0.0
        pairs.score[exact] = samples.exact(gallery[exact], probe[exact])
        impostors = pairs[judged & ~genuine]
        if not self.exact:
            impostors.score[:], error = samples.quickest(impostors.gallery, impostors.probe)
        copies = None
        if is_copy.any():
            copies = impostors[is_copy[judged & ~genuine]], pairs[is_copy & genuine]
        content = Content(
            sides=sides_of_samples,
            subject=subject,
            impostors=impostors,
            genuines=pairs[judged & genuine],
            addresses=addresses,
            score_error=error,
            copies=copies,
        )

        gallery_group = sides_of_samples.group[gallery]
        group = np.where(gallery_group == sides_of_samples.group[probe], gallery_group, NO_GROUP)
        summary = ReadSummary(
            pairs=tally(GIVEN, genuine, group)
            + tally(omissions.SELF_PAIR.code, genuine, group, meets_itself)
            + tally(omissions.FAILURE.code, genuine, group, ~judged & ~meets_itself),
            repeated=content.copy_count,
            copies=content.copy_count,
        )
        shard = Shard.of(content, SortedScores.of(content), np.arange(self.groups), self.shards, self.folder)
        return [shard], summary
