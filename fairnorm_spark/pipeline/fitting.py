"""Fit methods to the cohort. Each statistic is computed once, for all the methods that need it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairnorm_spark.config.cases import Case
from fairnorm_spark.engine.cohort import POOLED, pair_statistics
from fairnorm_spark.engine.profiles import Pooled
from fairnorm_spark.methods.base import Curve, GroupMethod, GroupScores, Profile, Role, SampleMethod
from fairnorm_spark.methods.fitting import fit_curves
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.normalizer import Baseline, GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.methods.registry import IDENTITY, METHODS
from fairnorm_spark.pipeline.comparisons import Comparisons
from fairnorm_spark.pipeline.references import ByGroup, CohortReferences, profile_embeddings, profile_scores


@dataclass(frozen=True)
class Fitted:
    normalizer: Normalizer
    model: Model | None  # None where it could not serve other samples than the test set's
    references: dict[Profile, ByGroup] = field(default_factory=dict)


def fit_methods(comparisons: Comparisons, names: Sequence[str]) -> dict[str, Fitted]:
    """Also gives the test set the profiles that the normalizers read."""
    case, options = comparisons.case, comparisons.case.fit_options
    methods = [METHODS[name] for name in names]
    needs = {method.needs(options) for method in methods if isinstance(method, GroupMethod)}
    profiles = list(dict.fromkeys(profile for name in names for profile in case.profiles_of(name)))
    divisors = {
        profile for method in methods if isinstance(method, SampleMethod) for profile in method.profiles
    }
    closed_form = comparisons.cohort.comparison == "all-against-all" and case.system.similarity != "euclidean"
    cohort = CohortReferences(comparisons, with_pairs=closed_form and "moments" in needs)
    _check_lengths(comparisons, bool(profiles or needs - {"nothing"}))

    references: dict[Profile, ByGroup] = {}
    pooled: Pooled = {}
    if profiles and case.of_embeddings:
        references = {profile: cohort.of(profile) for profile in profiles}
        if comparisons.test.population:
            pooled = profile_embeddings(comparisons, comparisons.test, references, divisors)
    elif profiles:
        pooled = profile_scores(comparisons, profiles, divisors)

    groups = comparisons.grouping.names
    statistics: dict[str, dict[str, GroupScores]] = {"nothing": {}}
    if "distributions" in needs or ("moments" in needs and not closed_form):
        source = comparisons.cohort.source()
        with comparisons.journal.stage("comparing the cohort's pairs"):
            scored = pair_statistics(comparisons.run.cluster, source)
        statistics["distributions"] = statistics["moments"] = {groups[code]: s for code, s in scored.items()}
    if "moments" in needs and closed_form:
        statistics["moments"] = {
            groups[code]: v.pairs for code, v in cohort.moments.items() if code != POOLED
        }
    for (profile, code), moments in pooled.items():
        if profile.kind == "group":
            statistics.setdefault(f"{profile.role}_profiles", {})[groups[code]] = GroupScores(
                impostor=moments
            )

    fitted = {}
    with comparisons.journal.stage("fitting"):
        for method in methods:
            if isinstance(method, SampleMethod):
                own = {profile: references[profile] for profile in method.profiles if references}
                fitted[method.name] = Fitted(
                    SampleNormalizer(method.profiles), _model(comparisons, method, {}, own), own
                )
            elif method.name == "baseline":
                fitted[method.name] = Fitted(baseline(case, len(groups)), None)
            else:
                fitted[method.name] = _fit_by_group(
                    comparisons, method, statistics.get(method.needs(options), {})
                )
    return fitted


def baseline(case: Case, groups: int) -> Normalizer:
    to_llr, method = None, METHODS["llr"]
    if case.score_type in ("llr", "probability") and isinstance(method, GroupMethod):
        to_llr = fit_curves(method, {}, [], case.fit_options, fall_back=False, warn=lambda _: None)[None]
    return Baseline([IDENTITY] * groups, case.sign, to_llr)


def _check_lengths(comparisons: Comparisons, uses_cohort: bool) -> None:
    test, cohort = comparisons.test, comparisons.cohort
    if uses_cohort and test.population.embeddings and cohort.population.embeddings:
        ours, theirs = test.blocks.length, cohort.blocks.length
        if ours != theirs:
            raise cohort.population.embeddings.error(
                f"embeddings have mixed lengths: {theirs} values here, and {ours} in the test set."
            )


def _fit_by_group(comparisons: Comparisons, method: GroupMethod, cohort: Mapping[str, GroupScores]) -> Fitted:
    case, fall_back = comparisons.case, comparisons.run.config.on_missing_cohort == "pooled"
    curves = fit_curves(
        method,
        cohort,
        comparisons.required,
        case.fit_options,
        fall_back=fall_back,
        warn=comparisons.journal.warn,
    )
    role: Role = next((profile.role for profile in case.profiles_of(method.name)), "gallery")
    normalizer = GroupNormalizer(
        [curves.get(name) or curves[None] for name in comparisons.required], role=role
    )
    return Fitted(
        normalizer, None if case.profiles_of(method.name) else _model(comparisons, method, curves, {})
    )


def _model(
    comparisons: Comparisons,
    method: GroupMethod | SampleMethod,
    curves: Mapping[str | None, Curve],
    references: Mapping[Profile, ByGroup],
) -> Model | None:
    if not (curves or references):
        return None
    case, config = comparisons.case, comparisons.run.config
    settings: dict[str, object] = {
        "ddof": config.ddof,
        "platt_l2": config.platt_l2,
        "prior_log_odds": config.prior_log_odds,
    }
    if method.uses_fit_fmr:
        settings |= {"fit_fmr": case.fit_options.fit_fmr, "seed": config.seed}
    embedded = [side for side in (comparisons.test, comparisons.cohort) if side.population.embeddings]
    prints = [
        entry["fingerprint"] for entry in comparisons.journal.inputs if entry["table"].startswith("cohort_")
    ]
    return Model(
        method=method.name,
        similarity=case.system.similarity if embedded else None,
        score_type=case.score_type,
        embedding_length=embedded[0].blocks.length if embedded else None,
        group_by=tuple(case.protocol.group_by),
        groups=tuple(comparisons.grouping.names),
        cohort_fingerprint="+".join(prints) or None,
        settings=settings,
        _curves=curves,
        _references=references,
    )
