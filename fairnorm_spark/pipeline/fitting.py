"""Fit methods to the cohort. Each statistic is computed once, for all the methods that need it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.base import Curve, GroupMethod, GroupScores, Profile, Role, SampleMethod
from fairnorm_spark.methods.fitting import fit_curves
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.normalizer import Baseline, GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.methods.registry import IDENTITY, METHODS
from fairnorm_spark.passes.cohort import POOLED, DistributionPass, GroupVectors, MomentPass, has_closed_form
from fairnorm_spark.passes.profiles import Pooled
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset, load
from fairnorm_spark.pipeline.references import ByGroup, cohort_references, profile_embeddings, profile_scores
from fairnorm_spark.pipeline.run import CaseRun

FEW_COHORT_SUBJECTS = 30


@dataclass(frozen=True)
class Fitted:
    normalizer: Normalizer
    model: Model | None  # None where it could not serve other samples than the test set's
    references: dict[Profile, ByGroup] = field(default_factory=dict)


def _needs(case: Case, names: Sequence[str]) -> tuple[set[str], list[Profile]]:
    """List what the per-group methods need of the cohort, and the profiles that any method needs."""
    methods = [METHODS[name] for name in names]
    needs: set[str] = {m.needs(case.fit_options) for m in methods if isinstance(m, GroupMethod)}
    return needs, list(dict.fromkeys(profile for name in names for profile in case.profiles_of(name)))


def load_for(job: CaseRun, checked: Dataset, names: Sequence[str], cohort_pairs: bool = False) -> Dataset:
    """Load the test set, and as much of the cohort as these methods use, or with `cohort_pairs` all of it."""
    needs, profiles = _needs(job.case, names)
    cohort_pairs |= bool(needs & {"moments", "distributions"}) or any(p.kind == "cluster" for p in profiles)
    test = load(job, checked.test)
    cohort = load(job, checked.cohort, pairs=cohort_pairs) if cohort_pairs or profiles else checked.cohort
    ours, theirs, table = test.blocks, cohort.blocks, cohort.tables.embeddings
    if ours and theirs and table and ours.length != theirs.length:
        lengths = f"{theirs.length} values here, and {ours.length} in the test set"
        raise table.error(f"embeddings have mixed lengths: {lengths}.")
    return replace(checked, test=test, cohort=cohort)


def fit_methods(job: CaseRun, dataset: Dataset, names: Sequence[str]) -> tuple[Dataset, dict[str, Fitted]]:
    """Return the dataset with the profiles that the test samples need, and the fitted methods."""
    case, cohort, groups = job.case, dataset.cohort, dataset.cohort.groups
    methods, (needs, profiles) = [METHODS[name] for name in names], _needs(case, names)
    if profiles or needs - {"nothing"}:
        _check_cohort_sizes(job, dataset)
    divisors = [p for p in profiles if any(isinstance(m, SampleMethod) and p in m.profiles for m in methods)]

    # The cohort's mean and scatter stand in for a sample's scores against it, and for its own pairs.
    moments: dict[int, GroupVectors] | None = None
    closed_form = bool(cohort.blocks and has_closed_form(cohort.blocks))
    closed_pairs = closed_form and cohort.kind == "all-against-all" and "moments" in needs
    closed_profiles = closed_form and any(profile.kind in ("cohort", "group") for profile in profiles)
    if cohort.blocks and (closed_pairs or closed_profiles):
        with job.journal.stage("summarizing the cohort"):
            summing = MomentPass(cohort.blocks, closed_pairs, job.cluster.folder("moments"))
            moments = job.cluster.run_by_key(summing, cohort.blocks)

    references: dict[Profile, ByGroup] = {}
    test, pooled = dataset.test, Pooled()
    if profiles and case.of_embeddings:
        references = cohort_references(job, dataset, profiles, moments)
        if test.tables:
            test, pooled = profile_embeddings(job, test, references, divisors)
    elif profiles:
        test, pooled = profile_scores(job, dataset, profiles, divisors)

    statistics: dict[str, dict[str, GroupScores]] = {}  # by what a method needs, and by group
    if "distributions" in needs or ("moments" in needs and not closed_pairs):
        statistics["distributions"] = statistics["moments"] = _distributions(job, cohort)
    if moments and closed_pairs:
        statistics["moments"] = {groups[code]: own.pairs for code, own in moments.items() if code != POOLED}
    for (profile, code), own in pooled.items():
        if profile.kind == "group":
            statistics.setdefault(f"{profile.role}_profiles", {})[groups[code]] = GroupScores(impostor=own)

    fitted = {}
    with job.journal.stage("fitting"):
        for method in methods:
            if isinstance(method, SampleMethod):
                kept = {profile: references[profile] for profile in method.profiles if references}
                model = _model(job, dataset, method, {}, kept)
                fitted[method.name] = Fitted(SampleNormalizer(method.profiles), model, kept)
            elif method.name == "baseline":
                fitted[method.name] = Fitted(baseline(case, len(groups)), None)
            else:
                by_group = statistics.get(method.needs(case.fit_options), {})
                fitted[method.name] = _fit_by_group(job, dataset, method, by_group)
    return replace(dataset, test=test), fitted


def _check_cohort_sizes(job: CaseRun, dataset: Dataset) -> None:
    if dataset.cohort.subjects is None and job.config.min_cohort_subjects:
        raise InputError(
            "min_cohort_subjects counts the cohort's people, but its scores have no subject ids."
        )
    job.journal.small_cohorts = dataset.small_cohorts(FEW_COHORT_SUBJECTS)
    for text in _cohort_warnings(dataset):
        job.journal.warn(text)


def _cohort_warnings(dataset: Dataset) -> tuple[str, ...]:
    small = ", ".join(
        f"{name!r} ({count})" for name, count in dataset.small_cohorts(FEW_COHORT_SUBJECTS).items()
    )
    text = (
        f"the cohort has fewer than {FEW_COHORT_SUBJECTS} people in {small}, so what is fitted to them "
        "may not hold for others. Add people, or set min_cohort_subjects with `on_missing_cohort: pooled`"
    )
    return (text,) if small else ()


def _distributions(job: CaseRun, cohort: Comparisons) -> dict[str, GroupScores]:
    assert cohort.source
    with job.journal.stage("comparing the cohort's pairs"):
        binning = DistributionPass(cohort.source, job.config.max_cohort_pairs)
        found = job.cluster.run_by_key(binning, cohort.source)
    used = sum(own.impostors.count for own in found.values())
    pairs = sum(own.impostor.count for own in found.values())
    job.journal.cohort_impostors = {"used": used, "of": pairs}
    if used < pairs:
        job.journal.warn(
            f"the cohort's score distributions rest on {used:,} of its {pairs:,} impostor pairs, spread "
            "evenly over its samples, and on all its genuine pairs. Raise max_cohort_pairs to use more"
        )
    return {cohort.groups[code]: own for code, own in found.items()}


def baseline(case: Case, groups: int) -> Normalizer:
    to_llr, method = None, METHODS["llr"]
    if case.score_type in ("llr", "probability") and isinstance(method, GroupMethod):
        to_llr = fit_curves(method, {}, [], case.fit_options, fall_back=False, warn=lambda _: None)[None]
    return Baseline([IDENTITY] * groups, case.sign, to_llr)


def _fit_by_group(
    job: CaseRun, dataset: Dataset, method: GroupMethod, cohort: Mapping[str, GroupScores]
) -> Fitted:
    case, fall_back = job.case, job.config.on_missing_cohort == "pooled"
    # A method on profiles has had its small groups settled with their references.
    too_small = {} if case.profiles_of(method.name) else dataset.small_cohorts(job.config.min_cohort_subjects)
    curves = fit_curves(
        method,
        cohort,
        dataset.required,
        case.fit_options,
        fall_back=fall_back,
        warn=job.journal.warn,
        too_small=too_small,
    )
    role: Role = next((profile.role for profile in case.profiles_of(method.name)), "gallery")
    normalizer = GroupNormalizer([curves.get(name) or curves[None] for name in dataset.required], role=role)
    model = None if case.profiles_of(method.name) else _model(job, dataset, method, curves, {})
    return Fitted(normalizer, model)


def _model(
    job: CaseRun,
    dataset: Dataset,
    method: GroupMethod | SampleMethod,
    curves: Mapping[str | None, Curve],
    references: Mapping[Profile, ByGroup],
) -> Model | None:
    if not (curves or references):
        return None
    case, config = job.case, job.config
    settings = {name: getattr(config, name) for name in ("ddof", "platt_l2", "prior_log_odds")}
    if method.uses_fit_fmr:
        settings |= {"fit_fmr": case.fit_options.fit_fmr, "seed": config.seed}
    embedded = dataset.test.blocks or dataset.cohort.blocks
    prints = [entry["fingerprint"] for entry in job.journal.inputs if entry["table"].startswith("cohort_")]
    return Model(
        method=method.name,
        similarity=case.system.similarity if embedded else None,
        score_type=case.score_type,
        embedding_length=embedded.length if embedded else None,
        group_by=tuple(case.protocol.group_by),
        groups=tuple(dataset.cohort.groups),
        cohort_fingerprint="+".join(prints) or None,
        settings=settings,
        _curves=curves,
        _references=references,
        bands={name: edges for name, edges in case.protocol.bands.items() if name in case.protocol.group_by},
        group_side=case.protocol.group_side,
        warnings=_cohort_warnings(dataset) if dataset.cohort.blocks or dataset.cohort.source else (),
    )
