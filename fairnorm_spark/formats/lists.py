"""Reading pair, trial and score lists, which have no header and have spaces or tabs between fields."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.notices import CommentLines, CommentsLikeData, FurtherFields
from fairnorm_spark.formats.numbers import NUMBER, first_true, quoted
from fairnorm_spark.formats.request import GENUINE_WORDS, Kind, Request
from fairnorm_spark.formats.text import Split, Where, head, line_blocks, locate_line

_LABEL = f"(?i:{'|'.join(map(re.escape, GENUINE_WORDS))})"
_FIELD_PATTERNS = {"genuine": _LABEL, "score": NUMBER}
# Only these two labels, since a row of a score matrix may have a 0 or a 1 in that place.
_WESPEAKER_LINE = rf"\S+\s+\S+\s+{NUMBER}\s+(?i:target|nontarget)(\s+{NUMBER})+"
_LFW_PAIR = r"\S+\s+[0-9]+\s+(\S+\s+)?[0-9]+"
_LFW_COUNT = r"[0-9]{1,12}(\s+[0-9]{1,12})?"


@dataclass(frozen=True)
class Layout:
    """The order of the fields on a line of a pair or score list, such as `gallery_id probe_id score`.

    One format, such as `kaldi`, may have several layouts.
    """

    format: str
    fields: tuple[str, ...]
    has_further_fields: bool = False  # WeSpeaker writes the norms and cohort means after the label

    @property
    def kind(self) -> Kind:
        return "scores" if "score" in self.fields else "pairs"

    @property
    def pattern(self) -> str:
        """Return the regular expression that a trimmed line with this layout matches."""
        if self.format == "lfw":
            return _LFW_PAIR
        if self.has_further_fields:
            return _WESPEAKER_LINE
        return r"\s+".join(_FIELD_PATTERNS.get(name, r"\S+") for name in self.fields)

    def fit(self, lines: list[str]) -> float:
        """Return the share of the lines, from 0 to 1, that match this layout.

        Blank lines, `#` comments and the line of counts that opens an LFW list are not counted.
        """
        pattern = self.pattern
        data = [text for line in lines if (text := line.strip()) and not text.startswith("#")]
        if self.format == "lfw" and data and re.fullmatch(_LFW_COUNT, data[0]):
            data = data[1:]
        return sum(bool(re.fullmatch(pattern, line)) for line in data) / max(len(data), 1)


LAYOUTS = (
    Layout("bob-2", ("genuine", "score")),
    Layout("bob-4", ("gallery_subject_id", "probe_subject_id", "probe_id", "score")),
    Layout("bob-5", ("gallery_subject_id", "gallery_id", "probe_subject_id", "probe_id", "score")),
    Layout("lfw", ()),
    Layout("voxceleb", ("genuine", "gallery_id", "probe_id")),
    Layout("voxceleb", ("genuine", "gallery_id", "probe_id", "score")),
    Layout("kaldi", ("gallery_id", "probe_id", "genuine")),
    Layout("kaldi", ("gallery_id", "probe_id", "score")),
    Layout("kaldi", ("gallery_id", "probe_id", "score", "genuine")),
    Layout("kaldi", ("gallery_id", "probe_id", "genuine", "score")),
    Layout("kaldi", ("gallery_id", "probe_id", "score", "genuine"), has_further_fields=True),
    Layout("ijb", ("gallery_id", "probe_id", "genuine")),
)


def best_layouts(lines: list[str], kind: Kind | None, format: str | None = None) -> list[Layout]:
    """Return the layouts that fit the largest share of the lines, which may be several if they tie.

    Only layouts that hold the `kind` of table compete. With a `format`, only its layouts do, even if none
    holds that kind. Without a `format`, return [] unless at least half of the lines fit.
    """
    if format:
        layouts = [layout for layout in LAYOUTS if layout.format == format]
    else:
        # Only its name tells an IJB list, whose lines could be Kaldi's.
        layouts = [layout for layout in LAYOUTS if layout.format != "ijb"]
    suitable = [layout for layout in layouts if kind in (None, layout.kind)]
    if format and not suitable:
        suitable = layouts  # so that the caller can say what the format holds
    fits = {layout: layout.fit(lines) for layout in suitable}
    best_fit = max(fits.values(), default=0)
    if not format and best_fit < 0.5:
        return []
    return [layout for layout, fit in fits.items() if fit == best_fit]


def _count(mask: pa.Array) -> int:
    """Count the true values of a mask."""
    return int(pc.sum(mask, min_count=0).as_py())  # `true_count` can crash pyarrow 14


def _data_lines(split: Split, request: Request, pattern: str) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
    """Yield blocks of a list's lines with their line numbers, leaving out the `#` comments.

    Comments are counted in notices. Those that match `pattern`, and so may be data, get a separate notice.
    """
    for lines, line_numbers in line_blocks(split):
        is_comment = pc.starts_with(lines, "#")
        is_data = pc.invert(is_comment)
        if _count(is_data):
            yield lines.filter(is_data), line_numbers[is_data.to_numpy(zero_copy_only=False)]
        comments = lines.filter(is_comment)
        # `#7 b 0.5` may be a trial of the sample `#7`, and `# a comment` cannot.
        is_like_data = pc.and_(
            pc.match_substring_regex(comments, f"^{pattern}$"), pc.match_substring_regex(comments, r"^#\S")
        )
        request.note(CommentsLikeData(file=split.file.name, count=_count(is_like_data)))
        request.note(CommentLines(file=split.file.name, count=len(comments) - _count(is_like_data)))


def _require(good: pa.Array, lines: pa.Array, where: Where, shape: str) -> None:
    """Raise `InputError` for the first of the `lines` whose entry in the boolean mask `good` is false.

    The message gives the line's number, from `where`, and quotes the line. `shape` describes a valid line in
    words, as in "Line 7: 'a b' is not an LFW pair".
    """
    if (index := first_true(pc.invert(good))) is not None:
        raise InputError(
            f"{where(index)}: {quoted(lines, index)} is not {shape}. Correct or remove the line, "
            "or name another `format`."
        )


def read_list(split: Split, request: Request, format: str) -> Iterator[pa.Table]:
    """Read a pair or score list with no header, and yield its rows as tables with fairnorm's column names.

    The order of the fields is the layout of `format` that best fits the file's first lines. Raise
    `InputError` if two layouts fit equally well, if the format holds another kind of table than was
    requested, or if a line is malformed.
    """
    if not (top := head(split.file)):
        return
    layout, *others = best_layouts(top, request.kind, format)
    if request.kind not in (None, layout.kind):
        raise InputError(f"A file of format {format} holds {layout.kind}, not {request.kind}.")
    if others and layout.fit(top):
        raise InputError(
            f"The lines may be `{' '.join(layout.fields)}` or `{' '.join(others[0].fields)}`. "
            "Write the labels as target and nontarget, or add a header."
        )
    if format == "lfw":
        yield from _read_lfw(split, request)
    else:
        yield from read_layout(split, request, layout)


def read_layout(split: Split, request: Request, layout: Layout) -> Iterator[pa.Table]:
    """Split a text file's lines at whitespace, and yield them in blocks as tables with `layout`'s columns.

    `score` is parsed as float64, the other fields stay text, and `#` comments are skipped. A `bob-4` list
    also gets a `gallery_id`, copied from `gallery_subject_id`. Raise `InputError`, with the line's number,
    for a wrong number of fields, an unknown `genuine` label or a score that is not a number.
    """
    shape = f"{'an' if layout.format == 'ijb' else 'a'} {layout.format} line, `{' '.join(layout.fields)}`"
    for lines, line_numbers in _data_lines(split, request, layout.pattern):
        where = partial(locate_line, line_numbers)
        fields = pc.utf8_split_whitespace(lines)
        if layout.has_further_fields:
            is_whole = pc.match_substring_regex(lines, f"^{layout.pattern}$")
            _require(is_whole, lines, where, shape=f"{shape} and then numbers")
            request.note(FurtherFields(file=split.file.name, count=len(lines)))
        else:
            _require(pc.equal(pc.list_value_length(fields), len(layout.fields)), lines, where, shape)
        columns = {name: pc.list_element(fields, index) for index, name in enumerate(layout.fields)}
        if "genuine" in columns:
            _require(pc.match_substring_regex(columns["genuine"], f"^{_LABEL}$"), lines, where, shape)
        if "score" in columns:
            columns["score"] = request.numbers.parse(columns["score"], where)
        if layout.format == "bob-4":  # with four columns, each subject has one model
            columns["gallery_id"] = columns["gallery_subject_id"]
        yield pa.table(columns)


def _lfw_id(name: pa.Array, number: pa.Array) -> pa.Array:
    """Build LFW's sample ids from names and image numbers, as in `Ann_Lee_0001`."""
    return pc.binary_join_element_wise(name, pc.utf8_lpad(number, 4, "0"), "_")


def _read_lfw(split: Split, request: Request) -> Iterator[pa.Table]:
    """Yield the pairs of an LFW list as tables of `gallery_id`, `probe_id` and `genuine`, all as text.

    `name 1 2` is a genuine pair, and `name 1 other 2` an impostor pair. Raise `InputError` for any other
    line, or if the file opens with a line of counts, such as `10 300`, that its pairs do not match.
    """
    promised = None
    genuines = impostors = 0
    for block, (lines, line_numbers) in enumerate(_data_lines(split, request, _LFW_PAIR)):
        if block == 0 and re.fullmatch(_LFW_COUNT, first := lines[0].as_py()):
            promised = prod(map(int, first.split()))  # folds, and pairs of each class in a fold
            lines = lines[1:]
            line_numbers = line_numbers[1:]
        is_pair = pc.match_substring_regex(lines, f"^{_LFW_PAIR}$")
        _require(
            is_pair, lines, partial(locate_line, line_numbers), "an LFW pair, `name 1 2` or `name 1 other 2`"
        )
        fields = pc.utf8_split_whitespace(lines)
        genuine = pc.equal(pc.list_value_length(fields), 3)
        name, number, third = (pc.list_element(fields, index) for index in range(3))
        last = fields.values.take(fields.offsets.to_numpy()[1:] - 1)
        genuines += _count(genuine)
        impostors += len(genuine) - _count(genuine)
        yield pa.table(
            {
                "gallery_id": _lfw_id(name, number),
                "probe_id": _lfw_id(pc.if_else(genuine, name, third), last),
                "genuine": genuine.cast(pa.string()),
            }
        )
    if promised is not None and (genuines, impostors) != (promised, promised):
        raise InputError(
            f"The count line promises {promised:,} genuine and {promised:,} impostor pairs, but the file has "
            f"{genuines:,} and {impostors:,}. It may be cut short; if it is whole, remove the count line."
        )
