"""Give the test samples the profiles that the methods need, from the cohort."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairnorm_spark.engine import score_profiles
from fairnorm_spark.engine.cluster import load, save
from fairnorm_spark.engine.clusters import fit_clusters
from fairnorm_spark.engine.cohort import POOLED, GroupVectors, vector_statistics
from fairnorm_spark.engine.given_scores import oriented
from fairnorm_spark.engine.profiles import CohortVectors, Pooled, add_profiles
from fairnorm_spark.engine.score_profiles import OTHER
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.methods.base import Profile, Role
from fairnorm_spark.methods.references import Reference, SampleReference
from fairnorm_spark.pipeline.comparisons import FAILURE, Compared, Comparisons
from fairnorm_spark.stats.moments import Moments
from fairnorm_spark.storage.files import Location


@dataclass(frozen=True)
class Saved:
    """A reference in scratch."""

    file: Location

    def __call__(self) -> Reference:
        reference: Reference = load(self.file)
        return reference


# By group name. What stands under None serves every other group.
ByGroup = dict[str | None, Saved]


class CohortReferences:
    """What the per-sample methods keep of the cohort's embeddings."""

    def __init__(self, comparisons: Comparisons, *, with_pairs: bool) -> None:
        self._comparisons, self._with_pairs = comparisons, with_pairs
        self._cluster, self._config = comparisons.run.cluster, comparisons.run.config
        self._saved: dict[object, Saved] = {}

    @cached_property
    def moments(self) -> dict[int, GroupVectors]:
        packed = self._comparisons.cohort.blocks
        with self._comparisons.journal.stage("summarizing the cohort"):
            return vector_statistics(self._cluster, packed, with_pairs=self._with_pairs)

    def of(self, profile: Profile) -> ByGroup:
        if profile.kind == "cluster":
            return {None: self._clusters}
        role, names = OTHER[profile.role], self._comparisons.grouping.names
        whole = self._against(role, None, self._config.asnorm_top if profile.kind == "top" else None)
        if not whole:
            raise InputError(
                f"The cohort has too few {role} samples, or only identical ones, to normalize against."
            )
        if profile.kind != "group":
            return {None: whole}
        found: ByGroup = {
            name: own for code, name in enumerate(names) if (own := self._against(role, code, None))
        }
        settle_missing(
            self._comparisons, role, [name for name in self._comparisons.required if name not in found]
        )
        return found | ({None: whole} if self._config.on_missing_cohort == "pooled" else {})

    def _against(self, role: Role, group: int | None, top: int | None) -> Saved | None:
        packed = self._comparisons.cohort.blocks
        if packed.similarity != "euclidean" and not top:
            moments = self.moments.get(POOLED if group is None else group)
            return Saved(moments.references[role]) if moments and role in moments.references else None
        vectors = CohortVectors.of(packed, role, group)
        if len(vectors) < 2:
            return None
        if top and len(vectors) < top:
            self._comparisons.journal.warn(
                f"asnorm: the cohort has fewer than {top} {role} samples, so all are used"
            )
        key = vectors.role, group, top
        if key not in self._saved:
            self._saved[key] = Saved(
                save(SampleReference(vectors, top), self._cluster.folder("reference") / "r")
            )
        return self._saved[key]

    @cached_property
    def _clusters(self) -> Saved:
        cohort, fit_fmr = self._comparisons.cohort, self._comparisons.case.fit_options.fit_fmr
        if cohort.scores:
            raise InputError(
                "FSN finds its thresholds on the cohort's embeddings. Remove cohort_scores, or FSN."
            )
        with self._comparisons.journal.stage("clustering the cohort"):
            config = self._config
            fitted = fit_clusters(
                self._cluster, cohort.blocks, cohort.source, config.fsn_clusters, fit_fmr, config.seed
            )
        return Saved(save(fitted, self._cluster.folder("reference") / "r"))


def settle_missing(comparisons: Comparisons, role: Role, groups: Sequence[str]) -> None:
    """Stop, or warn that the whole cohort stands in, for groups with no usable cohort samples of a role."""
    if not groups:
        return
    problem = f"the cohort's {role} samples are missing, or have no variance, for {examples(groups, 20)}"
    if comparisons.run.config.on_missing_cohort != "pooled":
        raise InputError(
            f"The methods that compare a sample with its own group cannot be fitted: {problem}.\n"
            "Add such people to the cohort, or set `on_missing_cohort: pooled` to use the whole cohort."
        )
    comparisons.journal.warn(f"{problem}, so the whole cohort stands in")


def profile_embeddings(
    comparisons: Comparisons,
    compared: Compared,
    references: dict[Profile, ByGroup],
    divisors: Collection[Profile],
) -> Pooled:
    packed, names = compared.blocks, compared.grouping.names[: compared.groups]
    files = {
        p: [(by_group.get(name) or by_group[None]).file for name in names]
        for p, by_group in references.items()
    }
    by_product = packed.similarity == "euclidean" or any(profile.kind == "top" for profile in references)
    cohort_size = max(sum(sizes.values()) for sizes in compared.grouping.sizes.values()) if by_product else 0
    with comparisons.journal.stage("comparing samples with the cohort"):
        compared.blocks, pooled = add_profiles(
            comparisons.run.cluster,
            packed,
            files,
            frozenset(divisors),
            comparisons.run.config.ddof,
            keep_roles=not compared.population.pairs,
            cohort_size=cohort_size,
        )
    compared.profiles = [profile for profile in references if profile in divisors]
    return pooled


def profile_scores(
    comparisons: Comparisons, profiles: Sequence[Profile], divisors: Collection[Profile]
) -> Pooled:
    """The same for a system that gives only scores, from its tables of scores against the cohort."""
    run, journal, test, names = (
        comparisons.run,
        comparisons.journal,
        comparisons.test,
        comparisons.grouping.names,
    )
    assert test.scores
    pooled: Pooled = defaultdict(Moments)
    for role in dict.fromkeys(profile.role for profile in profiles):
        if not test.scores.has(f"{role}_id"):
            raise test.scores.error(f"the per-sample methods need its {role}_id column.")
        given = getattr(comparisons.inputs, f"{role}_cohort_scores")
        against = oriented(given, comparisons.grouping, comparisons.case.score_type)
        with journal.stage("comparing samples with the cohort"):
            survey = score_profiles.survey(against, role, run.config.on_invalid)
            journal.read(against, survey.fingerprint)
            journal.leave_out(against, "no label", "pair", {None: survey.unlabelled})
            journal.leave_out(against, FAILURE, "pair", {names[code]: n for code, n in survey.failed.items()})
            lacking = [code for code in range(test.groups) if code not in survey.varied]
            for profile in (profile for profile in profiles if profile.role == role):
                if profile.kind == "group":
                    settle_missing(comparisons, OTHER[role], [names[code] for code in lacking])
                top = run.config.asnorm_top
                moments = score_profiles.sample_moments(
                    run.cluster, test.scores, against, profile, top, lacking
                )
                if profile in divisors:
                    test.scores = score_profiles.with_profile(
                        test.scores, against, moments, profile, run.config.ddof
                    )
                if profile.kind == "group":
                    pooled |= {
                        (profile, code): m
                        for code, m in score_profiles.group_moments(moments, profile).items()
                    }
    test.profiles = [profile for profile in profiles if profile in divisors]
    return pooled
