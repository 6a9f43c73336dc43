"""Measure a case's normalizers at its targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import InputError
from fairnorm_spark.passes.measuring import Measurement, Measuring, measure
from fairnorm_spark.passes.thresholds import Fixed, Fmr
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.explaining import explaining_passes
from fairnorm_spark.pipeline.fitting import Fitted
from fairnorm_spark.pipeline.inputs import deployed_model
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.reading import as_saved


@dataclass(frozen=True)
class Audited:
    """A case whose thresholds are found, as the steps that follow need it."""

    job: CaseRun
    test: Comparisons
    fitted: Mapping[str, Fitted]
    measured: Measurement


def own_targets(job: CaseRun, compared: Comparisons, methods: Sequence[str]) -> list[Fmr | Fixed]:
    """List a case's operating points: the thresholds of its system and its model, then its target FMRs."""
    case, scores, given = job.case, compared.tables.scores, {}
    if (fixed := case.system.threshold) is not None:
        given[0] = 0.0 + case.sign * as_saved(fixed, scores.precision if scores else "float64")
    if DEPLOYED in methods and (model := deployed_model(job)) and model.thresholds:
        given[methods.index(DEPLOYED)] = model.thresholds[0].decision_threshold
    return [*([Fixed(given)] if given else []), *map(Fmr, case.targets)]


def same_thresholds(measured: Measurement, methods: Sequence[str]) -> list[Fmr | Fixed]:
    """Return the thresholds of another measurement as operating points, for these of its methods."""
    found: dict[float | None, dict[int, float]] = {}
    for point in measured.points:
        if point.method in methods:
            found.setdefault(point.target_fmr, {})[methods.index(point.method)] = point.threshold
    return [Fixed(thresholds, rate) for rate, thresholds in found.items()]


def measure_methods(
    job: CaseRun,
    compared: Comparisons,
    fitted: Mapping[str, Fitted],
    *,
    like: Measurement | None = None,
    intervals: bool = False,
    curves: bool = False,
    explain: bool = False,
) -> Measurement:
    """Find thresholds, or take those of the measurement `like`, and count errors. The baseline is first."""
    case, config, protocol = job.case, job.config, job.case.protocol
    if protocol.min_subjects and compared.independent:
        raise InputError("min_subjects counts each group's people, but the scores have no subject ids.")
    one_side = {code: (compared.subjects or {}).get(code, 0) for code in range(len(compared.groups))}
    request = Measuring(
        compared.groups,
        same_thresholds(like, list(fitted)) if like else own_targets(job, compared, list(fitted)),
        config.sample_size,
        config.seed,
        intervals,
        curves,
        compared.independent,
        by_subject=bool(protocol.min_subjects),
        most_subjects=one_side if protocol.group_side != "both" and compared.subjects else None,
    )
    if explain:
        request = replace(request, followers=partial(explaining_passes, job, compared))
    normalizers = {name: method.normalizer for name, method in fitted.items()}
    assert compared.source
    if not (measured := measure(job.cluster, compared.source, normalizers, request, job.journal.stage)):
        raise InputError(
            f"{case.label or 'The protocol'} has no impostor pairs, so no threshold can be found."
        )
    warn_of_kernels(job, measured)
    return as_found_on(measured, like)


def warn_of_kernels(job: CaseRun, measured: Measurement) -> None:
    for kernel in measured.kernels:
        if job.config.kernel == "int8" and not kernel.startswith("int8"):
            job.journal.warn(f"the int8 kernel was asked for, but some executors used {kernel}")


def as_found_on(measured: Measurement, like: Measurement | None) -> Measurement:
    """Record that the thresholds are those of the measurement `like`, if there is one."""
    if not like:
        return measured
    # A method that only follows a fixed threshold's FMR has no fixed threshold here either.
    fixed = {point.method for point in like.points if point.fixed}
    points = [replace(p, given=p.target_fmr is not None or p.method in fixed) for p in measured.points]
    return replace(measured, points=points, found_on=like.found_on or like)
