"""What methods ask of a group's cohort, so that each shortfall is worded once."""

from typing import Literal

from fairnorm_spark.methods.base import UnfitError
from fairnorm_spark.methods.curves import MIN_SCALE
from fairnorm_spark.stats.moments import Moments

PairKind = Literal["impostor", "genuine"]


def require_pairs(count: int, kind: PairKind | None = None) -> None:
    if not count:
        raise UnfitError(f"has no {kind} pairs" if kind else "has no pairs")


def require_spread(spread: float, kind: PairKind | None = None) -> float:
    if spread < MIN_SCALE:
        raise UnfitError(f"has no variance in its {kind} scores" if kind else "has no variance")
    return spread


def require_std(moments: Moments, ddof: int, kind: PairKind | None = None) -> float:
    require_pairs(moments.count, kind)
    return require_spread(moments.std(ddof), kind)


def require_gap(impostor: Moments, genuine: Moments) -> float:
    """How far the genuine mean lies above the impostor mean."""
    require_pairs(impostor.count, "impostor")
    require_pairs(genuine.count, "genuine")
    require_std(impostor + genuine, ddof=0)
    gap = genuine.mean - impostor.mean
    if gap < MIN_SCALE:
        raise UnfitError("has genuine pairs that are on average no more alike than its impostor pairs")
    return gap
