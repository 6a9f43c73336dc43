"""A seeded synthetic population with a known bias, of any size. It depicts no real people."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fairnorm_spark.errors import InputError
from fairnorm_spark.stats.arrays import Floats

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_CHUNK = 256  # subjects drawn from one stream of random numbers
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class SyntheticPeople:
    """The generator behind `synthetic_population`, which can make any chunk of its rows independently."""

    subjects: int
    samples_per_subject: int
    dimensions: int
    shares: tuple[float, ...]
    bias: float
    roles: bool
    cohort: bool
    seed: int

    @property
    def chunks(self) -> int:
        return math.ceil(self.subjects / _CHUNK)

    def chunk(self, number: int) -> pa.RecordBatch:
        """Generate each sample's ids, group and embedding for chunk `number`, of up to 256 subjects.

        Each chunk has its own stream of random numbers, so the chunks can be made in any order.
        """
        people = np.arange(number * _CHUNK, min((number + 1) * _CHUNK, self.subjects))
        # Multiples of the golden ratio spread evenly, so any run of subjects has about the right shares.
        group = np.searchsorted(np.cumsum(self.shares) / sum(self.shares), people * _GOLDEN % 1, "right")
        vectors = self._vectors(np.random.default_rng([self.seed, 2 if self.cohort else 1, number]), group)
        letter = "c" if self.cohort else "s"
        samples = range(self.samples_per_subject)
        names = [chr(ord("A") + code) if len(self.shares) <= 26 else f"G{code:03}" for code in group]
        columns = {
            "sample_id": [f"{letter}{person:07}_{sample}" for person in people for sample in samples],
            "subject_id": [f"{letter}{person:07}" for person in people for _ in samples],
            "group": [name for name in names for _ in samples],
        }
        if self.roles:
            columns["role"] = ["probe" if sample else "gallery" for _ in people for sample in samples]
        offsets = np.arange(len(vectors) + 1, dtype=np.int32) * self.dimensions
        embedding = pa.ListArray.from_arrays(offsets, vectors.ravel())
        return pa.record_batch([*columns.values(), embedding], [*columns, "embedding"])

    def _vectors(self, rng: np.random.Generator, group: np.ndarray) -> Floats:
        """Draw a synthetic embedding for each sample of some subjects, whose group codes are in `group`.

        Each row mixes its subject's identity, noise, and a direction that its group shares, which makes the
        bias.
        """
        people = len(group)
        samples = self.samples_per_subject
        length = self.dimensions
        world = np.random.default_rng([self.seed, 0]).standard_normal((2, len(self.shares), length))
        level = self.bias * np.linspace(0, 1, len(self.shares))[:, None]
        # The shared direction raises a group's impostor mean. Uneven axes widen and lengthen its tail.
        shared = np.minimum(0.7 * level / math.sqrt(length), 0.9)
        direction = world[0] * np.sqrt(shared) / np.linalg.norm(world[0], axis=1, keepdims=True)
        axes = np.exp(0.18 * level * world[1])
        axes *= np.sqrt(1 - shared) / np.linalg.norm(axes, axis=1, keepdims=True)
        # Some people, and some of their samples, are harder to recognize than others.
        ease = rng.normal(0, 0.15, (people, 1, 1)) + rng.normal(0, 0.2, (people, samples, 1))
        # Genuine scores widen with the impostors', so every group is as separable: the bias can be undone.
        spread = np.sqrt((axes**4).sum(axis=1)) / np.square(axes).sum(axis=1)
        typical = np.minimum(5.6 * spread, 0.8)[group, None, None]
        likeness = np.minimum(typical * np.exp(ease), 0.97).astype(np.float32)
        identity = rng.standard_normal((people, 1, length), np.float32)
        noise = rng.standard_normal((people, samples, length), np.float32)
        personal = np.sqrt(likeness) * identity + np.sqrt(1 - likeness) * noise
        vectors = personal * axes[group, None].astype(np.float32) + direction[group, None].astype(np.float32)
        return np.asarray(vectors.reshape(-1, length))


def synthetic_population(
    spark: SparkSession,
    subjects: int,
    *,
    samples_per_subject: int = 5,
    dimensions: int = 128,
    groups: int | Sequence[float] = 4,
    bias: float = 1.0,
    roles: bool = False,
    cohort: bool = False,
    seed: int = 0,
) -> DataFrame:
    """Make a table of synthetic embeddings with a `group` column, the same however it is partitioned.

    `groups` is their number, or their shares. From the first group to the last, impostor scores get
    higher and their tail heavier, in proportion to `bias`; with 0 the groups are alike. With `roles`, a
    subject's first sample is its gallery. `cohort=True` gives other people from the same population.
    """
    shares = (1.0,) * groups if isinstance(groups, int) else tuple(groups)
    if (
        min(subjects, samples_per_subject, dimensions, len(shares)) < 1
        or min(shares) <= 0
        or min(bias, seed) < 0
    ):
        raise InputError("Sizes and shares must be positive, and bias and seed must not be negative.")
    population = SyntheticPeople(
        subjects=subjects,
        samples_per_subject=samples_per_subject,
        dimensions=dimensions,
        shares=shares,
        bias=bias,
        roles=roles,
        cohort=cohort,
        seed=seed,
    )

    def generate(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (population.chunk(number) for batch in batches for number in batch.column(0).to_pylist())

    partitions = min(max(subjects * samples_per_subject * dimensions >> 24, 2), population.chunks)
    role_column = "role string, " if roles else ""
    schema = f"sample_id string, subject_id string, group string, {role_column}embedding array<float>"
    return spark.range(0, population.chunks, numPartitions=partitions).mapInArrow(generate, schema)
