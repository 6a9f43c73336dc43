"""Load a `Model` from a folder, or write one into a run's output. `model_format.py` defines the files."""

from __future__ import annotations

from pathlib import Path

from fairnorm_spark.methods.model import Model, Threshold
from fairnorm_spark.methods.model_format import MODEL_FILE, read_contents, write_contents
from fairnorm_spark.notices import Notify
from fairnorm_spark.storage.files import Location

__all__ = ["MODEL_FILE", "load_model", "write_model"]


def write_model(model: Model, folder: Location, notify: Notify) -> None:
    """Write a model's `model.json` and Parquet files into a folder, with no check for files already there.

    The caller must have made that check, as the public `Model.save` does.
    """
    write_contents(model.contents(), folder, notify)


def load_model(path: str | Path | Location) -> Model:
    """Open a model that `fit`, `audit` or `Model.save` wrote. This needs no Spark.

    Parameters
    ----------
    path : str or Path
        The model's folder, or the `model.json` in it. It may be any URI that `pyarrow.fs` opens.

    Returns
    -------
    Model
        The model, wholly in memory.

    Raises
    ------
    InputError
        If there is no model at `path`, a file is damaged or was edited, or a newer fairnorm is needed.

    Examples
    --------
    >>> from fairnorm_spark import load_model
    >>> model = load_model("models/M3")
    >>> model.method, model.groups
    ('M3', ('female', 'male'))
    """
    folder = Location.of(path)
    if folder.name == MODEL_FILE:
        folder = folder.parent
    contents = read_contents(folder)
    description = contents.description
    return Model(
        method=description["method"],
        similarity=description["similarity"],
        score_type=description["score_type"],
        embedding_length=description["embedding_length"],
        group_by=tuple(description["group_by"]),
        groups=tuple(description["groups"]),
        cohort_fingerprint=description["cohort_fingerprint"],
        settings=description["settings"],
        thresholds=tuple(Threshold(**entry) for entry in description["thresholds"]),
        curves=contents.curves,
        references=contents.references,
        bands=description.get("bands", {}),  # format 1 has none of these three
        group_side=description.get("group_side", "both"),
        warnings=tuple(description.get("warnings", ())),
    )
