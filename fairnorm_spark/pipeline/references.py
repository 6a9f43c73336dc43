"""Give the test samples the profiles that the per-sample methods need, from the cohort."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fairnorm_spark import omissions
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import SIDES, fold, has_no_label
from fairnorm_spark.methods.base import Profile, Role
from fairnorm_spark.methods.references import NeighbourReference, Reference, SampleReference
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.cohort import POOLED, GroupVectors
from fairnorm_spark.passes.fair_csls import FitFairCsls
from fairnorm_spark.passes.fsn import fit_clusters
from fairnorm_spark.passes.profiles import CohortVectors, Pooled, add_profiles
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset, oriented
from fairnorm_spark.pipeline.loading import read_scores
from fairnorm_spark.pipeline.reading.score_checks import refuse_failures
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark import cohort_scores
from fairnorm_spark.spark.cohort_scores import OTHER
from fairnorm_spark.spark.tables import with_groups
from fairnorm_spark.storage.arrow_files import Saved, save


@dataclass(frozen=True, kw_only=True)
class FewNeighbours(Notice):
    """A method wants more of a sample's nearest cohort samples than there are."""

    code = "few_neighbours"
    blocks_pass = False
    method: str
    wanted: int
    samples: str  # which of the cohort's are meant

    def wording(self) -> str:
        return f"{self.method}: the cohort has fewer than {self.wanted} {self.samples}, so all are used"


@dataclass(frozen=True, kw_only=True)
class PooledReference(Notice):
    """A notice that some groups' samples are normalized against the whole cohort, not their own group's part.

    Those groups' cohort samples are missing, are of too few people, or have no variance.
    """

    code = "pooled_reference"
    blocks_pass = False
    role: Role
    has_minimum: bool  # whether `min_cohort_subjects` is set

    @property
    def problem(self) -> str:
        few = ", are of fewer people than min_cohort_subjects" if self.has_minimum else ""
        groups = examples(self.groups, 20)
        return f"the cohort's {self.role} samples are missing{few}, or have no variance, for {groups}"

    def wording(self) -> str:
        return f"{self.problem}, so the whole cohort stands in"


@dataclass(frozen=True)
class SavedReference:
    """What a per-sample method keeps of the cohort, saved in scratch. Calling it loads that data."""

    saved: Saved

    def __call__(self) -> Reference:
        reference: Reference = self.saved.load()
        return reference


# By group name. What stands under None serves every other group.
ByGroup = dict[str | None, SavedReference]


def cohort_references(
    job: CaseRun, dataset: Dataset, profiles: Sequence[Profile], moments: Mapping[int, GroupVectors] | None
) -> dict[Profile, ByGroup]:
    """Build and save, for each profile and group, the cohort data that test samples are compared with.

    Depending on the profile, that is the cohort's embeddings, their `moments` if given, or its clusters. The
    entry under None serves every group that has none.
    """
    cohort, config, folder = dataset.cohort, job.config, job.cluster.folder("references")
    too_small = dataset.small_cohorts(config.min_cohort_subjects)

    @cache
    def samples(role: Role, group: int | None, top: int | None) -> SavedReference | None:
        """Save the cohort's embeddings of one role and group, or return None if there are fewer than two."""
        assert cohort.blocks
        vectors = CohortVectors.of(cohort.blocks, role, group)
        return SavedReference(save(SampleReference(vectors, top), folder)) if len(vectors) > 1 else None

    def against(role: Role, group: int | None, top: int | None = None) -> SavedReference | None:
        """Return the cohort's embeddings of a role and group, or their moments; None if unusable."""
        assert cohort.blocks
        if group is None and job.case.protocol.group_side == OTHER[role]:
            group = cohort.blocks.blocks[0].group  # every group has a copy of all these samples
        if top and 1 < len(CohortVectors.of(cohort.blocks, role, group)) < top:
            job.notice(FewNeighbours(method="asnorm", wanted=top, samples=f"{role} samples"))
        if top or moments is None:
            return samples(role if cohort.blocks.has_roles else "gallery", group, top)
        vectors = moments.get(POOLED if group is None else group)
        return SavedReference(vectors.references[role]) if vectors and role in vectors.references else None

    @cache
    def clusters() -> SavedReference:
        if cohort.tables.scores or not cohort.source:
            raise InputError(
                "FSN finds its thresholds on the cohort's embeddings. Remove cohort_scores, or FSN."
            )
        with job.journal.step("clustering the cohort"):
            options = config.fsn_clusters, job.case.fit_options.fit_fmr, config.seed
            return SavedReference(save(fit_clusters(job.cluster, cohort.source, *options), folder))

    @cache
    def neighbours(fair: bool) -> SavedReference:
        assert cohort.blocks
        side = job.case.protocol.group_side
        vectors = CohortVectors(cohort.blocks, None, None if side == "both" else side)
        if sum((cohort.subjects or {}).values()) < 2:
            raise InputError("csls and fair-csls need a cohort of at least two people.")
        if len(vectors) < config.csls_top:
            job.notice(FewNeighbours(method="csls", wanted=config.csls_top, samples="samples"))
        reference = NeighbourReference(vectors, config.csls_top)
        if fair:
            _settle_missing(job, "gallery", [name for name in dataset.required if name in too_small])
            order = np.argsort(np.argsort(list(map(fold, cohort.groups)))).tolist()
            classes = [
                -1 if name in too_small else place for name, place in zip(cohort.groups, order, strict=True)
            ]
            if max(classes) < 0:  # the whole cohort stands in for every group
                classes = [0] * len(classes)
            fitting = FitFairCsls(
                cohort.blocks, reference, classes, job.case.fit_options, config.seed, config.kernel
            )
            with job.journal.step("fitting fair-csls"):
                reference = replace(reference, fair=job.cluster.run(fitting, cohort.blocks))
        return SavedReference(save(reference, folder))

    def of(profile: Profile) -> ByGroup:
        """Return the saved cohort data from which one profile's centres and scales are computed.

        A `group` profile has an entry for each group name. The entry under None is the whole cohort's, and is
        the only one of other profiles.
        """
        if profile.kind in ("neighbours", "fair"):
            return {None: neighbours(profile.kind == "fair")}
        role, top = OTHER[profile.role], config.asnorm_top if profile.kind == "top" else None
        if not (whole := clusters() if profile.kind == "cluster" else against(role, None, top)):
            raise InputError(
                f"The cohort has too few {role} samples, or only identical ones, to normalize against."
            )
        if profile.kind != "group":
            return {None: whole}
        found: ByGroup = {
            name: reference
            for code, name in enumerate(cohort.groups)
            if name not in too_small and (reference := against(role, code))
        }
        _settle_missing(job, role, [name for name in dataset.required if name not in found])
        stands_in = config.on_missing_cohort == "pooled" or any(map(has_no_label, dataset.required))
        return found | ({None: whole} if stands_in else {})

    return {profile: of(profile) for profile in profiles}


def _settle_missing(job: CaseRun, role: Role, groups: Sequence[str]) -> None:
    """Raise `InputError` for `groups` that lack usable cohort samples of a role to be normalized against.

    Under `on_missing_cohort: pooled`, give notice instead that the whole cohort stands in. Groups with no
    label are ignored.
    """
    labelled = tuple(name for name in groups if not has_no_label(name))  # the search gave notice of the rest
    if not labelled:
        return
    notice = PooledReference(groups=labelled, role=role, has_minimum=bool(job.config.min_cohort_subjects))
    if job.config.on_missing_cohort != "pooled":
        raise InputError(
            f"The methods that compare a sample with its own group cannot be fitted: {notice.problem}.\n"
            "Add such people to the cohort, or set `on_missing_cohort: pooled` to use the whole cohort."
        )
    job.notice(notice)


def profile_embeddings(
    job: CaseRun,
    compared: Comparisons,
    references: Mapping[Profile, ByGroup],
    divisors: Sequence[Profile],
    ddof: int | None = None,
) -> tuple[Comparisons, Pooled]:
    """Find the centre and scale that normalize each sample's scores, from the cohort's `references`.

    Return the comparisons with those profiles, and the moments of the samples' cohort scores by profile and
    group. `divisors` are the profiles whose scales a method divides by.
    """
    assert compared.blocks and compared.source
    saved = {
        profile: [(by_group.get(name) or by_group[None]).saved for name in compared.groups]
        for profile, by_group in references.items()
    }
    ddof, keep_roles = job.config.ddof if ddof is None else ddof, not compared.tables.pairs
    with job.journal.step("comparing samples with the cohort"):
        blocks, pooled = add_profiles(
            job.cluster,
            compared.blocks,
            saved,
            divisors,
            ddof,
            keep_roles=keep_roles,
            kernel=job.config.kernel,
        )
    source = replace(compared.source, table=blocks)
    return replace(compared, blocks=blocks, source=source, profiles=[*compared.profiles, *divisors]), pooled


def profile_scores(
    job: CaseRun, dataset: Dataset, profiles: Sequence[Profile], divisors: Sequence[Profile]
) -> tuple[Comparisons, Pooled]:
    """Find each test sample's centre and scale from the system's tables of scores against the cohort.

    Return the test set, read again with the profiles in `divisors` if there are any, and the moments of the
    samples' cohort scores by profile and group.
    """
    test, journal, names, pooled = dataset.test, job.journal, dataset.cohort.groups, Pooled()
    table = test.tables.scores
    assert table
    frame = pairs = with_groups(table.frame, test.grouping, *(f"{side}_" for side in SIDES))
    for role in dict.fromkeys(profile.role for profile in profiles):
        if not table.has(f"{role}_id"):
            raise table.error(f"the per-sample methods need its {role}_id column.")
        given = getattr(dataset.inputs, f"{role}_cohort_scores")
        against = oriented(job, given, test.grouping, [OTHER[role]])
        with journal.step("comparing samples with the cohort"):
            survey = cohort_scores.survey(against, role)
            refuse_failures(job, given, sum(survey.failed.values()))
            job.read(given, survey.fingerprint)
            job.leave_out(given, omissions.NO_LABEL, "pair", {None: survey.unlabelled})
            job.leave_out(
                given, omissions.FAILURE, "pair", {names[code]: n for code, n in survey.failed.items()}
            )
            too_small = dataset.small_cohorts(job.config.min_cohort_subjects)
            lacking = [
                code
                for code, name in enumerate(test.groups)
                if code not in survey.varied or name in too_small
            ]
            for profile in (profile for profile in profiles if profile.role == role):
                if profile.kind == "group":
                    _settle_missing(job, OTHER[role], [names[code] for code in lacking])
                moments = cohort_scores.sample_moments(
                    pairs, against, profile, job.config.asnorm_top, lacking
                )
                moments = job.cluster.materialize(moments, "profiles")
                if profile in divisors:
                    frame = cohort_scores.with_profile(frame, given, moments, profile, job.config.ddof)
                if profile.kind == "group":
                    by_group = cohort_scores.group_moments(moments, profile)
                    pooled |= {(profile, code): scores for code, scores in by_group.items()}
    if not divisors:
        return test, pooled
    profiled = table.with_frame(frame.drop("gallery_group", "probe_group"))
    sizes = {profiled.identity: test.sizes[table.identity]}
    test = replace(
        test,
        tables=replace(test.tables, scores=profiled),
        sizes=sizes,
        profiles=[*test.profiles, *divisors],
        dealt=None,
    )
    return read_scores(job, test), pooled
