"""The table of strata, and the adjusted rates that it gives to `groups` and `summary`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import examples
from fairnorm_spark.notices import Notice, Notify
from fairnorm_spark.passes.explaining.strata import StratumCounts
from fairnorm_spark.results.schema import COUNTS, COUNTS_OF, Tables
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.fairness import fairness
from fairnorm_spark.stats.inference.adjusted import (
    BUCKETS,
    Adjusted,
    adjusted,
    adjusted_ratio,
    stratum_weights,
    werm_interval,
)
from fairnorm_spark.stats.inference.estimates import Estimate, bonferroni_factor
from fairnorm_spark.stats.inference.rates import divide_or

# Under these, the adjusted rates describe too few of a group's pairs, or hang on too few of them.
LEAST_SHARE, _LEAST_EFFICIENCY = 0.5, 0.05


@dataclass(frozen=True, kw_only=True)
class PoorOverlap(Notice):
    """A notice that the groups have too few `adjust_for` strata in common for a sound adjusted FMR or FNMR.

    It blocks no pass, since verdicts never use adjusted rates.
    """

    code = "poor_overlap"
    blocks_pass = False
    rate: str  # `fmr` or `fnmr`
    any_shared: bool

    def wording(self) -> str:
        pairs = "impostor pairs" if self.rate == "fmr" else "genuine pairs"
        how = f"few of the {pairs} of {examples(self.groups, 20)} are like the others'"
        return (
            f"adjust_for: the strata overlap too little to tell what gap in {self.rate.upper()} "
            "remains, since "
            f"{how if self.any_shared else f'no stratum has {pairs} of every group'}. "
            "Use fewer attributes or wider bands"
        )


def with_strata(
    case: Case,
    tables: Tables,
    counting: StratumCounts,
    counts: sparse.csr_matrix,
    values: Sequence[str],
    notify: Notify,
) -> Tables:
    """Add the table `strata`, and rates and WERM adjusted so that every group has the same mix of strata.

    A pair's stratum is its two samples' values of `adjust_for`, and `values` names those by their codes.
    """
    summary, config, groups = tables["summary"], case.config, tables["groups"][: counting.groups]
    names = [
        f"{values[low]} × {values[high]}" if high < len(values) else None for low, high in counting.strata
    ]

    def row(number: int) -> Floats:
        return np.asarray(counts[number].toarray(), float).reshape(counting.groups, len(names), BUCKETS)

    # Each list has an item for impostor pairs, which stand twice in the counts, and one for genuine pairs.
    starts, sides = (0, len(summary) + 1), (2, 1)

    def by_stratum(by_class: Sequence[Floats]) -> list[Floats]:
        return [by_bucket.sum(axis=2) / times for by_bucket, times in zip(by_class, sides, strict=True)]

    compared = ~groups["too_small"].to_numpy(bool)
    pairs = [row(start) for start in starts]
    totals = by_stratum(pairs)
    weights = [stratum_weights(total, compared, pd.notna(names)) for total in totals]
    held = np.array([total @ (weight > 0) for total, weight in zip(totals, weights, strict=True)])
    whole = np.array([total.sum(axis=1) for total in totals])
    poor = list(
        _poor_overlaps(list(groups["group"][compared]), [total[compared] for total in totals], weights)
    )
    for notice in poor:
        notify(notice)

    overall, by_group, strata = [], [], []
    for index, point in enumerate(summary.to_dict("records")):
        errors = [row(start + 1 + index) for start in starts]
        fmr, fnmr = map(adjusted, errors, pairs, weights, sides)
        werm = fairness(fmr.rate[compared], fnmr.rate[compared], config.alpha, point["epsilon"]).werm
        figures = {"werm_adjusted": werm}
        rates: dict[str, Any] = {"fmr_adjusted": fmr.rate, "fnmr_adjusted": fnmr.rate}
        if "fmr_low" in groups:
            measured = tables["groups"][index * len(groups) :][: len(groups)]
            fmr, fnmr = _no_surer(fmr, measured, "fmr"), _no_surer(fnmr, measured, "fnmr")
            rates["fmr_adjusted_low"], rates["fmr_adjusted_high"] = fmr.interval()
            rates["fnmr_adjusted_low"], rates["fnmr_adjusted_high"] = fnmr.interval()
            if not np.isnan(werm):
                low, high = werm_interval(
                    fmr.of(compared), fnmr.of(compared), config.alpha, point["epsilon"], config.seed
                )
                figures |= {"werm_adjusted_low": min(low, werm), "werm_adjusted_high": max(high, werm)}
        overall.append(figures | _shares(held[:, compared].sum(axis=1), whole[:, compared].sum(axis=1)))
        by_group.append(pd.DataFrame(rates | _shares(held, whole)))
        rows = _rows(list(groups["group"]), names, [*totals, *by_stratum(errors)])
        strata.append(rows.assign(method=point["method"], target_fmr=point["target_fmr"]))
    return tables | {
        "summary": summary.join(pd.DataFrame(overall).astype(float)).assign(adjusted_supported=not poor),
        "groups": with_adjusted_ratios(tables["groups"].join(pd.concat(by_group, ignore_index=True))),
        "strata": pd.concat(strata),
    }


def _no_surer(rates: Adjusted, measured: pd.DataFrame, rate: str) -> Adjusted:
    """Widen the intervals of stratum-adjusted `rates` to allow for at least the unadjusted rates' noise.

    `measured` holds the rows of `groups`, whose intervals for `rate` cap each effective sample size.
    """
    value, low, high = (measured[rate + end].to_numpy(float) for end in ("", "_low", "_high"))
    return rates.no_surer_than(value, low, high)


def with_adjusted_ratios(groups: pd.DataFrame) -> pd.DataFrame:
    """Add to `groups` each group's FMR and FNMR divided by the other groups', as measured and as adjusted.

    The adjusted rates give every group the same mix of `adjust_for` strata. Their ratio gets an interval, and
    a flag for a clear gap. Groups that are too small, or have no adjusted rate, get none.
    """
    added: dict[Any, dict[str, Any]] = {}
    for _, point in groups[~groups["too_small"].eq(True)].groupby(["method", groups["target_fmr"].fillna(0)]):
        for rate in COUNTS_OF:
            if point[f"{rate}_adjusted"].isna().all():
                continue
            rows = point.dropna(subset=f"{rate}_adjusted")
            for label, columns in zip(rows.index, _ratios(rows, rate), strict=True):
                added.setdefault(label, {}).update(columns)
    return groups.assign(**pd.DataFrame.from_dict(added, "index"))


def _ratios(rows: pd.DataFrame, rate: str) -> Iterator[dict[str, Any]]:
    """Yield a dict for each group's row, with its `rate` over the other groups', as measured and as adjusted.

    The ratio that is adjusted for strata comes with its interval and a flag for a clear gap. The dict is
    empty if the group's adjusted rate is 0, or if all the others' are.
    """
    records = rows.to_dict("records")
    rates = [Estimate.of(record, f"{rate}_adjusted") for record in records]
    errors, pairs = (rows[column].to_numpy(float) for column in COUNTS_OF[rate])
    # As in the finding, a clear gap allows for the number of groups and of rates.
    widen = bonferroni_factor(len(COUNTS_OF) * len(records))
    for place, record in enumerate(records):
        others = rates[:place] + rates[place + 1 :]
        if not (rates[place].value > 0 and any(other.value for other in others)):
            yield {}
            continue
        other_pairs, measured = np.delete(pairs, place), Estimate.of(record, f"{rate}_versus_rest")
        ratio = adjusted_ratio(rates[place], others, other_pairs, measured)
        yield ratio.as_columns(f"{rate}_adjusted_versus_rest") | {
            f"{rate}_measured_versus_rest": record[rate] * other_pairs.sum() / (errors.sum() - errors[place]),
            f"{rate}_adjusted_gap": bool(ratio.value * (ratio.low / ratio.value) ** widen > 1),
        }


def _shares(held: Floats, whole: Floats) -> dict[str, Any]:
    """Return the shares of impostor, genuine and all pairs that lie in the strata used for adjusted rates.

    `held` counts those pairs and `whole` all pairs, impostors first. The keys are the columns' names.
    """
    impostors, genuines = divide_or(held, whole, np.nan)
    both = divide_or(held.sum(axis=0), whole.sum(axis=0), np.nan)
    return {"adjusted_share": both, "adjusted_impostor_share": impostors, "adjusted_genuine_share": genuines}


def _rows(groups: list[str], strata: list[str | None], counts: Sequence[Floats]) -> pd.DataFrame:
    """Tabulate the pairs, errors and rates of each group in each stratum in which any group has pairs."""
    used = np.flatnonzero((counts[0] + counts[1]).any(axis=0))
    keys = {"group": np.repeat(groups, len(used)), "stratum": [strata[place] for place in used] * len(groups)}
    columns = {
        name: cells[:, used].ravel().astype(np.int64) for name, cells in zip(COUNTS, counts, strict=True)
    }
    rows = pd.DataFrame(keys | columns).groupby(list(keys), sort=False, dropna=False, as_index=False).sum()
    return rows.assign(
        fmr=rows["false_matches"] / rows["impostors"], fnmr=rows["false_non_matches"] / rows["genuines"]
    )


def _poor_overlaps(
    groups: list[str], totals: Sequence[Floats], weights: Sequence[Floats]
) -> Iterator[Notice]:
    """Yield a `PoorOverlap` notice for the FMR, and for the FNMR, if the groups share too few strata.

    It names each group that has under half of its pairs in the shared strata, or whose adjusted rate would
    hang on very few of its pairs.
    """
    for rate, pairs, weight in zip(COUNTS_OF, totals, weights, strict=True):
        whole = pairs.sum(axis=1)
        # Weights leave as much evidence as this share of the group's pairs would give without them.
        efficiency = divide_or(np.ones(len(whole)), divide_or(weight**2, pairs, 0).sum(axis=1) * whole, 0)
        poor = (whole > 0) & ((pairs @ (weight > 0) < LEAST_SHARE * whole) | (efficiency < _LEAST_EFFICIENCY))
        if poor.any():
            names = tuple(groups[code] for code in np.flatnonzero(poor))
            yield PoorOverlap(groups=names, rate=rate, any_shared=bool(weight.any()))
