"""Compare `csls` and `fair-csls` with the baseline over subject-disjoint splits, and print Markdown.

python -m tests.benchmarks.label_free [--splits 7] [--first 0] [--fmr 1e-3] [--top 10] [--only TEXT]

Each split puts a random half of each group's subjects in the cohort. Pairs lie within a group. "Roles" is
the protocol of `tests.benchmarks.methods`; "plain" is all against all, with at most five samples a subject.
"""

import argparse
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from fairnorm_spark.methods.fair_csls import fit_offsets
from fairnorm_spark.spark.synthetic import SyntheticPeople
from fairnorm_spark.stats.arrays import slices
from fairnorm_spark.stats.similarity import prepared
from tests.benchmarks.methods import Pairs, cohort_subjects, judge, medians, print_table
from tests.shared_data import LFW

MATCHERS = {"dlib": "all", "FaceNet": "facenet"}
UNEVEN = (40, 25, 15, 10, 6, 4)
MANY = tuple(1 / rank for rank in range(2, 22))


@dataclass
class People:
    vectors: np.ndarray
    subjects: np.ndarray
    groups: np.ndarray
    probes: np.ndarray | None = None

    def __getitem__(self, rows):
        return People(*(None if each is None else each[rows] for each in vars(self).values()))

    def halves(self, seed):
        """The test set and the cohort."""
        chosen = cohort_subjects(pd.Series(self.groups).groupby(self.subjects).first(), seed)
        in_cohort = np.isin(self.subjects, chosen)
        return self[~in_cohort], self[in_cohort]


def people_of(samples, groups):
    return People(
        prepared("cosine", np.stack(samples.embedding)),
        pd.factorize(samples.subject_id)[0],
        pd.factorize(groups, sort=True)[0],
        (samples.role == "probe").to_numpy() if "role" in samples else None,
    )


@cache
def lfw(matcher, protocol):
    samples = pd.read_parquet(LFW / f"{MATCHERS[matcher]}.parquet").dropna(subset="gender")
    if protocol == "roles":
        columns = ["sample_id", "role"]
        roles = pd.concat(
            [pd.read_parquet(LFW / f"{name}.parquet", columns=columns) for name in ("test", "cohort")]
        )
        samples = samples.merge(roles)
    else:
        samples = (
            samples.sort_values("sample_id").sample(frac=1, random_state=0).groupby("subject_id").head(5)
        )
    samples = samples.sort_values("sample_id")
    return people_of(samples, samples.gender)


def by_gender(matcher, protocol, seed):
    return lfw(matcher, protocol)


def by_cluster(matcher, seed):
    """Uneven groups of people who look alike to the other matcher, with a tenth of the labels redrawn."""
    people, other = lfw(matcher, "plain"), lfw(next(name for name in MATCHERS if name != matcher), "plain")
    means = pd.DataFrame(other.vectors).groupby(other.subjects).mean().to_numpy()
    labels = KMeans(6, n_init=1, random_state=seed).fit_predict(means)
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(len(labels)) < 0.1, rng.permutation(labels), labels)
    return People(people.vectors, people.subjects, labels[people.subjects])


def at_random(matcher, seed):
    people = lfw(matcher, "plain")
    labels = np.random.default_rng(seed).choice(4, people.subjects.max() + 1, p=[0.5, 0.25, 0.15, 0.1])
    return People(people.vectors, people.subjects, labels[people.subjects])


def synthetic(shares, bias, seed, subjects=4_000):
    # Shuffled, so that the size of a group says nothing of its bias.
    shares = tuple(np.random.default_rng(seed).permutation(shares))
    population = SyntheticPeople(subjects, 4, 128, shares, bias, roles=False, cohort=False, seed=seed)
    samples = pd.concat([population.chunk(number).to_pandas() for number in range(population.chunks)])
    return people_of(samples, samples.group)


def populations():
    """Each set's title, and the function that makes it of a seed."""
    if LFW.is_dir():
        for matcher in MATCHERS:
            for protocol in ("roles", "plain"):
                yield f"{matcher} by gender, {protocol}", partial(by_gender, matcher, protocol)
            yield f"{matcher}, 6 clusters", partial(by_cluster, matcher)
            yield f"{matcher}, 4 random groups (fair)", partial(at_random, matcher)
    for shares in (UNEVEN, MANY):
        yield f"Synthetic, {len(shares)} uneven groups", partial(synthetic, shares, 1.0)
        yield f"Synthetic, {len(shares)} uneven groups (fair)", partial(synthetic, shares, 0.0)


def neighbours(people, cohort, top):
    """Each sample's mean of its highest scores against the cohort's other subjects."""
    means = np.empty(len(people.vectors))
    vectors, references = people.vectors.astype(np.float32), cohort.vectors.astype(np.float32)
    for part in slices(len(means), 512):
        scores = vectors[part] @ references.T
        scores[people.subjects[part, None] == cohort.subjects] = -np.inf
        means[part] = np.partition(scores, -top, axis=1)[:, -top:].mean(axis=1)
    return means


def pairs_by_group(people):
    found = {}
    for group in np.unique(people.groups):
        gallery = probe = np.flatnonzero(people.groups == group)
        if people.probes is not None:
            gallery, probe = gallery[~people.probes[gallery]], probe[people.probes[probe]]
        scores = people.vectors[gallery] @ people.vectors[probe].T
        kept = gallery[:, None] < probe if people.probes is None else np.ones(scores.shape, bool)
        first, second = (each[kept] for each in np.broadcast_arrays(gallery[:, None], probe))
        found[group] = Pairs(scores[kept], people.subjects[first] == people.subjects[second], first, second)
    return found


def judged(pairs, offsets, fmr):
    decisions = {group: p.scores - (offsets[p.gallery] + offsets[p.probe]) / 2 for group, p in pairs.items()}
    return judge(pairs, decisions, fmr)


def trials(population, seeds, fmr, top):
    for seed in seeds:
        test, cohort = population(seed).halves(seed)
        fitted = fit_offsets(
            "cosine", cohort.vectors, neighbours(cohort, cohort, top), cohort.subjects, cohort.groups,
            cohort.probes, fit_fmr=fmr, alpha=0.5, seed=seed, top=top,
        )  # fmt: skip
        near, pairs = neighbours(test, cohort, top), pairs_by_group(test)
        methods = {
            "baseline": 0 * near,
            "csls": near,
            "fair-csls": fitted.weight * near + fitted.of(test.vectors),
        }
        for method, offsets in methods.items():
            yield {"split": seed, "method": method, "weight": fitted.weight, **judged(pairs, offsets, fmr)}


def cells(rows):
    table = medians(rows)
    for method, row in table.iterrows():
        yield f"{row.werm:.3f} ({row.low:.2f}–{row.high:.2f})"
        yield (
            f"{rows.tmr[rows.method == method].median():.1%}"
            if method == "baseline"
            else f"{100 * row.tmr:+.2f}"
        )
    yield f"{table.wins['fair-csls']} of {rows.split.nunique()}"
    yield f"{rows.weight.median():g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--top", type=int, default=10)
    parser.add_argument("--splits", type=int, default=7)
    parser.add_argument("--first", type=int, default=0, help="the first split's seed")
    parser.add_argument("--fmr", type=float, default=1e-3)
    parser.add_argument("--only", default="", help="run the sets whose title holds this text")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.splits)
    print_table(
        ["Set", "Baseline WERM", "TMR", "`csls` WERM", "ΔTMR", "`fair-csls` WERM", "ΔTMR", "Wins", "λ"],
        [
            [title, *cells(pd.DataFrame(trials(population, seeds, args.fmr, args.top)))]
            for title, population in populations()
            if args.only in title
        ],
    )


if __name__ == "__main__":
    main()
