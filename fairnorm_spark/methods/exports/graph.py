"""Export `Model.offset`, which needs no group label, as an ONNX graph of standard operators in float64."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto, checker, helper, numpy_helper

from fairnorm_spark._version import __version__
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.references import ClusterReference, NeighbourReference
from fairnorm_spark.stats.arrays import Floats

if TYPE_CHECKING:
    from fairnorm_spark.methods.model import Model, Threshold

OPSET, _IR_VERSION = 17, 8
_MOST_BYTES = 2_000_000_000  # protobuf's limit on one file, less room for the rest


class _Graph:
    """A builder of an ONNX graph, which collects its nodes and constants and names each result."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Add a node for an ONNX operator, and return the name of its first output.

        A string input names an existing value, and any other input is stored as a constant.
        """
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        results = [f"{operator.lower()}_{len(self.nodes)}_{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def squared_norms(self, rows: str) -> str:
        return self("ReduceSumSquare", rows, axes=[1], keepdims=1)


def as_onnx(model: Model, threshold: Threshold) -> bytes:
    """Return a serialized ONNX model that maps `embedding`, of shape n × d, to `offset`, of length n.

    The threshold is in its metadata.
    """
    graph, vectors = _Graph(), "embedding"
    if model.similarity == "cosine":
        vectors = graph("Div", vectors, graph("Sqrt", graph.squared_norms(vectors)))
    reference = model.reference_for(model.profiles[0], None)()
    if isinstance(reference, ClusterReference):
        offset = _of_cluster(graph, vectors, reference)
    else:
        assert isinstance(reference, NeighbourReference)
        offset = _of_neighbours(graph, vectors, reference, is_euclidean=model.similarity == "euclidean")
    graph.nodes.append(helper.make_node("Identity", [offset], ["offset"]))

    embedding = helper.make_tensor_value_info("embedding", TensorProto.DOUBLE, ["n", model.embedding_length])
    output = helper.make_tensor_value_info("offset", TensorProto.DOUBLE, ["n"])
    built = helper.make_model(
        helper.make_graph(graph.nodes, model.method, [embedding], [output], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fairnorm",
        producer_version=__version__,
    )
    score = "(0 - score)" if model.score_type == "distance" else "score"
    facts = {
        "method": model.method,
        "similarity": model.similarity,
        "threshold": repr(threshold.decision_threshold),
        "target_fmr": threshold.target_fmr,
        "accepts": f"(({score} - gallery_offset) + ({score} - probe_offset)) / 2 >= threshold",
        "holds_embeddings": str(model.holds_embeddings).lower(),
    }
    helper.set_model_props(built, {name: str(value) for name, value in facts.items()})
    checker.check_model(built)
    content: bytes = built.SerializeToString()
    return content


def _of_cluster(graph: _Graph, vectors: str, reference: ClusterReference) -> str:
    """Add the nodes that look up the offset of each vector's nearest centroid. Return their output's name."""
    products = graph("MatMul", vectors, 2 * reference.centroids.T)
    closeness = graph("Sub", products, np.square(reference.centroids).sum(axis=1))
    return graph("Gather", reference.offsets.astype(float), graph("ArgMax", closeness, axis=1, keepdims=0))


def _of_neighbours(graph: _Graph, vectors: str, reference: NeighbourReference, *, is_euclidean: bool) -> str:
    """Add the nodes that compute each vector's `csls` or `fair-csls` offset. Return their output's name.

    They average the highest scores against the cohort. For `fair-csls` they weigh that mean, and add the
    groups' offsets by the vector's probability of each. Raises `InputError` if the cohort exceeds 2 GB.
    """
    cohort: Floats = np.vstack(list(reference.chunks)).astype(float)
    if cohort.nbytes > _MOST_BYTES:
        raise InputError(f"The cohort's {len(cohort):,} embeddings pass ONNX's limit of 2 GB. Fit on fewer.")
    scores = graph("MatMul", vectors, cohort.T)
    if is_euclidean:
        squares = graph("Add", graph.squared_norms(vectors), np.square(cohort).sum(axis=1))
        squared_distances = graph("Max", graph("Sub", squares, graph("Mul", scores, 2.0)), 0.0)
        scores = graph("Neg", graph("Sqrt", squared_distances))
    highest = graph("TopK", scores, np.array([min(reference.top or 1, len(cohort))]), outputs=2, axis=1)
    offset = graph("ReduceMean", highest, axes=[1], keepdims=0)
    if not (fair := reference.fair):
        return offset
    chances = graph(
        "Softmax", graph("Add", graph("MatMul", vectors, fair.coefficients), fair.intercepts), axis=1
    )
    return graph("Add", graph("Mul", offset, float(fair.weight)), graph("MatMul", chances, fair.offsets))
