"""The work of the commands that need no Spark."""

import logging
from typing import Any

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.results.schema import MANIFEST, REPORT
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.output import add_to_result


def rebuild_report(folder: str, tables: str | None) -> list[Location]:
    from fairnorm_spark.report.export import export_tables
    from fairnorm_spark.report.page import render
    from fairnorm_spark.results.result import load_result

    formats: list[Any] = [name.strip().lower() for name in tables.split(",")] if tables else []
    result, place = load_result(folder), Location.of(folder)
    page = render(result).encode()
    try:
        exported = export_tables(result, place / "tables", formats) if formats else []
        (place / REPORT).write_bytes(page)
        if exported:
            add_to_result(place, MANIFEST, exported)
    except OSError as error:
        raise InputError(f"{place} cannot be written: {error}") from None
    return [place / REPORT, *exported]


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
