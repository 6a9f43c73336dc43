"""Turn the settings of the commands `fit` and `apply` into an audit's `Config`, with some keys fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError
from fairnorm_spark.vocabulary import VERIFICATION

if TYPE_CHECKING:
    from fairnorm_spark.methods.model import Model


def fit_config(
    method: str, given: Mapping[str, Any], assignments: Sequence[str] = (), required: Sequence[str] = ()
) -> Config:
    """Validate the settings of `fit`, and return the `Config` of an audit of `method` with no test set.

    `given` holds flags or keywords, and `assignments` the `--set KEY=VALUE` texts. Raise `InputError` if the
    method has no model to save, if there is no cohort, or if a test set, model or threshold is given.
    """
    if method in ("M1.2", "M2.2"):
        raise InputError(
            f"{method} takes its statistics from the test set's own samples, so there is no model to ship. "
            f"Fit {method[:2]}.1, which does the same for each sample, or M3."
        )
    if method == "best":
        raise InputError("A model is of one method. To choose it, audit with --methods best --recommend.")
    if method == "baseline":
        raise InputError("The baseline is the raw score: there is nothing to fit.")
    if given.get("cohort_embeddings") is None and given.get("cohort_scores") is None:
        raise InputError("Fitting needs a cohort: --cohort-embeddings or --cohort-scores.")
    config = resolve(
        None, {**given, "methods": [method]}, assignments, needs_test_set=False, required=required
    )
    case, *others = cases(config)
    if case.vocabulary is not VERIFICATION:
        raise InputError("A model is fitted on pairs, and serves both tasks. Remove `task`.")
    if others or case.system.embeddings or case.system.scores or None in case.operating_points:
        raise InputError(
            "Fitting takes one cohort, and no test set, model or threshold. An audit saves its models too."
        )
    return config


def apply_config(
    model: Model, given: Mapping[str, Any], assignments: Sequence[str] = (), required: Sequence[str] = ()
) -> Config:
    """Validate the settings of `apply`, and return the `Config` of an audit that fits no method.

    The model supplies the grouping and the similarity. Raise `InputError` if the tables do not suit the
    model, or if a setting such as `keep` or `split` would drop rows.
    """
    fixed: dict[str, Any] = {"methods": [], "ddof": model.settings["ddof"]}
    if given.get("embeddings") is not None:
        if given.get("pairs") is None:
            raise InputError("To apply a model to embeddings, give the pairs too (--pairs).")
        if model.similarity is None:
            raise InputError("The model was fitted on scores, so it takes scores and not embeddings.")
        fixed["similarity"] = model.similarity
    elif given.get("pairs") is not None:
        raise InputError("--pairs goes with --embeddings. A table of scores is normalized whole.")
    elif model.needs_embeddings:
        raise InputError(
            f"A {model.method} model normalizes each sample by its embedding. Give embeddings and pairs."
        )
    if model.needs_group:
        fixed |= {"group_by": list(model.group_by), "group_side": model.group_side, "bands": model.bands}
    config = resolve(None, {"on_invalid": "drop", **given, **fixed}, assignments, required=required)
    protocol = cases(config)[0].protocol
    for key in ("keep", "exclude", "split", "enrolment", "max_samples", "draws"):
        if getattr(protocol, key):
            raise InputError(f"apply keeps every row of its table, so it takes no {key}.")
    return config
