"""Fit methods to the cohort. Each statistic is computed once, for all the methods that need it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.base import Curve, GroupMethod, GroupScores, Profile, Role, SampleMethod
from fairnorm_spark.methods.fitting import fit_curves
from fairnorm_spark.methods.model import MERGED_BY, Model
from fairnorm_spark.methods.normalizer import Baseline, GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.methods.registry import IDENTITY, METHODS
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.cohort import POOLED, DistributionPass, GroupVectors, MomentPass, has_closed_form
from fairnorm_spark.passes.profiles import Pooled
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset
from fairnorm_spark.pipeline.loading import load
from fairnorm_spark.pipeline.references import ByGroup, cohort_references, profile_embeddings, profile_scores
from fairnorm_spark.pipeline.run import CaseRun

FEW_COHORT_SUBJECTS = 30


Statistics = dict[str, dict[str, GroupScores]]  # by what a method needs, and by group


@dataclass(frozen=True, kw_only=True)
class SmallCohort(Notice):
    """Some groups have few people in the cohort. The test set shows what that costs."""

    code = "small_cohort"
    blocks_pass = False
    people: tuple[int, ...]  # in each of `groups`

    def wording(self) -> str:
        small = ", ".join(f"{name!r} ({count})" for name, count in zip(self.groups, self.people, strict=True))
        return (
            f"the cohort has fewer than {FEW_COHORT_SUBJECTS} people in {small}, so what is fitted to them "
            "may not hold for others. Add people, or set min_cohort_subjects with `on_missing_cohort: pooled`"
        )


@dataclass(frozen=True, kw_only=True)
class CohortSampled(Notice):
    """The methods were fitted on a sample of the cohort's impostor pairs."""

    code = "cohort_sampled"
    blocks_pass = False
    used: int
    pairs: int

    def wording(self) -> str:
        return (
            f"the cohort's score distributions rest on {self.used:,} of its {self.pairs:,} impostor pairs, "
            "spread evenly over its samples, and on all its genuine pairs. Raise max_cohort_pairs to use more"
        )


@dataclass(frozen=True)
class Fitted:
    """One fitted method: its normalizer for the test set, and its model for saving, if it has one.

    A per-sample method also has `references`: the cohort data that each sample is compared with.
    """

    normalizer: Normalizer
    model: Model | None  # None where it could not serve other samples than the test set's
    references: dict[Profile, ByGroup] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A case's fitted methods, and its dataset with any centres and scales that they need per sample."""

    dataset: Dataset
    methods: dict[str, Fitted]
    cohort_impostors: dict[str, int] | None = None  # how many pairs were `used`, `of` how many
    small_cohorts: dict[str, int] = field(default_factory=dict)

    @property
    def normalizers(self) -> dict[str, Normalizer]:
        return {name: method.normalizer for name, method in self.methods.items()}


def _needs(case: Case, names: Sequence[str]) -> tuple[set[str], list[Profile]]:
    """Return the kinds of cohort statistics that the per-group methods need, and all the methods' profiles.

    A profile is a recipe for the centre and scale by which one sample's scores are normalized.
    """
    methods = [METHODS[name] for name in names]
    needs: set[str] = {m.needs(case.fit_options) for m in methods if isinstance(m, GroupMethod)}
    return needs, list(dict.fromkeys(profile for name in names for profile in case.profiles_of(name)))


def load_for(job: CaseRun, checked: Dataset, names: Sequence[str], *, cohort_pairs: bool = False) -> Dataset:
    """Load the test set into scratch, and as much of the cohort as the methods in `names` need.

    That may be nothing, the embeddings, or the pairs too. `cohort_pairs` loads the pairs in any case.
    """
    needs, profiles = _needs(job.case, names)
    cohort_pairs |= bool(needs & {"moments", "distributions"}) or any(p.kind == "cluster" for p in profiles)
    test = load(job, checked.test)
    cohort = load(job, checked.cohort, pairs=cohort_pairs) if cohort_pairs or profiles else checked.cohort
    ours, theirs, table = test.blocks, cohort.blocks, cohort.tables.embeddings
    if ours and theirs and table and ours.length != theirs.length:
        lengths = f"{theirs.length} values here, and {ours.length} in the test set"
        raise table.error(f"embeddings have mixed lengths: {lengths}.")
    return replace(checked, test=test, cohort=cohort)


def fit_methods(job: CaseRun, dataset: Dataset, names: Sequence[str]) -> Fit:
    """Fit the named methods on a loaded cohort, and return each one's normalizer and any model.

    In the returned dataset, the test samples have the centres and scales that per-sample methods need.
    """
    case, cohort, groups = job.case, dataset.cohort, dataset.cohort.groups
    methods, (needs, profiles) = [METHODS[name] for name in names], _needs(case, names)
    small_cohorts = _check_cohort_sizes(job, dataset) if profiles or needs - {"nothing"} else {}

    # The cohort's mean and scatter stand in for a sample's scores against it, and for its own pairs.
    moments: dict[int, GroupVectors] | None = None
    closed_form = bool(cohort.blocks and has_closed_form(cohort.blocks))
    closed_pairs = closed_form and cohort.kind == "all-against-all" and "moments" in needs
    closed_profiles = closed_form and any(profile.kind in ("cohort", "group") for profile in profiles)
    if cohort.blocks and (closed_pairs or closed_profiles):
        with job.journal.step("summarizing the cohort"):
            summing = MomentPass(cohort.blocks, closed_pairs, job.cluster.folder("moments"))
            moments = job.cluster.run_by_key(summing, cohort.blocks)

    references: dict[Profile, ByGroup] = {}
    test, pooled = dataset.test, Pooled()
    divisors = [p for p in profiles if any(isinstance(m, SampleMethod) and p in m.profiles for m in methods)]
    if profiles and case.of_embeddings:
        references = cohort_references(job, dataset, profiles, moments)
        if test.tables:
            test, pooled = profile_embeddings(job, test, references, divisors)
    elif profiles:
        test, pooled = profile_scores(job, dataset, profiles, divisors)

    statistics, cohort_impostors = Statistics(), None
    if "distributions" in needs or ("moments" in needs and not closed_pairs):
        distributions, cohort_impostors = _distributions(job, cohort)
        statistics["distributions"] = statistics["moments"] = distributions
    if moments and closed_pairs:
        statistics["moments"] = {
            groups[code]: vectors.pairs for code, vectors in moments.items() if code != POOLED
        }
    for (profile, code), scores in pooled.items():
        if profile.kind == "group":
            statistics.setdefault(f"{profile.role}_profiles", {})[groups[code]] = GroupScores(impostor=scores)

    with job.journal.step("fitting"):
        fitted = {method.name: _fit(job, dataset, method, statistics, references) for method in methods}
    return Fit(
        dataset=replace(dataset, test=test),
        methods=fitted,
        cohort_impostors=cohort_impostors,
        small_cohorts=small_cohorts,
    )


def _fit(
    job: CaseRun,
    dataset: Dataset,
    method: GroupMethod | SampleMethod,
    statistics: Statistics,
    references: Mapping[Profile, ByGroup],
) -> Fitted:
    """Fit one method from the cohort's `statistics` and `references`, which all the methods share."""
    if isinstance(method, SampleMethod):
        kept = {profile: references[profile] for profile in method.profiles if references}
        return Fitted(SampleNormalizer(method.profiles), _model(job, dataset, method, {}, kept), kept)
    if method.name == BASELINE:
        return Fitted(baseline(job.case, len(dataset.cohort.groups)), model=None)
    return _fit_by_group(job, dataset, method, statistics.get(method.needs(job.case.fit_options), {}))


def _check_cohort_sizes(job: CaseRun, dataset: Dataset) -> dict[str, int]:
    """Give notice of groups with under `FEW_COHORT_SUBJECTS` cohort people, and return each one's people.

    Raise `InputError` if `min_cohort_subjects` is set, but the cohort has no subject ids to count.
    """
    if dataset.cohort.subjects is None and job.config.min_cohort_subjects:
        raise InputError(
            "min_cohort_subjects counts the cohort's people, but its scores have no subject ids."
        )
    for notice in _cohort_notices(dataset):
        job.notice(notice)
    return dataset.small_cohorts(FEW_COHORT_SUBJECTS)


def _cohort_notices(dataset: Dataset) -> list[Notice]:
    small = dataset.small_cohorts(FEW_COHORT_SUBJECTS)
    return [SmallCohort(groups=tuple(small), people=tuple(small.values()))] if small else []


def _distributions(job: CaseRun, cohort: Comparisons) -> tuple[dict[str, GroupScores], dict[str, int]]:
    """Compute each cohort group's distributions of impostor and genuine scores.

    Return them by group name, and a dict that says how many impostor pairs were `used`, `of` how many. If
    `max_cohort_pairs` left some out, give a notice.
    """
    assert cohort.source
    with job.journal.step("comparing the cohort's pairs"):
        binning = DistributionPass(cohort.source, job.config.max_cohort_pairs)
        found = job.cluster.run_by_key(binning, cohort.source)
    used = sum(scores.impostors.count for scores in found.values())
    pairs = sum(scores.impostor.count for scores in found.values())
    if used < pairs:
        job.notice(CohortSampled(used=int(used), pairs=int(pairs)))
    return {cohort.groups[code]: scores for code, scores in found.items()}, {"used": used, "of": pairs}


def baseline(case: Case, groups: int) -> Normalizer:
    """Return the baseline's normalizer, which leaves every group's scores raw.

    If the scores are LLRs or probabilities, it can also give them as log-likelihood ratios.
    """
    to_llr, method = None, METHODS["llr"]
    if case.score_type in ("llr", "probability") and isinstance(method, GroupMethod):
        to_llr = fit_curves(method, {}, [], case.fit_options, fall_back=False, notify=lambda _: None)[None]
    return Baseline([IDENTITY] * groups, case.sign, to_llr)


def _fit_by_group(
    job: CaseRun, dataset: Dataset, method: GroupMethod, cohort: Mapping[str, GroupScores]
) -> Fitted:
    """Fit a per-group method's curve to each group's cohort scores, and make its normalizer and any model."""
    case, fall_back = job.case, job.config.on_missing_cohort == "pooled"
    # A method on profiles has had its small groups settled with their references.
    too_small = {} if case.profiles_of(method.name) else dataset.small_cohorts(job.config.min_cohort_subjects)
    curves = fit_curves(
        method,
        cohort,
        dataset.required,
        case.fit_options,
        fall_back=fall_back,
        notify=job.notice,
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
    """Package a method's fitted curves or cohort data, and their settings, as a `Model` that can be saved.

    Return None if there are neither `curves` nor `references`.
    """
    if not (curves or references):
        return None
    case, config = job.case, job.config
    settings = {name: getattr(config, name) for name in ("ddof", "platt_l2", "prior_log_odds")}
    if method.uses_fit_fmr:
        settings |= {"fit_fmr": case.fit_options.fit_fmr, "seed": config.seed}
    settings |= {key: column for key in MERGED_BY if (column := getattr(case.system, key))}
    embedded = dataset.test.blocks or dataset.cohort.blocks
    cohort = dataset.cohort
    prints = [str(read.fingerprint) for read in (cohort.samples_read, cohort.pairs_read) if read]
    return Model(
        method=method.name,
        similarity=case.system.similarity if embedded else None,
        score_type=case.score_type,
        embedding_length=embedded.length if embedded else None,
        group_by=tuple(case.protocol.group_by),
        groups=tuple(dataset.cohort.groups),
        cohort_fingerprint="+".join(prints) or None,
        settings=settings,
        curves=curves,
        references=references,
        bands={name: edges for name, edges in case.protocol.bands.items() if name in case.protocol.group_by},
        group_side=case.protocol.group_side,
        warnings=tuple(notice.wording() for notice in _cohort_notices(dataset) if prints),
    )
