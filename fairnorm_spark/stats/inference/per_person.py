"""The FNMR per person: the mean over people of each one's own FNMR, which no few people can dominate."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.inference.evidence import Counts, Evidence, Squares
from fairnorm_spark.stats.inference.rates import LEAST_EFFECTIVE_SHARE, divide_or


def dominated_groups(evidence: Evidence) -> Bools:
    """Return a mask of the groups in which a few people have most of the genuine pairs.

    That is, Kish's effective number of people is under a third of the real number. Errors play no part.
    """
    pairs = evidence.counts.genuines.astype(float)
    # Kish's count: so many people, with equal shares of the pairs, would tell as much.
    effective = divide_or(pairs * pairs, evidence.genuines_by_subject.pairs_pairs, 0)
    dominated: Bools = (effective < LEAST_EFFECTIVE_SHARE * evidence.genuine_subjects)[:-1]
    return dominated


def weighted_by_person(evidence: Evidence) -> Evidence:
    """Return a copy of the evidence with its genuine pairs reweighted, so that all people count equally.

    Each person keeps their own FNMR, so the usual intervals and tests then apply to the mean FNMR per person.
    Each gets the harmonic mean of the people's numbers of pairs, at which that mean has its true binomial
    variance.
    """
    sums, people = evidence.by_person, evidence.genuine_subjects
    assert sums
    weight = float(people.sum() / sums.inverse_pairs.sum()) if people.any() else 1.0
    pairs = weight * people
    errors = np.minimum(weight * sums.rates, pairs)  # rounding must not take a rate above 1

    def reweighted(counts: Counts) -> Counts:
        # From one threshold to its neighbour, the errors move by the factor by which those of the pairs do.
        moved = (counts.false_non_matches + 0.5) / (evidence.counts.false_non_matches + 0.5)
        return replace(counts, genuines=_weighted(pairs), false_non_matches=np.minimum(errors * moved, pairs))

    return replace(
        evidence,
        counts=reweighted(evidence.counts),
        looser=reweighted(evidence.looser),
        stricter=reweighted(evidence.stricter),
        genuines_by_subject=Squares(
            errors_errors=weight**2 * sums.squared_rates,
            errors_pairs=weight**2 * sums.rates,
            pairs_pairs=weight**2 * people,
        ),
        buckets=replace(
            evidence.buckets,
            genuines=_weighted(weight * sums.bucket_genuine_people),
            false_non_matches=_weighted(weight * sums.bucket_rates),
        ),
    )


def _weighted(counts: Floats) -> Ints:
    """Cast fractional, weighted counts to the integer array type, for the type checker only.

    Nothing that reads the evidence needs them whole.
    """
    return cast("Ints", counts)


def overall_rates(evidence: Evidence) -> Floats:
    """Return the mean of all people's own FNMRs at each operating point.

    A person's pairs in all groups are taken together.
    """
    sums = evidence.by_person
    assert sums
    return divide_or(sums.overall_rates[:, 0], np.array(sums.overall_people), np.nan)
