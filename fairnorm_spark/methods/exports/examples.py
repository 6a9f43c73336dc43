"""Export test cases for a reimplementation of a model: synthetic inputs, with the model's outputs.

No real person's embedding is among them.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fairnorm_spark.labels import SEPARATOR, band_names
from fairnorm_spark.methods.base import score_range
from fairnorm_spark.methods.exports.sql import raw_threshold
from fairnorm_spark.stats.arrays import Floats

if TYPE_CHECKING:
    from fairnorm_spark.methods.model import Model, Threshold

_PAIRS = 3  # of made-up embeddings, for each group
_STEPS = (-0.2, -0.02, 0.02, 0.2)  # from the threshold


def as_examples(model: Model, threshold: Threshold | None) -> str:
    """Return a JSON document of synthetic test cases, by which to check a reimplementation of the model.

    Each case has its `inputs`, the model's `normalized_score` and, given a threshold, whether it `accepts`.
    """
    groups: list[str | None] = [None]
    if model.needs_group:
        groups = [group for group in model.groups if model.serves(group)]
    rng = np.random.default_rng(0)
    examples = [example for group in groups for example in _of_group(model, group, threshold, rng)]
    document = {
        "method": model.method,
        "similarity": model.similarity,
        "score_type": model.score_type,
        "target_fmr": threshold.target_fmr if threshold else None,
        "threshold": threshold.threshold if threshold else None,
        "examples": examples,
    }
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _of_group(
    model: Model, group: str | None, threshold: Threshold | None, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Yield one group's test cases, with raw scores at and around the threshold."""
    low, high = score_range(model.score_type)
    for _ in range(_PAIRS if model.needs_embeddings else 1):
        vectors: dict[str, Any] = {}
        inputs: dict[str, Any] = _labels(model, group)
        if model.needs_embeddings:
            vectors = {side: _made_up(rng, model.embedding_length or 0) for side in ("gallery", "probe")}
            inputs |= {f"{side}_embedding": vector.tolist() for side, vector in vectors.items()}
            if all(profile.is_offset for profile in model.profiles):
                inputs |= {f"{side}_offset": model.offset(vector) for side, vector in vectors.items()}
        edge = _edge(model, group, threshold, vectors)
        nearest = [math.nextafter(edge, -math.inf), edge, math.nextafter(edge, math.inf)]
        for score in (*nearest, *(edge + step for step in _STEPS)):
            if low <= score <= high and math.isfinite(normalized := model.normalize(score, group, **vectors)):
                example = {"inputs": {"score": score} | inputs, "normalized_score": normalized}
                if threshold:
                    accepts = model.accepts(score, group, target_fmr=threshold.target_fmr, **vectors)
                    example |= {"accepts": accepts, "at_threshold": score in nearest}
                yield example


def _made_up(rng: np.random.Generator, length: int) -> Floats:
    """Draw a random embedding of unit length, rounded to six decimals."""
    vector = rng.normal(size=length)
    return np.round(vector / np.linalg.norm(vector), 6)


def _labels(model: Model, group: str | None) -> dict[str, Any]:
    """Return the label columns that put a test case in this group, such as `{"gallery_gender": "female"}`.

    A band of a numeric attribute is given by a number that lies in it. With no group the result is empty.
    """
    if group is None:
        return {}
    labels: dict[str, Any] = {}
    names = group.split(SEPARATOR, len(model.group_by) - 1)
    for attribute, label in zip(model.group_by, names, strict=True):
        edges = model.bands.get(attribute)
        value = [edges[0] - 1, *edges][band_names(edges).index(label)] if edges else label
        sides = {profile.role for profile in model.profiles} or {model.role}
        labels |= {f"{side}_{attribute}": value for side in sorted(sides)}
    return labels


def _edge(model: Model, group: str | None, threshold: Threshold | None, vectors: dict[str, Any]) -> float:
    """Return the raw score at which the model's decision flips, for this group or these two embeddings.

    With no threshold it is the embeddings' own score. It is 0.5 if there are no embeddings either, or if the
    group's decision never flips.
    """
    if threshold is None:
        return model.score(**vectors) if vectors else 0.5
    if not vectors:
        edge = raw_threshold(model, model.curve_for(group), threshold)
        return edge if abs(edge) < score_range("similarity")[1] else 0.5
    # A per-sample method is linear in the score, so two values show where it turns, to within rounding.
    at_0, at_1 = model.normalize(
        [0.0, 1.0], group, **{side: [vector] * 2 for side, vector in vectors.items()}
    )
    return float((threshold.decision_threshold - at_0) / (at_1 - at_0))
