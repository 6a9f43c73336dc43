"""Reading JSON Lines: one object on each line, whose keys are the columns."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.cells import BLANK, parse_cells
from fairnorm_spark.formats.request import Request
from fairnorm_spark.formats.text import Split, Where, head, line_blocks, locate_line

Record = dict[str, Any]


def is_json(lines: list[str]) -> bool:
    """Tell whether a file starts with a JSON object, or with an array of them."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*["}]', "".join(lines)))


def read_json_lines(split: Split, request: Request) -> Iterator[pa.Table]:
    """Yield the objects of a JSON Lines file as tables, with a column for each key that any line has.

    A key that a line lacks is null. Scores and embeddings are parsed as numbers, and all else is text.
    """
    if not head(split.file):
        return
    # Writers leave out a key whose value is null, so only a pass over all the lines finds every column.
    seen: Record = {}
    for records, _ in _record_blocks(split):
        for record in records:
            seen.update(record)
    if not (keys := list(seen)):
        return
    names = request.distinct(keys)
    for records, where in _record_blocks(split):
        cells = {name: _column(records, key) for name, key in zip(names, keys, strict=True)}
        yield parse_cells(cells, where, request)


def _flattened(members: list[tuple[str, Any]]) -> Record:
    """Build a flat dict from a JSON object's members: `{"face": {"score": 1}}` gets the key `face.score`.

    Raise `InputError` if a key is repeated.
    """
    flat: list[tuple[str, Any]] = []
    for key, value in members:
        if isinstance(value, dict):
            flat.extend((f"{key}.{inner_key}", inner_value) for inner_key, inner_value in value.items())
        else:
            flat.append((key, value))
    record = dict(flat)
    if len(record) < len(flat):
        keys = [key for key, _ in flat]
        raise InputError(f"it repeats the key {examples(key for key in record if keys.count(key) > 1)}.")
    return record


# Numbers stay text, as in a CSV. pyarrow's reader would guess types, and so round ids and rewrite dates.
_DECODER = json.JSONDecoder(object_pairs_hook=_flattened, parse_float=str, parse_int=str, parse_constant=str)


def _record(line: str, line_number: int) -> Record:
    """Parse one line of JSON into a flat dict, with its numbers kept as text.

    Raise `InputError`, with the line's number, if it is not one whole JSON object or repeats a key.
    """
    try:
        record = _DECODER.decode(line)
    except InputError as error:
        raise InputError(f"Line {line_number}: {error}") from error
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"Line {line_number}: {line[:80]!r} is not one whole JSON object. JSON Lines has an object on "
            "each line. If the file is one JSON document, convert it: "
            "pandas.read_json(FILE, dtype=False).to_csv('table.csv', index=False)."
        )
    return record


def _record_blocks(split: Split) -> Iterator[tuple[list[Record], Where]]:
    """Yield a split's JSON objects in blocks, each with a function that gives an object's line number."""
    for lines, line_numbers in line_blocks(split):
        records = list(map(_record, lines.to_pylist(), line_numbers.tolist()))
        yield records, partial(locate_line, line_numbers)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return f"[{', '.join(map(_as_text, value))}]"
    return json.dumps(value)


def _column(records: list[Record], key: str) -> pa.Array:
    """Gather one key's values as a CSV would hold them: trimmed text, or null if empty."""
    values = (record.get(key) for record in records)
    cells = [None if value is None else _as_text(value).strip(BLANK) or None for value in values]
    try:
        return pa.array(cells, pa.string())
    except UnicodeEncodeError as error:
        raise InputError(f"A value of {key!r} has a \\u escape that is half a letter. Correct it.") from error
