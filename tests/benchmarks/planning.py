"""How often an audit of the size that `fairnorm plan` gives finds the gap.

    python -m tests.benchmarks.planning [--runs 300] [--only assumed|pilot|lfw|clustering] [--lfw DIR]

Every audit runs the real `gap` test, on sums of normal effects or on real scores.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from fairnorm_spark.stats.fairness import auto_epsilon
from fairnorm_spark.stats.inference.evidence import Buckets, Counts, Evidence, Squares, bucket_count
from fairnorm_spark.stats.inference.intervals import Point, intervals
from fairnorm_spark.stats.inference.power import Clustering, error_correlation, faces
from fairnorm_spark.verdict.plan import plan_audit
from tests.shared_data import LFW
from tests.verdict.audits import result, row


@dataclass(frozen=True)
class Population:
    """Groups that differ only in the first one's rate of one kind. `fmr` and `fnmr` are overall rates."""

    kind: str
    fmr: float
    fnmr: float
    ratio: float
    groups: int
    samples: int = 5
    clustering: Clustering | None = None  # by default, what the plan assumes

    def rates(self, kind):
        relative = np.array([self.ratio if kind == self.kind else 1] + [1] * (self.groups - 1))
        return getattr(self, kind) * relative / relative.mean()

    def errors(self, subjects, random):
        """False matches [group, pair of subjects] and false non-matches [group, subject]."""
        subject, couple, genuine = self.clustering or faces(self.fmr)
        first, second = np.triu_indices(subjects, 1)
        lamb = subject**0.5 * random.standard_normal((self.groups, subjects))
        mean = (couple - 2 * subject) ** 0.5 * random.standard_normal((self.groups, len(first)))
        mean = (mean + lamb[:, first] + lamb[:, second] + ndtri(self.rates("fmr"))[:, None]).ravel()
        # Only scores above a loose threshold are drawn, since all of them would take a hundred times as long.
        loose, spread = -0.6, (1 - couple) ** 0.5
        near = np.flatnonzero(mean > loose - 4.5 * spread)
        chance = ndtr((mean[near] - loose) / spread)
        drawn = np.repeat(np.arange(len(near)), random.binomial(self.samples**2, chance))
        scores = mean[near[drawn]] - spread * ndtri(chance[drawn] * random.random(len(drawn)))
        top = np.argsort(-scores)[: int(self.fmr * len(mean) * self.samples**2)]
        false_matches = np.bincount(near[drawn[top]], minlength=len(mean)).reshape(self.groups, -1)

        goat = genuine**0.5 * random.standard_normal((self.groups, subjects))
        below = ndtri(self.rates("fnmr"))[:, None] + scores[top].min() - goat
        pairs = self.samples * (self.samples - 1) // 2
        return false_matches, random.binomial(pairs, ndtr(below / (1 - genuine) ** 0.5))

    def audit(self, subjects, seed):
        return audit_of(*self.errors(subjects, np.random.default_rng(seed)), self.samples, self.fmr)

    def pilot(self, subjects, seed):
        return as_pilot(*self.audit(subjects, [1, seed]), self.fmr)

    def plan(self, pilot=None):
        """The subjects for this kind of gap. A pilot supplies everything but the ratio."""
        if pilot:
            found = plan_audit(None, None, self.ratio, None, pilot=pilot)
        else:
            found = plan_audit(self.fmr, self.fnmr, self.ratio, self.groups, self.samples)
        return found[f"{self.kind}_gap"]["subjects_per_group"]


def evidence_from(false_matches, false_non_matches, samples):
    """The evidence of an all-against-all audit, from its errors by pair of subjects and by subject."""
    groups, subjects = false_non_matches.shape
    sides = np.triu_indices(subjects, 1)
    own = np.array([sum(np.bincount(s, errors, subjects) for s in sides) for errors in false_matches], int)
    couple, genuines = samples**2, samples * (samples - 1) // 2

    def cells(values):
        return np.append(np.broadcast_to(values, groups), 0)

    def squares(errors, size):
        sums = (errors**2).sum(1), errors.sum(1) * size
        return Squares(*(cells(s * 1.0)[None] for s in sums), cells(errors.shape[1] * size**2 * 1.0))

    errors = (cells(kind.sum(1))[None] for kind in (false_matches, false_non_matches))
    counts = Counts(cells(len(sides[0]) * couple), cells(subjects * genuines), *errors)
    index, each = np.arange(groups * subjects), np.ones(groups * subjects, int)
    buckets = Buckets(
        index % bucket_count(groups), index // subjects, each * (subjects - 1) * couple, each * genuines,
        own.reshape(1, -1), false_non_matches.reshape(1, -1),
    )  # fmt: skip
    # The neighbouring thresholds serve only the intervals of TMR and WERM, which are not read here.
    return Evidence(
        counts, counts, counts, *[cells(subjects)] * 3, squares(false_matches, couple),
        squares(own, (subjects - 1) * couple), squares(false_non_matches, genuines), buckets,
    )  # fmt: skip


def audit_of(false_matches, false_non_matches, samples, fmr):
    """The intervals and findings of such an audit, with its counts."""
    evidence = evidence_from(false_matches, false_non_matches, samples)
    return evidence.counts, intervals(evidence, [Point(0, False, fmr, auto_epsilon(fmr))], alpha=0.5, seed=0)


def as_pilot(counts, found, fmr):
    """An audit as `load_result` would give it."""
    columns = {name: np.ravel(values)[:-1] for name, values in vars(counts).items()}
    columns["fmr"] = columns["false_matches"] / columns["impostors"]
    columns["fnmr"] = columns["false_non_matches"] / columns["genuines"]
    columns |= {name: values[0] for name, values in found.by_group.items()}
    groups = [
        row(target_fmr=fmr, group=f"g{group}", **{name: values[group] for name, values in columns.items()})
        for group in range(len(columns["fmr"]))
    ]
    case = {"system": "s", "protocol": "p", "independent": False}
    return result([row(target_fmr=fmr, fmr=fmr)], groups, cases=[case], format_version=2)


def finds_gap(audit):
    return audit[1].overall["finding"][0] == "gap"


def assumed(population, runs):
    """The planned size, and the share of audits of that size that find the gap."""
    subjects = population.plan()
    return subjects, np.mean([finds_gap(population.audit(subjects, seed)) for seed in range(runs)])


def piloted(population, pilot_subjects, runs):
    """The sizes planned from new pilots, and the share of audits of those sizes that find the gap."""
    sizes = [population.plan(population.pilot(pilot_subjects, seed)) for seed in range(runs)]
    return sizes, np.mean([finds_gap(population.audit(size, seed)) for seed, size in enumerate(sizes)])


def lfw_scores(file, gender, samples):
    """Cosines [subject, subject, sample, sample], and each subject's genuine ones, for those with enough."""
    rows = pd.read_parquet(file).sample(frac=1, random_state=0)
    rows = rows[
        (rows.gender == gender) & (rows.groupby("subject_id").subject_id.transform("size") >= samples)
    ]
    vectors = np.stack(rows.groupby("subject_id").head(samples).sort_values("subject_id").embedding)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pool, (one, other) = len(vectors) // samples, np.triu_indices(samples, 1)
    scores = (vectors @ vectors.T).reshape(pool, samples, pool, samples).swapaxes(1, 2)
    return scores, scores[np.diag_indices(pool)][:, one, other]


def lfw_clustering(scores, genuine, fmr):
    """The correlations of normal scores whose errors would coincide as often as these do."""
    pool, size, own = len(scores), scores[0, 0].size, genuine.shape[1]
    threshold = np.quantile(scores[np.triu_indices(pool, 1)], 1 - fmr)
    couples, missed = (scores >= threshold).sum((2, 3)) * (1 - np.eye(pool)), (genuine < threshold).sum(1)
    pairs = pool * (pool - 1) * size

    def correlation(rate, together):
        wanted = (together - rate**2) / (rate * (1 - rate))
        return brentq(lambda value: error_correlation(rate, value) - wanted, 0, 1)

    one = ((couples.sum(1) ** 2).sum() - (couples**2).sum()) / (pairs * (pool - 2) * size)
    return Clustering(
        correlation(couples.sum() / pairs, one),
        correlation(couples.sum() / pairs, (couples * (couples - 1)).sum() / (pairs * (size - 1))),
        correlation(missed.mean() / own, (missed * (missed - 1)).mean() / (own * (own - 1))),
    )


def on_lfw(population, file, runs):
    """The same as `assumed`, for LFW's men dealt into groups whose own thresholds make the gap."""
    samples, subjects, random = population.samples, population.plan(), np.random.default_rng(0)
    scores, genuine = lfw_scores(file, "male", samples)
    pool = len(scores)
    accept = np.quantile(scores[np.triu_indices(pool, 1)], 1 - population.rates("fmr"))
    false_matches = np.array([(scores >= threshold).sum((2, 3)) for threshold in accept])
    non_matches = np.array([(genuine < t).sum(1) for t in np.quantile(genuine, population.rates("fnmr"))])
    group, (first, second), found = np.arange(population.groups)[:, None], np.triu_indices(subjects, 1), []
    for _ in range(runs):
        drawn = random.choice(pool, (population.groups, subjects), replace=False)
        errors = false_matches[group, drawn[:, first], drawn[:, second]], non_matches[group, drawn]
        found.append(finds_gap(audit_of(*errors, samples, population.fmr)))
    return subjects, np.mean(found)


ASSUMED = [
    Population("fmr", 1e-3, 0.02, 2, 4),
    Population("fmr", 1e-2, 0.02, 2, 2),
    Population("fmr", 1e-3, 0.02, 3, 8),
    Population("fmr", 1e-4, 0.02, 4, 3, samples=2),
    Population("fmr", 1e-2, 0.02, 4, 4),
    Population("fnmr", 1e-3, 0.02, 2, 4),
    Population("fnmr", 1e-3, 0.1, 1.5, 2),
    Population("fnmr", 1e-2, 0.05, 3, 8),
    Population("fnmr", 1e-2, 0.05, 3, 3, samples=2),
]
WEAK, STRONG = Clustering(0.03, 0.4, 0.15), Clustering(0.14, 0.85, 0.7)
LOPSIDED = Clustering(0.15, 0.5, 0.5)  # that of the coverage benchmark, and out of proportion with `faces`
_FMR, _FNMR = Population("fmr", 1e-2, 0.05, 2.5, 3), Population("fnmr", 1e-2, 0.05, 2, 4)
PILOTED = [
    ("as assumed", _FMR, 50),
    ("weak", replace(_FMR, ratio=1.5, clustering=WEAK), 50),
    ("strong", replace(_FMR, clustering=STRONG), 50),
    ("lopsided", replace(_FMR, clustering=LOPSIDED), 50),
    ("weak", replace(_FNMR, clustering=WEAK), 50),
    ("strong", replace(_FNMR, clustering=STRONG), 50),
]
ON_LFW = [
    Population("fmr", 1e-2, 0.05, 2, 3, samples=4),
    Population("fmr", 1e-3, 0.05, 4, 3, samples=4),
    Population("fnmr", 1e-2, 0.1, 2, 3, samples=4),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--only", choices=["assumed", "pilot", "lfw", "clustering"])
    parser.add_argument("--lfw", type=Path, default=LFW, help="a folder with all.parquet and facenet.parquet")
    arguments = parser.parse_args()

    def show(plan, scores, p, subjects, found):
        cells = plan, scores, f"{p.kind.upper()} {getattr(p, p.kind):g}", p.ratio, p.groups, p.samples
        print("|", " | ".join(map(str, cells)), f"| {subjects} | {100 * found:.0f} |", flush=True)

    matchers = {"dlib": arguments.lfw / "all.parquet", "FaceNet": arguments.lfw / "facenet.parquet"}
    if arguments.only == "clustering":
        sets = [lfw_scores(file, gender, 4) for file in matchers.values() for gender in ("female", "male")]
        for fmr in (1e-2, 1e-3, 1e-4):
            found = np.array([lfw_clustering(*scores, fmr) for scores in sets]).T
            print(f"| {fmr:g} |", " | ".join(f"{min(one):.2f} to {max(one):.2f}" for one in found), "|")
        return
    print("| Plan from | Scores | Gap in | Ratio | Groups | Samples | Subjects | Found |")
    print("|---|---|---|" + "--:|" * 5)
    if arguments.only in (None, "assumed"):
        for population in ASSUMED:
            show("flags", "as assumed", population, *assumed(population, arguments.runs))
    if arguments.only in (None, "pilot"):
        for name, population, subjects in PILOTED:
            sizes, found = piloted(population, subjects, arguments.runs)
            spread = "{:.0f} ({:.0f} to {:.0f})".format(*np.quantile(sizes, [0.5, 0.1, 0.9]))
            show(f"pilot of {subjects}", name, population, spread, found)
    if arguments.only in (None, "lfw") and arguments.lfw.is_dir():
        for name, file in matchers.items():
            for population in ON_LFW:
                found = on_lfw(population, file, arguments.runs)
                show("flags", f"LFW, {name}", population, *found)


if __name__ == "__main__":
    main()
