"""Export an audit's scores as bob's score CSV."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.bob import to_bob
from fairnorm_spark.formats.folders import partition_values, visible
from fairnorm_spark.formats.importing import new_file
from fairnorm_spark.formats.parquet import check_parquet, read_parquet
from fairnorm_spark.formats.request import reading
from fairnorm_spark.results.result import read_manifest
from fairnorm_spark.results.schema import MANIFEST
from fairnorm_spark.storage.files import Location, writing

_SUBJECTS = ("gallery_subject_id", "probe_subject_id")


def export_bob(
    result_folder: str, out: str, *, system: str | None, protocol: str | None, method: str, overwrite: bool
) -> int:
    """Export one method's scores from an audit's folder as a CSV for the bob toolkit; return the row count.

    Distances are negated, so that higher means more alike. `system` and `protocol` may be None where the
    audit has only one.
    """
    folder = Location.of(result_folder)
    written = [MANIFEST, "scores", *read_manifest(folder).get("files", [])]
    target = new_file(out, overwrite, inputs=[folder / name for name in written])
    case, files = _select(folder / "scores", {"system": system, "protocol": protocol, "method": method})
    check_parquet(folder / "scores", files)
    negate = _is_distance(folder / "summary.parquet", case)
    count, compression = 0, "gzip" if out.endswith(".gz") else None
    with writing(target):
        target.parent.make_folder()
        with target.create() as file, pa.output_stream(file, compression) as stream:
            for rows in _bob_rows(files, negate):
                csv.write_csv(rows, stream, csv.WriteOptions(include_header=count == 0))
                count += len(rows)
    return count


def _select(scores: Location, wanted: dict[str, str | None]) -> tuple[dict[str, str], list[Location]]:
    """Pick the files of one system, protocol and method from an audit's `scores` folder.

    Return the three names by key, and the files. A None in `wanted` stands for the only name that there is.
    Raise `InputError` if there are then several, or if no scores match.
    """
    parts = {file: partition_values(scores, file) for file in visible(scores, scores.files())}
    parts = {file: values for file, values in parts.items() if wanted.keys() <= values.keys()}
    if not parts:
        raise InputError(f"{scores.parent} has no scores. Run the audit again with --write-scores.")
    case = {}
    for key, name in wanted.items():
        present = sorted({str(values[key]) for values in parts.values()})
        if name is None and len(present) > 1:
            raise InputError(
                f"The scores are of several {key}s: {examples(present, 20)}. Choose with --{key}."
            )
        if name is not None and name not in present:
            raise InputError(f"There are no scores of {key} {name!r}, only of {examples(present, 20)}.")
        case[key] = name or present[0]
        parts = {file: values for file, values in parts.items() if values[key] == case[key]}
    return case, list(parts)


def _is_distance(summary: Location, case: dict[str, str]) -> bool:
    with reading(summary):
        for piece in read_parquet(summary):
            for row in piece.to_pylist():
                if case.items() <= row.items():
                    return bool(row["accept"] == "<=")
        raise InputError(f"It has no row for {examples(case.values())}, so the scores' direction is unknown.")


def _bob_rows(files: list[Location], negate: bool) -> Iterator[pa.Table]:
    for file in files:
        with reading(file):
            for rows in read_parquet(file):
                if any(name not in rows.column_names or rows[name].null_count for name in _SUBJECTS):
                    raise InputError(
                        "These scores lack subject ids, by which bob tells genuine pairs from impostors. "
                        "Audit them with gallery_subject_id and probe_subject_id, or with --samples."
                    )
                scores = rows["normalized_score"].cast(pa.float64())
                yield to_bob(rows, (pc.negate(scores) if negate else scores).fill_null(np.nan))
