"""Export a model's match decision, `Model.accepts`, as one SQL expression.

A group's curve never falls, so it comes to one threshold on the raw score, and no rounding can differ.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import MISSING_LABELS, SEPARATOR, SPACES, band_names, fold
from fairnorm_spark.methods.base import Curve, score_range
from fairnorm_spark.methods.normalizer import GroupNormalizer

if TYPE_CHECKING:
    from fairnorm_spark.methods.model import Model, Threshold

# What `str.casefold` changes beyond SQL's LOWER, among the letters that are in everyday use.
_FOLDED = {"ß": "ss", "ς": "σ"}


class Ansi:
    """The standard SQL dialect: its type names, and how it quotes column names, strings and floats."""

    double, varchar, to_number = "DOUBLE PRECISION", "VARCHAR", "CAST"

    def name(self, column: str) -> str:
        """Quote a column's name."""
        return '"' + column.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        """Write a string literal."""
        return "'" + value.replace("'", "''") + "'"

    def number(self, value: float) -> str:
        """Write a float as SQL, such as `CAST('0.5' AS DOUBLE PRECISION)`.

        A plain literal might be read as a decimal.
        """
        return f"CAST('{float(value)!r}' AS {self.double})"


class Spark(Ansi):
    """The Spark SQL dialect: its type names, and how it quotes column names and strings."""

    double, varchar, to_number = "DOUBLE", "STRING", "TRY_CAST"

    def name(self, column: str) -> str:
        if "${" in column:
            raise InputError(
                f"Spark SQL would take the column {column!r} for a variable. Rename it, and fit again."
            )
        return "`" + column.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        """Write a string literal, in hex if it has unusual characters.

        Spark's settings decide what it makes of \\ and ${ in a plain literal.
        """
        if re.fullmatch(r"[\w .,/<>+()-]*", value):
            return f"'{value}'"
        return f"CAST(X'{value.encode().hex()}' AS STRING)"


DIALECTS = {"spark": Spark(), "ansi": Ansi()}


def as_sql(model: Model, threshold: Threshold, sql: Ansi) -> str:
    """Write a model's match decision as a SQL `CASE` expression.

    It is true if the pair is accepted, and null if a value is missing or unknown.
    """
    score = f"CAST({sql.name('score')} AS {sql.double})"
    low, high = map(sql.number, score_range(model.score_type))
    lines = [f"WHEN NOT ({score} BETWEEN {low} AND {high}) THEN NULL"]  # also a NaN, which SQL ranks highest
    if model.needs_embeddings:
        lines += _by_offsets(model, threshold, score, sql)
    else:
        lines += _by_group(model, threshold, score, sql)
    return "CASE\n" + "".join(f"  {line}\n" for line in lines) + "END\n"


def _by_offsets(model: Model, threshold: Threshold, score: str, sql: Ansi) -> list[str]:
    """Write the `CASE` branches that decide a pair from its score and its two samples' stored offsets."""
    gallery, probe = (f"CAST({sql.name(f'{side}_offset')} AS {sql.double})" for side in ("gallery", "probe"))
    alike = f"(0 - {score})" if model.score_type == "distance" else score
    return [
        f"WHEN NOT (ABS({gallery} + {probe}) <= {sql.number(1e308)}) THEN NULL",
        f"ELSE (({alike} - {gallery}) + ({alike} - {probe})) / 2 "
        f">= {sql.number(threshold.decision_threshold)}",
    ]


def raw_threshold(model: Model, curve: Curve, threshold: Threshold) -> float:
    """Convert a normalized threshold to the raw score at which a group's curve starts to accept.

    It is in the system's own units: the lowest accepted similarity, or the highest accepted distance.
    """
    lowest = float(GroupNormalizer([curve]).raw_thresholds(threshold.decision_threshold)[0])
    return 0.0 - lowest if model.score_type == "distance" else lowest


def _by_group(model: Model, threshold: Threshold, score: str, sql: Ansi) -> list[str]:
    """Write the `CASE` branches that compare a pair's score with its group's raw threshold."""

    def accepted(curve: Curve) -> str:
        sign = "<=" if model.score_type == "distance" else ">="
        return f"{score} {sign} {sql.number(raw_threshold(model, curve, threshold))}"

    if not model.needs_group:
        return [f"ELSE {accepted(model.curve_for(None))}"]
    columns = [sql.name(f"{model.role}_{attribute}") for attribute in model.group_by]
    missing = ", ".join(map(sql.text, ("", *MISSING_LABELS)))
    lines = [
        f"WHEN {column} IS NULL OR {_folded(column, sql)} IN ({missing}) THEN NULL" for column in columns
    ]
    for group, curve in model.curves.items():
        if group is not None:
            lines.append(f"WHEN {_is_in_group(model, group, columns, sql)}\n    THEN {accepted(curve)}")
    if model.has_pooled_fit:  # as in `accepts`, the whole cohort's curve serves any other group
        lines.append(f"ELSE {accepted(model.curves[None])}")
    return lines


def _is_in_group(model: Model, group: str, columns: Sequence[str], sql: Ansi) -> str:
    """Write the SQL condition that is true for rows whose label `columns` put them in this group.

    Raises `InputError` if the group's name cannot be split into one label for each column.
    """
    labels = group.split(SEPARATOR) if len(columns) > 1 else [group]
    if len(labels) != len(columns):
        raise InputError(
            f"A label of the group {group!r} holds {SEPARATOR!r}, so its columns cannot be told apart."
        )
    tests = []
    for attribute, column, label in zip(model.group_by, columns, labels, strict=True):
        if edges := model.bands.get(attribute):
            tests.append(_is_in_band(column, label, edges, sql))
        else:
            tests.append(f"{_folded(column, sql)} IN ({', '.join(map(sql.text, _spellings(label)))})")
    return " AND ".join(tests)


def _is_in_band(column: str, band: str, edges: Sequence[float], sql: Ansi) -> str:
    """Write the SQL condition that a column's number lies in a band, or that it holds the band's name.

    A band includes its lower edge.
    """
    names = band_names(edges)
    place, number = names.index(band), f"{sql.to_number}({column} AS {sql.double})"
    ends = [f"{number} >= {sql.number(edges[place - 1])}"] if place else []
    ends += [f"{number} < {sql.number(edges[place])}"] if place < len(edges) else []
    label = _folded(column, sql)
    is_named = f"{label} IN ({', '.join(map(sql.text, names))})"
    return f"CASE WHEN {is_named} THEN {label} = {sql.text(band)} ELSE {' AND '.join(ends)} END"


def _folded(column: str, sql: Ansi) -> str:
    """Write the SQL that trims a label column and folds its case, as `labels.fold` does."""
    label = f"LOWER(TRIM(BOTH {sql.text(SPACES)} FROM CAST({column} AS {sql.varchar})))"
    for letter, folded in _FOLDED.items():
        label = f"REPLACE({label}, {sql.text(letter)}, {sql.text(folded)})"
    return label


def _spellings(label: str) -> list[str]:
    """List the strings that SQL must match for a label, once `_folded` has trimmed and lowered the column.

    They are its lower-case NFC and NFD forms and, for a whole number, the same with `.0`: "1" and "1.0".
    """
    lowered = label.lower().translate(str.maketrans(_FOLDED))
    found = [unicodedata.normalize(form, text) for text in (fold(label), lowered) for form in ("NFC", "NFD")]
    if re.fullmatch(r"0|-?[1-9][0-9]*", label):
        found.append(f"{label}.0")
    return list(dict.fromkeys(found))
