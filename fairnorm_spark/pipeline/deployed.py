"""A saved model as a normalizer of the test set: for `apply`, and for auditing it as it is shipped."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any

from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.labels import group_name, has_no_label
from fairnorm_spark.methods.base import DeployedProfile, Profile
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.normalizer import GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.pairs.grouping import UNLABELLED, Grouping
from fairnorm_spark.pipeline.dataset import Comparisons
from fairnorm_spark.pipeline.inputs import tag_attributes
from fairnorm_spark.pipeline.references import ByGroup, SavedReference, profile_embeddings
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.storage.arrow_files import save
from fairnorm_spark.storage.uris import without_credentials


def check_fits(job: CaseRun, model: Model) -> None:
    """Refuse a model that was made for other scores than the system's, before any work."""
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
        raise InputError(f"{case.label}{': ' * bool(case.label)}The model cannot be audited here: {problem}.")


def describe(job: CaseRun, model: Model) -> dict[str, Any]:
    """Pass on the model's warnings, and return its entry in the manifest."""
    for text in model.warnings:
        job.journal.warn(f"when the deployed model was fitted, {text}")
    if not model.thresholds:
        job.journal.warn(
            "the deployed model has no threshold of its own, so it is audited at the targets only"
        )
    if job.config.policy and "method" not in job.config.policy.model_fields_set:
        job.journal.warn(
            "the policy judges the baseline. To judge the model, give the policy `method: deployed`"
        )
    source = job.case.system.model
    return {
        "source": without_credentials(source) if isinstance(source, str) else "Model",
        "method": model.method,
        "target_fmr": model.thresholds[0].target_fmr if model.thresholds else None,
        "fingerprint": hashlib.sha256(repr((model, model._curves)).encode()).hexdigest()[:16],
    }


def as_normalizer(job: CaseRun, test: Comparisons, model: Model) -> tuple[Comparisons, Normalizer]:
    """Return the loaded test set with any profiles that the model needs, and the model as a normalizer."""
    if test.blocks and test.blocks.length != (model.embedding_length or test.blocks.length):
        raise InputError(
            f"The model takes embeddings of {model.embedding_length} values, not {test.blocks.length}."
        )
    tag = Profile("model", model._role) if "model" in test.tags else None
    if tag:
        _require_labels(test, model)
    names = _model_groups(model, test.tags.get("model", test.grouping))
    if None not in model._by_group[0] and any(name and has_no_label(name) for name in names):
        raise InputError(
            f"The model needs a label for {examples(model.group_by)}, which some gallery samples lack. "
            "Label them, or leave them out with `keep`."
        )
    if None in model._by_group[0] and (
        unknown := [name for name in names if name and not model._name_of(name)]
    ):
        job.journal.warn(
            f"the model has no group {examples(dict.fromkeys(unknown))}, so its whole cohort stands in"
        )
    if not model.needs_embeddings:
        curves = [model._for_group(model._curves, name) for name in names]
        return test, GroupNormalizer(curves, role=model._role, tag=tag)
    folder = job.cluster.folder("model")
    in_scratch = cache(lambda fetch: SavedReference(save(fetch(), folder)))
    references: dict[Profile, ByGroup] = {
        DeployedProfile(profile.kind, profile.role): {
            group: in_scratch(model._for_group(by_group, name))
            for group, name in zip(test.groups, names, strict=True)
        }
        for profile, by_group in model._references.items()
    }
    test, _ = profile_embeddings(job, test, references, list(references), model.settings["ddof"])
    return test, SampleNormalizer(tuple(references))


def _model_groups(model: Model, grouping: Grouping) -> Sequence[str | None]:
    """Name, for each group of the test set, the model's group that it lies in."""
    if not model.needs_group:
        return [None] * grouping.tested
    places = [grouping.attributes.index(attribute) for attribute in model.group_by]
    return [group_name(labels[place] for place in places) for labels in grouping.labels[: grouping.tested]]


def _require_labels(test: Comparisons, model: Model) -> None:
    table = test.tables.scores or test.tables.embeddings
    assert table
    rows = table.frame.where(F.col(f"{table.prefixes([model._role])[0]}model_group") == UNLABELLED)
    if table.has("role") and not test.tables.pairs:
        rows = rows.where(F.col("role") == model._role)
    if count := rows.count():
        raise table.error(
            f"the model needs a label for {examples(model.group_by)}, which is missing in "
            f"{counted(count, 'row')}. Label them, or leave them out with `keep`."
        )
