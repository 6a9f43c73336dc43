"""What columns are called, and how people spell those names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.limits import MAX_EMBEDDING_LENGTH

Kind = Literal["embeddings", "pairs", "scores", "samples"]

# The columns that fairnorm itself names, by kind of table.
OWN_COLUMNS: dict[Kind, tuple[str, ...]] = {
    "embeddings": ("sample_id", "subject_id", "embedding", "role"),
    "pairs": ("gallery_id", "probe_id", "genuine"),
    "scores": ("score", "gallery_subject_id", "probe_subject_id", "gallery_id", "probe_id", "genuine"),
    "samples": ("sample_id", "subject_id", "role"),
}

_YES = ("true", "t", "1", "1.0", "1,0", "yes", "y", "target", "tgt", "genuine", "mated", "match", "same")
_NO = (
    *("false", "f", "0", "0.0", "0,0", "-1", "-1.0", "no", "n", "nontarget", "non-target", "imp"),
    *("impostor", "imposter", "nonmated", "non-mated", "nonmatch", "non-match", "mismatch", "different"),
)
GENUINE_WORDS: dict[str, bool] = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)

_NUMBERED = re.compile(r"(?P<prefix>\D*?)[_.\[]?(?P<number>[0-9]{1,9})\]?")
_DIMENSION_PREFIXES = {"", "d", "dim", "e", "emb", "embedding", "f", "feat", "feature", "v", "vec", "x"}
# So many numbered columns are a vector under any name. Fewer may be `name1, name2`, or a bounding box.
_SURELY_A_VECTOR = 8


def header_key(name: str) -> str:
    """Headers that differ only in case, surrounding spaces, or space or hyphen for `_` share a key."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def dimension_columns(names: Iterable[str]) -> list[str]:
    """The columns of a table that has one for each dimension, in numeric order; [] if it has none."""
    series: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if numbered := _NUMBERED.fullmatch(header_key(name)):
            series[numbered["prefix"]].append((int(numbered["number"]), name))
    vectors = [sorted(found) for found in series.values() if len(found) >= _SURELY_A_VECTOR] or [
        sorted(found) for prefix, found in series.items() if prefix in _DIMENSION_PREFIXES and len(found) > 1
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


def check_length(length: int) -> None:
    if length > MAX_EMBEDDING_LENGTH:
        raise InputError(
            f"An embedding has {length:,} values or more, and the limit is {MAX_EMBEDDING_LENGTH:,}. "
            "Check that each row is one sample's embedding."
        )
