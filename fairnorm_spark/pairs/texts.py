"""Ids and labels in Arrow: read by the rule of `labels.canonical`, and hashed, once per distinct value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import ROUNDED_ID, ROUNDED_ID_ADVICE, SPACES, WHOLE_NUMBER
from fairnorm_spark.stats.arrays import Bools, Ints, distinct, slices

_SPARK_SEED = 42
_MIXED_ROWS = 1 << 14  # at a time, so that they stay in the cache
Spelling = tuple[str | None, ...]  # a sample's labels, one for each attribute


@dataclass(frozen=True)
class Texts:
    """A dictionary-encoded column of ids or labels, in which row i holds the text `values[codes[i]]`.

    A text may occur in `values` twice, and a blank one is null.
    """

    codes: Ints
    values: pa.Array

    @classmethod
    def of(cls, rows: pa.Table, *columns: str) -> Texts:
        """Read columns of text, integers or booleans as one `Texts`, with each column's rows in turn.

        Texts are trimmed, `7.0` becomes `7`, and a blank becomes null. Raise `InputError` if an id column
        holds an id that was rounded as a float, such as `1.2345e+17`.
        """
        chunks = [chunk for name in columns for chunk in rows[name].chunks]
        if len({chunk.type for chunk in chunks}) == 1 and not pa.types.is_dictionary(chunks[0].type):
            column = pa.chunked_array(chunks)
            if numbered := cls._of_close_integers(column):
                return numbered
            coded = column.dictionary_encode().combine_chunks()
        else:
            coded = pa.chunked_array(map(as_categories, chunks)).unify_dictionaries().combine_chunks()
        values = coded.dictionary.cast(pa.string())
        if not pa.types.is_integer(coded.dictionary.type):
            values = _canonical(values, columns)
        codes = coded.indices.cast(pa.int64())
        if codes.null_count:
            codes, values = codes.fill_null(len(values)), pa.concat_arrays([values, pa.nulls(1, pa.string())])
        return cls(codes.to_numpy(), values)

    @classmethod
    def _of_close_integers(cls, column: pa.ChunkedArray) -> Texts | None:
        """Encode integers of a narrow range, as ids often are, with no hash table. Otherwise return None."""
        if not pa.types.is_signed_integer(column.type) or column.null_count or not len(column):
            return None
        lowest, highest = pc.min_max(column).as_py().values()
        if highest - lowest >= len(column):
            return None
        offsets = np.concatenate([chunk.to_numpy() for chunk in column.chunks], dtype=np.int64)
        offsets -= lowest
        used, codes = distinct(offsets, highest - lowest + 1)
        return cls(codes, pa.array(used + lowest).cast(pa.string()))

    @cached_property
    def value_hashes(self) -> Ints:
        """The 64-bit hash of each item of `values`, as Spark's `xxhash64` gives it. A null hashes as ""."""
        texts = self.values.fill_null("").cast(pa.binary()).to_numpy(zero_copy_only=False)
        return np.fromiter(map(xxh64_intdigest, texts, repeat(_SPARK_SEED)), np.uint64).view(np.int64)

    def hashes(self) -> Ints:
        return self.value_hashes.take(self.codes)

    def is_null(self) -> Bools:
        return np.asarray(self.values.is_null()).take(self.codes)

    def array(self) -> pa.Array:
        return self.values.take(self.codes)

    def look_up(self, words: Mapping[str, int]) -> Ints:
        """Return, for each row, the number that `words` gives its lower-cased text, or −1 if it has none."""
        numbers = [words.get(text, -1) for text in pc.utf8_lower(self.values).to_pylist()]
        return np.array(numbers, np.int8).take(self.codes)


def as_categories(values: pa.Array) -> pa.DictionaryArray:
    """Dictionary-encode an array as text with int32 codes, so that it can be joined with others."""
    coded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    return coded.cast(pa.dictionary(pa.int32(), pa.string()))


def _canonical(values: pa.Array, columns: Sequence[str]) -> pa.Array:
    """Return the texts trimmed, with a whole number's `.0` dropped, and with blanks as nulls.

    `columns` names where the values came from. If those are id columns (`*_id`), raise `InputError` for an id
    that was rounded as a float, such as `1.2345e+17`.
    """
    values = pc.utf8_trim(values, SPACES)
    # Regular expressions are slow, and most columns have nothing for them to find.
    if pc.any(pc.or_(pc.ends_with(values, ".0"), pc.match_substring(values, "+"))).as_py():
        rounded = values.filter(pc.match_substring_regex(values, ROUNDED_ID))
        if len(rounded) and columns[0].endswith("_id"):
            shown = examples(rounded[:1].to_pylist())
            raise InputError(f"{' or '.join(columns)} holds {shown}, {ROUNDED_ID_ADVICE}")
        values = pc.replace_substring_regex(values, WHOLE_NUMBER, r"\1\2")
    return pc.if_else(pc.equal(values, ""), None, values)


def spelling_hashes(found: Sequence[Spelling]) -> Ints:
    return np.array([xxh64_intdigest(ascii(labels).encode()) for labels in found], np.uint64).view(np.int64)


def mix(*columns: Ints) -> Ints:
    """Combine columns of 64-bit integers into one hash for each row, which depends on their order."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for span in slices(len(mixed), _MIXED_ROWS):
        part = mixed[span]
        for column in columns:
            part += column[span].view(np.uint64)
            part *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
            part ^= part >> np.uint64(32)
    return mixed.view(np.int64)


@dataclass(frozen=True)
class Fingerprint:
    """Identifies a set of rows by their number and the sum of their hashes, in any order or partitioning."""

    rows: int = 0
    total: int = 0

    @classmethod
    def of(cls, hashes: Ints) -> Fingerprint:
        return cls(len(hashes), int(hashes.view(np.uint64).sum()))

    def __add__(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint(self.rows + other.rows, (self.total + other.total) % 2**64)

    def __str__(self) -> str:
        return f"{self.total:016x}"
