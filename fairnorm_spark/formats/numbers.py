"""Parsing scores and embeddings from text."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.text import Where
from fairnorm_spark.limits import MAX_EMBEDDING_LENGTH

_MISSING = r"na|n/a|#n/a|<na>|null|none|\\n|"
NUMBER = rf"(?i:[-+−]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+−]?[0-9]+)?|inf|infinity|nan)|{_MISSING})"
_NUMPY_SCALAR = r"(?:np|numpy)\.(?:float|u?int)[0-9]*\(([^()]*)\)"  # as NumPy 2 prints one in a list
_VECTORS_AT_ONCE = 4096
_MAY_BE_THOUSANDS = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def first_true(mask: pa.Array) -> int | None:
    """Return the index of the first true value, or None if there is none."""
    index: int = pc.index(mask, True).as_py()
    return None if index < 0 else index


def null_where(mask: pa.Array, values: pa.Array) -> pa.Array:
    """Return the values, with a null wherever `mask` is true or null."""
    # Not `if_else` with a null: in pyarrow 14 that corrupts a slice of text.
    hidden = mask.fill_null(True).to_numpy(zero_copy_only=False)
    return values.take(pa.array(np.arange(len(values)), mask=hidden))


def quoted(values: pa.Array, index: int) -> str:
    """Return the first 80 characters of the text at `index`, in quotes, for an error message."""
    return repr(values[index].as_py()[:80])


def check_length(length: int) -> None:
    """Raise `InputError` if an embedding of `length` values is longer than `MAX_EMBEDDING_LENGTH`."""
    if length > MAX_EMBEDDING_LENGTH:
        raise InputError(
            f"An embedding has {length:,} values or more, and the limit is {MAX_EMBEDDING_LENGTH:,}. "
            "Check that each row is one sample's embedding."
        )


def as_lists(matrix: NDArray[Any]) -> pa.Array:
    """Turn a matrix into an Arrow array with one list for each row, as an `embedding` column holds them."""
    rows, length = matrix.shape
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * length, matrix.ravel())


@dataclass
class Numbers:
    """A parser of one table's numbers, which checks that they all use the same decimal mark, point or comma.

    The mark in `1,234` may also separate thousands. Such values pass only if their mark is the one `expected`
    of this kind of file, or if another value, like `0,5`, shows it to be decimal. `finish` checks that.
    """

    expected: str = "."
    marks: dict[str, str] = field(default_factory=dict)  # for each mark, the first value that has it
    proven: bool = False  # a value has shown that the mark is a decimal one

    def parse(self, text: pa.Array, where: Where) -> pa.Array:
        """Parse text with decimal points or commas as float64. Words such as `NA` become null.

        Raise `InputError`, which `where` locates, for text that is not a number or for mixed decimal marks.
        """
        try:
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = self._tidy(text, where)
            self._record_mark(",", text, where)
            values = pc.replace_substring(text, ",", ".").cast(pa.float64())
        self._record_mark(".", text, where)
        return values

    def parse_vectors(self, cells: pa.Array, where: Where) -> pa.Array:
        """Parse cells like `[0.1, 0.2]`, `[0.1 0.2]` or `0,1; 0,2` into a list of float64 for each cell.

        A missing cell becomes null, and a missing value in a vector NaN. Raise `InputError` for a vector that
        is abridged with `...`, is too long, or holds something other than numbers.
        """
        if pc.any(pc.match_substring(cells, "(")).as_py():
            cells = pc.replace_substring_regex(cells, _NUMPY_SCALAR, r"\1")
        if (index := first_true(pc.match_substring_regex(cells, r"\.\.\.|…"))) is not None:
            raise InputError(
                f"{where(index)}: the vector has '...' in place of most of its values, which were lost "
                "when the file was saved. Save the embeddings again, as Parquet or with `.tolist()`."
            )
        cells = pc.utf8_trim(cells, "[](){} \t\r\n")
        cells = null_where(pc.match_substring_regex(cells, f"(?i)^({_MISSING}|nan)$"), cells)
        lists = _split_vectors(cells, where)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        check_length(int(lengths.max(initial=0)))
        ends = np.cumsum(lengths)
        values = self.parse(
            pc.utf8_trim_whitespace(lists.flatten()),
            lambda index: where(int(np.searchsorted(ends, index, side="right"))),
        )
        offsets = pa.array(np.append(0, ends), pa.int32())
        return pa.ListArray.from_arrays(offsets, values.fill_null(np.nan), mask=lists.is_null())

    def _refuse_mixed_marks(self) -> None:
        if len(self.marks) > 1:
            raise InputError(
                f"The numbers mix points and commas ({'; '.join(self.marks.values())}), so one of "
                "the two may mark thousands. Use one decimal mark, and no thousands separators."
            )

    def finish(self) -> None:
        """Raise `InputError` if the numbers mixed decimal marks, or their mark may still separate thousands.

        Call it once the whole table has been parsed.
        """
        self._refuse_mixed_marks()
        for mark, example in self.marks.items():
            if mark != self.expected and not self.proven:
                raise InputError(
                    f"{example} is ambiguous: {mark!r} may mark decimals or thousands, and no other value "
                    "settles it. Save the file with commas between cells, decimal points, and no "
                    "thousands separators."
                )

    @staticmethod
    def _tidy(text: pa.Array, where: Where) -> pa.Array:
        """Return numeric text ready for Arrow to cast: `NA` and the like as null, `−` as `-`, no leading `+`.

        Raise `InputError` for text that is not a number.
        """
        if (index := first_true(pc.invert(pc.match_substring_regex(text, f"^{NUMBER}$")))) is not None:
            raise InputError(
                f"{where(index)}: {quoted(text, index)} is not a number. Write plain numbers, with no "
                "units or thousands separators, and leave a failure to acquire empty."
            )
        text = null_where(pc.match_substring_regex(text, f"(?i)^({_MISSING})$"), text)
        return pc.utf8_ltrim(pc.replace_substring(text, "−", "-"), "+")

    def _record_mark(self, mark: str, text: pa.Array, where: Where) -> None:
        """Record in `marks` the first value that has `mark`, a point or a comma, if any value has it.

        Set `proven` if a value such as `0,5` shows that it does not separate thousands. Raise `InputError`
        once both marks have been seen.
        """
        if self.proven and mark in self.marks:
            return
        marked = pc.match_substring(text, mark)
        if (index := first_true(marked)) is None:
            return
        self.marks.setdefault(mark, f"{where(index)}: {quoted(text, index)}")
        self._refuse_mixed_marks()
        self.proven = not pc.all(pc.match_substring_regex(text.filter(marked), _MAY_BE_THOUSANDS)).as_py()


def _split_vectors(cells: pa.Array, where: Where) -> pa.Array:
    """Split each cell's text into a list of strings: at semicolons, or else commas, or else spaces.

    Raise `InputError` if commas may be both separators and decimal marks, as in `0,1, 0,2`.
    """
    separator = next((mark for mark in ";," if pc.any(pc.match_substring(cells, mark)).as_py()), None)
    if separator is None:
        return pc.utf8_split_whitespace(cells)
    if separator == ",":
        uneven = pc.and_(pc.match_substring(cells, ", "), pc.match_substring_regex(cells, ",[0-9]"))
        if (index := first_true(uneven)) is not None:
            raise InputError(
                f"{where(index)}: in {quoted(cells, index)}, commas may be separators or decimal "
                "marks. Write the numbers with decimal points."
            )
    is_separated = pc.match_substring(cells, separator)
    if not pc.all(is_separated).as_py():  # pandas prints a list with commas, and an array without
        respaced = pc.replace_substring_regex(cells, r"\s+", separator)
        cells = pc.if_else(is_separated, cells, respaced)
    return pc.split_pattern(cells, separator)


def vectors_from_text(text: pa.Array) -> pa.Array:
    """Parse embeddings that were saved as text, such as `[0.1, 0.2]`, by the rule for a cell of a CSV.

    The result has a list of float64 for each value, or null for a missing one. Text that is not a whole
    vector raises an `InputError`, whose message names neither the table nor the row.
    """
    numbers = Numbers()
    parts = [pa.array([], pa.list_(pa.float64()))]
    for first in range(0, len(text), _VECTORS_AT_ONCE):
        cells = text.slice(first, _VECTORS_AT_ONCE)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        parts.append(numbers.parse_vectors(cells.cast(pa.string()), where=lambda _: "An embedding"))
    numbers.finish()
    return pa.concat_arrays(parts)
