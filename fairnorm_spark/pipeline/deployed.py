"""A saved model as a normalizer of the test set: for `apply`, and for auditing it as it is deployed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.labels import group_name, has_no_label
from fairnorm_spark.methods.base import DeployedProfile, Profile
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.normalizer import GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.notices import Notice
from fairnorm_spark.pairs.grouping import UNLABELLED, Grouping
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.reading.inputs import tag_attributes
from fairnorm_spark.pipeline.references import ByGroup, SavedReference, profile_embeddings
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.results.records import DeployedRecord
from fairnorm_spark.storage.arrow_files import save
from fairnorm_spark.storage.uris import without_credentials


@dataclass(frozen=True, kw_only=True)
class ModelWarning(Notice):
    """A notice that repeats a warning saved with a model when it was fitted, such as of a small cohort."""

    code = "model_warning"
    blocks_pass = False
    warning: str

    def wording(self) -> str:
        return f"when the model was fitted, {self.warning}"


@dataclass(frozen=True, kw_only=True)
class ModelWithoutThreshold(Notice):
    """A notice that the deployed model was saved with no threshold, and so is audited at the targets only."""

    code = "model_without_threshold"
    blocks_pass = False

    def wording(self) -> str:
        return "the deployed model has no threshold of its own, so it is audited at the targets only"


@dataclass(frozen=True, kw_only=True)
class GroupsUnknownToModel(Notice):
    """The model was never fitted to some groups of the test set."""

    code = "groups_unknown_to_model"
    blocks_pass = False

    def wording(self) -> str:
        return f"the model has no group {examples(self.groups)}, so its whole cohort stands in"


def as_fitted(job: CaseRun, model: Model) -> Case:
    """Return the case with the model's `pool_by` or `transaction_by`, unless the system sets its own.

    Those settings merge embeddings into templates, or scores into transactions. The model's thresholds hold
    only for data that are merged as its cohort was.
    """
    system, key = job.case.system, "pool_by" if job.case.of_embeddings else "transaction_by"
    if getattr(system, key) or not (column := model.settings.get(key)):
        return job.case  # the user may name the column otherwise
    return replace(job.case, system=system.model_copy(update={key: column}))


def check_label_free(job: CaseRun, model: Model) -> None:
    """Raise `InputError` if a `label_free` policy would judge a deployed model that needs a group label."""
    policy = job.config.policy
    if model.needs_group and policy and policy.label_free and job.case.judged_method == DEPLOYED:
        raise InputError(
            f"policy.label_free: the {model.method} model takes a group label, and so sets a threshold "
            "for each group. Use a method that takes none, such as csls, or remove label_free."
        )


def check_fits(job: CaseRun, model: Model) -> None:
    """Refuse a model that does not suit the case's kind of input, similarity, score type or groups."""
    case, ours = job.case, job.case.system.similarity if job.case.of_embeddings else None
    problem = None
    if model.needs_embeddings and not ours:
        problem = f"{model.method} normalizes each sample by its embedding, and the system gives scores"
    elif ours and model.similarity not in (None, ours):
        problem = f"it was fitted on {model.similarity} scores. Set `similarity: {model.similarity}`"
    elif model.score_type != case.score_type:
        problem = f"it takes scores of the type {model.score_type}, and the system's are {case.score_type}"
    elif model.needs_embeddings and "model" in tag_attributes(job):
        problem = (
            f"{model.method} compares each sample with its own group, so the protocol's group_by must "
            f"include {examples(model.group_by)}, with the same bands and `group_side: {model.group_side}`"
        )
    if problem:
        where = f"{case.label}: " if case.label else ""
        raise InputError(f"{where}The model cannot be audited here: {problem}.")


def note_model(job: CaseRun, model: Model) -> None:
    """Pass on the warnings that a deployed model was saved with, and give notice if it has no threshold."""
    for text in model.warnings:
        job.notice(ModelWarning(warning=text))
    if not model.thresholds:
        job.notice(ModelWithoutThreshold())


def describe(job: CaseRun, model: Model) -> DeployedRecord:
    """Return the deployed model's entry in the manifest: its source, method, target FMR and fingerprint."""
    source = job.case.system.model
    return DeployedRecord(
        source=without_credentials(source) if isinstance(source, str) else "Model",
        method=model.method,
        target_fmr=model.thresholds[0].target_fmr if model.thresholds else None,
        fingerprint=model.fingerprint,
    )


def as_normalizer(job: CaseRun, test: Comparisons, model: Model) -> tuple[Comparisons, Normalizer]:
    """Turn a saved model into a normalizer of the loaded test set, and return (test set, normalizer).

    For a per-sample method, the test samples gain their centres and scales against the model's cohort. Raise
    `InputError` if the embeddings' length, or a missing label or group, keeps the model from serving.
    """
    if test.blocks and test.blocks.length != (model.embedding_length or test.blocks.length):
        raise InputError(
            f"The model takes embeddings of {model.embedding_length} values, not {test.blocks.length}."
        )
    tag = Profile("model", model.role) if "model" in test.tags else None
    if tag:
        _require_labels(test, model)
    names = _model_groups(model, test.tags.get("model", test.grouping))
    if not model.has_pooled_fit and any(name and has_no_label(name) for name in names):
        raise InputError(
            f"The model needs a label for {examples(model.group_by)}, which some gallery samples lack. "
            "Label them, or leave them out with `keep`."
        )
    unknown = [name for name in names if name and not model.knows_group(name)]
    if unknown and model.has_pooled_fit:
        job.notice(GroupsUnknownToModel(groups=tuple(dict.fromkeys(unknown))))
    if not model.needs_embeddings:
        curves = [model.curve_for(name) for name in names]
        return test, GroupNormalizer(curves, role=model.role, tag=tag)
    folder = job.cluster.folder("model")
    in_scratch = cache(lambda fetch: SavedReference(save(fetch(), folder)))
    references: dict[Profile, ByGroup] = {
        DeployedProfile(profile.kind, profile.role): {
            group: in_scratch(model.reference_for(profile, name))
            for group, name in zip(test.groups, names, strict=True)
        }
        for profile in model.profiles
    }
    test, _ = profile_embeddings(job, test, references, list(references), model.settings["ddof"])
    return test, SampleNormalizer(tuple(references))


def _model_groups(model: Model, grouping: Grouping) -> Sequence[str | None]:
    """List, for each group of the test set, the name of the model's group that contains it.

    `female / Asian` lies in `female` for a model by gender. If the model takes no group, each name is None.
    """
    if not model.needs_group:
        return [None] * grouping.tested
    places = [grouping.attributes.index(attribute) for attribute in model.group_by]
    return [group_name(labels[place] for place in places) for labels in grouping.labels[: grouping.tested]]


def _require_labels(test: Comparisons, model: Model) -> None:
    """Stop if any test row on the side that the model looks at lacks a label for the model's groups."""
    table = test.tables.scores or test.tables.embeddings
    assert table
    rows = table.frame.where(F.col(f"{table.prefixes([model.role])[0]}model_group") == UNLABELLED)
    if table.has("role") and not test.tables.pairs:
        rows = rows.where(F.col("role") == model.role)
    if count := rows.count():
        raise table.error(
            f"the model needs a label for {examples(model.group_by)}, which is missing in "
            f"{counted(count, 'row')}. Label them, or leave them out with `keep`."
        )
