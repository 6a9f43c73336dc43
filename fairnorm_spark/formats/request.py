"""What a reader is asked for: a kind of table, and which of the user's columns make it up."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import pyarrow as pa

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.notices import ReaderNotice
from fairnorm_spark.formats.numbers import Numbers, check_length
from fairnorm_spark.storage.files import Location

Kind = Literal["embeddings", "pairs", "scores", "samples"]

# The columns that fairnorm itself names, by kind of table.
STANDARD_COLUMNS: dict[Kind, tuple[str, ...]] = {
    "embeddings": ("sample_id", "subject_id", "embedding", "role"),
    "pairs": ("gallery_id", "probe_id", "genuine"),
    "scores": (
        "score",
        "gallery_subject_id",
        "probe_subject_id",
        "gallery_id",
        "probe_id",
        "genuine",
        "mated",
        "probe_attack_type",
    ),
    "samples": ("sample_id", "subject_id", "role"),
}
REQUIRED: dict[Kind, tuple[str, ...]] = {
    "embeddings": ("sample_id", "subject_id", "embedding"),
    "pairs": ("gallery_id", "probe_id"),
    "scores": ("score",),
    "samples": ("sample_id",),
}
INDEX_COLUMN = "Unnamed: 0"  # what pandas calls the index that it wrote to a CSV with no name

_YES = ("true", "t", "1", "1.0", "1,0", "yes", "y", "target", "tgt", "genuine", "mated", "match", "same")
_NO = (
    "false",
    "f",
    "0",
    "0.0",
    "0,0",
    "-1",
    "-1.0",
    "no",
    "n",
    "nontarget",
    "non-target",
    "imp",
    "impostor",
    "imposter",
    "nonmated",
    "non-mated",
    "nonmatch",
    "non-match",
    "mismatch",
    "different",
)
GENUINE_WORDS: dict[str, bool] = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)

_NUMBERED = re.compile(r"(?P<prefix>\D*?)[_.\[]?(?P<number>[0-9]{1,9})\]?")
_DIMENSION_PREFIXES = {"", "d", "dim", "e", "emb", "embedding", "f", "feat", "feature", "v", "vec", "x"}
# So many numbered columns are a vector under any name. Fewer may be `name1, name2`, or a bounding box.
_SURELY_A_VECTOR = 8


@cache
def header_key(name: str) -> str:
    """Normalize a column name for comparing: `Subject ID` and `subject-id` both give `subject_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def dimension_columns(names: Iterable[str]) -> list[str]:
    """Return the numbered columns that make up an embedding, such as `emb_0`, `emb_1`, in order, or [].

    Eight or more count under any prefix, and fewer only under a usual one such as `emb` or `dim`. Raise
    `InputError` if several series could be the embedding, or if the numbers have a gap or a repeat.
    """
    series: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if numbered := _NUMBERED.fullmatch(header_key(name)):
            series[numbered["prefix"]].append((int(numbered["number"]), name))
    vectors = [sorted(columns) for columns in series.values() if len(columns) >= _SURELY_A_VECTOR]
    if not vectors:
        vectors = [
            sorted(columns)
            for prefix, columns in series.items()
            if prefix in _DIMENSION_PREFIXES and len(columns) > 1
        ]
    if not vectors:
        return []
    if len(vectors) > 1:
        spans = examples(f"{vector[0][1]} to {vector[-1][1]}" for vector in vectors)
        raise InputError(f"Several runs of columns could be the embedding: {spans}. Keep only one of them.")
    (vector,) = vectors
    check_length(len(vector))
    for expected, (number, name) in enumerate(vector, start=min(vector[0][0], 1)):
        if number != expected:
            fault = f"dimension {expected} is missing before" if number > expected else "a number repeats in"
            raise InputError(f"Among the embedding's columns, {fault} {name!r}. Number them without gaps.")
    return [name for _, name in vector]


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that is `wanted`, or else differs only in case, spaces or hyphens.

    Return None if there is no such name, and raise `InputError` if several match equally well.
    """
    alike = [name for name in names if header_key(name) == header_key(wanted)]
    matches = [name for name in alike if name == wanted] or alike
    if len(matches) > 1:
        raise InputError(
            f"It repeats a name: {examples(matches)} could each be {wanted!r}. Keep one of them."
        )
    return matches[0] if matches else None


@dataclass(frozen=True)
class Request:
    """What to read from one table: its kind, the user's column names and the attributes that are needed.

    While they read, the readers record decimal marks in `numbers`, and notices in `notes`.
    """

    kind: Kind | None  # None leaves it to the file
    columns: Mapping[str, str]  # fairnorm's name -> the user's
    attributes: Sequence[str] = ()
    metadata: Location | None = None
    used_only: bool = False  # copy only the columns that an audit reads
    numbers: Numbers = field(default_factory=Numbers)
    # Each key is a notice with a count of 0, and its value is the count so far.
    notes: Counter[ReaderNotice] = field(default_factory=Counter)

    @property
    def standard_columns(self) -> list[str]:
        """Return fairnorm's column names for this kind of table, or for all kinds if it is not known."""
        kinds = [self.kind] if self.kind else list(STANDARD_COLUMNS)
        return list(dict.fromkeys(name for kind in kinds for name in STANDARD_COLUMNS[kind]))

    def find(self, column: str, names: Sequence[str]) -> str | None:
        """Return which of a file's column `names` stands for fairnorm's `column`, or None if none does.

        The name that the user mapped is tried first, and then `column` itself, in any letter case. Mapping
        `gender` to `sex` also lets `probe_gender` find `probe_sex`.
        """
        mapped = {header_key(standard): name or INDEX_COLUMN for standard, name in self.columns.items()}
        users_name = mapped.get(header_key(column))
        # Mapping `gender` to `sex` also maps `probe_gender` to `probe_sex`.
        side, _, rest = header_key(column).partition("_")
        if users_name is None and side in ("gallery", "probe") and rest in mapped:
            users_name = f"{side}_{mapped[rest]}"
        return (users_name and find_name(users_name, names)) or find_name(column, names)

    def dimensions(self, names: Sequence[str]) -> list[str]:
        """Return the columns among `names` that each hold one dimension of the embedding, in order.

        Return [] if there are none, if the table has an `embedding` column, or if it is of another kind.
        """
        if self.kind not in ("embeddings", None) or self.find("embedding", names):
            return []
        if self.kind is None and not self.find("sample_id", names):
            return []
        labels = {self.find(name, names) for name in (*self.attributes, *self.columns)}
        return dimension_columns(name for name in names if name not in labels)

    def _either_side(self, column: str, names: Sequence[str]) -> set[str]:
        """Return the `names` that stand for `column` or, in scores, its `gallery_` or `probe_` form."""
        prefixes = ("", "gallery_", "probe_") if self.kind in ("scores", None) else ("",)
        return {name for prefix in prefixes if (name := self.find(prefix + column, names))}

    def used(self, names: Sequence[str]) -> set[str]:
        """Return the `names` that an audit reads: standard columns, embedding dimensions and attributes."""
        used = {name for column in self.standard_columns if (name := self.find(column, names))}
        used.update(self.dimensions(names))
        for attribute in self.attributes:
            used |= self._either_side(attribute, names)
        return used

    def kept(self, names: Sequence[str]) -> list[str]:
        """Choose the columns to copy: with `used_only` those that an audit reads, and otherwise all.

        If a required column is missing, all are kept, so that the error can list them.
        """
        if not self.used_only or self.kind is None:
            return list(names)
        needed = set(REQUIRED[self.kind])
        if self.kind != "pairs":
            needed.update(self.attributes)
        if self.kind == "scores" and not self.find("genuine", names):
            needed.add("subject_id")
        if self.kind == "samples" and self.find("subject_id", names):
            needed.remove("sample_id")
        if self.dimensions(names):
            needed.remove("embedding")
        if not all(self._either_side(column, names) for column in needed):
            return list(names)
        used = self.used(names)
        return [name for name in names if name in used]

    def distinct(self, names: Sequence[str]) -> list[str]:
        """Return the column names with clashes renamed by position, as in `note (column 3)`.

        A name clashes if it repeats or, since Spark ignores case, differs only in case from one that the
        audit uses. Used columns are never renamed: if two of them clash, raise `InputError`.
        """
        used = self.used(names)
        counts = Counter(names)
        taken = Counter(name.lower() for name in used)
        if twins := sorted(name for name in used if taken[name.lower()] > 1):
            raise InputError(
                f"The columns {examples(twins)} are all used, and differ only in case. Rename one."
            )
        clashes = {name for name in names if name and (counts[name] > 1 or name.lower() in taken)} - used
        return [f"{name} (column {i})" if name in clashes else name for i, name in enumerate(names, start=1)]

    def note(self, notice: ReaderNotice) -> None:
        """Record a notice, unless its count is 0. It adds to an earlier one that differs only in count."""
        if notice.count:
            self.notes[replace(notice, count=0)] += notice.count

    def notices(self) -> list[ReaderNotice]:
        """Return the warnings that `note` recorded, each with its total count.

        Their order does not depend on how the table was split among tasks.
        """
        return [replace(key, count=self.notes[key]) for key in sorted(self.notes, key=repr)]


class FileError(InputError):
    """An `InputError` whose message already names the file, so that `reading` does not name it again."""


@contextmanager
def reading(file: Location) -> Iterator[None]:
    """Re-raise an input, Arrow or OS error from the `with` block as a `FileError` that names `file`."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{file}: {error}") from error
    except (pa.ArrowException, OSError) as error:
        code = getattr(error, "errno", None)
        cause = os.strerror(code) if code else "it is damaged or cut short, or its store refuses this job"
        raise FileError(
            f"{file} cannot be read: {cause}. Check the access to it, or write it again."
        ) from error
