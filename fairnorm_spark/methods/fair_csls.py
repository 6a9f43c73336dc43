"""Fit `fair-csls`: the weight of a sample's neighbours, a classifier of groups, and each group's offset.

Every constant here is a count or a ratio, so the fit does not depend on the scale of a matcher's scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_softmax, softmax

from fairnorm_spark.methods.base import UnfitError
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, positions_by_code, slices
from fairnorm_spark.stats.similarity import Similarity, row_dots, score_matrix, steady_product

MAX_SAMPLES = 10_000
MAX_GROUPS = 1_000
MAX_PER_SUBJECT = 8  # in each role
FOLDS = 5
WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)  # λ, the weights of the neighbours that are tried
RIDGES = (0.1, 1.0, 10.0, 100.0)  # in units of the embeddings' mean variance
SHARPNESSES = (0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 1.5, 2.5)  # factors on the classifier's log-likelihoods
KEPT_PAIRS = 100_000  # from the impostor scores' tail, and half as many from the rest
# A threshold is smoothed over the FMRs from 1/WINDOW to WINDOW times its own.
WINDOW = 3.0
# A small group is measured at the FMR that gives it this many false matches.
MIN_ERRORS = 20
MIN_SUBJECTS = 5  # fewer cannot show their own noise
# Bounds the offsets of groups that the classifier can hardly tell apart.
DAMPING = 0.01
ROUNDS = 3  # of measuring the gaps and solving for the offsets
_ROWS = 256  # scored at a time


@dataclass(frozen=True)
class GroupOffsets:
    """What `fair-csls` fits: a classifier of groups, an offset for each group, and the neighbours' weight.

    A sample's offset is `weight` × the mean of its highest cohort scores + `of(vector)`.
    """

    weight: float
    coefficients: Floats  # [length, groups]
    intercepts: Floats
    offsets: Floats

    def of(self, vectors: Floats) -> Floats:
        """Return one number for each vector: the groups' offsets, averaged by its probability of each group.

        The classifier gives the probabilities, and the vectors must have been through
        `stats.similarity.prepared`. Equal vectors get equal results, wherever they stand in the matrix.
        """
        chances = softmax(steady_product(vectors, self.coefficients) + self.intercepts, axis=1)
        return row_dots(chances, np.tile(self.offsets, (len(vectors), 1)))


def fit_offsets(
    similarity: Similarity, vectors: Floats, neighbours: Floats, subjects: Ints, groups: Ints,
    probes: Bools | None, *, fit_fmr: float, alpha: float, seed: int, top: int = 10,
) -> GroupOffsets:  # fmt: skip
    """Fit `fair-csls` on a cohort: a classifier of groups, each group's offset and the neighbours' weight.

    The offsets even out the groups' thresholds at `fit_fmr`. The weight is the least of `WEIGHTS` whose FNMR
    × WERM is about as low as the best. Raises `UnfitError` if there are too many groups, no impostor pairs
    within a group, or no two subjects.

    `vectors` have been through `stats.similarity.prepared`. `neighbours` holds the mean of each sample's
    `top` scores against other subjects. `subjects` and `groups` hold its codes, and `probes` marks the
    probes, or is None if the cohort has no roles.
    """
    group_count = int(groups.max(initial=0)) + 1
    if group_count > MAX_GROUPS:
        raise UnfitError(f"has {group_count:,} groups, and at most {MAX_GROUPS:,} can be fitted")
    if not np.isfinite(neighbours).all():
        raise UnfitError("has a sample with no neighbour of another subject")
    rng = np.random.default_rng(seed)
    subjects = np.unique(subjects, return_inverse=True)[1]
    rows = _capped(subjects if probes is None else 2 * subjects + probes, rng)
    cohort = _Cohort(
        similarity=similarity,
        vectors=vectors,
        neighbours=neighbours,
        subjects=subjects,
        probes=probes,
        rows=rows,
        top=top,
    )
    impostors: list[_Pairs] = []
    genuines: list[_Pairs] = []
    for _, members in positions_by_code(groups[rows]):
        if classes := cohort.pairs(rows[members], fit_fmr, rng):
            impostors.append(classes[0])
            genuines.append(classes[1])
    if not any(len(pairs.scores) for pairs in impostors):
        raise UnfitError("has no impostor pairs within a group")
    chances = np.zeros((len(vectors), group_count))
    coefficients, intercepts, chances[rows] = _fit_classifier(
        vectors[rows], subjects[rows], groups[rows], group_count, rng
    )

    fits, costs = [], []
    for weight in WEIGHTS:
        weighted_impostors = [pairs.less(weight * pairs.neighbours) for pairs in impostors]
        offsets = _even_out(weighted_impostors, chances, subjects, fit_fmr)
        fits.append(
            GroupOffsets(weight=weight, coefficients=coefficients, intercepts=intercepts, offsets=offsets)
        )
        weighted_genuines = [pairs.less(weight * pairs.neighbours) for pairs in genuines]
        costs.append(_cost(weighted_impostors, weighted_genuines, chances @ offsets, fit_fmr, alpha))
    if not any(len(pairs.scores) for pairs in genuines):
        return fits[len(fits) // 2]  # nothing shows which weight is the most accurate
    # The least weight that is as good as the best, so that scores move no more than the cohort supports.
    # The costs come from the same pairs and share most of their noise, so only half of it is allowed.
    lowest_cost, noise = min(costs)
    return next(fit for fit, (cost, _) in zip(fits, costs, strict=True) if cost <= lowest_cost + noise / 2)


def _capped(codes: Ints, rng: np.random.Generator) -> Ints:
    """Return the sorted indices of a random choice of rows, with at most `MAX_PER_SUBJECT` for each code."""
    order = np.lexsort((rng.random(len(codes)), codes))
    places = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return np.sort(order[places < MAX_PER_SUBJECT])


@dataclass(frozen=True)
class _Pairs:
    """A weighted sample of scored pairs, as parallel arrays.

    `first` and `second` index each pair's two samples, and `counts` says how many pairs it stands for.
    """

    first: Ints
    second: Ints
    scores: Floats
    neighbours: Floats  # the mean of the two samples'
    counts: Floats

    @staticmethod
    def joined(parts: Sequence[_Pairs]) -> _Pairs:
        return _Pairs(
            first=np.concatenate([part.first for part in parts]),
            second=np.concatenate([part.second for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            neighbours=np.concatenate([part.neighbours for part in parts]),
            counts=np.concatenate([part.counts for part in parts]),
        )

    def less(self, amounts: Floats) -> _Pairs:
        """Return the pairs with these amounts subtracted from their scores."""
        return replace(self, scores=self.scores - amounts)

    def normalized(self, offsets: Floats) -> Floats:
        """Return each score minus the mean of its two samples' offsets."""
        return self.scores - (offsets[self.first] + offsets[self.second]) / 2


class _Cohort:
    """A scorer of the pairs among a cohort's chosen `rows`, as if neither subject were in the cohort.

    The two samples of a high-scoring impostor pair are often each other's neighbours, so the pair lowers its
    own normalized score, which no test pair can do. Left alone, that would hide part of the gaps between
    groups, most of all a small group's.
    """

    def __init__(
        self, similarity: Similarity, vectors: Floats, neighbours: Floats, subjects: Ints,
        probes: Bools | None, rows: Ints, top: int,
    ):  # fmt: skip
        self.similarity = similarity
        self.vectors = vectors
        self.neighbours = neighbours
        self.subjects = subjects
        self.probes = probes
        self.size = len(rows)
        # The subjects of each sample's neighbours, and how much each neighbour adds to their mean.
        self.nearest = np.zeros((len(vectors), top), int)
        self.lifts = np.zeros((len(vectors), top))
        if len(vectors) - np.bincount(subjects).max(initial=0) <= top:
            return
        for part in slices(len(rows), _ROWS):
            scores = score_matrix(similarity, vectors[rows[part]], vectors)
            scores[subjects[rows[part], None] == subjects] = -np.inf
            columns = np.argpartition(scores, -top - 1, axis=1)[:, -top - 1 :]
            runner_up, best = np.hsplit(np.take_along_axis(scores, columns, axis=1), [1])
            # If these samples are part of a larger cohort, the next neighbour there is that much closer.
            runner_up = runner_up + neighbours[rows[part], None] - best.mean(axis=1, keepdims=True)
            self.nearest[rows[part]] = subjects[columns[:, 1:]]
            self.lifts[rows[part]] = np.maximum(best - runner_up, 0) / top

    def pairs(self, rows: Ints, fmr: float, rng: np.random.Generator) -> tuple[_Pairs, _Pairs] | None:
        """Score the pairs among one group's samples, `rows`, and return (impostor pairs, genuine pairs).

        All genuine pairs are kept. The impostor pairs are a weighted random sample that favours the high
        scores that matter at `fmr`. The result is None if the samples make no pair.
        """
        roles = self.probes
        gallery, probe = (rows, rows) if roles is None else (rows[~roles[rows]], rows[roles[rows]])
        total = len(rows) * (len(rows) - 1) // 2 if roles is None else len(gallery) * len(probe)
        if not total:
            return None
        # The tail is far deeper than the FMR, since offsets reorder the pairs.
        tail = min(10 * _window(fmr, total)[1], 1.0)
        budget = KEPT_PAIRS * len(rows) / self.size / total
        impostors, genuines = [], []
        for part in slices(len(gallery), _ROWS):
            left = gallery[part]
            right = probe[part.start :] if roles is None else probe
            scores = score_matrix(self.similarity, self.vectors[left], self.vectors[right])
            valid = left[:, None] < right if roles is None else np.True_
            same_subject = self.subjects[left, None] == self.subjects[right]
            keep_rates = (valid & ~same_subject).astype(float)
            if keep_rates.any():
                halfway = scores - (self.neighbours[left, None] + self.neighbours[right]) / 4
                cut = np.quantile(rng.choice(halfway[keep_rates > 0], 20_000), 1 - tail)
                keep_rates *= np.where(halfway >= cut, min(budget / tail, 1), min(budget / 2, 1))
            i, j = np.nonzero(rng.random(keep_rates.shape) < keep_rates)
            impostors.append(self._listed(left[i], right[j], scores[i, j], counts=1 / keep_rates[i, j]))
            i, j = np.nonzero(valid & same_subject)
            genuines.append(self._listed(left[i], right[j], scores[i, j], counts=np.ones(len(i))))
        return _Pairs.joined(impostors), _Pairs.joined(genuines)

    def _listed(self, first: Ints, second: Ints, scores: Floats, counts: Floats) -> _Pairs:
        """Build `_Pairs` from the pairs' sample indices, scores and weights, and compute their `neighbours`.

        That is the two samples' mean score with their nearest neighbours, among which neither counts the
        other's subject.
        """

        def neighbours_without(samples: Ints, partners: Ints) -> Floats:
            is_partner = self.nearest[samples] == self.subjects[partners, None]
            partner_lift = np.where(is_partner, self.lifts[samples], 0.0).sum(axis=1)
            means: Floats = self.neighbours[samples] - partner_lift
            return means

        neighbours = (neighbours_without(first, second) + neighbours_without(second, first)) / 2
        return _Pairs(first=first, second=second, scores=scores, neighbours=neighbours, counts=counts)


class _Discriminant:
    """A linear discriminant (LDA) that tells a sample's group from its embedding.

    `shares` weighs the samples, and a small group's mean is shrunk towards the cohort's.
    """

    def __init__(self, vectors: Floats, groups: Ints, shares: Floats, group_count: int):
        self.sizes = np.bincount(groups, shares, group_count)
        self.centre = shares @ vectors / shares.sum()
        means = np.zeros((group_count, vectors.shape[1]))
        for group, rows in positions_by_code(groups):
            means[group] = shares[rows] @ vectors[rows] / self.sizes[group] - self.centre
        within = (vectors - self.centre - means[groups]) * np.sqrt(shares / shares.sum())[:, None]
        variances, self.axes = np.linalg.eigh(within.T @ within)
        self.variances = np.maximum(variances, 0)
        self.means = means @ self.axes
        self.log_priors = np.log(self.sizes + 1)

    def solve(self, ridge: float) -> tuple[Floats, Floats]:
        """Return (coefficients, intercepts), so that vector @ coefficients + intercepts scores each group.

        The scores are log-likelihoods, up to a constant. A higher `ridge` shrinks the covariance further
        towards a multiple of the identity.
        """
        if not self.variances.any():
            return np.zeros(self.means.T.shape), np.zeros(len(self.means))
        precisions = (1 + ridge) / (self.variances + ridge * self.variances.mean())
        noise = self.variances @ precisions
        excess = self.sizes @ np.square(self.means) @ precisions / noise - (np.count_nonzero(self.sizes) - 1)
        signal = self.sizes * max(excess, 0) / self.sizes.sum()
        means = self.means * (signal / (signal + 1))[:, None]
        coefficients = self.axes @ (means * precisions).T
        return coefficients, -self.centre @ coefficients - np.square(means) @ precisions / 2


def _fit_classifier(
    vectors: Floats, subjects: Ints, groups: Ints, group_count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Fit a softmax classifier of groups from embeddings, tuned by cross-validation over subjects.

    Return its coefficients, its intercepts, and a [samples, groups] matrix of each sample's probabilities
    from a fit that left its subject out.
    """
    shares = 1 / np.bincount(subjects)[subjects]  # each subject counts once
    folds = rng.permutation(int(subjects.max()) + 1)[subjects] % FOLDS
    whole = _Discriminant(vectors, groups, shares, group_count)
    models = [
        (
            rows,
            _Discriminant(vectors[folds != fold], groups[folds != fold], shares[folds != fold], group_count),
        )
        for fold, rows in positions_by_code(folds)
    ]

    def held_out(ridge: float) -> Iterator[tuple[Ints, Floats]]:
        for rows, model in models:
            coefficients, intercepts = model.solve(ridge)
            yield rows, vectors[rows] @ coefficients + intercepts

    losses = dict.fromkeys(((ridge, sharpness) for ridge in RIDGES for sharpness in SHARPNESSES), 0.0)
    for ridge in RIDGES:
        for rows, evidence in held_out(ridge):
            for sharpness in SHARPNESSES:
                logs = log_softmax(sharpness * evidence + whole.log_priors, axis=1)
                losses[ridge, sharpness] -= shares[rows] @ logs[np.arange(len(rows)), groups[rows]]
    ridge, sharpness = min(losses, key=losses.__getitem__)
    chances = np.empty((len(vectors), group_count))
    for rows, evidence in held_out(ridge):
        chances[rows] = softmax(sharpness * evidence + whole.log_priors, axis=1)
    coefficients, intercepts = whole.solve(ridge)
    return sharpness * coefficients, sharpness * intercepts + whole.log_priors, chances


class _Tail:
    """A lookup from an FMR to the threshold that gives it, on weighted impostor scores."""

    def __init__(self, scores: Floats, counts: Floats):
        order = np.argsort(-scores)
        self.scores = scores[order]
        shares = counts[order] / counts.sum()
        self.fmrs = np.r_[0, np.cumsum(shares)]
        self.sums = np.r_[0, np.cumsum(shares * self.scores)]

    def at(self, fmrs: Floats) -> Floats:
        """Return the threshold at each FMR."""
        return np.asarray(np.interp(fmrs, self.fmrs[1:], self.scores))

    def mean(self, window: Floats) -> float:
        """Return the mean of the impostor scores that lie between the thresholds of the two FMRs in `window`.

        It serves as a threshold, with less noise than a single quantile.
        """
        return float(np.diff(np.interp(window, self.fmrs, self.sums))[0] / np.diff(window)[0])


def _window(fmr: float, pairs: float) -> Floats:
    """Return the range of FMRs over which a threshold is averaged: about [fmr / 3, 3 × fmr].

    It moves up if `pairs` impostor pairs would give under `MIN_ERRORS` false matches, but never past 0.5.
    """
    middle = min(max(fmr, MIN_ERRORS / pairs), 0.5 / WINDOW)
    return np.array([middle / WINDOW, middle * WINDOW])


def _even_out(impostors: Sequence[_Pairs], chances: Floats, subjects: Ints, fmr: float) -> Floats:
    """Return an offset for each group, chosen so that all groups reach `fmr` at about the same threshold.

    `impostors` holds each group's pairs, and `chances` each sample's probability of each group. Only gaps
    beyond sampling noise are closed. The offsets are all 0 if there are none, or if fewer than two groups
    have `MIN_SUBJECTS` subjects.
    """
    offsets = np.zeros(chances.shape[1])
    measured = [
        pairs
        for pairs in impostors
        if len(np.unique(subjects[np.r_[pairs.first, pairs.second]])) >= MIN_SUBJECTS
    ]
    if len(measured) < 2:
        return offsets
    everyone = _Pairs.joined(measured)
    for _ in range(ROUNDS):
        sample_offsets = chances @ offsets
        pooled = _Tail(everyone.normalized(sample_offsets), everyone.counts)
        by_group = [_gap(pairs, sample_offsets, pooled, chances, subjects, fmr) for pairs in measured]
        gaps = np.array([gap for gap, _, _ in by_group])
        variances = np.array([variance for _, variance, _ in by_group])
        slopes = np.array([slope for _, _, slope in by_group])
        # Shrink the gaps as they were before any offset, or each round would remove more of the noise.
        gaps, trust = _shrunk(gaps + slopes @ offsets, variances)
        if not trust.any():
            return np.zeros(len(offsets))
        slopes -= np.average(slopes, axis=0, weights=trust)
        weighted = slopes.T * (trust / trust.max())
        offsets = np.linalg.solve(weighted @ slopes + DAMPING * np.eye(len(offsets)), weighted @ gaps)
    return offsets


def _gap(
    pairs: _Pairs, offsets: Floats, pooled: _Tail, chances: Floats, subjects: Ints, fmr: float
) -> tuple[float, float, Floats]:
    """Measure how far one group's threshold at `fmr` lies above that of all groups together, `pooled`.

    `pairs` are the group's impostor pairs, and their scores are first lowered by the samples' `offsets`.
    Return the gap, its variance, and an array of how much a unit of each group's offset lowers it.
    """
    scores = pairs.normalized(offsets)
    total = float(pairs.counts.sum())
    tail = _Tail(scores, pairs.counts)
    window = _window(fmr, total)
    high, low = tail.at(window)

    # Pairs that share a subject are not independent, so their influence is summed by subject. That counts
    # twice the noise of the pairs between any two subjects, which is taken out as `by_couple`.
    heights = (np.clip(scores, low, high) - low) * pairs.counts / (total * np.diff(window))
    influence = heights - heights.sum() * pairs.counts / total
    samples = np.stack([pairs.first, pairs.second])
    by_subject = np.square(np.bincount(subjects[samples].ravel(), np.tile(influence, 2))).sum()
    near = scores >= low
    lesser, greater = np.sort(subjects[samples[:, near]], axis=0)
    couples = np.unique(lesser * len(subjects) + greater, return_inverse=True)[1]
    by_couple = np.square(np.bincount(couples, heights[near])).sum()

    rows, inverse = np.unique(samples[:, near].ravel(), return_inverse=True)
    slopes = np.average(chances[rows], axis=0, weights=np.bincount(inverse, np.tile(pairs.counts[near], 2)))
    return tail.mean(window) - pooled.mean(window), float(max(by_subject - by_couple, by_couple)), slopes


def _shrunk(values: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Shrink noisy values towards their weighted mean by empirical Bayes, the noisier ones further.

    Return two arrays: each value's shrunk, signed distance from the mean, and the share of its distance that
    was kept, from 0 to 1.
    """
    scale = float(np.ptp(values)) ** 2
    if not scale:
        return np.zeros(len(values)), np.zeros(len(values))
    spreads = np.r_[0, scale * np.geomspace(1e-4, 1, 100)]
    precisions = 1 / (spreads[:, None] + variances + 1e-12 * scale)
    distances = values - (precisions @ values / precisions.sum(axis=1))[:, None]
    # Restricted maximum likelihood of the variance between groups.
    deviances = (precisions * distances**2 - np.log(precisions)).sum(axis=1) + np.log(precisions.sum(axis=1))
    best = deviances.argmin()
    trust = spreads[best] * precisions[best]
    return trust * distances[best], trust


def _cost(
    impostors: Sequence[_Pairs], genuines: Sequence[_Pairs], offsets: Floats, fmr: float, alpha: float
) -> tuple[float, float]:
    """Rate the samples' `offsets` by log(false non-matches × WERM) at `fmr`, where lower is better.

    `impostors` and `genuines` hold each group's pairs, and errors are counted smoothly. Return the cost and
    its standard error.
    """
    everyone = _Pairs.joined(impostors)
    pooled = _Tail(everyone.normalized(offsets), everyone.counts)
    window = _window(fmr, everyone.counts.sum())
    high, threshold, low = pooled.at(np.geomspace(window[0], window[1], 3))
    # Half the rise in score that divides the FMR by e.
    width = (high - low) / (4 * math.log(WINDOW))

    def errors_and_log_ratio(groups: Sequence[_Pairs], sign: int) -> tuple[float, float]:
        """Return the smoothed count of errors plus 1, and log(worst group's rate / geometric mean rate).

        `sign` is 1 for false matches among impostor pairs, and −1 for false non-matches among genuine pairs.
        """
        margins = [sign * (pairs.normalized(offsets) - threshold) for pairs in groups]
        wrong = [expit(margin / width) if width else margin > 0 for margin in margins]
        errors = np.array([pairs.counts @ share for pairs, share in zip(groups, wrong, strict=True)])
        totals = np.array([each.counts.sum() for each in groups])
        # A group with few errors is taken to be near the overall rate.
        logs = np.log((errors + MIN_ERRORS) / (errors.sum() * totals / max(totals.sum(), 1) + MIN_ERRORS))
        return errors.sum() + 1, logs.max() - logs.mean()

    _, fmr_ratio = errors_and_log_ratio(impostors, sign=1)
    misses, fnmr_ratio = errors_and_log_ratio(genuines, sign=-1)
    return math.log(misses) + alpha * fmr_ratio + (1 - alpha) * fnmr_ratio, 1 / math.sqrt(misses)
