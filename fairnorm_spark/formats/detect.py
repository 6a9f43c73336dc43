"""Which format a file or folder has, and which of its files hold the table."""

from dataclasses import replace

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.csv_header import find_header
from fairnorm_spark.formats.folders import visible
from fairnorm_spark.formats.lists import best_layouts
from fairnorm_spark.formats.request import Request, reading
from fairnorm_spark.formats.sample_files import array_files
from fairnorm_spark.formats.text import head, signature
from fairnorm_spark.storage.files import Location

FORMATS = ("parquet", "csv", "bob-csv", "bob-4", "bob-5", "lfw", "voxceleb", "kaldi", "npy", "sample-files")
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


def detect(source: Location, request: Request, format: str | None) -> tuple[str, list[Location]]:
    if format not in (None, *FORMATS):
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    with reading(source):
        exists, is_folder, everything = source.exists(), source.is_folder(), source.files()
    if not exists:
        raise InputError(f"{source} does not exist.")
    files = visible(source, everything)
    parquet = [file for file in files if file.name.lower().endswith(_PARQUET_SUFFIXES)]
    arrays = array_files(source, everything) if is_folder else []
    if arrays and (format in ("npy", "sample-files") or (format is None and len(arrays) > len(parquet))):
        return "sample-files", arrays
    if format == "sample-files" or (format == "npy" and is_folder):
        raise InputError(f"{source} is not a folder with .npy or .h5 files in it.")
    if not files:
        raise InputError(f"{source} is empty: the folder has no data files.")
    if is_folder and (source / "_delta_log").exists():
        raise InputError(
            f"{source} is a Delta table, whose folder also holds deleted rows. "
            "Give it as table:catalog.schema.name, or as a DataFrame."
        )
    if format:
        return format, files
    if parquet:
        return "parquet", files
    for file in files:  # Spark leaves empty parts
        with reading(file):
            if found := _by_content(file, request):
                return found, files
    raise InputError(f"{source} is empty.")


def _by_content(file: Location, request: Request) -> str | None:
    start = signature(file)
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(b"\x93NUMPY") or file.name.lower().endswith(".npy"):
        return "npy"
    if start.startswith(b"\x89HDF"):
        raise InputError("An .h5 file is read as one sample's embedding. Give the folder of all such files.")
    lines = head(file)
    if not any(line.strip() for line in lines):
        return None
    data = [line for line in lines if not line.startswith("#")]  # a list's comment may name its fields
    if find_header(data, request):
        return "csv"
    formats = list(dict.fromkeys(layout.format for layout in best_layouts(lines, request.kind)))
    if len(formats) > 1:
        raise InputError(f"Its first lines fit the formats {examples(formats)}. Name one as `format`.")
    if formats:
        return formats[0]
    if not find_header(lines, replace(request, kind=None)) and (others := best_layouts(lines, None)):
        raise InputError(
            f"This looks like a list of {others[0].kind} (format {others[0].format}), not of {request.kind}. "
            "If it is a CSV, give it a header."
        )
    return "csv"
