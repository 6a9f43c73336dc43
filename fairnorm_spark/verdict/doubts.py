"""Ask whether a figure stays within a limit under every recount of the doubtful pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fairnorm_spark.stats.inference.estimates import Estimate, Row

if TYPE_CHECKING:
    import pandas as pd


class DoubtWords(NamedTuple):
    """The phrases with which a verdict explains a recount: the doubt, what was assumed, and the remedy.

    A recount computes a figure again with doubtful pairs, such as those left out, counted another way.
    """

    doubt: str
    condition: str  # completes "... it would be 0.2"
    remedy: str


_GROUP_SIDE = "Give each pair to one side's group, with `group_side: probe`"
_WORDS = {
    "across_groups": DoubtWords(
        "genuine pairs across groups were never compared", "If they all failed", _GROUP_SIDE
    ),
    "compared_across_groups": DoubtWords(
        "genuine pairs across groups are in no group's rate",
        "With them counted for both their groups",
        _GROUP_SIDE,
    ),
    "copies": DoubtWords("some rows only repeat another", "Without them", "Remove the repeated rows"),
    "no_label": DoubtWords(
        "rows with no label were left out",
        "If they were all errors",
        "Label them, or judge the overall rates under a protocol with no `group_by`",
    ),
    "together": DoubtWords(
        "several kinds of pair are in doubt", "With all of them counted against it", "See recounts.parquet"
    ),
}


def doubt_words(reason: str) -> DoubtWords:
    """Return the phrases that explain a `reason` of the table `recounts`: its doubt, condition and remedy.

    A reason with no phrases of its own gets general ones, about pairs that were set aside.
    """
    return _WORDS.get(
        reason, DoubtWords("some pairs were set aside", "If they were all errors", "See the warnings")
    )


def rows_at(rows: pd.DataFrame | None, method: str, target_fmr: float) -> list[Row]:
    """Return, as dicts, a result table's rows for one method and target FMR, or none if the table is None.

    A target of NaN selects the rows at the fixed threshold.
    """
    if rows is None:
        return []
    targets = rows["target_fmr"].astype(float)
    at_point = targets.isna() if math.isnan(target_fmr) else targets == target_fmr
    return list(rows[at_point & (rows["method"] == method)].to_dict("records"))


def breaking_recount(
    recounts: Sequence[Row], figure: str, group: str | None, measured: Estimate, limit: float
) -> Row | None:
    """Return the first row of `recounts` in which a group's figure may exceed `limit`, or else None.

    A recount computes the figure again with doubtful pairs counted another way. The upper margin of the
    `measured` interval is added to its value. A `group` of None means the overall figure.
    """
    margin = measured.high - measured.value
    for recount in recounts:
        of_group = recount["group"] if isinstance(recount["group"], str) else None
        if (recount["figure"], of_group) == (figure, group) and recount["value"] + margin > limit:
            return recount
    return None
