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
    """Sums of squares of errors and pairs over clusters, from which a cluster-robust variance is computed.

    A cluster is one subject or one couple of subjects, with e errors among n pairs. The sums of e², e·n and
    n² are kept for each group, the first two at each operating point. They give Σ(e − p·n)² for any rate p.
    """

    errors_errors: Floats  # [P, C]
    errors_pairs: Floats  # [P, C]
    pairs_pairs: Floats  # [C]


@dataclass(frozen=True)
class Buckets:
    """A table of impostor and genuine pairs and their errors, by group and by hash bucket of subjects.

    Buckets stand in for single subjects, so that the table's size is bounded. A row is one bucket in one
    cell: a group, or the pairs across groups. A subject has the same bucket in every cell. An impostor pair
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
    """Sums of each person's own FNMR, from which to compute an FNMR that weighs all people equally.

    They are kept by group, overall and for each row of `Buckets`, with the sums of squares and the numbers of
    people that intervals need.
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
    """Return the factor, above 1, by which false matches should differ at a threshold's two neighbours.

    Errors are also counted at a looser threshold with this many times the `false_matches`, and at a stricter
    one with this many times fewer, to show how the rates move. Few false matches give a larger factor.
    """
    return 1.15 + 6 / math.sqrt(max(false_matches, 1))


def bucket_count(groups: int) -> int:
    """Return how many buckets to hash subjects into for per-subject counts: 64 to 4,096, by the groups.

    More groups get fewer buckets. The number is a power of two, so that two audits' buckets can be matched
    up.
    """
    return min(4096, max(64, 1 << (32_768 // int(groups)).bit_length() - 1))
