"""The counts at each threshold from which intervals are computed.

Axes: P operating points (one method at one threshold); C cells, which are the G groups followed by one
cell for all pairs across groups; R rows of the table of subject buckets.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from fairnorm_spark.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Counts:
    """The numbers of impostor and genuine pairs in each group, and their errors at each operating point."""

    impostors: Ints  # [C]
    genuines: Ints  # [C]
    false_matches: Ints  # [P, C]
    false_non_matches: Ints  # [P, C]

    def at(self, points: slice | list[int]) -> Counts:
        """Return the counts at only the selected operating points."""
        return Counts(
            self.impostors, self.genuines, self.false_matches[points], self.false_non_matches[points]
        )


@dataclass(frozen=True)
class Squares:
    """Sums over clusters of e², e·n and n², for clusters with e errors among n pairs.

    They give Σ(e − p·n)² for any rate p.
    """

    errors_errors: Floats  # [P, C]
    errors_pairs: Floats  # [P, C]
    pairs_pairs: Floats  # [C]


@dataclass(frozen=True)
class Buckets:
    """Per-subject counts, summed over subjects that hash to one bucket, so that their size is bounded.

    A row is one bucket in one cell, and a subject has the same bucket in every cell. An impostor pair
    counts once for each of its two subjects, and a genuine pair once.
    """

    bucket: Ints  # [R]
    cell: Ints  # [R]
    impostors: Ints  # [R]
    genuines: Ints  # [R]
    false_matches: Ints  # [P, R]
    false_non_matches: Ints  # [P, R]


@dataclass(frozen=True)
class PersonSums:
    """Sums of people's own error rates, from which rates that weigh every person equally are computed.

    A person's rate is their own FNMR. The rows of buckets are those of `Buckets`.
    """

    rates: Floats  # [P, C]
    squared_rates: Floats  # [P, C]
    inverse_pairs: Floats  # [C]: the sum of 1 / a person's genuine pairs
    overall_rates: Floats  # [P, 1]: with a person's pairs of all cells taken together
    overall_people: int
    bucket_rates: Floats  # [P, R]
    bucket_impostor_people: Ints  # [R], with an impostor pair
    bucket_genuine_people: Ints  # [R], with a genuine pair


@dataclass(frozen=True)
class Evidence:
    """The error counts and per-subject sums from which one case's confidence intervals are computed."""

    counts: Counts
    # Counts at a threshold on either side of each point's, for about `neighbour_factor` times as many
    # false matches and that many times fewer. Ties may put either further away, or on the point itself.
    looser: Counts
    stricter: Counts
    subjects: Ints  # [C], with any pair in the cell
    impostor_subjects: Ints  # [C], with an impostor pair in the cell
    genuine_subjects: Ints  # [C], with a genuine pair in the cell
    # A cluster is an unordered pair of subjects. None for searches, each of which is one subject's.
    impostors_by_subject_pair: Squares | None
    impostors_by_subject: Squares  # a cluster is a subject; a pair lies in two
    genuines_by_subject: Squares
    buckets: Buckets
    # The input has no subject ids: each pair was dealt to arbitrary subjects, and counts as independent.
    independent: bool = False
    by_person: PersonSums | None = None


def neighbour_factor(false_matches: float) -> float:
    """Return how many times more, and fewer, false matches a threshold's two neighbours should have.

    Errors are also counted at those looser and stricter thresholds, to show how the rates move with it.
    """
    return 1.15 + 6 / math.sqrt(max(false_matches, 1))


def bucket_count(groups: int) -> int:
    """Return how many buckets to hash subjects into for per-subject counts: 64 to 4,096, by the groups.

    More groups get fewer buckets. The number is a power of two, so that two audits' buckets can be matched
    up.
    """
    return min(4096, max(64, 1 << (32_768 // int(groups)).bit_length() - 1))
