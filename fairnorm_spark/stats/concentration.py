"""How much of a group's errors its few worst-served people have, beside what chance would give them."""

import math

import numpy as np

from fairnorm_spark.stats.arrays import Ints

TOP_SHARE = 0.05
_SIMULATED_PEOPLE = 100_000


def top_count(people: int) -> int:
    """Return how many people make up the 5% with the most errors, rounded up."""
    return math.ceil(TOP_SHARE * people)


def top_share(errors: Ints, people: Ints) -> float:
    """Return the share of errors that the 5% with the most have. `people[i]` people have `errors[i]` each."""
    order = np.argsort(errors)[::-1]
    taken = np.diff(np.minimum(np.cumsum(people[order]), top_count(int(people.sum()))), prepend=0)
    return float(errors[order] @ taken / (errors @ people))


def chance_share(pairs: Ints, people: Ints, errors: int, seed: int) -> float:
    """Simulate `top_share` as if every pair were equally likely to be one of the `errors`.

    `people[i]` people have `pairs[i]` pairs each.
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
