"""What makes a summary figure misleading: groups too small to measure, and a WERM that is mostly noise."""

import math
from dataclasses import dataclass

import pandas as pd

from fairnorm_spark.stats.fairness import fairness
from fairnorm_spark.stats.inference.estimates import Row
from fairnorm_spark.stats.inference.gaps import CANNOT_TELL

FEW_SUBJECTS = 12  # from here up, simulation shows that a group's intervals cover at least 92%
_MIN_SUBJECTS = (FEW_SUBJECTS, 20, 30, 10, 5)  # the values that may be suggested, in order of choice
_INFLATED = 1.1  # WERM over what it is without the tiny groups
_WIDENED = 2  # the same, for the gap that could hide
_RATES = ["fmr", "fnmr"]


def werm_is_mostly_noise(overall: Row, tolerance: float) -> bool:
    """Tell whether sampling noise could explain most of the WERM in a row of `summary`.

    It could if the noise floor, the WERM that equal groups may reach by chance, is over `tolerance` and is at
    least the square root of the measured WERM.
    """
    floor = overall["werm_noise_floor"]
    return bool(floor > tolerance and floor**2 >= overall["werm"])


@dataclass(frozen=True, kw_only=True)
class TinyGroups:
    """Groups so small that they inflate WERM or prevent a finding, and a `min_subjects` to exclude them."""

    names: list[str]
    min_subjects: int
    werm_without: float  # NaN unless they inflate WERM
    prevent_conclusion: bool

    @property
    def inflate_werm(self) -> bool:
        return not math.isnan(self.werm_without)


def tiny_groups(overall: Row, judged: pd.DataFrame, *, alpha: float, tolerance: float) -> TinyGroups | None:
    """Find groups so small that they inflate WERM or keep the finding at `cannot tell`, or return None.

    The result also suggests a `min_subjects` that would set them aside. `overall` is a row of `summary`, and
    `judged` are its rows of `groups`, indexed by group.
    """
    sizes = judged["subjects"].dropna()
    if len(sizes) < 3:
        return None
    # Two groups must remain, well above the value. If it can be, so does each group with a clear gap.
    most = sizes.nlargest(2).iloc[1] / 2
    smallest_with_gap = judged.loc[judged[["fmr_gap", "fnmr_gap"]].eq(True).any(axis=1), "subjects"].min()
    values = sorted((value for value in _MIN_SUBJECTS if value <= most), key=lambda v: v > smallest_with_gap)
    for value in values:
        if not (names := list(sizes.index[sizes < value])):
            continue
        tiny, rest = judged.loc[names], judged.drop(names)
        without = fairness(
            rest["fmr"].to_numpy(float), rest["fnmr"].to_numpy(float), alpha, overall["epsilon"]
        ).werm
        # A group with enough people and errors that raises WERM may simply be served worse.
        is_noisy = tiny["subjects"].min() < FEW_SUBJECTS or tiny[_RATES].eq(0).any(axis=None)
        inflate = is_noisy and overall["werm"] > _INFLATED * without
        decisive = _widest(tiny) > tolerance >= _widest(rest)
        prevent = overall["finding"] == CANNOT_TELL and (decisive or _widest(tiny) > _WIDENED * _widest(rest))
        if inflate or prevent:
            werm_without = without if inflate else math.nan
            return TinyGroups(
                names=names, min_subjects=value, werm_without=werm_without, prevent_conclusion=prevent
            )
    return None


def _widest(groups: pd.DataFrame) -> float:
    """Return the highest upper bound of any of these groups' FMR or FNMR relative to all groups' rate.

    A missing bound counts as infinite, but a rate that none of the groups has is skipped.
    """
    highs = [f"{rate}_relative_high" for rate in _RATES if groups[rate].notna().any()]
    return float(groups[highs].fillna(math.inf).max().max())
