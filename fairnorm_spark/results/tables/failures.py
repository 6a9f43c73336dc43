"""Failures to acquire as a rate for each group, with its interval and its gap."""

from __future__ import annotations

from typing import Any

import numpy as np

from fairnorm_spark.passes.failures import FailureCounts
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.inference import gaps
from fairnorm_spark.stats.inference.evidence import Squares
from fairnorm_spark.stats.inference.rates import ErrorRates


def with_failures(tables: Tables, counts: FailureCounts | None, *, intervals: bool) -> Tables:
    """Add the counts and rates of failures to acquire to `groups` and `summary`; 0 with no `counts`.

    A group that fails more often than the others, beyond the noise, makes the finding `gap`.
    """
    summary, groups = tables["summary"], tables["groups"]
    if counts is None:
        groups = groups.assign(failures=0, failure_rate=0.0, failure_gap=False)
        return tables | {"summary": summary.assign(failures=0, failure_rate=0.0), "groups": groups}

    rates = failure_rates(counts)
    columns: dict[str, Any] = {"failures": rates.errors, "failure_rate": rates.rate}
    if intervals:
        compared = np.append(~groups["too_small"].to_numpy(bool)[: len(counts.people)], False)
        versus = gaps.versus_rest(rates, compared, gaps.FAILURE_FALSE_ALARMS)
        columns["failure_rate_low"], columns["failure_rate_high"] = rates.interval()
        columns |= {
            "failure_versus_rest": versus.ratio,
            "failure_versus_rest_low": versus.low,
            "failure_versus_rest_high": versus.high,
            "failure_gap": versus.gap,
        }
        if versus.gap.any():
            summary, groups = summary.assign(finding=gaps.GAP), groups.assign(subjects_needed=np.nan)
    return tables | {
        "summary": summary.assign(failures=rates.errors.sum(), failure_rate=rates.rate_within_groups),
        "groups": groups.assign(
            **{name: np.tile(cells[:-1], len(summary)) for name, cells in columns.items()}
        ),
    }


def failure_rates(counts: FailureCounts) -> ErrorRates:
    """Turn each group's failures to acquire into rates, whose intervals allow for clustering by person."""

    def by_cell(values: Floats) -> Floats:
        return np.append(values, 0.0)  # no sample lies across groups

    return ErrorRates.of_people(
        errors=by_cell(counts.failures),
        pairs=by_cell(counts.samples),
        people=by_cell(counts.people),
        squares=Squares(
            errors_errors=by_cell(counts.failures_squared)[None],
            errors_pairs=by_cell(counts.failures_by_samples)[None],
            pairs_pairs=by_cell(counts.samples_squared),
        ),
    )
