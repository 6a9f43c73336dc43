"""What one machine does without fairnorm: every score in memory, and a sort for each of ten methods.

python -m tests.benchmarks.in_memory EMBEDDINGS COHORT_EMBEDDINGS

It takes the shortcuts of a practised user: float32, per-sample statistics from the cohort's covariance,
and M3, M4 and M5 fitted on the pairs of 1,000 cohort samples a group. It writes no report.
"""

import sys

import numpy as np
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression

from tests.benchmarks.brute_force import Group, read_groups

FMRS = (1e-3, 1e-4, 1e-6)
_FITTED_SAMPLES = 1_000


def _pairs(group):
    """Scores, galleries and probes: of the impostor pairs, then of the genuine ones."""
    scores, same = group.vectors @ group.vectors.T, group.subject[:, None] == group.subject
    masks = (np.triu(kind, 1) for kind in (~same, same))
    return [(scores[mask], *(side.astype(np.int32) for side in np.nonzero(mask))) for mask in masks]


def _against(vectors, cohort):
    covariance = np.cov(cohort.T, ddof=0, dtype=np.float32)
    return vectors @ cohort.mean(axis=0), np.sqrt(((vectors @ covariance) * vectors).sum(axis=1))


def _methods(group, cohort, whole_cohort):
    """Each takes scores, galleries and probes."""
    mean, std = _against(group.vectors, whole_cohort)
    own_mean, own_std = _against(group.vectors, cohort.vectors)
    pooled_mean, pooled_std = own_mean.mean(), np.sqrt(np.mean(own_std**2) + own_mean.var())
    some = Group(cohort.vectors[:_FITTED_SAMPLES], cohort.subject[:_FITTED_SAMPLES])
    impostors, genuines = (kind[0] for kind in _pairs(some))
    labels = np.repeat([0, 1], [len(impostors), len(genuines)])
    platt = LogisticRegression(C=1e12, class_weight="balanced")
    platt.fit(np.concatenate([impostors, genuines])[:, None], labels)
    slope, intercept = platt.coef_.item(), platt.intercept_.item()
    low, low_std, high, high_std = impostors.mean(), impostors.std(), genuines.mean(), genuines.std()
    return {
        "baseline": lambda s, g, p: s,
        "M1": lambda s, g, p: (s - mean[g]) / std[g],
        "M1.1": lambda s, g, p: (s - own_mean[g]) / own_std[g],
        "M1.2": lambda s, g, p: (s - pooled_mean) / pooled_std,
        "M2": lambda s, g, p: (s - mean[p]) / std[p],
        "M2.1": lambda s, g, p: (s - own_mean[p]) / own_std[p],
        "M2.2": lambda s, g, p: (s - pooled_mean) / pooled_std,
        "M3": lambda s, g, p: (s - low) / low_std,
        "M4": lambda s, g, p: slope * s + intercept,
        "M5": lambda s, g, p: ndtr((s - high) / high_std) - ndtr((low - s) / low_std),
    }


def _report(method, methods, pairs):
    impostors, genuines = (
        [own[method](*kinds[kind]) for own, kinds in zip(methods, pairs, strict=True)] for kind in (0, 1)
    )
    ranked = np.concatenate(impostors)
    ranked.sort()
    for fmr in FMRS:
        threshold = ranked[-max(int(fmr * len(ranked)), 1)]
        false_matches = [int(np.count_nonzero(scores >= threshold)) for scores in impostors]
        false_non_matches = [int(np.count_nonzero(scores < threshold)) for scores in genuines]
        print(method, fmr, threshold, false_matches, false_non_matches)


def main(embeddings, cohort_embeddings):
    test, cohort = read_groups(embeddings, np.float32), read_groups(cohort_embeddings, np.float32)
    whole_cohort = np.concatenate([group.vectors for group in cohort.values()])
    methods = [_methods(group, cohort[name], whole_cohort) for name, group in test.items()]
    pairs = [_pairs(group) for group in test.values()]
    for method in methods[0]:
        _report(method, methods, pairs)


if __name__ == "__main__":
    main(*sys.argv[1:])
