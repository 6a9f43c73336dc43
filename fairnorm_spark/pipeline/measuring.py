"""Find the thresholds of a case's methods on its pairs, and count their errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.base import ErrorPass
from fairnorm_spark.passes.error_counts import ErrorCounts, OperatingPoint
from fairnorm_spark.passes.measuring import Measurement, Measuring, count_errors, find_points, sample_pairs
from fairnorm_spark.passes.sampling import Sampled
from fairnorm_spark.passes.thresholds import Fixed, Fmr
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.reading.inputs import deployed_model
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.results.tables.rates import raw_thresholds
from fairnorm_spark.spark.reading import as_saved
from fairnorm_spark.stats.threshold import allowed_false_matches

Normalizers = Mapping[str, Normalizer]  # by method, the baseline first
# Chooses the passes that are to follow the counting, once the points and the sample are known.
Followers = Callable[[list[OperatingPoint], list[Sampled]], Sequence[ErrorPass[Any]]]


@dataclass(frozen=True, kw_only=True)
class KernelUnavailable(Notice):
    """A notice that the int8 kernel was asked for, but that some executors used another."""

    code = "kernel_unavailable"
    blocks_pass = False
    used: str

    def wording(self) -> str:
        return f"the int8 kernel was asked for, but some executors used {self.used}"


@dataclass(frozen=True, kw_only=True)
class MethodsNeedImpostors(Notice):
    """With one class of pairs, only thresholds that are given can be audited."""

    code = "methods_need_impostors"
    blocks_pass = False
    trials: str

    def wording(self) -> str:
        return f"with no {self.trials}, no threshold can be found for {examples(self.methods, 25)}"


def plan_points(
    job: CaseRun,
    compared: Comparisons,
    normalizers: Normalizers,
    like: ErrorCounts | None,
    *,
    impostors: bool,
) -> tuple[Normalizers, list[Fmr | Fixed]]:
    """Return the normalizers to measure, and their targets: given thresholds first, then target rates.

    With `like`, the error counts of another measurement, the targets are its thresholds instead. If there are
    no `impostors` and no target was asked for, only the methods whose threshold is given remain.
    """
    if like:
        return normalizers, _same_thresholds(like, list(normalizers))
    case, given = job.case, _given_thresholds(job, compared, list(normalizers))
    targets = case.targets
    if not impostors and given and not (case.config.fmr or case.protocol.fpir):
        if (
            lacking := tuple(name for name in normalizers if name not in given)
        ) and "fmr" in case.vocabulary.errors:
            job.notice(MethodsNeedImpostors(methods=lacking, trials=case.vocabulary.errors["fmr"].trials))
        normalizers, targets = {name: normalizers[name] for name in normalizers if name in given}, []
    by_number = {list(normalizers).index(name): threshold for name, threshold in given.items()}
    fixed: list[Fmr | Fixed] = [Fixed(by_number)] if given else []
    return normalizers, fixed + [Fmr(target) for target in targets]


def _given_thresholds(job: CaseRun, compared: Comparisons, methods: Sequence[str]) -> dict[str, float]:
    """Return the thresholds that are set in advance, by method: the baseline's and the deployed model's.

    The baseline's is the system's `threshold`, negated for a distance.
    """
    case, scores, given = job.case, compared.tables.scores, {}
    if (fixed := case.system.threshold) is not None:
        given[methods[0]] = 0.0 + case.sign * as_saved(fixed, scores.precision if scores else "float64")
    if DEPLOYED in methods and (model := deployed_model(job)) and model.thresholds:
        given[DEPLOYED] = model.thresholds[0].decision_threshold
    return given


def _same_thresholds(like: ErrorCounts, methods: Sequence[str]) -> list[Fmr | Fixed]:
    """Turn the thresholds of an earlier measurement, `like`, into `Fixed` targets, so that they are reused.

    There is one for each of the earlier targets, with the thresholds keyed by index in `methods`.
    """
    by_target: dict[float | None, dict[int, float]] = {}
    for point in like.points:
        if point.method in methods:
            by_target.setdefault(point.target_fmr, {})[methods.index(point.method)] = point.threshold
    return [Fixed(thresholds, target) for target, thresholds in by_target.items()]


def has_intervals(job: CaseRun, compared: Comparisons) -> bool:
    """Tell whether to compute confidence intervals: `intervals` is on, and the data allow them.

    Scores with no subject ids allow them only if the system states `independent_pairs`.
    """
    return job.config.intervals and (not compared.independent or job.case.system.independent_pairs)


def measure_pairs(
    job: CaseRun,
    compared: Comparisons,
    normalizers: Normalizers,
    *,
    like: ErrorCounts | None = None,
    intervals: bool = False,
    curves: bool = False,
    followers: Followers | None = None,
) -> Measurement:
    """Find each method's thresholds on the loaded pairs, and count each group's errors at them.

    With `like`, an earlier measurement's thresholds are used instead. `intervals` and `curves` also gather
    what confidence intervals and score curves need. `followers` chooses further passes to run with the
    counting.
    """
    case, config, protocol, source = job.case, job.config, job.case.protocol, compared.source
    assert source
    if protocol.min_subjects and compared.independent:
        raise InputError("min_subjects counts each group's people, but the scores have no subject ids.")
    normalizers, targets = plan_points(
        job, compared, normalizers, like, impostors=bool(source.sizes().impostors.any())
    )
    most_subjects = None
    if protocol.group_side != "both" and compared.subjects:
        most_subjects = {code: compared.subjects.get(code, 0) for code in range(len(compared.groups))}
    request = Measuring(
        source=source,
        normalizers=normalizers,
        groups=compared.groups,
        targets=targets,
        sample_size=config.sample_size,
        seed=config.seed,
        intervals=intervals,
        curves=curves,
        independent=compared.independent,
        by_subject=bool(protocol.min_subjects),
        most_subjects=most_subjects,
    )
    found = None
    if source.chunk_pairs().any() or source.sizes().failed_genuines.any():
        with job.journal.step("sampling"):
            samples = sample_pairs(job.cluster, request)
        with job.journal.step("finding thresholds"):
            found = find_points(job.cluster, request, samples)
    if not found:
        raise InputError(
            f"{case.label or 'The protocol'} has no impostor pairs, so no threshold can be found. To audit "
            "genuine pairs alone, give the `threshold` that is in use, and no target."
        )
    following = followers(found.points, samples) if followers else ()
    with job.journal.step("counting errors"):
        measured = count_errors(job.cluster, request, samples, found, following)
    note_kernels(job, found.kernels)
    errors = measured.errors.with_thresholds_of(like)
    if compared.pairs_read and case.system.score_cutoff is not None:
        reported = int(errors.counts.impostors.sum()) - compared.pairs_read.empty.get(False, 0)
        require_reported_thresholds(job, compared, errors, reported)
    return replace(measured, errors=errors)


def note_kernels(job: CaseRun, kernels: Mapping[str, int]) -> None:
    """Give notice if the int8 kernel was asked for, and another one ran."""
    for kernel in kernels:
        if job.config.kernel == "int8" and not kernel.startswith("int8"):
            job.notice(KernelUnavailable(used=kernel))


def require_reported_thresholds(
    job: CaseRun, compared: Comparisons, errors: ErrorCounts, reported: int
) -> None:
    """Raise `InputError` if a threshold is, or may be, beyond `score_cutoff`, where no scores are reported.

    `reported` is the number of impostor pairs, or of non-mated searches, that do have a score.
    """
    case, table = job.case, compared.tables.main
    assert table.unreported is not None
    impostors = int(errors.counts.impostors.sum())
    for point, false_matches in zip(errors.points, errors.counts.false_matches.sum(axis=1), strict=True):
        raw = case.sign * raw_thresholds(case, point, len(errors.groups))
        allowed = allowed_false_matches(impostors, point.target_fmr or 0) if impostors else 0
        # A stricter group may hold back reported scores, so a method must reach its target in full.
        falls_short = false_matches < allowed and (false_matches >= reported or point.method == DEPLOYED)
        if (raw <= case.sign * table.unreported).any() or (falls_short and not point.given):
            which = f"the target {point.target_fmr:g}" if point.target_fmr else point.method
            raise table.error(
                f"the threshold for {which} lies beyond score_cutoff, {case.system.score_cutoff:g}, where "
                "the matcher reports no scores. The highest rate that can be audited is "
                f"{reported / max(impostors, 1):.3g}."
            )
