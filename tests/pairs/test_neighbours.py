"""The search for each sample's highest scores, by each kernel, against the float64 brute force."""

import numpy as np
import pandas as pd
import pytest

from fairnorm_spark.methods.references import SampleReference
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.neighbours import highest_scores
from fairnorm_spark.stats.similarity import prepared
from tests import reference
from tests.local import LocalRunner
from tests.pairs.test_kernels import SHAPES


def packed(tmp_path, shape, similarity):
    """Return samples of one shape, their packed table, and their prepared vectors."""
    vectors = SHAPES[shape](np.random.default_rng(0), 24)
    ids = [str(n) for n in range(len(vectors))]
    samples = pd.DataFrame({"sample_id": ids, "subject_id": ids, "group": "a", "embedding": list(vectors)})
    return samples, LocalRunner(tmp_path).pack(samples, similarity)[0], prepared(similarity, vectors)


def in_blocks(values):
    """Cut into seven blocks and an empty one."""
    return [*np.array_split(values, 7), values[:0]]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("similarity", "kernel_name", "top"),
    [
        ("cosine", "32-bit sums", 10),
        ("cosine", "16-bit sums", 10),
        ("dot", "float32", 1),
        ("euclidean", "32-bit sums", 40),
        ("euclidean", "16-bit sums", 40),
    ],
    indirect=["kernel_name"],
)
def test_the_highest_scores_are_exact(tmp_path, monkeypatch, shape, similarity, kernel_setting, top):
    monkeypatch.setattr("fairnorm_spark.pairs.kernels.int8._MAX_RESCORED", 1.0)
    samples, table, vectors = packed(tmp_path, shape, similarity)
    blocks = in_blocks(vectors)
    scores = reference.scores_of(samples, samples, similarity)

    highest = highest_scores(table, vectors, blocks, top, kernel_setting)
    np.testing.assert_array_equal(highest, SampleReference(blocks, top).highest(similarity, vectors))
    np.testing.assert_allclose(highest, np.sort(scores)[:, -top:], rtol=1e-11)

    subjects = np.arange(len(vectors)) // 2
    highest = highest_scores(table, vectors, blocks, top, kernel_setting, (subjects, in_blocks(subjects)))
    impostor_scores = np.where(subjects[:, None] == subjects, -np.inf, scores)
    np.testing.assert_allclose(highest, np.sort(impostor_scores)[:, -top:], rtol=1e-11)


def test_with_no_room_for_rounding_the_search_would_miss_some(tmp_path, monkeypatch):
    monkeypatch.setattr(Blocks, "product_error", lambda *_: 0.0)
    _, table, vectors = packed(tmp_path, "near-duplicates", "cosine")
    blocks = in_blocks(vectors)
    highest = highest_scores(table, vectors, blocks, 5, "float32")
    assert not np.array_equal(highest, SampleReference(blocks, 5).highest("cosine", vectors))
