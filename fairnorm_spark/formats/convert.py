"""Converting a table of any format to Parquet for one run, in parallel if it is large."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.detect import ARRAY_FORMATS, Source, detect
from fairnorm_spark.formats.notices import ReaderNotice
from fairnorm_spark.formats.numbers import Numbers
from fairnorm_spark.formats.parquet import write_parquet
from fairnorm_spark.formats.request import Kind, Request, reading
from fairnorm_spark.formats.text import Split, is_compressed
from fairnorm_spark.notices import Notify
from fairnorm_spark.storage.files import Location

TASK_BYTES = 16 << 20  # more than any header can be, so that the header lies in a file's first split
_MOST_TASKS = 1024
_NEVER_SPLIT = ("lfw", "frte", "workbook")  # their readers must see a file whole
_log = logging.getLogger(__name__)

# A parallel map, which keeps the order of its tasks.
Run = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


def as_parquet(
    source: Location,
    kind: Kind,
    staging: Location,
    *,
    table: str,
    columns: Mapping[str, str],
    attributes: Sequence[str] = (),
    format: str | None = None,
    metadata: Location | None = None,
    notify: Notify,
    used_only: bool = False,
    run: Run | None = None,
) -> Location:
    """Return `source` if Spark can read it as it is, or else a folder in `staging` with its rows as Parquet.

    A CSV or a metadata table keeps its column names, and lists and logs get fairnorm's. With
    `used_only`, a copy holds only the columns that `kind` and `attributes` call for. `table` is what
    errors and notices call the table. With `run`, a large table is converted in parallel.
    """
    request = Request(
        kind=kind, columns=columns, attributes=attributes, metadata=metadata, used_only=used_only
    )
    try:
        detected, files = detect(source, request, format)
        if detected.spark_reads_it:
            return source
        tasks = _tasks(detected, files) if run and detected.format not in ARRAY_FORMATS else []
        if run is None or len(tasks) < 2:
            write_parquet(detected.read_all(files, request), staging / "part-0.parquet")
        else:
            reports = run(partial(_convert, detected, request, staging), list(enumerate(tasks)))
            if _parts_agree(reports):
                for report in reports:
                    for plain in report["notices"]:
                        request.note(ReaderNotice.from_plain(plain))
            else:
                # One pass reads what cannot be split, or else names the line at fault.
                _log.info("%s: tasks could not convert it in parts, so the driver reads it whole.", table)
                staging /= "whole"  # apart from the parts, which a late attempt of a task may still write
                write_parquet(detected.read_all(files, request), staging / "part-0.parquet")
    except InputError as error:
        problem = str(error).removeprefix(f"{source}: ") if str(source) in table else error
        raise InputError(f"{table}: {problem}") from error
    for notice in request.notices():
        notify(replace(notice, table=table))
    return staging


def _tasks(source: Source, files: list[Location]) -> list[list[Split]]:
    """Share a table's files among tasks of similar size, by splitting large files and grouping small ones."""
    with reading(source.location):
        infos = source.location.filesystem.get_file_info([file.path for file in files])
        sizes = [max(info.size, TASK_BYTES // 64) for info in infos]  # opening a file takes time too
        task_bytes = max(TASK_BYTES, sum(sizes) // _MOST_TASKS)
        tasks: list[list[Split]] = []
        room = 0  # the bytes that the last task can still take
        for file, size in zip(files, sizes, strict=True):
            stays_whole = size < 2 * task_bytes or source.format in _NEVER_SPLIT or is_compressed(file)
            count = 1 if stays_whole else size // task_bytes
            for index in range(count):
                if room <= 0:
                    tasks.append([])
                    room = task_bytes
                tasks[-1].append(Split(file, index=index, count=count))
                room -= size // count
    return tasks


def _convert(
    source: Source, request: Request, out: Location, task: tuple[int, list[Split]]
) -> dict[str, Any] | None:
    """Write one task's parts of the input files to `out`/part-NNNNN.parquet, and report what it found.

    The report is a dict of the `schemas`, the decimal marks (`numbers`) and the `notices`. Return None for
    bad input: a task does not know its line numbers, so the driver must word the error.
    """
    number, splits = task
    request = replace(request, numbers=Numbers(), notes=Counter())
    schemas = set()

    def pieces() -> Iterator[pa.Table]:
        for rows in filter(len, source.read(splits, request)):
            schemas.add(str(list(map(str, rows.schema))))
            yield rows

    try:
        write_parquet(pieces(), out / f"part-{number:05}.parquet")
    except InputError:
        return None
    return {
        "schemas": list(schemas),
        "numbers": vars(request.numbers),
        "notices": [notice.to_plain() for notice in request.notices()],
    }


def _parts_agree(reports: list[Any]) -> bool:
    """Tell whether every task succeeded, and all found the same schema and one clear decimal mark.

    Only then do their files hold what reading the table in one piece would give.
    """
    if None in reports or len({schema for report in reports for schema in report["schemas"]}) != 1:
        return False
    parsed = [Numbers(**report["numbers"]) for report in reports if report["schemas"]]
    marks = {mark: example for numbers in parsed for mark, example in numbers.marks.items()}
    proven = any(numbers.proven for numbers in parsed)
    try:
        for expected in {numbers.expected for numbers in parsed}:
            Numbers(expected=expected, marks=marks, proven=proven).finish()
    except InputError:
        return False
    return True
