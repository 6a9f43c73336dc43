"""Measure a case's normalizers at its targets."""

from collections.abc import Mapping

from fairnorm_spark.errors import InputError
from fairnorm_spark.passes.measuring import Measurement, Measuring, measure
from fairnorm_spark.passes.thresholds import Fixed, Fmr, Target
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.fitting import Fitted
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.reading import as_saved


def measure_methods(
    job: CaseRun,
    compared: Comparisons,
    fitted: Mapping[str, Fitted],
    *,
    intervals: bool = False,
    curves: bool = False,
) -> Measurement:
    """Find thresholds and count errors. With a fixed threshold, the first method is the baseline."""
    case, config, scores = job.case, job.config, compared.tables.scores
    targets: list[Target] = [Fmr(rate) for rate in config.targets(case.system)]
    if (fixed := case.system.threshold) is not None:
        targets.insert(0, Fixed(0.0 + case.sign * as_saved(fixed, scores.precision if scores else "float64")))
    request = Measuring(
        compared.groups, targets, config.sample_size, config.seed, intervals, curves, compared.independent
    )
    normalizers = {name: method.normalizer for name, method in fitted.items()}
    assert compared.source
    if not (measured := measure(job.cluster, compared.source, normalizers, request, job.journal.stage)):
        raise InputError(
            f"{case.label or 'The protocol'} has no impostor pairs, so no threshold can be found."
        )
    for kernel in measured.kernels:
        if config.kernel == "int8" and not kernel.startswith("int8"):
            job.journal.warn(f"the int8 kernel was asked for, but some executors used {kernel}")
    return measured
