"""The registry of normalization methods by name, and of curve classes by their name in a model file."""

from collections.abc import Callable
from typing import Literal

from fairnorm_spark.methods import calibration, csls, linear, nonlinear, tail
from fairnorm_spark.methods.balanced import balance, fit_no_offset
from fairnorm_spark.methods.base import Curve, FitOptions, GroupMethod, Method, Need, Profile, SampleMethod
from fairnorm_spark.methods.calibration import conversion_needs
from fairnorm_spark.methods.curves import IDENTITY, Identity, Linear, Polyline

__all__ = ["BEST", "BEST_FOR_SEARCH", "BEST_METHODS", "CURVES", "IDENTITY", "METHODS", "PAPER_METHODS"]


def _always(need: Need) -> Callable[[FitOptions], Need]:
    """Make a `GroupMethod.needs` function that gives the same answer whatever the options."""
    return lambda options: need


def _both_sides(kind: Literal["cohort", "top", "cluster"]) -> tuple[Profile, Profile]:
    return Profile(kind, "gallery"), Profile(kind, "probe")


_MOMENTS, _DISTRIBUTIONS = _always("moments"), _always("distributions")
_GALLERIES, _PROBES = _always("gallery_profiles"), _always("probe_profiles")

# Each entry gives a name and a description. A `GroupMethod` then has what it needs of the cohort and its
# fitting function, and a `SampleMethod` has its profiles.
_ALL: tuple[Method, ...] = (
    GroupMethod("baseline", "the raw score", _always("nothing"), lambda scores, context: IDENTITY),
    SampleMethod("M1", "Z-norm of each gallery sample, on the whole cohort", (Profile("cohort", "gallery"),)),
    SampleMethod("M1.1", "Z-norm of each gallery sample, on its group", (Profile("group", "gallery"),)),
    GroupMethod("M1.2", "Z-norm of each group's gallery samples together", _GALLERIES, linear.fit_impostor_z),
    SampleMethod("M2", "T-norm of each probe, on the whole cohort", (Profile("cohort", "probe"),)),
    SampleMethod("M2.1", "T-norm of each probe, on its group", (Profile("group", "probe"),)),
    GroupMethod("M2.2", "T-norm of each group's probes together", _PROBES, linear.fit_impostor_z),
    GroupMethod("M3", "Z-norm on each group's impostor scores", _MOMENTS, linear.fit_impostor_z),
    GroupMethod("M4", "Platt scaling for each group", _DISTRIBUTIONS, calibration.fit_platt),
    GroupMethod("M5", "FNMR − FMR of each group, from two normals", _MOMENTS, nonlinear.fit_two_gaussians),
    SampleMethod("FSN", "thresholds by cluster of embeddings", _both_sides("cluster"), uses_fit_fmr=True),
    SampleMethod("snorm", "the mean of M1 and M2", _both_sides("cohort")),
    SampleMethod("asnorm", "snorm on each sample's highest cohort scores", _both_sides("top")),
    csls.CSLS,
    csls.FAIR_CSLS,
    GroupMethod("tail", "−log₁₀ of each group's cohort FMR", _DISTRIBUTIONS, tail.fit_tail),
    GroupMethod(
        "balanced",
        "offsets for the lowest WERM",
        _DISTRIBUTIONS,
        fit_no_offset,
        refine=balance,
        uses_fit_fmr=True,
    ),
    GroupMethod("probability", "the chance of a genuine pair", conversion_needs, calibration.fit_probability),
    GroupMethod("llr", "the natural log-likelihood ratio", conversion_needs, calibration.fit_llr),
    GroupMethod("frr-far", "FNMR − FMR of each group, as counted", _DISTRIBUTIONS, nonlinear.fit_frr_far),
    GroupMethod(
        "double-sigmoid", "a sigmoid over the classes' overlap", _DISTRIBUTIONS, nonlinear.fit_double_sigmoid
    ),
    GroupMethod(
        "tanh-estimator", "a robust genuine z-score, squashed", _DISTRIBUTIONS, nonlinear.fit_tanh_estimator
    ),
    GroupMethod("decimal", "division by a power of ten", _DISTRIBUTIONS, linear.fit_decimal),
    GroupMethod("minmax", "each group's range taken to [0, 1]", _DISTRIBUTIONS, linear.fit_minmax),
    GroupMethod("z-all", "Z-norm on all of each group's scores", _MOMENTS, linear.fit_unconditioned_z),
    GroupMethod("fnorm", "each group's impostor mean to 0 and genuine mean to 1", _MOMENTS, linear.fit_fnorm),
)

METHODS: dict[str, Method] = {method.name: method for method in _ALL}

PAPER_METHODS = ("M1", "M1.1", "M1.2", "M2", "M2.1", "M2.2", "M3", "M4", "M5")
BEST = "best"  # stands for those of these that the tables allow; docs/methods.md has the evidence
BEST_METHODS = ("fair-csls", "FSN", "tail", "M4")
BEST_FOR_SEARCH = ("asnorm", "csls", "M2.1", "tail")  # and docs/search.md for these

_CURVES: tuple[type[Curve], ...] = (
    Identity,
    Linear,
    Polyline,
    nonlinear.TwoGaussians,
    calibration.LinearLlr,
    calibration.Logistic,
    calibration.Probability,
    calibration.ProbabilityToLlr,
    calibration.TanhToProbability,
    calibration.TanhToLlr,
    nonlinear.DoubleSigmoid,
    nonlinear.TanhEstimator,
)

CURVES: dict[str, type[Curve]] = {curve.kind: curve for curve in _CURVES}
