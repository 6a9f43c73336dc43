"""Run the commands that need no Spark."""

import logging
from typing import Any

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.results.schema import MANIFEST, REPORT
from fairnorm_spark.storage.files import Location, refuse_inside, writing
from fairnorm_spark.storage.output import claim


def rebuild_report(folder: str, tables: str | None) -> list[Location]:
    from fairnorm_spark.report.export import export_tables
    from fairnorm_spark.report.page import render
    from fairnorm_spark.results.result import load_result, read_manifest

    formats: list[Any] = [name.strip().lower() for name in tables.split(",")] if tables else []
    place = Location.of(folder)
    read_manifest(place)
    # Under a claim, no audit can replace the result between its reading and the export.
    with claim(place, MANIFEST, [MANIFEST], overwrite=True) as output, writing(place):
        result = load_result(folder)
        exported = export_tables(result, output.staging / "tables", formats) if formats else []
        (output.staging / REPORT).write_bytes(render(result).encode())
        output.commit(add=True)
    return [place / REPORT, *(place / "tables" / file.name for file in exported)]


def import_file(
    source: str,
    out: str,
    kind: Any,
    format: str | None,
    metadata: str | None,
    columns: list[str],
    overwrite: bool,
) -> int:
    from fairnorm_spark.formats import import_table

    if malformed := [column for column in columns if "=" not in column]:
        raise InputError(f"--column takes OURS=YOURS, not {examples(malformed)}.")
    refuse_inside(Location.of(out), map(Location.of, filter(None, [source, metadata])))
    renamed, warn = dict(column.split("=", 1) for column in columns), logging.getLogger(__name__).warning
    return import_table(
        source,
        out,
        kind=kind,
        format=format,
        metadata=metadata,
        columns=renamed,
        overwrite=overwrite,
        warn=warn,
    )
