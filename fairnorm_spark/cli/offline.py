"""`fairnorm report`: a finished audit's page and tables, made again without Spark."""

from fairnorm_spark.config.policy import typed_rate
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.exports.forms import forms_of
from fairnorm_spark.methods.model_files import MODEL_FILE, load_model
from fairnorm_spark.report import page
from fairnorm_spark.report.export import export_tables
from fairnorm_spark.results.result import load_result, read_manifest
from fairnorm_spark.results.schema import MANIFEST, REPORT
from fairnorm_spark.storage.files import Location, refuse_inside, writing
from fairnorm_spark.storage.output import claim


def rebuild_report(folder: str, tables: str | None) -> list[Location]:
    """Write an audit's report.html again from its saved result, and return the files written.

    `tables` lists, with commas between them, the formats in which to export the tables as well.
    """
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


def is_model(folder: str) -> bool:
    return (Location.of(folder) / MODEL_FILE).exists()


def export_model(
    folder: str, out: str, *, form: str | None, fmr: str | None, dialect: str, overwrite: bool
) -> None:
    """Export the model saved in `folder` as SQL, ONNX or examples, to a file outside that folder."""
    model = load_model(folder)
    if not form:
        raise InputError(
            f"Say which form to write, with --to. This model's are: {', '.join(forms_of(model))}."
        )
    try:
        target = None if fmr is None else float(str(typed_rate(fmr)))
    except ValueError:
        raise InputError(f"--fmr should be a rate such as 1e-3, not {fmr!r}.") from None
    refuse_inside(Location.of(out), [Location.of(folder)])
    model.export(form, out, fmr=target, dialect=dialect, overwrite=overwrite)
