"""Keep a finding from being `even` unless it would stand with all that is in doubt counted against it."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from fairnorm_spark.notices import NoticeRecord
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.stats.inference.estimates import Estimate, Row, number
from fairnorm_spark.stats.inference.gaps import CANNOT_TELL, EVEN
from fairnorm_spark.verdict.doubts import breaking_recount, rows_at


def with_findings_held_back(tables: Tables, notices: Sequence[NoticeRecord], tolerance: float) -> Tables:
    """Return the tables with each doubtful finding of `even` in `summary` changed to `cannot tell`.

    It is doubtful if a notice blocks a pass, or if a recount of doubtful pairs may put a group's relative
    rate over `tolerance`. The notice's code, or the recount's reason, goes into `held_back_by`.
    """
    summary = tables["summary"]
    causes = [
        _cause(point, tables, notices, tolerance) if point["finding"] == EVEN else None
        for point in summary.to_dict("records")
    ]
    finding = summary["finding"].where(pd.isna(causes), CANNOT_TELL)
    return tables | {"summary": summary.assign(finding=finding, held_back_by=causes)}


def _cause(point: Row, tables: Tables, notices: Sequence[NoticeRecord], tolerance: float) -> str | None:
    """Say why a row of `summary` may not keep the finding `even`, or return None if it may.

    The answer is the code of a notice that blocks a pass, or else the reason of a recount under which some
    group's relative FMR or FNMR may exceed `tolerance`.
    """
    method, target = point["method"], number(point, "target_fmr")
    if blocking := next((notice for notice in notices if notice.blocks(method)), None):
        return blocking.code
    recounts = rows_at(tables.get("recounts"), method, target)
    for group in rows_at(tables["groups"], method, target):
        for figure in () if group["too_small"] else ("fmr_relative", "fnmr_relative"):
            if recount := breaking_recount(
                recounts, figure, group["group"], Estimate.of(group, figure), tolerance
            ):
                return str(recount["reason"])
    return None
