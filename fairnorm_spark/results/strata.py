"""The table of strata, and the adjusted rates that it gives to `groups` and `summary`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import Warn, examples
from fairnorm_spark.passes.explaining.strata import StratumCounts
from fairnorm_spark.results.measured import Tables
from fairnorm_spark.results.schema import COUNTS, POOR_OVERLAP
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.fairness import fairness
from fairnorm_spark.stats.inference.adjusted import BUCKETS, adjusted, stratum_weights, werm_interval
from fairnorm_spark.stats.inference.rates import divide_or

# Under these, the adjusted rates describe too few of a group's pairs, or hang on too few of them.
LEAST_SHARE, _LEAST_EFFICIENCY = 0.5, 0.05


def with_strata(
    case: Case,
    tables: Tables,
    counting: StratumCounts,
    counts: sparse.csr_matrix,
    values: Sequence[str],
    warn: Warn,
) -> Tables:
    """Return the tables with `strata` and the adjusted columns. `values` name the codes that samples have."""
    summary, config, groups = tables["summary"], case.config, tables["groups"][: counting.groups]
    names = [
        f"{values[low]} × {values[high]}" if high < len(values) else None for low, high in counting.strata
    ]

    def row(number: int) -> Floats:
        return np.asarray(counts[number].toarray(), float).reshape(counting.groups, len(names), BUCKETS)

    # By class: impostor pairs, which stand twice in the counts, and genuine pairs.
    starts, sides, compared = (0, len(summary) + 1), (2, 1), ~groups["too_small"].to_numpy(bool)
    pairs = [row(start) for start in starts]
    totals = [own.sum(axis=2) / times for own, times in zip(pairs, sides, strict=True)]
    weights = [stratum_weights(own, compared, pd.notna(names)) for own in totals]
    held = np.array([own @ (weight > 0) for own, weight in zip(totals, weights, strict=True)])
    whole = np.array([own.sum(axis=1) for own in totals])
    supported = _check_overlap(
        list(groups["group"][compared]), [own[compared] for own in totals], weights, warn
    )

    overall, by_group, strata = [], [], []
    for index, point in enumerate(summary.to_dict("records")):
        errors = [row(start + 1 + index) for start in starts]
        fmr, fnmr = map(adjusted, errors, pairs, weights, sides)
        figures = {
            "werm_adjusted": fairness(
                fmr.rate[compared], fnmr.rate[compared], config.alpha, point["epsilon"]
            ).werm
        }
        rates: dict[str, Any] = {"fmr_adjusted": fmr.rate, "fnmr_adjusted": fnmr.rate}
        if config.intervals:
            measured = tables["groups"][index * len(groups) :][: len(groups)]
            fmr, fnmr = (
                own.no_surer_than(*measured[[name, f"{name}_low", f"{name}_high"]].to_numpy(float).T)
                for name, own in (("fmr", fmr), ("fnmr", fnmr))
            )
            for name, own in {"fmr_adjusted": fmr, "fnmr_adjusted": fnmr}.items():
                rates[f"{name}_low"], rates[f"{name}_high"] = own.interval()
            if not np.isnan(werm := figures["werm_adjusted"]):
                low, high = werm_interval(
                    fmr.of(compared), fnmr.of(compared), config.alpha, point["epsilon"], config.seed
                )
                figures |= {"werm_adjusted_low": min(low, werm), "werm_adjusted_high": max(high, werm)}
        overall.append(figures | _shares(held[:, compared].sum(axis=1), whole[:, compared].sum(axis=1)))
        by_group.append(pd.DataFrame(rates | _shares(held, whole)))
        four = [*totals, *(own.sum(axis=2) / times for own, times in zip(errors, sides, strict=True))]
        strata.append(
            _rows(list(groups["group"]), names, four).assign(
                method=point["method"], target_fmr=point["target_fmr"]
            )
        )
    return tables | {
        "summary": summary.join(pd.DataFrame(overall).astype(float)).assign(adjusted_supported=supported),
        "groups": tables["groups"].join(pd.concat(by_group, ignore_index=True)),
        "strata": pd.concat(strata),
    }


def _shares(held: Floats, whole: Floats) -> dict[str, Any]:
    impostors, genuines = divide_or(held, whole, np.nan)
    both = divide_or(held.sum(axis=0), whole.sum(axis=0), np.nan)
    return {"adjusted_share": both, "adjusted_impostor_share": impostors, "adjusted_genuine_share": genuines}


def _rows(groups: list[str], strata: list[str | None], counts: Sequence[Floats]) -> pd.DataFrame:
    """Tabulate the four counts, by [group, stratum], for the strata that any group has."""
    used = np.flatnonzero((counts[0] + counts[1]).any(axis=0))
    keys = {"group": np.repeat(groups, len(used)), "stratum": [strata[place] for place in used] * len(groups)}
    rows = pd.DataFrame(
        keys | {name: own[:, used].ravel().astype(np.int64) for name, own in zip(COUNTS, counts, strict=True)}
    )
    rows = rows.groupby(list(keys), sort=False, dropna=False, as_index=False).sum()
    return rows.assign(
        fmr=rows["false_matches"] / rows["impostors"], fnmr=rows["false_non_matches"] / rows["genuines"]
    )


def _check_overlap(
    groups: list[str], totals: Sequence[Floats], weights: Sequence[Floats], warn: Warn
) -> bool:
    """Say whether the strata overlap enough for the adjusted rates to tell anything, and warn if not."""
    supported = True
    for kind, rate, pairs, weight in zip(
        ("impostor", "genuine"), ("FMR", "FNMR"), totals, weights, strict=True
    ):
        whole = pairs.sum(axis=1)
        # Weights leave as much evidence as this share of the group's pairs would give without them.
        efficiency = divide_or(np.ones(len(whole)), divide_or(weight**2, pairs, 0).sum(axis=1) * whole, 0)
        poor = (whole > 0) & ((pairs @ (weight > 0) < LEAST_SHARE * whole) | (efficiency < _LEAST_EFFICIENCY))
        if poor.any():
            supported = False
            how = (
                f"few of the {kind} pairs of {examples(np.array(groups)[poor], 20)} are like the others'"
                if weight.any()
                else f"no stratum has {kind} pairs of every group"
            )
            warn(
                f"adjust_for: the strata {POOR_OVERLAP.format(rate=rate)}, since {how}. "
                "Use fewer attributes or wider bands"
            )
    return supported
