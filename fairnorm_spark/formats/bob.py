"""Renaming the columns of bob's score CSV to fairnorm's, and back."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.column_types import canonical_text
from fairnorm_spark.formats.notices import ProbesWithoutSubject
from fairnorm_spark.formats.numbers import null_where
from fairnorm_spark.formats.request import Request, header_key

_SIDES = ("gallery", "probe")
_GALLERY = "bio_ref_"
# What versions of bob call a sample's id, best first.
_ID_NAMES = ("id", "template_id", "key", "reference_id")
# A spreadsheet runs a cell that starts so. Apostrophes count too, so that the escape can be undone.
_FORMULA = r"'*[-=+@\t\r]"


def is_bob(names: Iterable[str], request: Request) -> bool:
    """Tell whether a header is that of a score CSV of the bob toolkit, which has `bio_ref_subject_id`.

    It is always false if a table of samples was requested.
    """
    return request.kind != "samples" and f"{_GALLERY}subject_id" in map(header_key, names)


def _escaped(text: pa.Array) -> pa.Array:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    is_number = pc.match_substring_regex(text, r"^-[0-9]+(\.[0-9]+)?$")
    risky = pc.and_not(pc.match_substring_regex(text, f"^{_FORMULA}"), is_number)
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _unescaped(values: pa.Array) -> pa.Array:
    """Remove the leading apostrophe that keeps a spreadsheet from running a cell: `'=a` becomes `=a`."""
    if not pa.types.is_string(values.type) or not pc.any(pc.starts_with(values, "'")).as_py():
        return values
    return pc.replace_substring_regex(values, f"^'({_FORMULA})", r"\1")


def _standard_name(name: str) -> str:
    """Translate a column name of bob's to fairnorm's, as `bio_ref_key` to `gallery_key`."""
    key = header_key(name)
    if key.startswith(_GALLERY):
        return "gallery_" + key.removeprefix(_GALLERY)
    return key if key.startswith(("gallery_", "probe_")) or key == "score" else name


def _with_unknown_people(columns: dict[str, pa.Array], request: Request) -> pa.Array:
    """Return the probes' subject ids, with `unknown/PROBE_ID` in place of a missing one.

    bob takes such a probe to have no mate in the gallery. The id stays null if the gallery's is missing too.
    """
    subjects = columns["probe_subject_id"]
    if not subjects.null_count:
        return subjects
    unknown = pc.binary_join_element_wise("unknown", canonical_text(columns["probe_id"]), "/")
    filled = pc.coalesce(subjects, pc.if_else(columns["gallery_subject_id"].is_valid(), unknown, subjects))
    request.note(ProbesWithoutSubject(count=subjects.null_count - filled.null_count))
    return filled


def from_bob(columns: dict[str, pa.Array], request: Request) -> dict[str, pa.Array]:
    """Rename the columns of bob's score CSV to fairnorm's, and choose one id column for each side.

    It also undoes the escaping of formulas, reads the label `None` as null, and gives a subject id to each
    probe that lacks one.
    """
    renamed = {_standard_name(name): _unescaped(values) for name, values in columns.items()}
    if len(renamed) < len(columns):
        raise InputError("The header has a column twice, such as bio_ref_key and gallery_key. Keep one.")
    if {"probe_key", "gallery_reference_id"} <= renamed.keys() and "gallery_key" not in renamed:
        # The score normalization paper's code: its reference ids are unique only within a subject.
        subjects = canonical_text(renamed["gallery_subject_id"])
        references = canonical_text(renamed["gallery_reference_id"])
        renamed["gallery_key"] = pc.binary_join_element_wise(subjects, references, "/")
    for side in _SIDES:
        id_columns = [f"{side}_{name}" for name in _ID_NAMES if f"{side}_{name}" in renamed]
        if id_columns:
            renamed[f"{side}_id"] = renamed.pop(id_columns[0])
    if {"probe_id", "probe_subject_id", "gallery_subject_id"} <= renamed.keys():
        renamed["probe_subject_id"] = _with_unknown_people(renamed, request)
    for standard in request.columns:
        if users_name := request.find(standard, list(columns)):
            renamed[standard] = _unescaped(columns[users_name])
    ids = {f"{side}_{name}" for side in _SIDES for name in ("subject_id", *_ID_NAMES)}
    ids |= {request.find(name, list(renamed)) or name for name in ids}
    return {name: values if name in ids else _none_as_null(values) for name, values in renamed.items()}


def _none_as_null(labels: pa.Array) -> pa.Array:
    """Replace the text `None`, which bob writes for a label that a sample lacks, with null."""
    if not pa.types.is_string(labels.type):
        return labels
    is_none = pc.equal(labels, "None")
    return null_where(is_none, labels) if pc.any(is_none).as_py() else labels


def to_bob(rows: pa.Table, scores: pa.Array) -> pa.Table:
    """Build a table in the layout of bob's score CSV from the pairs' ids and labels, and their `scores`.

    `gallery_*` columns become `bio_ref_*`, and each side's `id` becomes its `template_id`. Text that a
    spreadsheet would run as a formula is escaped.
    """
    columns = {}
    for side, prefix in (("probe_", "probe_"), ("gallery_", _GALLERY)):
        for name in rows.column_names:
            if name.startswith(side):
                field = name.removeprefix(side)
                text = rows[name].cast(pa.string())
                columns[prefix + ("template_id" if field == "id" else field)] = _escaped(text)
    return pa.table(columns | {"score": scores})
