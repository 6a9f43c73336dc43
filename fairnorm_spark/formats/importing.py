"""`fairnorm import`: a table as one Parquet file, whose audit needs no `columns`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.detect import ARRAY_FORMATS, detect
from fairnorm_spark.formats.numbers import as_lists, check_length
from fairnorm_spark.formats.parquet import write_parquet
from fairnorm_spark.formats.request import REQUIRED, STANDARD_COLUMNS, Kind, Request, header_key, reading
from fairnorm_spark.notices import Notify
from fairnorm_spark.storage.files import Location, refuse_inside


def import_table(
    source: str,
    out: str,
    *,
    kind: str | None,
    format: str | None,
    metadata: str | None,
    columns: Mapping[str, str],
    overwrite: bool,
    notify: Notify,
) -> int:
    """Write the table `source` to the Parquet file `out` with fairnorm's column names.

    Return the number of rows. `kind` and `format` may be None, and are then left to the file. Warnings about
    the input go to `notify`.
    """
    if kind not in (None, *STANDARD_COLUMNS):
        raise InputError(f"There is no kind of table {kind!r}. Choose from: {', '.join(STANDARD_COLUMNS)}.")
    origin = Location.of(source)
    labels = Location.of(metadata) if metadata else None
    target = new_file(out, overwrite, inputs=[origin, labels] if labels else [origin])
    request = Request(kind=kind, columns=columns, metadata=labels)
    detected, files = detect(origin, request, format)
    if detected.format in ARRAY_FORMATS:
        request = replace(request, kind=kind or "embeddings")
    pieces = (_standard(origin, rows, request) for rows in detected.read_all(files, request))
    try:
        count = write_parquet(pieces, target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else "its store refuses this job"
        raise InputError(f"{target} cannot be written: {cause}.") from error
    for notice in request.notices():
        notify(notice)
    return count


def new_file(out: str, overwrite: bool, inputs: Iterable[Location]) -> Location:
    """Return the location `out`, after checking that an import or an export may write a file there.

    Raise `InputError` if it is a folder, lies in one of the `inputs`, or exists and `overwrite` is false.
    """
    target = Location.of(out)
    refuse_inside(target, inputs)
    if target.is_folder():
        raise InputError(f"{target} is a folder. Name a file to write.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another name, or pass --overwrite.")
    return target


def _standard(source: Location, rows: pa.Table, request: Request) -> pa.Table:
    """Return the rows with fairnorm's column names, and any dimension columns joined into `embedding`.

    Raise `InputError` if a required column is missing or an embedding is too long.
    """
    with reading(source):
        rows = _renamed(rows, request)
        if dimensions := request.dimensions(rows.column_names):
            others = sorted(set(rows.column_names) - set(dimensions), key=rows.column_names.index)
            rows = rows.select(others).append_column("embedding", _gathered(rows.select(dimensions)))
        if "embedding" in rows.column_names and pa.types.is_list(rows["embedding"].type):
            check_length(pc.max(pc.list_value_length(rows["embedding"])).as_py() or 0)
        _check_required(rows.column_names, request.kind)
    return rows


def _renamed(rows: pa.Table, request: Request) -> pa.Table:
    """Return the table with the user's column names changed to fairnorm's, and those columns first.

    Another column that already has such a name becomes `original_NAME`. Raise `InputError` if a column that
    the user mapped is absent.
    """
    names = rows.column_names
    sources = {}  # from each new name to the name in the file
    for standard in (*request.standard_columns, *request.columns):
        if name := request.find(standard, names):
            sources[standard] = name
    if absent := [name for standard, name in request.columns.items() if standard not in sources]:
        raise InputError(f"It has no column {examples(absent)}. Its columns are {examples(names, limit=20)}.")
    taken = set(map(header_key, sources))
    renamed = set(sources.values())
    for name in names:
        if name not in renamed:
            sources[f"original_{name}" if header_key(name) in taken else name] = name
    return rows.select(list(sources.values())).rename_columns(list(sources))


def _gathered(dimensions: pa.Table) -> pa.Array:
    """Join a table with a column for each dimension into one array that holds a list of floats for each row.

    Raise `InputError` if a column is not numeric.
    """
    for field in dimensions.schema:
        if not (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)):
            raise InputError(f"The embedding's column {field.name!r} holds {field.type}, not numbers.")
    all_float32 = set(dimensions.schema.types) == {pa.float32()}
    matrix = np.stack([values.to_numpy() for values in dimensions.columns], axis=1)
    return as_lists(matrix.astype(np.float32 if all_float32 else np.float64, copy=False))


def _check_required(names: list[str], kind: Kind | None) -> None:
    """Raise `InputError` unless `names` has the columns that this kind of table needs, such as `score`.

    If `kind` is None, those of any one kind will do.
    """
    if kind in ("samples", None) and "subject_id" in names:
        return  # a table of samples may label each subject
    needs = {name: needed for name, needed in REQUIRED.items() if kind in (None, name)}
    if not any(set(needed) <= set(names) for needed in needs.values()):
        wanted = "; ".join(f"{name} need {', '.join(needed)}" for name, needed in needs.items())
        raise InputError(
            f"A column is missing: {wanted}. Its columns are {examples(names, limit=20)}. "
            "Map them with `columns`."
        )
