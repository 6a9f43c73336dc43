"""The files of a saved model: `model.json`, and Parquet files for the per-sample methods' arrays.

This module reads and writes `ModelContents`, and knows nothing of the `Model` that is made from them.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fairnorm_spark._version import __version__
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.base import Curve, Profile
from fairnorm_spark.methods.fair_csls import GroupOffsets
from fairnorm_spark.methods.references import (
    ClusterReference,
    Fetch,
    Held,
    MomentReference,
    NeighbourReference,
    Reference,
    SampleReference,
    holds_embeddings,
)
from fairnorm_spark.methods.registry import CURVES
from fairnorm_spark.notices import Notice, Notify
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.moments import VectorMoments
from fairnorm_spark.storage.files import Location

Value = TypeVar("Value")
Stored = TypeVar("Stored")

MODEL_FORMAT = 2
MODEL_FILE = "model.json"


@dataclass(frozen=True)
class ModelContents:
    """The data in a saved model's folder: its description, its curves and its cohort references.

    In a mapping by group, the entry under None serves any other group.
    """

    description: Mapping[str, Any]  # the plain entries of `model.json`, such as the method and thresholds
    curves: Mapping[str | None, Curve]
    references: Mapping[Profile, Mapping[str | None, Fetch]]


@dataclass(frozen=True, kw_only=True)
class ModelHoldsEmbeddings(Notice):
    """A notice that a saved model contains the cohort's embeddings, which are biometric data."""

    code = "model_holds_embeddings"
    blocks_pass = False

    method: str

    def wording(self) -> str:
        return (
            f"the {self.method} model holds the cohort's embeddings, "
            "which are biometric data: protect it as such."
        )


def write_contents(contents: ModelContents, folder: Location, notify: Notify) -> None:
    """Save a model to a folder: a Parquet file for each distinct set of cohort data, then `model.json`.

    `model.json` holds the description, the curves and the Parquet files' checksums. `notify` gets a warning
    if the files contain the cohort's embeddings.
    """
    folder.make_folder()
    if holds_embeddings(contents.references):
        notify(ModelHoldsEmbeddings(method=contents.description["method"]))
    digests: dict[str, str] = {}
    written: dict[Fetch, dict[str, Any]] = {}

    def reference_entry(fetch: Fetch) -> dict[str, Any]:
        if fetch not in written:
            name = f"reference-{len(written)}.parquet"
            written[fetch] = {"file": name, **_write_reference(fetch(), folder / name)}
            digests[name] = (folder / name).sha256()
        return written[fetch]

    document = {
        "format_version": MODEL_FORMAT,
        "fairnorm_version": __version__,
        **contents.description,
        "curves": _store_by_group(contents.curves, _curve_entry),
        "profiles": [
            asdict(profile) | _store_by_group(by_group, reference_entry)
            for profile, by_group in contents.references.items()
        ],
        "files": digests,
    }
    text = json.dumps(
        document | {"checksum": _checksum(document)}, indent=1, ensure_ascii=False, allow_nan=False
    )
    (folder / MODEL_FILE).write_bytes(text.encode())


def read_contents(folder: Location) -> ModelContents:
    """Load a saved model's description, curves and cohort data from its folder into memory.

    Older formats are read too. Raises `InputError` if a file is missing, damaged or from a newer fairnorm.
    """
    document = _checked_document(folder)
    held: dict[str, Held] = {}

    def reference(entry: dict[str, Any]) -> Fetch:
        if entry["file"] not in held:
            held[entry["file"]] = Held(_read_reference(entry, folder / entry["file"]))
        return held[entry["file"]]

    def curve(entry: dict[str, Any]) -> Curve:
        kind = entry.pop("kind")
        if kind not in CURVES:
            raise InputError(
                f"{folder / MODEL_FILE} has a curve of kind {kind!r}, from a newer fairnorm. "
                "Upgrade fairnorm."
            )
        return CURVES[kind](**entry)

    curves = _restore_by_group(document.pop("curves"), curve)
    references = {
        Profile(kind=entry["kind"], role=entry["role"]): _restore_by_group(entry, reference)
        for entry in document.pop("profiles")
    }
    for name in ("format_version", "fairnorm_version", "files"):
        document.pop(name, None)
    return ModelContents(description=document, curves=curves, references=references)


def _checked_document(folder: Location) -> dict[str, Any]:
    """Return a folder's `model.json` as a dict, after verifying its checksum and those of the files it lists.

    Raises `InputError` if any of the files is missing or has changed, or if the format is too new.
    """
    file = folder / MODEL_FILE
    if not file.exists():
        raise InputError(f"{folder} has no {MODEL_FILE}, so it is not a model.")
    try:
        document: dict[str, Any] = json.loads(file.read_bytes())
        version = document["format_version"]
        intact = version > MODEL_FORMAT or document.pop("checksum") == _checksum(document)
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise InputError(f"{file} is damaged or was edited. Restore it, or fit the model again.")
    if version > MODEL_FORMAT:
        raise InputError(
            f"{file} has format {version}, and this fairnorm reads up to {MODEL_FORMAT}. Upgrade fairnorm."
        )
    for name, digest in document["files"].items():
        if not (folder / name).exists() or (folder / name).sha256() != digest:
            raise InputError(f"{folder / name} is missing or damaged. Restore it, or fit the model again.")
    return document


def _curve_entry(curve: Curve) -> dict[str, Any]:
    """Return a curve's entry in `model.json`: its kind and its parameters."""
    assert is_dataclass(curve)
    return {"kind": curve.kind, **asdict(curve)}


def _store_by_group(values: Mapping[str | None, Value], store: Callable[[Value], Stored]) -> dict[str, Any]:
    """Convert a mapping by group name to JSON form, applying `store` to each value.

    The result is `{"by_group": {name: ...}, "otherwise": ...}`. JSON has no key None, so `otherwise` holds
    that entry, or is None if there is none.
    """
    groups = {group: store(value) for group, value in values.items() if group is not None}
    return {"by_group": groups, "otherwise": store(values[None]) if None in values else None}


def _restore_by_group(stored: dict[str, Any], restore: Callable[[Any], Value]) -> dict[str | None, Value]:
    """Rebuild a mapping by group name from its JSON form, applying `restore` to each entry.

    This is the inverse of `_store_by_group`: the entry `otherwise`, if any, goes under the key None.
    """
    entries = {**stored["by_group"], None: stored["otherwise"]}
    return {group: restore(entry) for group, entry in entries.items() if entry}


def _checksum(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _write_reference(reference: Reference, file: Location) -> dict[str, Any]:
    """Write a per-sample method's cohort data as Parquet, and return its entry in `model.json`.

    The file has one column, `values`. Each matrix is one row group, in row order, so that a large
    reference is written a piece at a time.
    """
    import pyarrow.parquet as pq  # a per-group model needs none

    entry: dict[str, Any]
    matrices: Iterable[Floats]
    if isinstance(reference, MomentReference):
        entry = {"holds": "mean, scatter", "count": reference.moments.count}
        matrices = [reference.moments.mean[None], reference.moments.scatter]
    elif isinstance(reference, ClusterReference):
        entry = {"holds": "centroids", "offsets": reference.offsets.tolist()}
        matrices = [reference.centroids]
    elif isinstance(reference, NeighbourReference):
        entry = {"holds": "neighbours", "top": reference.top, "fair": None}
        if reference.fair:
            entry["fair"] = {name: np.asarray(value).tolist() for name, value in vars(reference.fair).items()}
        matrices = reference.chunks
    else:
        entry = {"holds": "embeddings", "top": reference.top}
        matrices = reference.chunks
    schema = pa.schema([("values", pa.float64())])
    with (
        file.create() as stream,
        pq.ParquetWriter(stream, schema, use_dictionary=False, compression="none") as writer,
    ):
        for matrix in matrices:
            entry["width"] = matrix.shape[1]
            if matrix.size:
                writer.write_table(pa.table([matrix.ravel()], schema=schema), row_group_size=matrix.size)
    return entry


def _read_reference(entry: dict[str, Any], file: Location) -> Reference:
    """Load a per-sample method's cohort data from a saved model's Parquet file.

    `entry`, from `model.json`, says whether the file holds embeddings, cluster centroids, or a mean and a
    scatter matrix. This is the inverse of `_write_reference`.
    """
    import pyarrow.parquet as pq

    def matrices() -> Iterator[Floats]:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream)
            for index in range(parquet.num_row_groups):
                yield np.array(parquet.read_row_group(index)["values"]).reshape(-1, entry["width"])

    if entry["holds"] == "embeddings":
        return SampleReference(chunks=list(matrices()), top=entry["top"])
    if entry["holds"] == "neighbours":
        fair = None
        if stored := entry["fair"]:
            fair = GroupOffsets(
                weight=stored["weight"],
                coefficients=np.array(stored["coefficients"]),
                intercepts=np.array(stored["intercepts"]),
                offsets=np.array(stored["offsets"]),
            )
        return NeighbourReference(chunks=list(matrices()), top=entry["top"], fair=fair)
    rows = np.vstack(list(matrices()))
    if entry["holds"] == "centroids":
        return ClusterReference(centroids=rows, offsets=np.array(entry["offsets"]))
    return MomentReference(VectorMoments(count=entry["count"], mean=rows[0], scatter=rows[1:]))
