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
# A few people have most of a cell's pairs if its pairs tell less than this share of its people would.
LEAST_EFFECTIVE_SHARE = 1 / 3
# An impostor pair has a second person, who is seldom one of those few. So less is assumed of their FMRs:
# in tests/benchmarks/untidy.py this keeps a fair system's gaps under 2%, and more would hide real ones.
_MOST_IMPOSTOR_SPREAD = 0.5


def divide_or(top: Floats, bottom: Floats, otherwise: Floats | float) -> Floats:
    """Return `top / bottom` where `bottom` is positive, and `otherwise` elsewhere."""
    positive = bottom > 0
    return np.where(positive, top / np.where(positive, bottom, 1), otherwise)


def wilson_bound(rate: Floats, trials: Floats, z: Floats | float) -> Floats:
    """Return one end of Wilson's score interval: the upper for a positive `z`, the lower for a negative.

    It is the true rate that lies `z` of its own standard errors above the observed `rate`.
    """
    spread = np.sqrt(trials * rate * (1 - rate) + z * z / 4)
    bound: Floats = (trials * rate + z * z / 2 + z * spread) / (trials + z * z)
    return bound


def wilson(rate: Floats, trials: Floats, z: float = Z) -> tuple[Floats, Floats]:
    """Return Wilson's interval for a rate that was seen in so many independent trials."""
    # At a rate of 0 or 1, rounding could leave an end a hair on the wrong side of it.
    low = np.clip(wilson_bound(rate, trials, -z), 0, rate)
    return low, np.clip(wilson_bound(rate, trials, z), rate, 1)


def ratio_bounds(rates: Floats, trials: Floats, tail: float = TAIL) -> tuple[Floats, Floats]:
    """Return a confidence interval for `rates[0] / rates[1]`, by Jeffreys's method for two Poisson counts.

    `trials` holds the number of trials behind each rate, and `tail` is the probability left on each side.
    """
    # A binomial count varies as a Poisson count of 1 / (1 − rate) times as many trials.
    exposure = trials / (1 - rates * trials / (trials + 1))
    first, second = rates * exposure + 0.5
    scale = exposure[1] / exposure[0]
    lowest, highest = betaincinv(first, second, tail), betaincinv(first, second, 1 - tail)
    return scale * lowest / (1 - lowest), scale * divide_or(highest, 1 - highest, np.inf)


@dataclass(frozen=True, kw_only=True)
class ErrorRates:
    """Each group's FMR or FNMR at one operating point, with the variances that its intervals need.

    Arrays have an item per cell: one for each group, and a last for the pairs across groups.
    """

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

    @classmethod
    def of_people(cls, errors: Floats, pairs: Floats, people: Floats, squares: Squares) -> ErrorRates:
        """Build each group's rate of an error that depends on no threshold, such as a failure to acquire.

        `pairs` counts the trials, each of which belongs to one person. `squares` holds the sums of squares
        over the `people`, from which the variance allows for errors that cluster by person.
        """
        variance = _squared_residuals(squares, 0, divide_or(errors, pairs, 0))
        return cls(
            errors=errors,
            pairs=pairs,
            looser=errors,
            stricter=errors,
            subjects=people,
            variance=variance,
            cluster_squares=squares.pairs_pairs,
            cluster_variance=variance,
            links=np.zeros_like(pairs),
            residuals=np.zeros((1, len(pairs))),
            sides=1,
            independent=False,
        )

    @cached_property
    def rate(self) -> Floats:
        return divide_or(self.errors, self.pairs, np.nan)

    @cached_property
    def trials(self) -> Floats:
        """Each group's effective sample size: how many independent pairs would give its rate this variance.

        It is at most the real number of pairs. No errors, nothing but errors, or a lone cluster say nothing
        of how errors cluster. Each cluster, a subject or a couple of subjects, is then taken to err as a
        whole.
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
        """For each group, the mean number of other pairs that have people in common with a given pair.

        Row 0 counts those with all the same people, and row 1 those that share just one of two. Both are 0
        without subject ids.
        """
        if self.independent:
            return np.zeros((2, len(self.pairs)))
        return divide_or(np.stack([self.cluster_squares - self.pairs, self.links]), self.pairs, 0)

    @cached_property
    def correlations(self) -> Floats:
        """Two correlations between errors: of pairs with all the same people, and of pairs that share one.

        Both are estimated from all groups together, and lie between 0 and 1.
        """
        binomial = self._binomial_variance
        excess = np.stack([self.cluster_variance - binomial, self.variance - self.cluster_variance])
        return np.clip(divide_or(excess.sum(axis=1), self.overlaps @ binomial, 0), 0, 1)

    @cached_property
    def design_effect(self) -> Floats:
        """Each group's design effect: its rate's variance over the variance of as many independent pairs.

        It is raised toward what the correlations in all the groups would give. A group that happens to lack
        its few error-prone subjects shows both too low a rate and too little clustering, and would otherwise
        pass for a sure sign of bias.
        """
        measured, binomial = divide_or(self.pairs, self.trials, 1), self._binomial_variance
        shared = 1 + self.correlations @ self.overlaps
        weight = binomial / measured
        blend = (weight * measured + _BORROWED_ERRORS * shared) / (weight + _BORROWED_ERRORS)
        return np.maximum(np.where(binomial > 0, np.maximum(measured, blend), shared), self._least_effect)

    @cached_property
    def _least_effect(self) -> Floats:
        """A floor on each group's design effect, above 1 only where a few people are in most of its pairs.

        The group's rate is then close to their own, so their residuals are near 0 however unusual they are,
        and the errors seem not to cluster. So people are taken to differ, the more so the fewer they are.
        """
        effective = self.effective_subjects
        rate = np.fmax(self.rate, divide_or(self.errors.sum(), self.pairs.sum(), 0))
        spread = _UNSEEN_EXCESS**2 / np.maximum(effective, 1)  # people's rates' variance, over their mean²
        if self.sides == 2:
            spread = np.minimum(spread, _MOST_IMPOSTOR_SPREAD)
        correlation = np.minimum(divide_or(spread * rate, 1 - rate, 1), 1)
        dominated = effective < LEAST_EFFECTIVE_SHARE * self.subjects
        return np.where(dominated, 1 + correlation * self.overlaps.sum(axis=0), 1)

    @cached_property
    def effective_subjects(self) -> Floats:
        """Each group's effective number of subjects, by Kish's formula.

        So many subjects, with equal shares of the pairs, would give the same precision.
        """
        return divide_or((self.sides * self.pairs) ** 2, self.links + self.sides * self.cluster_squares, 0)

    @cached_property
    def _overlapping(self) -> Floats:
        """For each group, the chance that two of its pairs, drawn at random, share a subject.

        Its inverse is the lowest effective sample size that the group can have.
        """
        return np.minimum(divide_or(self.cluster_squares + self.links, self.pairs**2, 1), 1)

    @cached_property
    def _unbiased_trials(self) -> Floats:
        """Each group's effective sample size, lowered to correct the small-sample bias of its variance.

        A variance that is measured around the observed rate, and not the true one, comes out too low.
        """
        if self.independent or self.unbiased:
            return self.trials
        fewest = np.minimum(self.trials, 1 / self._overlapping)
        corrected = np.maximum(self.trials * (1 - self._overlapping), fewest)
        return np.where(self._binomial_variance > 0, corrected, self.trials)

    @cached_property
    def adjusted_trials(self) -> Floats:
        """Each group's effective sample size as the intervals use it, lowered where subjects are few.

        A variance that rests on few subjects is both too low and uncertain, so the size is corrected for that
        bias and shrunk by Student's t. It is at least 1. Without subject ids, it is the number of pairs.
        """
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
        """The relative variance that one error-prone subject, missed by the sample, would add to each rate.

        It raises each group's upper bound, since a small sample often lacks the few people who err most.
        """
        effective = self.effective_subjects
        subjects = max(effective[:-1].sum(), effective[-1], 1)
        # Pairs that already err together as far as they can leave no room for more.
        room = np.maximum(1 - divide_or(1 / self._overlapping, self.trials, 1), 0)
        return divide_or(room * _UNSEEN_EXCESS**2 / subjects * self.overlaps[self.sides - 1], self.pairs, 0)

    @cached_property
    def _covariance_with_rest(self) -> Floats:
        """The covariance of each group's error count with the total of all other pairs' errors.

        They have no pair in common, so it comes only from shared subjects.
        """
        return self._covariance_with(slice(None))

    def _covariance_with(self, cells: slice) -> Floats:
        """Return the covariance of each selected group's error count with the other selected groups' total.

        It comes from the subjects that they share, and is 0 without subject ids.
        """
        residuals = self.residuals[:, cells]
        if self.independent:
            return np.zeros(residuals.shape[1])
        covariance: Floats = (residuals * (residuals.sum(axis=1, keepdims=True) - residuals)).sum(axis=0)
        return covariance

    @property
    def rate_within_groups(self) -> float:
        """The pooled error rate of all within-group pairs, leaving out the pairs across groups."""
        return float(divide_or(self.errors[:-1].sum(), self.pairs[:-1].sum(), np.nan))

    @cached_property
    def pooled(self) -> ErrorRates:
        """The overall rate of all pairs, within and across groups, as an `ErrorRates` with a single item."""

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
        """Return the lower and the upper bounds of the 95% interval of each group's error rate.

        It is Wilson's interval on the effective sample size. With subject ids, the lower bound drops to
        Jeffreys's where that is lower, and the upper bound allows for an error-prone subject whom the sample
        missed. The last item is for the pairs across groups.
        """
        return self._interval

    @cached_property
    def _interval(self) -> tuple[Floats, Floats]:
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
        """Return a 95% interval for each group's rate divided by the pooled rate of all the groups.

        The divisor is `rate_within_groups`. The bounds come from Wilson's interval for the group's share of
        the errors.
        """
        return self._relative_interval

    @cached_property
    def _relative_interval(self) -> tuple[Floats, Floats]:
        errors, pairs, rate, trials = (
            values[:-1] for values in (self.errors, self.pairs, self.rate, self.adjusted_trials)
        )
        all_errors, all_pairs = errors.sum(), pairs.sum()
        if not all_errors:
            return np.full_like(self.rate, np.nan), np.full_like(self.rate, np.nan)
        share = errors / all_errors
        # Dispersion is a count's variance over its mean. One added success keeps it above 0.
        in_group = pairs / trials * (1 - np.nan_to_num(rate) * trials / (trials + 1))
        variance, covariance = in_group * errors, self._covariance_with(slice(-1))
        others = variance.sum() - variance + np.maximum(covariance.sum() - 2 * covariance, 0)
        unseen = divide_or(in_group @ pairs - in_group * pairs, all_pairs - pairs, 1)
        apart = (1 - share) * in_group + share * divide_or(others, all_errors - errors, unseen)
        # The covariance comes from buckets, and its noise must not cancel the exact variances.
        dispersion = np.maximum(apart - 2 * covariance / all_errors, apart / 4)
        low, high = wilson(share, all_errors / np.where(dispersion > 0, dispersion, 1))
        relative, scale = rate / self.rate_within_groups, divide_or(all_pairs, pairs, np.nan)
        low = np.minimum(np.where(pairs == all_pairs, 1, low * scale), relative)
        return np.append(low, np.nan), np.append(np.maximum(high * scale, relative), np.nan)


def error_rates(evidence: Evidence, point: int) -> tuple[ErrorRates, ErrorRates]:
    """Return the groups' `(FMRs, FNMRs)` at the operating point `point`, with cluster-robust variances."""
    counts, buckets = evidence.counts, evidence.buckets
    shape = int(buckets.bucket.max(initial=0)) + 1, len(counts.impostors)
    places = np.ravel_multi_index((buckets.bucket, buckets.cell), shape)

    def of_kind(
        kind: str, pairs: Ints, bucket_pairs: Ints, subjects: Ints, levels: list[Squares]
    ) -> ErrorRates:
        """Build the groups' FMRs or FNMRs, with variances that allow for pairs that share subjects.

        `kind` is "false_matches" or "false_non_matches". `levels` holds the sums of squares by subject, which
        for impostor pairs come after those by couple of subjects.
        """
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
            errors=errors,
            pairs=pairs.astype(float),
            looser=looser,
            stricter=stricter,
            subjects=subjects.astype(float),
            variance=variance,
            cluster_squares=levels[0].pairs_pairs.astype(float),
            cluster_variance=within,
            links=links,
            residuals=residuals.reshape(shape).astype(float),
            sides=len(levels),
            independent=evidence.independent,
        )

    levels = list(filter(None, [evidence.impostors_by_subject_pair, evidence.impostors_by_subject]))
    return (
        of_kind("false_matches", counts.impostors, buckets.impostors, evidence.impostor_subjects, levels),
        of_kind(
            "false_non_matches",
            counts.genuines,
            buckets.genuines,
            evidence.genuine_subjects,
            [evidence.genuines_by_subject],
        ),
    )


def _squared_residuals(squares: Squares, point: int, rate: Floats) -> Floats:
    """Return each group's sum of squared residuals, Σ(errors − rate·pairs)², at one operating point.

    The sum is over clusters, which are subjects or couples of subjects. It estimates the variance of the
    group's error count.
    """
    crossed = 2 * rate * squares.errors_pairs[point]
    total: Floats = np.maximum(squares.errors_errors[point] - crossed + rate**2 * squares.pairs_pairs, 0)
    return total
