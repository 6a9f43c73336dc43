"""How much of a group's errors its few worst-served people have, beside what chance would give them."""

import math

import numpy as np

from fairnorm_spark.stats.arrays import Ints

TOP_SHARE = 0.05
_SIMULATED_PEOPLE = 100_000


def top_count(people: int) -> int:
    """Return 5% of `people`, rounded up: the number who count as the people with the most errors."""
    return math.ceil(TOP_SHARE * people)


def top_share(errors: Ints, people: Ints) -> float:
    """Return the share of all errors that falls on the 5% of people with the most errors.

    The input is a histogram: `people[i]` people have `errors[i]` errors each.
    """
    order = np.argsort(errors)[::-1]
    taken = np.diff(np.minimum(np.cumsum(people[order]), top_count(int(people.sum()))), prepend=0)
    return float(errors[order] @ taken / (errors @ people))


def chance_share(pairs: Ints, people: Ints, errors: int, seed: int) -> float:
    """Simulate the share of all errors that the worst-hit 5% of people would have by chance alone.

    The `errors` are dealt at random over all pairs, and the share is averaged over the draws. The input is a
    histogram: `people[i]` people have `pairs[i]` pairs each.
    """
    everyone = int(people.sum())
    rng = np.random.default_rng(seed)
    size = min(everyone, _SIMULATED_PEOPLE)
    pairs_of_person = pairs[np.searchsorted(np.cumsum(people), (np.arange(size) + 0.5) * everyone / size)]
    draws = rng.multinomial(
        n=max(round(errors * size / everyone), 1),
        pvals=pairs_of_person / pairs_of_person.sum(),
        size=min(_SIMULATED_PEOPLE // size, 200),
    )
    return float(np.sort(draws, axis=1)[:, -top_count(size) :].sum() / draws.sum())
