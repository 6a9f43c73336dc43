"""Reading embeddings from a folder with one .npy or .h5 file for each sample."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from posixpath import splitext

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.formats.arrays import ARRAY_SUFFIXES, read_metadata, read_vector
from fairnorm_spark.formats.column_types import canonical_text
from fairnorm_spark.formats.folders import path_within
from fairnorm_spark.formats.notices import SamplesWithoutFile
from fairnorm_spark.formats.request import Request
from fairnorm_spark.labels import canonical
from fairnorm_spark.storage.files import Location

FILES_AT_ONCE = 512
_LFW_NAME = re.compile(r"(.+)_[0-9]{4}")
_VOXCELEB_SPEAKER = re.compile(r"id[0-9]{5}")


def array_files(folder: Location, files: list[Location]) -> list[Location]:
    """Return the .npy, .h5 and .hdf5 files among `files`, except those with a name or folder like `.hidden`.

    Names that start with `_` are kept, since some of VoxCeleb's do.
    """
    return [
        file
        for file in files
        if file.name.lower().endswith(ARRAY_SUFFIXES)
        and not any(name.startswith(".") for name in path_within(folder, file))
    ]


def _ids(path: str) -> tuple[str, str | None]:
    """Derive a sample id and a subject id from a file's path, which is given without its suffix.

    `ann/1` gives (`ann/1`, `ann`), and LFW's `Ann_Lee/Ann_Lee_0001` gives (`Ann_Lee_0001`, `Ann_Lee`). The
    subject id is None unless the path has one of those forms, or VoxCeleb's.
    """
    *folders, name = path.split("/")
    if (lfw := _LFW_NAME.fullmatch(name)) and folders[-1:] in ([], [lfw[1]]):
        return name, lfw[1]
    if len(folders) == 1 or (folders and _VOXCELEB_SPEAKER.fullmatch(folders[0])):
        return path, folders[0]
    return path, None


def _text(table: pa.Table, name: str) -> list[str]:
    """Return the column `name` of ids as a list of trimmed text, with `17.0` as `17` and "" for a null."""
    return list(canonical_text(table[name].combine_chunks()).fill_null("").to_pylist())


def _metadata(folder: Location, request: Request) -> pa.Table | None:
    """Read the table of ids and labels for a folder of embedding files, or return None if there is none.

    It is `request.metadata`, or else `metadata.csv` in the folder, or else `FOLDER.csv` beside it.
    """
    usual = (folder / "metadata.csv", folder.parent / f"{folder.name}.csv")
    source = request.metadata or next((file for file in usual if file.exists()), None)
    if source is None:
        return None
    pieces = list(read_metadata(source, replace(request, attributes=(*request.attributes, "path"))))
    if not pieces:
        raise InputError(f"The metadata, {source}, has no rows.")
    return pa.concat_tables(pieces)


def _match(names: list[str], paths: list[str]) -> list[int | None]:
    """For each name in the metadata, return its file's index in `paths`, or None if it has no file.

    `a/1.jpg` finds `a/1.npy`. Raise `InputError` for a file that no name matches, or that several do.
    """
    known = {canonical(_ids(path)[0]): index for index, path in enumerate(paths)}
    known |= {canonical(path): index for index, path in enumerate(paths)}
    plain = (name.replace("\\", "/").removeprefix("./") for name in names)
    matches = [known.get(name, known.get(splitext(name)[0])) for name in plain]
    uses = Counter(matches)
    for fault, culprits in (
        ("no row", [path for index, path in enumerate(paths) if not uses[index]]),
        ("several rows", [path for index, path in enumerate(paths) if uses[index] > 1]),
    ):
        if culprits:
            raise InputError(
                f"The metadata has {fault} for {counted(len(culprits), 'file')}: {examples(culprits)}. "
                "Give each file one row, with its path within the folder as `path` or `sample_id`."
            )
    return matches


def _labels_by_subject(samples: pa.Table, metadata: pa.Table, request: Request) -> pa.Table:
    """Add to each sample the labels of its subject, from metadata with a row for each subject."""
    subject = request.find("subject_id", metadata.column_names)
    if subject is None:
        raise InputError("The metadata needs a column `path`, `sample_id` or `subject_id` to match files by.")
    subjects = _text(metadata, subject)
    if repeated := [name for name, count in Counter(subjects).items() if count > 1]:
        raise InputError(f"The metadata has no `path` or `sample_id`, and repeats {examples(repeated)}.")
    rows = {name: index for index, name in enumerate(subjects)}
    labels = metadata.take(pa.array([rows.get(name) for name in _text(samples, "subject_id")], pa.int64()))
    for name in labels.column_names:
        if name != subject:
            samples = samples.append_column(name, labels[name])
    return samples


def _samples(
    paths: list[str], metadata: pa.Table | None, request: Request
) -> tuple[pa.Table, list[int | None]]:
    """Return a table of each sample's ids and labels, and for each row the index of its file in `paths`.

    The index is None for a sample that `metadata` lists but that has no file. Ids that `metadata` does not
    give are derived from the paths. Raise `InputError` if a path then does not show its subject.
    """
    names = metadata.column_names if metadata is not None else []
    key = request.find("path", names) or request.find("sample_id", names)
    matches: list[int | None] = list(range(len(paths)))
    columns = {}
    if key and metadata is not None:
        listed = _text(metadata, key)
        matches = _match(listed, paths)
        paths = [
            splitext(name)[0] if index is None else paths[index]
            for name, index in zip(listed, matches, strict=True)
        ]
        columns = dict(zip(names, metadata.columns, strict=True))
    sample_ids, subject_ids = zip(*map(_ids, paths), strict=True)
    if not request.find("subject_id", list(columns)):
        if unclear := [path for path, subject in zip(paths, subject_ids, strict=True) if subject is None]:
            raise InputError(
                f"The subject is not clear from the path of {examples(unclear)}. Lay the files out as "
                "SUBJECT/SAMPLE.npy, or give `metadata` with the columns path and subject_id."
            )
        columns = {"subject_id": pa.array(subject_ids), **columns}
    if not request.find("sample_id", list(columns)):
        columns = {"sample_id": pa.array(sample_ids), **columns}
    samples = pa.table(columns)
    if metadata is not None and not key:
        samples = _labels_by_subject(samples, metadata, request)
    return samples, matches


def read_sample_files(folder: Location, files: list[Location], request: Request) -> Iterator[pa.Table]:
    """Yield tables with a row for each sample: its ids, its labels and the `embedding` in its own file.

    The embedding is null if the file is missing or its array is empty. Raise `InputError` if a sample has
    several files, or the embeddings differ in length.
    """
    paths = [splitext("/".join(path_within(folder, file)))[0] for file in files]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"There is more than one file for {examples(repeated)}. Keep one for each sample.")
    samples, matches = _samples(paths, _metadata(folder, request), request)
    request.note(SamplesWithoutFile(count=matches.count(None)))
    lengths: dict[int, Location] = {}

    def embedding(index: int | None) -> NDArray[np.float64] | None:
        if index is None or not len(vector := read_vector(files[index])):
            return None
        lengths.setdefault(len(vector), files[index])
        if len(lengths) > 1:
            shown = ", but ".join(f"{file} has {counted(n, 'value')}" for n, file in lengths.items())
            raise InputError(f"The embeddings have mixed lengths: {shown}. Use those of one model.")
        return vector

    for first in range(0, len(samples), FILES_AT_ONCE):
        vectors = [embedding(index) for index in matches[first : first + FILES_AT_ONCE]]
        column = pa.array(vectors, pa.list_(pa.float64()))
        yield samples.slice(first, FILES_AT_ONCE).append_column("embedding", column)
