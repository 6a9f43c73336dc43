"""Describing the images of IJB-B and IJB-C, from their image list and the lists that lie beside it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.column_types import canonical_text
from fairnorm_spark.formats.csv_table import read_csv
from fairnorm_spark.formats.lists import Layout, read_layout, read_list
from fairnorm_spark.formats.notices import IjbSubjectsFromPairs, IjbWithoutLabels, VaryingLabels
from fairnorm_spark.formats.request import GENUINE_WORDS, FileError, Request, reading
from fairnorm_spark.formats.text import Split, head
from fairnorm_spark.labels import PAIR_IDS, fold
from fairnorm_spark.storage.files import Location

# Each name follows a prefix that all the files share, such as `ijbc_`.
_IMAGES, _PAIRS = "face_tid_mid.txt", "template_pair_label.txt"
_SEARCH_LIST = re.compile(r"1N_(?:gallery_(\w+)|probe_mixed)\.csv", re.IGNORECASE)
# The user's labels, or else NIST's, each with the columns that it may be joined by.
_LABELS = {"labels.csv": ("template_id", "subject_id"), "metadata.csv": ("subject_id",)}
_IMAGE_LINE = Layout("ijb", ("sample_id", "template_id", "media_id"))


def is_image_list(file: Location) -> bool:
    """Tell by its name whether a file is IJB's list of images, `*face_tid_mid.txt`."""
    return file.name.endswith(_IMAGES)


def is_pair_list(path: str) -> bool:
    """Tell by its name whether a file is IJB's list of pairs, `*template_pair_label.txt`."""
    return path.endswith(_PAIRS)


def read_images(file: Location, request: Request) -> pa.Table:
    """Read IJB's image list into a table with a row for each image, in the file's order.

    It has `sample_id`, `template_id`, `media_id`, `subject_id` and any labels. The subjects come from the 1:N
    lists beside the file, or else from the list of pairs. Raise `InputError` if there is neither.
    """
    prefix = file.name.removesuffix(_IMAGES)
    with reading(file):
        images = _whole(read_layout(Split(file), request, _IMAGE_LINE) if head(file) else ())
        beside = {
            sibling.name.removeprefix(prefix): sibling
            for sibling in file.parent.children()
            if sibling.name.startswith(prefix)
        }
        templates = _text(images, "template_id")
        search_lists = {
            beside[name]: match[1] for name in sorted(beside) if (match := _SEARCH_LIST.fullmatch(name))
        }
        if search_lists:
            described = _from_search_lists(search_lists, templates.unique(), request)
        elif _PAIRS in beside:
            described = _from_pairs(beside[_PAIRS], templates.unique(), request)
        else:
            raise InputError(
                f"It names no subjects. Put the lists {prefix}1N_gallery_*.csv and "
                f"{prefix}1N_probe_mixed.csv beside it, or else {prefix}{_PAIRS}."
            )
    # NIST's labels go by its subject ids, which only the search lists have.
    join_keys = _LABELS if search_lists else {"labels.csv": ("template_id",)}
    labels_name = next((name for name in join_keys if name in beside), None)
    if labels_name:
        with reading(beside[labels_name]):
            described = _labelled(described, beside[labels_name], join_keys[labels_name], request)
    rows = described.take(pc.index_in(templates, described["template_id"]))
    rows = rows.add_column(0, "sample_id", images["sample_id"]).add_column(2, "media_id", images["media_id"])
    if not labels_name and not all(request.find(name, rows.column_names) for name in request.attributes):
        request.note(IjbWithoutLabels(file=file.name, labels_file=f"{prefix}labels.csv"))
    return rows


def _whole(pieces: Iterable[pa.Table]) -> pa.Table:
    """Concatenate the tables that were read from a file, or raise `InputError` if there are none."""
    if not (tables := list(pieces)):
        raise InputError("It has no rows.")
    return pa.concat_tables(tables)


def _text(rows: pa.Table, name: str) -> pa.Array:
    """Return the column `name` of ids or labels as trimmed text, with `17.0` as `17`."""
    return canonical_text(rows[name].combine_chunks())


def _read_csv(file: Location, request: Request) -> pa.Table:
    attributes = ["template_id", *request.attributes]
    return _whole(read_csv(Split(file), replace(request, kind="samples", attributes=attributes)))


def _distinct(rows: pa.Table, first: str, second: str) -> Iterable[tuple[str, str]]:
    """Return the distinct (`first`, `second`) pairs of values in two columns, as text, with "" for a null."""
    text = pa.table({name: _text(rows, name).fill_null("") for name in (first, second)})
    unique = text.group_by([first, second], use_threads=False).aggregate([])
    return zip(unique[first].to_pylist(), unique[second].to_pylist(), strict=True)


def _from_search_lists(
    lists: Mapping[Location, str | None], templates: pa.Array, request: Request
) -> pa.Table:
    """Tabulate each template's subject, role and list name, from IJB's 1:N gallery and probe lists.

    `lists` maps each file to its gallery's name, or to None for probes. Raise `InputError` unless together
    they list exactly the `templates`, each with one subject and in one list.
    """
    by_template: dict[str, dict[str, str]] = {}
    for file, gallery in lists.items():
        with reading(file):
            rows = _read_csv(file, request)
            template_column = request.find("template_id", rows.column_names)
            subject_column = request.find("subject_id", rows.column_names)
            if not template_column or not subject_column:
                raise InputError(
                    f"It needs TEMPLATE_ID and SUBJECT_ID, but has {examples(rows.column_names)}."
                )
            place = {"role": "gallery" if gallery else "probe", "list": gallery or "probe"}
            for template, subject in _distinct(rows, template_column, subject_column):
                if not template or not subject:
                    raise InputError(
                        f"A row lacks an id: its template is {template!r}, its subject {subject!r}."
                    )
                row = {"template_id": template, "subject_id": subject, **place}
                if (first := by_template.setdefault(template, row)) != row:
                    raise InputError(
                        f"The template {template!r} is of the subject {subject!r} here, but is also of "
                        f"{first['subject_id']!r} in the list {first['list']}. Keep one of them."
                    )
    imaged = set(templates.to_pylist())
    for strays, fault in (
        (imaged - by_template.keys(), "are in none of"),
        (by_template.keys() - imaged, "have no image, but are in"),
    ):
        if strays:
            raise InputError(
                f"The templates {examples(sorted(strays))} {fault} the lists "
                f"{examples(file.name for file in lists)}. "
                "Put all the galleries and the mixed probes of the same release beside it."
            )
    return pa.Table.from_pylist(list(by_template.values()))


def _from_pairs(file: Location, templates: pa.Array, request: Request) -> pa.Table:
    """Tabulate each template's subject, taking templates that genuine pairs connect to be one person.

    A subject's id is `of-` and the id of its first template.
    """
    from scipy.sparse import coo_matrix, csgraph  # slow to import, and seldom needed

    yes = pa.array(word for word, truth in GENUINE_WORDS.items() if truth)
    with reading(file):
        pieces = read_list(Split(file), replace(request, kind="pairs"), "ijb")
        pairs = _whole(rows.filter(pc.is_in(pc.utf8_lower(rows["genuine"]), yes)) for rows in pieces)
    ids = pa.concat_arrays([_text(pairs, side) for side in PAIR_IDS])
    places = pc.index_in(ids, templates)
    if places.null_count:
        unknown = ids.filter(places.is_null()).unique().to_pylist()
        raise FileError(f"{file} has templates that the image list lacks: {examples(unknown)}.")
    edges = places.to_numpy().reshape(2, -1)
    links = coo_matrix((np.ones(len(pairs), bool), edges), shape=(len(templates), len(templates)))
    _, subject_of_template = csgraph.connected_components(links, directed=False)
    _, first_of_subject = np.unique(subject_of_template, return_index=True)
    first = templates.take(first_of_subject[subject_of_template])
    request.note(IjbSubjectsFromPairs(file=file.name))
    return pa.table({"template_id": templates, "subject_id": pc.binary_join_element_wise("of-", first, "")})


def _labelled(described: pa.Table, file: Location, keys: Sequence[str], request: Request) -> pa.Table:
    """Return the table of templates `described`, with the label columns of the CSV `file` joined to it.

    The join is on the first of the columns `keys` that the file has. A column with several values for one key
    is left out with a warning, or raises `InputError` if the audit needs it.
    """
    rows = _read_csv(file, request)
    names = rows.column_names
    for key in keys:
        if key_column := request.find(key, names):
            break
    else:
        raise InputError(f"It needs a column {' or '.join(keys)} to be joined by, but has {examples(names)}.")
    if not pc.any(pc.is_in(described[key], _text(rows, key_column))).as_py():
        raise InputError(f"It has no {key} in common with the lists.")
    asked = {request.find(attribute, names) for attribute in request.attributes}
    already_given = {request.find(name, names) for name in (*described.column_names, *_IMAGE_LINE.fields)}
    ids = described[key].to_pylist()
    known = set(ids)
    varying = []
    for name in names:
        if name in already_given or (request.used_only and name not in asked):
            continue
        labels: dict[str, str] = {}
        mixed = set()
        for key_value, label in _distinct(rows, key_column, name):
            if key_value not in known or label in ("", "NaN"):  # NIST's mark of a missing value
                continue
            first_label = labels.setdefault(key_value, label)
            if fold(first_label) != fold(label):
                mixed.add(key_value)
        if not mixed:
            described = described.append_column(name, pa.array(map(labels.get, ids), pa.string()))
        elif name in asked:
            raise InputError(
                f"Its column {name!r} has several values for the {key} {examples(sorted(mixed))}. "
                "Give each of them one."
            )
        else:
            varying.append(name)
    request.note(VaryingLabels(file=file.name, key=key, columns=tuple(varying), count=len(varying)))
    return described
