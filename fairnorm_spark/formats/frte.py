"""Reading the logs of NIST's FRTE validation programs, which mark a failure by a return code.

1:1 has the header `enrollTempl verifTempl simScore returnCode`.
1:N has `searchId candidateRank searchRetCode isAssigned templateId score`, and once had `decision` too.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.notices import SearchesWithoutCandidates, UnassignedCandidates
from fairnorm_spark.formats.numbers import first_true, null_where
from fairnorm_spark.formats.request import Request, header_key
from fairnorm_spark.formats.text import Block, Where

# From fairnorm's names to NIST's.
_COMPARISON_NAMES = {"gallery_id": "enrollTempl", "probe_id": "verifTempl", "score": "simScore"}
_SEARCH_NAMES = {"gallery_id": "templateId", "probe_id": "searchId", "score": "score"}
# Enough to know either header by.
HEADER_NAMES = ("enrollTempl", "verifTempl", "searchId", "searchRetCode")


def _find(nist_name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that spells NIST's column name, as `Search ID` does `searchId`, or None."""
    return next((name for name in names if header_key(name).replace("_", "") == nist_name.lower()), None)


def _has_all(names: Sequence[str], wanted: Iterable[str]) -> bool:
    return all(_find(name, names) for name in wanted)


def is_comparison_log(names: Sequence[str], request: Request) -> bool:
    """Tell whether the columns are those of NIST FRTE's 1:1 log, and the request allows scores."""
    return request.kind in ("scores", None) and _has_all(names, [*_COMPARISON_NAMES.values(), "returnCode"])


def is_search_log(names: Sequence[str], request: Request) -> bool:
    """Tell whether the columns are those of NIST FRTE's 1:N log, and the request allows scores."""
    wanted = [*_SEARCH_NAMES.values(), "searchRetCode", "isAssigned"]
    return request.kind in ("scores", None) and _has_all(names, wanted)


def comparisons(blocks: Iterable[Block], request: Request) -> Iterator[Block]:
    """Yield the blocks of a 1:1 log, with its columns renamed to `gallery_id`, `probe_id` and `score`.

    The score is null wherever `returnCode` is not 0, which marks a failed comparison.
    """
    for cells, where in blocks:
        failed = _is_nonzero(cells, "returnCode", where)
        columns = _renamed(cells, _COMPARISON_NAMES, request)
        columns["score"] = null_where(failed, columns["score"])
        yield columns, where


def searches(blocks: Iterable[Block], request: Request) -> Iterator[Block]:
    """Rename a 1:N log's columns, and keep a row for each real candidate and for each failed search.

    A failed search gets a null gallery id and score. NIST pads every list to one length with unassigned
    candidates, whose ids and scores mean nothing, so those rows are dropped.
    """
    failed_searches: set[str] = set()
    padded_searches: set[str] = set()
    answered_searches: set[str] = set()
    for cells, where in blocks:
        failed = _is_nonzero(cells, "searchRetCode", where)
        assigned = _is_nonzero(cells, "isAssigned", where)
        is_candidate = pc.and_not(assigned, failed)
        is_padding = pc.invert(pc.or_(assigned, failed))
        columns = _renamed(cells, _SEARCH_NAMES, request)
        probes = columns["probe_id"]
        lacks_id = pc.or_(probes.is_null(), pc.and_(is_candidate, columns["gallery_id"].is_null()))
        if (index := first_true(lacks_id)) is not None:
            raise InputError(f"{where(index)} lacks its searchId or its templateId. Correct or remove it.")

        padding = probes.filter(is_padding)
        request.note(UnassignedCandidates(count=len(padding)))
        padded_searches.update(padding.unique().to_pylist())
        answered_searches.update(probes.filter(is_candidate).unique().to_pylist())

        keep = np.array(is_candidate.to_numpy(zero_copy_only=False))
        failed_rows = np.flatnonzero(failed.to_numpy(zero_copy_only=False))
        for row, probe in zip(failed_rows, probes.filter(failed).to_pylist(), strict=True):
            keep[row] = probe not in failed_searches
            failed_searches.add(probe)
        for name in ("gallery_id", "score"):
            columns[name] = null_where(failed, columns[name])
        if keep.any():
            yield _only_rows(columns, where, np.flatnonzero(keep).tolist())
    request.note(SearchesWithoutCandidates(count=len(padded_searches - answered_searches)))


def _only_rows(columns: dict[str, pa.Array], where: Where, rows: list[int]) -> Block:
    """Return a block's columns at the indices `rows`, and a function that locates those rows in the file."""
    indices = pa.array(rows)
    return {name: values.take(indices) for name, values in columns.items()}, lambda index: where(rows[index])


def _is_nonzero(cells: dict[str, pa.Array], name: str, where: Where) -> pa.Array:
    """Return a mask that is true wherever the text column `name` holds a whole number other than 0.

    Raise `InputError` for a cell that is empty or not a whole number.
    """
    values = cells[_find(name, cells) or name].fill_null("")
    is_whole = pc.match_substring_regex(values, r"^-?[0-9]+([.,]0+)?$")
    if (index := first_true(pc.invert(is_whole))) is not None:
        raise InputError(f"{where(index)}: {name} is {values[index].as_py()[:80]!r}, not a whole number.")
    return pc.match_substring_regex(values, "[1-9]")


def _renamed(
    cells: dict[str, pa.Array], nist_names: Mapping[str, str], request: Request
) -> dict[str, pa.Array]:
    """Return a log's columns with its ids and score renamed to `gallery_id`, `probe_id` and `score`.

    `nist_names` maps those names to NIST's, and a column that the user mapped wins over NIST's. Raise
    `InputError` if one column would get two names.
    """
    names = list(cells)
    sources = {
        standard: request.find(standard, names) or _find(nist_name, names) or nist_name
        for standard, nist_name in nist_names.items()
    }
    standard_names = {source: standard for standard, source in sources.items()}
    if len(standard_names) < len(sources):
        raise InputError("`columns` gives one column of the log two meanings. To swap the ids, map both.")
    unused = sources.keys() - standard_names.keys()  # a column `score` where another is mapped to that name
    return {standard_names.get(name, name): values for name, values in cells.items() if name not in unused}
