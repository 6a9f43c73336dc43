"""How much of a group's errors its few worst-served people have, beside what chance would give them."""

import math

import numpy as np

from fairnorm_spark.stats.arrays import Ints

TOP_SHARE = 0.05
_SIMULATED_PEOPLE = 100_000


def top_count(people: int) -> int:
    return math.ceil(TOP_SHARE * people)


def top_share(errors: Ints, people: Ints) -> float:
    """Return the top people's share of all errors, where so many `people` have each number of `errors`."""
    order = np.argsort(errors)[::-1]
    taken = np.diff(np.minimum(np.cumsum(people[order]), top_count(int(people.sum()))), prepend=0)
    return float(errors[order] @ taken / (errors @ people))


def chance_share(pairs: Ints, people: Ints, errors: int, seed: int) -> float:
    """Simulate that share if all pairs were as likely to fail. `people` have each number of `pairs`."""
    everyone, random = int(people.sum()), np.random.default_rng(seed)
    size = min(everyone, _SIMULATED_PEOPLE)
    own = pairs[np.searchsorted(np.cumsum(people), (np.arange(size) + 0.5) * everyone / size)]
    draws = random.multinomial(
        max(round(errors * size / everyone), 1), own / own.sum(), min(_SIMULATED_PEOPLE // size, 200)
    )
    return float(np.sort(draws, axis=1)[:, -top_count(size) :].sum() / draws.sum())
