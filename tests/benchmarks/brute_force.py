"""An all-against-all audit in float64, from the definitions alone. It shares no code with the package.

Every score is computed, a strip at a time, and only the highest impostor scores are kept.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

METHODS = ("baseline", "M1.1", "M2", "M3", "M5")
_STRIP = 128
_SPARE = 1_000  # scores kept beyond those that a target allows, to see past ties


@dataclass(frozen=True)
class Group:
    """In the order of the ids as text, so that a pair's earlier sample is its gallery."""

    vectors: np.ndarray
    subject: np.ndarray


def read_groups(file, dtype=np.float64):
    table, groups = pq.read_table(file).sort_by("sample_id"), {}
    for name in sorted(pc.unique(table["group"]).to_pylist()):
        rows = table.filter(pc.equal(table["group"], name))
        vectors = pc.list_flatten(rows["embedding"]).to_numpy().reshape(len(rows), -1).astype(dtype)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        groups[name] = Group(vectors, np.unique(rows["subject_id"].to_pylist(), return_inverse=True)[1])
    return groups


def _strips(group):
    """Rows, columns, their scores, and masks of the impostor and the genuine pairs among those."""
    number = np.arange(len(group.subject), dtype=np.int32)
    for start in range(0, len(number), _STRIP):
        rows, columns = slice(start, start + _STRIP), slice(start, None)
        later = number[rows, None] < number[columns]
        same = group.subject[rows, None] == group.subject[columns]
        yield rows, columns, group.vectors[rows] @ group.vectors[columns].T, later & ~same, later & same


def _against(vectors, cohort):
    """The mean and the standard deviation of each vector's scores with the cohort."""
    strips = (vectors[start : start + _STRIP] @ cohort.T for start in range(0, len(vectors), _STRIP))
    return np.hstack([(scores.mean(axis=1), scores.std(axis=1)) for scores in strips])


def _curves(cohort):
    """One group's methods that are a rising function of the score."""
    strips = [(scores[impostor], scores[genuine]) for _, _, scores, impostor, genuine in _strips(cohort)]
    impostors, genuines = map(np.concatenate, zip(*strips, strict=True))
    mean, std, genuine_mean, genuine_std = impostors.mean(), impostors.std(), genuines.mean(), genuines.std()
    return {
        "baseline": lambda s: s,
        "M3": lambda s: (s - mean) / std,
        "M5": lambda s: ndtr((s - genuine_mean) / genuine_std) - ndtr(-(s - mean) / std),
    }


class _Scores:
    """All of a group's genuine scores, and all its impostor scores from `floor` up: at least `keep`."""

    def __init__(self, keep):
        self.keep, self.floor, self.top, self.genuines = keep, -np.inf, [], []

    def add(self, scores, impostor, genuine):
        self.genuines.append(scores[genuine])
        self.top.append(scores[impostor & (scores >= self.floor)])
        if sum(map(len, self.top)) > 2 * self.keep:
            top = np.concatenate(self.top)
            self.floor = np.partition(top, -self.keep)[-self.keep]
            self.top = [top[top >= self.floor]]

    def through(self, curve):
        return curve(self.floor), curve(np.concatenate(self.top)), curve(np.concatenate(self.genuines))


def _score_group(group, cohort, whole_cohort, keep):
    """Its number of impostor pairs, and for each method the floor, the top impostors and the genuines."""
    own_mean, own_std = _against(group.vectors, cohort.vectors)
    whole_mean, whole_std = _against(group.vectors, whole_cohort)
    raw, by_gallery, by_probe, impostors = _Scores(keep), _Scores(keep), _Scores(keep), 0
    for rows, columns, scores, impostor, genuine in _strips(group):
        impostors += np.count_nonzero(impostor)
        raw.add(scores, impostor, genuine)
        by_gallery.add((scores - own_mean[rows, None]) / own_std[rows, None], impostor, genuine)
        by_probe.add((scores - whole_mean[columns]) / whole_std[columns], impostor, genuine)
    kept = {method: raw.through(curve) for method, curve in _curves(cohort).items()}
    return impostors, kept | {"M1.1": by_gallery.through(np.asarray), "M2": by_probe.through(np.asarray)}


def audit(embeddings, cohort_embeddings, fmrs):
    """By (method, FMR): the threshold, and each group's impostors, genuines and errors of both kinds."""
    test, cohort = read_groups(embeddings), read_groups(cohort_embeddings)
    whole_cohort = np.concatenate([group.vectors for group in cohort.values()])
    keep = int(max(fmrs) * sum(math.comb(len(group.subject), 2) for group in test.values())) + _SPARE
    with threadpool_limits(1), ThreadPoolExecutor() as pool:
        groups = pool.map(lambda name: _score_group(test[name], cohort[name], whole_cohort, keep), test)
        scored = dict(zip(test, groups, strict=True))
    total, results = sum(impostors for impostors, _ in scored.values()), {}
    for method in METHODS:
        floors, tops, genuines = zip(*(kept[method] for _, kept in scored.values()), strict=True)
        values, times = np.unique(np.concatenate(tops), return_counts=True)
        rates = np.cumsum(times[::-1])[::-1] / total
        for fmr in fmrs:
            within = values[rates <= fmr]
            threshold = within[0] if len(within) else np.nextafter(values[-1], np.inf)
            if threshold <= max(floors):
                raise RuntimeError(f"The kept scores of {method} do not reach its threshold for {fmr:g}.")
            counts = {
                name: (impostors, len(genuine), np.sum(top >= threshold), np.sum(genuine < threshold))
                for (name, (impostors, _)), top, genuine in zip(scored.items(), tops, genuines, strict=True)
            }
            results[method, fmr] = float(threshold), {name: tuple(map(int, c)) for name, c in counts.items()}
    return results
