"""What a method does to each group: who gains most, who pays most, and which gaps are new."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairnorm_spark.results.schema import COUNTS_OF


@dataclass(frozen=True, kw_only=True)
class RateChange:
    """How a method changes one group's FMR or FNMR: the rate before and after, and whether it shows a gap.

    A gap is a rate significantly above the other groups'. `is_clear_rise` marks a rise beyond the noise.
    """

    group: str
    rate: str  # `fmr` or `fnmr`
    before: float
    after: float
    size: float  # the change over the groups' mean rate, so that FMRs and FNMRs can be ranked together
    is_clear_rise: bool
    had_gap: bool
    has_gap: bool
    versus_rest: float  # with the method


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What a method does to the groups' rates: its largest gain and cost, and the new and remaining gaps."""

    gain: RateChange | None  # the largest fall, of a rate that had a gap if any such falls
    cost: RateChange | None  # the largest rise, of those that are clear if any is
    new_gaps: list[RateChange]
    remaining_gaps: list[RateChange]


def effect_of(before: pd.DataFrame, after: pd.DataFrame, rates: Sequence[str]) -> Effect:
    """Find a method's largest gain and cost to any group's rate, and the gaps that it opens or leaves.

    `before` and `after` are the rows of `groups` without it and with it, at one point, indexed by group.
    """
    changes = []
    for rate in rates:
        errors, trials = (before[column].sum() for column in COUNTS_OF[rate])
        overall = before[rate].mean() if errors else 1 / max(trials, 1)
        for group in before.index[before[rate].notna()]:
            old, new = before.loc[group], after.loc[group]
            change = RateChange(
                group=group,
                rate=rate,
                before=old[rate],
                after=new[rate],
                size=(new[rate] - old[rate]) / overall,
                is_clear_rise=_is_true(new[f"{rate}_rises"]),
                had_gap=_is_true(old[f"{rate}_gap"]),
                has_gap=_is_true(new[f"{rate}_gap"]),
                versus_rest=new[f"{rate}_versus_rest"],
            )
            changes.append(change)
    falls, rises = [c for c in changes if c.size < 0], [c for c in changes if c.size > 0]
    gaps = sorted((change for change in changes if change.has_gap), key=lambda change: -change.versus_rest)
    return Effect(
        gain=max(falls, key=lambda change: (change.had_gap, -change.size), default=None),
        cost=max(rises, key=lambda change: (change.is_clear_rise, change.size), default=None),
        new_gaps=[change for change in gaps if not change.had_gap],
        remaining_gaps=[change for change in gaps if change.had_gap],
    )


def _is_true(flag: object) -> bool:
    return bool(pd.notna(flag) and flag)
