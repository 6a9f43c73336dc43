"""`fairnorm report`: a finished audit's page and tables, made again without Spark."""

from fairnorm_spark.report import page
from fairnorm_spark.report.export import export_tables
from fairnorm_spark.results.result import load_result, read_manifest
from fairnorm_spark.results.schema import MANIFEST, REPORT
from fairnorm_spark.storage.files import Location, writing
from fairnorm_spark.storage.output import claim


def rebuild_report(folder: str, tables: str | None) -> list[Location]:
    formats = [name.strip().lower() for name in tables.split(",")] if tables else []
    place = Location.of(folder)
    read_manifest(place)
    # Under a claim, no audit can replace the result between its reading and the export.
    with claim(place, MANIFEST, [MANIFEST], overwrite=True) as output, writing(place):
        result = load_result(folder)
        exported = export_tables(result, output.staging / "tables", formats) if formats else []
        (output.staging / REPORT).write_bytes(page.render(result).encode())
        output.commit(add=True)
    return [place / REPORT, *(place / "tables" / file.name for file in exported)]
