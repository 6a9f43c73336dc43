"""Helpers for passes whose partial result is `Rows`: a list of Arrow tables about pairs or people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairnorm_spark.pairs.chunks import PairChunk, Pairs
from fairnorm_spark.stats.arrays import Floats, Ints

Rows = list[pa.Table]  # lists add by joining
HELD_ROWS = 500_000
PAIR_ORDER = ["gallery_id", "probe_id", "gallery_subject_id", "probe_subject_id"]


def as_frame(rows: Sequence[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(rows).to_pandas()


def as_rows(frame: pd.DataFrame, like: Sequence[pa.Table]) -> Rows:
    """Convert a pandas frame to `Rows`, a list of one Arrow table, with the schema of `like[0]`."""
    return [pa.Table.from_pandas(frame, like[0].schema, preserve_index=False)]


def named_pairs(chunk: PairChunk, pairs: Pairs, columns: Mapping[str, Any]) -> pa.Table:
    """Build an Arrow table with a row for each of a chunk's `pairs`: its sample ids, subject ids and group.

    The group's code is in the column `cell`, and is −1 for a pair across groups. `columns` are added as they
    are.
    """
    sides = pairs.gallery, pairs.probe
    ids = [id_column.take(samples) for id_column in chunk.ids() for samples in sides]
    return pa.table(
        {
            **dict(zip(PAIR_ORDER, ids, strict=True)),
            "cell": chunk.cells(pairs, across=-1).astype(np.int64),
            **columns,
        }
    )


def may_be_highest(low: Floats, high: Floats, count: int) -> Ints:
    """Return the positions of values that could be among the `count` highest, ties included.

    Each value is known only to lie between its `low` and its `high`.
    """
    return (
        np.flatnonzero(high >= np.partition(low, -count)[-count]) if len(low) > count else np.arange(len(low))
    )
