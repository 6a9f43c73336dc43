"""Export a model in a chosen format, and list the formats that can express its method."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.exports.examples import as_examples
from fairnorm_spark.methods.exports.sql import DIALECTS, as_sql

if TYPE_CHECKING:
    from fairnorm_spark.methods.model import Model

FORMS = ("sql", "onnx", "examples")


def forms_of(model: Model) -> list[str]:
    """List the export formats, of `sql`, `onnx` and `examples`, that can express a model's method."""
    has_offsets = bool(model.profiles) and all(profile.is_offset for profile in model.profiles)
    can = {"sql": has_offsets or not model.needs_embeddings, "onnx": has_offsets, "examples": True}
    return [form for form in FORMS if can[form]]


def exported(model: Model, form: str, *, target_fmr: float | None, dialect: str) -> bytes:
    """Export a model as `sql`, `onnx` or `examples`, and return the file's content.

    Raises `InputError` if the format or the SQL dialect is unknown, the format cannot express the method, the
    model lacks the threshold that is needed, or `onnx` is asked for and not installed.
    """
    if form not in FORMS:
        raise InputError(f"There is no form {form!r}. Choose from {', '.join(FORMS)}.")
    if dialect not in DIALECTS:
        raise InputError(f"There is no dialect {dialect!r}. Choose from {', '.join(DIALECTS)}.")
    if form not in (forms := forms_of(model)):
        needs = "compares each embedding with the cohort" if model.needs_embeddings else "takes no embedding"
        raise InputError(
            f"The method {model.method} {needs}, which {form} cannot express. "
            f"Its forms are: {', '.join(forms)}."
        )
    if form == "examples":
        threshold = model.threshold_for(target_fmr) if model.thresholds or target_fmr else None
        return as_examples(model, threshold).encode()
    if form == "sql":
        return as_sql(model, model.threshold_for(target_fmr), DIALECTS[dialect]).encode()
    try:
        from fairnorm_spark.methods.exports.graph import as_onnx
    except ImportError:
        raise InputError(
            "The package onnx is not installed. Install fairnorm with the extra `onnx`."
        ) from None
    return as_onnx(model, model.threshold_for(target_fmr))
