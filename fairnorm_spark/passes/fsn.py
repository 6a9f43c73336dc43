"""FSN's clusters of the cohort, and the exact threshold of each."""

from __future__ import annotations

import hashlib
import heapq
import warnings
from dataclasses import dataclass, replace

import numpy as np

from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.references import ClusterReference
from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.passes.profiles import add_profiles
from fairnorm_spark.passes.subsets import Subset, thresholds_within
from fairnorm_spark.passes.thresholds import Fmr
from fairnorm_spark.stats.arrays import Floats, positions_by_code
from fairnorm_spark.stats.similarity import prepared
from fairnorm_spark.storage.arrow_files import save

MAX_CLUSTERED = 50_000
_MAX_CLUSTERED_VALUES = MAX_CLUSTERED * 512


def fit_clusters(
    runner: Runner, source: AllPairs | Shards, clusters: int, fit_fmr: float, seed: int
) -> ClusterReference:
    """Fit fair score normalization (FSN): cluster the cohort's embeddings, and find each cluster's offset.

    The offset is the cluster's threshold at `fit_fmr` less the whole cohort's. A cluster's threshold is found
    on the impostor pairs with either sample in the cluster. With too few such pairs, the offset is 0.
    """
    assert source.table
    if not source.sizes().impostors.any():
        raise InputError("FSN cannot be fitted: the cohort has no impostor pairs.")
    centroids = runner.run(_KMeans(source.table, clusters, seed), source.table)
    # With each cluster's number as its offset, a sample's centre says which cluster it lies in.
    numbered = save(
        ClusterReference(centroids=centroids, offsets=np.arange(len(centroids), dtype=float)),
        runner.folder("fsn"),
    )
    profile = Profile("cluster", "gallery")
    table, _ = add_profiles(
        runner, source.table, {profile: [numbered] * source.groups}, divisors=(), ddof=0, keep_roles=False
    )
    subsets = [
        Subset(value=None),
        *(Subset(value=number, profile=profile.key) for number in range(len(centroids))),
    ]
    thresholds = thresholds_within(runner, replace(source, table=table), subsets, Fmr(fit_fmr), seed)
    (overall,), *within = thresholds.found
    assert overall
    offsets = [
        cluster.threshold - overall.threshold if cluster and pairs * fit_fmr >= 1 else 0.0
        for (cluster,), pairs in zip(within, thresholds.impostors[1:], strict=True)
    ]
    return ClusterReference(centroids=centroids, offsets=np.array(offsets))


@dataclass(frozen=True)
class _KMeans(Pass[Block, Floats]):
    """Finds the k-means centroids of a seeded sample of the whole table, in one task."""

    table: Blocks
    clusters: int
    seed: int

    def seconds(self, source: Blocks) -> Floats:
        return np.ones(1)

    def scan(self, chunk: Block) -> Floats:
        from sklearn.cluster import KMeans  # slow to import
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        table, seed = self.table, self.seed
        samples = (
            (hashlib.blake2b(f"{seed}/{sample}".encode(), digest_size=8).digest(), sample, block.number, row)
            for block in table.blocks
            for row, sample in enumerate(block.rows().sample_id[: block.usable].to_pylist())
        )
        size = min(MAX_CLUSTERED, _MAX_CLUSTERED_VALUES // table.length)
        chosen = sorted(heapq.nsmallest(size, samples), key=lambda sample: sample[1])
        block_numbers, rows = np.array([sample[2:] for sample in chosen]).T
        vectors = np.empty((len(chosen), table.length))
        for number, positions in positions_by_code(block_numbers):
            vectors[positions] = prepared(table.similarity, table.blocks[number].vectors()[rows[positions]])
        # One thread adds in one order. Clusters that duplicates leave empty get no pairs, and so no offset.
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            k_means = KMeans(min(self.clusters, len(vectors)), n_init=1, random_state=seed, copy_x=False)
            return np.asarray(k_means.fit(vectors).cluster_centers_)
