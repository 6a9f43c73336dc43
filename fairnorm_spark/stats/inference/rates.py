"""Error rates at one operating point, with Wilson intervals that allow for pairs that share subjects."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, expit, logit, stdtrit

from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.inference.evidence import Evidence, Squares

TAIL = 0.025  # the chance left beyond each end of an interval
Z = 1.959963984540054  # the normal deviate that leaves it

# The weight, in independent errors, that all cells' clustering has beside one cell's own.
_BORROWED_ERRORS = 10
# An upper bound allows for one more subject than the audit has, whose excess of errors is this many times
# the average subject's errors. A few error-prone subjects cause most errors, and a small sample lacks them.
_UNSEEN_EXCESS = 6


def divide_or(top: Floats, bottom: Floats, otherwise: Floats | float) -> Floats:
    """Return `top / bottom` where `bottom` is positive, and `otherwise` elsewhere."""
    positive = bottom > 0
    return np.where(positive, top / np.where(positive, bottom, 1), otherwise)


def wilson_bound(rate: Floats, trials: Floats, z: Floats | float) -> Floats:
    """Return the true rate that lies `z` of its own standard errors above the observed one."""
    spread = np.sqrt(trials * rate * (1 - rate) + z * z / 4)
    bound: Floats = (trials * rate + z * z / 2 + z * spread) / (trials + z * z)
    return bound


def wilson(rate: Floats, trials: Floats, z: float = Z) -> tuple[Floats, Floats]:
    # At a rate of 0 or 1, rounding could leave an end a hair on the wrong side of it.
    low = np.clip(wilson_bound(rate, trials, -z), 0, rate)
    return low, np.clip(wilson_bound(rate, trials, z), rate, 1)


@dataclass(frozen=True)
class ErrorRates:
    """The false matches or the false non-matches at one operating point. Arrays have an item per cell."""

    errors: Floats
    pairs: Floats
    looser: Floats  # errors at the neighbouring thresholds
    stricter: Floats
    subjects: Floats  # how many the variance rests on
    variance: Floats  # of the error count: N²·V
    cluster_squares: Floats  # the sum of the clusters' squared sizes
    cluster_variance: Floats  # the part of `variance` from within the clusters: B
    links: Floats  # ordered pairs of comparisons that share a subject but not a cluster; none for FNMR
    residuals: Floats  # [bucket, cell]: errors − rate·pairs
    sides: int  # the subjects in a pair: 2 for FMR, 1 for FNMR
    independent: bool
    unbiased: bool = False  # `variance` already allows for the rates having been fitted

    @cached_property
    def rate(self) -> Floats:
        return divide_or(self.errors, self.pairs, np.nan)

    @cached_property
    def trials(self) -> Floats:
        """The effective sample size n*: how many independent pairs would give the errors this variance.

        No errors, nothing but errors, or a lone cluster say nothing of how errors cluster. Each cluster is
        then taken to err as a whole.
        """
        if self.independent:
            return self.pairs
        errors, pairs = self.errors, self.pairs
        clusters = divide_or(pairs * pairs, self.cluster_squares, 0)
        measured = (errors > 0) & (errors < pairs) & (clusters > 1 + 1e-9)
        trials = np.where(measured, divide_or(errors * (pairs - errors), self.variance, pairs), clusters)
        capped: Floats = np.minimum(trials, pairs)
        return capped

    @cached_property
    def _binomial_variance(self) -> Floats:
        return divide_or(self.errors * (self.pairs - self.errors), self.pairs, 0)

    @cached_property
    def overlaps(self) -> Floats:
        """[2, cell]: how many others a pair shares its cluster with, and how many just one subject."""
        counts = np.stack([self.cluster_squares - self.pairs, self.links]) * (not self.independent)
        return divide_or(counts, self.pairs, 0)

    @cached_property
    def correlations(self) -> Floats:
        """[2]: the correlation of two pairs' errors for each kind of overlap, estimated from all cells."""
        binomial = self._binomial_variance
        excess = np.stack([self.cluster_variance - binomial, self.variance - self.cluster_variance])
        return np.clip(divide_or(excess.sum(axis=1), self.overlaps @ binomial, 0), 0, 1)

    @cached_property
    def design_effect(self) -> Floats:
        """Pairs for each effective trial, raised toward what all cells' correlations would give this cell.

        A group that happens to lack its few error-prone subjects shows both too low a rate and too
        little clustering, and would otherwise pass for a sure sign of bias.
        """
        own, binomial = divide_or(self.pairs, self.trials, 1), self._binomial_variance
        shared = 1 + self.correlations @ self.overlaps
        weight = binomial / own
        blend = (weight * own + _BORROWED_ERRORS * shared) / (weight + _BORROWED_ERRORS)
        return np.where(binomial > 0, np.maximum(own, blend), shared)

    @cached_property
    def effective_subjects(self) -> Floats:
        """Kish's count: so many subjects, with equal shares of the pairs, would tell as much."""
        return divide_or((self.sides * self.pairs) ** 2, self.links + self.sides * self.cluster_squares, 0)

    @cached_property
    def _overlapping(self) -> Floats:
        """The chance that two pairs share a subject. Its inverse is the fewest trials that they can be."""
        return np.minimum(divide_or(self.cluster_squares + self.links, self.pairs**2, 1), 1)

    @cached_property
    def _unbiased_trials(self) -> Floats:
        """Effective trials, given that residuals from a fitted rate lose the overlapping share of V."""
        if self.independent or self.unbiased:
            return self.trials
        fewest = np.minimum(self.trials, 1 / self._overlapping)
        corrected = np.maximum(self.trials * (1 - self._overlapping), fewest)
        return np.where(self._binomial_variance > 0, corrected, self.trials)

    @cached_property
    def adjusted_trials(self) -> Floats:
        """Effective trials, reduced where a variance rests on few subjects, and so is low and uncertain."""
        if self.independent:
            return np.maximum(self.pairs, 1)
        trials = np.minimum(self._unbiased_trials, self.pairs / self.design_effect)
        # Subjects with many pairs weigh more in the variance, though not as much as Kish's count has it.
        subjects = np.minimum(self.subjects, np.sqrt(self.subjects * self.effective_subjects))
        student = stdtrit(np.maximum(subjects - 1, 1), 1 - TAIL)
        adjusted: Floats = np.maximum(trials * (Z / student) ** 2, 1)
        return adjusted

    @cached_property
    def unseen_variance(self) -> Floats:
        """What an error-prone subject, whom no cell has, would add to a rate's squared relative error."""
        effective = self.effective_subjects
        subjects = max(effective[:-1].sum(), effective[-1], 1)
        # Pairs that already err together as far as they can leave no room for more.
        room = np.maximum(1 - divide_or(1 / self._overlapping, self.trials, 1), 0)
        return divide_or(room * _UNSEEN_EXCESS**2 / subjects * self.overlaps[self.sides - 1], self.pairs, 0)

    @cached_property
    def _covariance_with_rest(self) -> Floats:
        """The covariance of each cell's errors with those of all other cells, which share no pair with it."""
        rest = self.residuals.sum(axis=1, keepdims=True) - self.residuals
        covariance: Floats = (self.residuals * rest).sum(axis=0) * (not self.independent)
        return covariance

    @cached_property
    def pooled(self) -> ErrorRates:
        """The same errors with all pairs as one cell."""

        def total(values: Floats) -> Floats:
            return np.asarray(values.sum(axis=-1, keepdims=True))

        within = total(self._binomial_variance * divide_or(self.pairs, self._unbiased_trials, 0))
        variance = within + np.maximum(total(self._covariance_with_rest), 0)
        # Subjects of the last cell are mostly those of the groups again.
        subjects = np.maximum(total(self.subjects[:-1]), self.subjects[-1])
        # Satterthwaite's count: a few subjects may supply most of the variance beyond the binomial.
        squares = np.square(self.residuals.sum(axis=1))
        excess = np.maximum(1 - divide_or(total(self._binomial_variance), variance, 1), 0)
        satterthwaite = 1 + divide_or(2 * total(squares) ** 2, total(squares**2) * excess**2, np.inf)
        return ErrorRates(
            errors=total(self.errors),
            pairs=total(self.pairs),
            looser=total(self.looser),
            stricter=total(self.stricter),
            subjects=np.minimum(subjects, satterthwaite),
            variance=variance,
            cluster_squares=total(self.cluster_squares),
            cluster_variance=total(self.cluster_variance),
            links=total(self.links),
            residuals=total(self.residuals),
            sides=self.sides,
            independent=self.independent,
            unbiased=True,
        )

    def interval(self) -> tuple[Floats, Floats]:
        """Bound each cell's rate by Wilson's interval, widened at each end where that is too bold."""
        rate, trials = self.rate, self.adjusted_trials
        low, high = wilson(rate, trials)
        if self.independent:
            return low, high
        # With a few effective errors Wilson's lower bound is too high, and Jeffreys's is not.
        low = np.minimum(low, betaincinv(rate * trials + 0.5, (1 - rate) * trials + 0.5, TAIL))
        measured = self._binomial_variance > 0
        centre = logit(np.where(measured, rate, 0.5))
        margin = np.hypot(logit(high) - centre, Z * np.sqrt(self.unseen_variance))
        return low, np.where(measured, expit(centre + margin), high)

    def relative_interval(self) -> tuple[Floats, Floats]:
        """Bound each cell's rate over the overall rate, by Wilson's interval for its share of the errors."""
        errors, pairs, trials = self.errors.sum(), self.pairs.sum(), self.adjusted_trials
        if not errors:
            return np.full_like(self.rate, np.nan), np.full_like(self.rate, np.nan)
        share = self.errors / errors
        # Dispersion is a count's variance over its mean. One added success keeps it above 0.
        own = self.pairs / trials * (1 - np.nan_to_num(self.rate) * trials / (trials + 1))
        variance, covariance = own * self.errors, self._covariance_with_rest
        others = variance.sum() - variance + np.maximum(covariance.sum() - 2 * covariance, 0)
        unseen = divide_or(own @ self.pairs - own * self.pairs, pairs - self.pairs, 1)
        apart = (1 - share) * own + share * divide_or(others, errors - self.errors, unseen)
        # The covariance comes from buckets, and its noise must not cancel the exact variances.
        dispersion = np.maximum(apart - 2 * covariance / errors, apart / 4)
        low, high = wilson(share, errors / np.where(dispersion > 0, dispersion, 1))
        relative, scale = self.rate / self.pooled.rate, divide_or(pairs, self.pairs, np.nan)
        low = np.where(self.pairs == pairs, 1, low * scale)
        return np.minimum(low, relative), np.maximum(high * scale, relative)


def error_rates(evidence: Evidence, point: int) -> tuple[ErrorRates, ErrorRates]:
    """Return the false match rates and the false non-match rates at one point of the evidence."""
    counts, buckets = evidence.counts, evidence.buckets
    shape = int(buckets.bucket.max(initial=0)) + 1, len(counts.impostors)
    places = np.ravel_multi_index((buckets.bucket, buckets.cell), shape)

    def of_kind(kind: str, pairs: Ints, bucket_pairs: Ints, subjects: Ints, *levels: Squares) -> ErrorRates:
        errors, looser, stricter, bucket_errors = (
            getattr(source, kind)[point].astype(float)
            for source in (counts, evidence.looser, evidence.stricter, buckets)
        )
        rate = divide_or(errors, pairs.astype(float), 0)
        residuals = np.bincount(places, bucket_errors - rate[buckets.cell] * bucket_pairs, np.prod(shape))
        within, *by_subject = (_squared_residuals(squares, point, rate) for squares in levels)
        variance, links = within, np.zeros_like(within)
        if by_subject:
            variance = within + np.maximum(by_subject[0] - 2 * within, 0)  # B + max(A − 2B, 0)
            links = np.maximum(levels[1].pairs_pairs - 2.0 * levels[0].pairs_pairs, 0)
        return ErrorRates(
            errors, pairs.astype(float), looser, stricter, subjects.astype(float), variance,
            levels[0].pairs_pairs.astype(float), within, links, residuals.reshape(shape).astype(float),
            len(levels), evidence.independent,
        )  # fmt: skip

    impostors = counts.impostors, buckets.impostors, evidence.impostor_subjects
    genuines = counts.genuines, buckets.genuines, evidence.genuine_subjects
    impostor_squares = filter(None, [evidence.impostors_by_subject_pair, evidence.impostors_by_subject])
    return (
        of_kind("false_matches", *impostors, *impostor_squares),
        of_kind("false_non_matches", *genuines, evidence.genuines_by_subject),
    )


def _squared_residuals(squares: Squares, point: int, rate: Floats) -> Floats:
    crossed = 2 * rate * squares.errors_pairs[point]
    total: Floats = np.maximum(squares.errors_errors[point] - crossed + rate**2 * squares.pairs_pairs, 0)
    return total
