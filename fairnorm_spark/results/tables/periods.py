"""The table `periods`: each group's counts and rates in each period, at the audit's thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairnorm_spark.errors import counted
from fairnorm_spark.notices import Notice, Notify
from fairnorm_spark.pairs.dates import UNDATED
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.passes.failures import FailureCounts
from fairnorm_spark.passes.periods import PeriodCounts
from fairnorm_spark.periods import NO_DATE, Every, period_name
from fairnorm_spark.results.schema import COUNTS_OF
from fairnorm_spark.results.tables.failures import failure_rates
from fairnorm_spark.results.tables.rates import point_keys, rate
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.inference.adjusted import BUCKETS, adjusted


@dataclass(frozen=True, kw_only=True)
class UndatedRows(Notice):
    """A notice that some rows have no date. They count in the audit, but a trend skips them."""

    code = "undated_rows"
    blocks_pass = False
    rows: int

    def wording(self) -> str:
        return f"{counted(self.rows, 'row')} with no date: in the audit, and under the period {NO_DATE!r}"


def period_table(
    errors: ErrorCounts,
    counting: PeriodCounts,
    state: sparse.csr_matrix,
    failures: Mapping[int, FailureCounts],
    every: Every,
    notify: Notify,
) -> pd.DataFrame:
    """Tabulate the counts, error rates and failures to acquire by operating point, period and group.

    A null group stands for all pairs. It gives notice of any rows with no date.
    """
    days, rows = counting.by_period(state)
    points, groups = len(errors.points), [*errors.groups, None]

    def by_bucket(row: int) -> Floats:
        """Unpack one row of the sparse counts, of pairs or errors, to [period × group, 1, subject bucket].

        Each period's last group, the pairs across groups, is overwritten with the total for all pairs.
        """
        counts = np.asarray(rows[row].toarray(), float).reshape(len(days), len(groups), BUCKETS)
        counts[:, -1] = counts.sum(axis=1)
        return counts.reshape(-1, 1, BUCKETS)

    names = [NO_DATE if day == UNDATED else period_name(day, every) for day in days.tolist()]
    shared = pd.DataFrame({"period": np.repeat(names, len(groups)), "group": groups * len(days)})
    shared = shared.assign(
        **_failure_columns([failures.get(day) for day in days.tolist()], len(groups), errors)
    )
    columns: list[dict[str, Any]] = point_keys(errors).to_dict("records")
    for kind, first, sides in (("fmr", 0, 2), ("fnmr", points + 1, 1)):
        pairs = by_bucket(first)
        shared[COUNTS_OF[kind].trials] = pairs.sum(axis=(1, 2)) / sides
        for point, of_point in enumerate(columns):
            wrong = by_bucket(first + 1 + point)
            of_point[COUNTS_OF[kind].errors] = wrong.sum(axis=(1, 2)) / sides
            of_point[kind] = rate(wrong.sum(axis=(1, 2)), pairs.sum(axis=(1, 2)))
            if errors.evidence:  # each period is a stratum of its own
                interval = adjusted(wrong, pairs, np.ones(1), sides).interval()
                of_point[f"{kind}_low"], of_point[f"{kind}_high"] = interval
    undated = shared[(shared["period"] == NO_DATE) & shared["group"].isna()]
    if len(undated):
        notify(UndatedRows(rows=int(undated[["impostors", "genuines"]].sum(axis=1).iloc[0])))
    return pd.concat([shared.assign(**of_point) for of_point in columns], ignore_index=True)


def _failure_columns(
    by_period: list[FailureCounts | None], rows: int, errors: ErrorCounts
) -> dict[str, Floats]:
    """Return the columns `failures` and `failure_rate`, with its interval, for every row of the periods.

    Each period has `rows` rows: one for each group, and then one for all groups, which has no interval.
    """
    columns = {name: np.zeros((len(by_period), rows)) for name in ("failures", "failure_rate")}
    columns |= {f"failure_rate_{end}": np.full((len(by_period), rows), np.nan) for end in ("low", "high")}
    for place, counts in enumerate(by_period):
        if counts is None:
            continue
        rates = failure_rates(counts)
        columns["failures"][place] = np.append(rates.errors[:-1], rates.errors.sum())
        columns["failure_rate"][place] = np.append(rates.rate[:-1], rates.rate_within_groups)
        for end, bounds in zip(("low", "high"), rates.interval() if errors.evidence else (), strict=False):
            columns[f"failure_rate_{end}"][place, :-1] = bounds[:-1]
    return {name: values.ravel() for name, values in columns.items()}
