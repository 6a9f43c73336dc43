"""FSN's clusters of the cohort, and the exact threshold of each."""

from __future__ import annotations

import hashlib
import heapq
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from fairnorm_spark.engine.blocks import Blocks
from fairnorm_spark.engine.cluster import Cluster, save
from fairnorm_spark.engine.profiles import add_profiles
from fairnorm_spark.engine.selection import Fmr
from fairnorm_spark.engine.subsets import Subset, select_within
from fairnorm_spark.engine.units import Source
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.references import ClusterReference
from fairnorm_spark.stats.arrays import Floats, positions_by_code
from fairnorm_spark.stats.similarity import prepared

MAX_CLUSTERED = 50_000
_MAX_CLUSTERED_VALUES = MAX_CLUSTERED * 512


def fit_clusters(
    cluster: Cluster,
    packed: Blocks,
    pairs_of: Callable[[Blocks], Source],
    clusters: int,
    fit_fmr: float,
    seed: int,
) -> ClusterReference:
    """`pairs_of` gives the cohort's pairs. A cluster's pairs are those with either sample in it."""
    (centroids,) = cluster.run(partial(_k_means, packed, clusters), [seed])
    # With each cluster's number as its offset, a sample's centre says which cluster it lies in.
    numbered = save(
        ClusterReference(centroids, np.arange(len(centroids), dtype=float)), cluster.folder("fsn") / "k"
    )
    profile, groups = Profile("cluster", "gallery"), max(block.group for block in packed.blocks) + 1
    packed, _ = add_profiles(
        cluster, packed, {profile: [numbered] * groups}, frozenset(), 0, keep_roles=False
    )
    source = pairs_of(packed)
    if not source.sizes.impostors.any():
        raise InputError("FSN cannot be fitted: the cohort has no impostor pairs.")
    subsets = [Subset(None), *(Subset(number, profile.key) for number in range(len(centroids)))]
    selection = select_within(cluster, source, subsets, Fmr(fit_fmr), seed)
    (overall,), *within = selection.found
    assert overall
    offsets = [
        found.threshold - overall.threshold if found and pairs * fit_fmr >= 1 else 0.0
        for (found,), pairs in zip(within, selection.impostors[1:], strict=True)
    ]
    return ClusterReference(centroids, np.array(offsets))


def _k_means(packed: Blocks, clusters: int, seed: int) -> Floats:
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    lots = (
        (hashlib.blake2b(f"{seed}/{sample}".encode(), digest_size=8).digest(), sample, place, row)
        for place, block in enumerate(packed.blocks)
        for row, sample in enumerate(packed.rows(block).sample_id[: block.usable].to_pylist())
    )
    size = min(MAX_CLUSTERED, _MAX_CLUSTERED_VALUES // packed.length)
    chosen = sorted(heapq.nsmallest(size, lots), key=lambda lot: lot[1])
    places, rows = np.array([lot[2:] for lot in chosen]).T
    vectors = np.empty((len(chosen), packed.length))
    for place, positions in positions_by_code(places):
        vectors[positions] = prepared(
            packed.similarity, packed.vectors(packed.blocks[place])[rows[positions]]
        )
    # One thread adds in one order. Clusters that duplicates leave empty get no pairs, and so no offset.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        means = KMeans(min(clusters, len(vectors)), n_init=1, random_state=seed, copy_x=False).fit(vectors)
    return np.asarray(means.cluster_centers_)
