"""How often the intervals hold the truth, in simulated audits with strong subject effects.

    python -m tests.benchmarks.coverage [--runs 200] [--only TEXT]

Scores are sums of normal effects with unit total variance, so every true rate has a closed form.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from fairnorm_spark.stats.fairness import auto_epsilon, fairness
from fairnorm_spark.stats.inference.intervals import Point, intervals
from fairnorm_spark.stats.threshold import fmr_threshold
from tests.evidence_reference import evidence_of

# Shares of a score's variance.
EACH_IMPOSTOR, COUPLE, GENUINE_SUBJECT = 0.15, 0.2, 0.5
# The method adds this much noise of its own, so that its errors are not the baseline's.
METHOD_NOISE = 0.2


@dataclass(frozen=True)
class Scenario:
    name: str
    subjects: int  # in each group
    samples: int  # of each subject
    fmr: float
    listed: int = 0  # impostor pairs in each group; 0 compares all against all
    groups: int = 4
    across: bool = False
    fixed: bool = False
    fnmr: float = 0.08
    gap: float = 1.0  # the first group's FMR over the others'
    fnmr_gap: float = 1.0  # the last group's FNMR over the others'

    @cached_property
    def pairs(self):
        """Each pair's two subjects and its cell."""
        subject = np.repeat(np.arange(self.groups * self.subjects), self.samples)
        if self.across:
            gallery, probe = (subject[side] for side in np.triu_indices(len(subject), 1))
        else:
            one = subject[: self.subjects * self.samples]
            gallery, probe = (one[side] for side in np.triu_indices(len(one), 1))
            if self.listed:
                random = np.random.default_rng(0)
                drawn = random.choice(np.flatnonzero(gallery != probe), self.listed, replace=False)
                kept = np.concatenate([np.flatnonzero(gallery == probe), drawn])
                gallery, probe = gallery[kept], probe[kept]
            starts = np.arange(self.groups)[:, None] * self.subjects
            gallery, probe = (gallery + starts).ravel(), (probe + starts).ravel()
        same = gallery // self.subjects == probe // self.subjects
        return gallery, probe, np.where(same, gallery // self.subjects, self.groups)

    @cached_property
    def couples(self):
        gallery, probe, _ = self.pairs
        return np.unique(gallery * self.groups * self.subjects + probe, return_inverse=True)[1]

    @cached_property
    def shares(self):
        """Each cell's share of the impostor pairs, and of the genuine pairs."""
        gallery, probe, cell = self.pairs
        kinds = gallery != probe, gallery == probe
        return [np.bincount(cell[kind], minlength=self.groups + 1) / kind.sum() for kind in kinds]

    @cached_property
    def means(self):
        """[method, kind, cell]. The method removes the FMR gap by shifting the first group's scores."""
        fmr, fnmr = np.full(self.groups + 1, self.fmr), np.full(self.groups + 1, self.fnmr)
        fmr[0] *= self.gap
        fnmr[-2] *= self.fnmr_gap
        impostor = ndtri(fmr * self.fmr / (fmr @ self.shares[0]))
        baseline = np.array([impostor, -ndtri(fnmr)])
        return np.array([baseline, baseline - (impostor - impostor[-1])])

    def true_rates(self, method, threshold):
        impostor, genuine = (self.means[method] - threshold) / np.hypot(1, method * METHOD_NOISE)
        return ndtr(impostor), ndtr(-genuine)

    def figures(self, fmr, fnmr, epsilon):
        fair = fairness(fmr[:-1], fnmr[:-1], 0.5, epsilon)
        tmr = 1 - fnmr[:-1] @ self.shares[1][:-1]
        return {"tmr": tmr, "werm": fair.werm, "fmr_ratio": fair.fmr_ratio, "fnmr_ratio": fair.fnmr_ratio}

    @cached_property
    def truth(self):
        """Each method's figures at the threshold where its true FMR is the target: 0 for the baseline."""
        threshold = brentq(lambda t: self.true_rates(1, t)[0] @ self.shares[0] - self.fmr, -5, 5)
        rates = self.true_rates(0, 0), self.true_rates(1, threshold)
        return [self.figures(*pair, auto_epsilon(self.fmr)) for pair in rates]

    def scores(self, random):
        """The baseline's and the method's scores of new subjects."""
        gallery, probe, cell = self.pairs
        genuine = gallery == probe
        lamb, goat = random.standard_normal((2, self.groups * self.subjects))
        couple = random.standard_normal(self.couples.max() + 1)[self.couples]
        own, added = random.standard_normal((2, len(cell)))
        impostors = EACH_IMPOSTOR**0.5 * (lamb[gallery] + lamb[probe]) + COUPLE**0.5 * couple
        impostors += (1 - 2 * EACH_IMPOSTOR - COUPLE) ** 0.5 * own
        genuines = GENUINE_SUBJECT**0.5 * goat[gallery] + (1 - GENUINE_SUBJECT) ** 0.5 * own
        noise = np.where(genuine, genuines, impostors)
        baseline, method = self.means[:, genuine.astype(int), cell]
        return [baseline + noise, method + noise + METHOD_NOISE * added]

    def audit(self, seed):
        """The thresholds, the evidence and the intervals of one simulated audit."""
        gallery, probe, cell = self.pairs
        scores, impostor = self.scores(np.random.default_rng([1, seed])), gallery != probe
        target = float((scores[0][impostor] >= 0).mean()) if self.fixed else self.fmr
        thresholds = [fmr_threshold(values[impostor], target) for values in scores]
        if self.fixed:
            thresholds[0] = 0.0
        evidence = evidence_of(scores, thresholds, gallery, probe, cell, self.groups)
        points = [Point(0, fixed, target, auto_epsilon(self.fmr)) for fixed in (self.fixed, False)]
        return thresholds, evidence, intervals(evidence, points, alpha=0.5, seed=seed)


def outcomes(scenario, seed):
    """For each figure, whether each of its intervals in one audit holds the truth."""
    thresholds, evidence, found = scenario.audit(seed)
    seen = defaultdict(list)

    def check(label, table, name, method, truth):
        low, high = table[f"{name}_low"][method], table[f"{name}_high"][method]
        seen[label].extend(np.atleast_1d((low <= truth) & (truth <= high))[np.atleast_1d(~np.isnan(low))])

    for method, threshold in enumerate(thresholds):
        rates = scenario.true_rates(method, threshold)
        for name, rate, shares in zip(("fmr", "fnmr"), rates, scenario.shares, strict=True):
            check(name, found.by_group, name, method, rate[:-1])
            check(f"{name}_relative", found.by_group, f"{name}_relative", method, rate[:-1] / (rate @ shares))
        check("overall_fmr", found.overall, "fmr", method, rates[0] @ scenario.shares[0])
        for name, truth in scenario.truth[method].items():
            check(name, found.overall, name, method, truth)
    for name in ("tmr", "werm"):
        truth = scenario.truth[1][name] - scenario.truth[0][name]
        check(f"{name}_difference", found.overall, f"{name}_difference", 1, truth)

    counts = evidence.counts
    fmr = counts.false_matches[0, :-1] / counts.impostors[:-1]
    fnmr = counts.false_non_matches[0, :-1] / counts.genuines[:-1]
    observed = fairness(fmr, fnmr, 0.5, auto_epsilon(scenario.fmr))
    seen["observed_ratio"].append(observed.fmr_ratio)
    seen["above_floor"].append(observed.werm > found.overall["werm_noise_floor"][0])
    seen["gap_found"].append(found.overall["fmr_ratio_low"][0] > 1)
    seen["gain_found"].append(found.overall["werm_difference_high"][1] < 0)
    seen["false_matches"].append(counts.false_matches[0].sum())
    return seen


def measure(scenario, runs):
    """The mean of each outcome over seeded audits, and all their observed FMR ratios."""
    seen = defaultdict(list)
    for seed in range(runs):
        for name, values in outcomes(scenario, seed).items():
            seen[name].extend(values)
    return {name: float(np.mean(values)) for name, values in seen.items()} | {
        "ratios": seen["observed_ratio"]
    }


def biased(scenario):
    return replace(scenario, gap=2.0, fnmr_gap=1.5)


SMALL_LISTED = Scenario("listed, RFW's size", subjects=1000, samples=3, listed=2900, fmr=1e-3)
LARGE_LISTED = Scenario("listed, larger", subjects=1000, samples=3, listed=12_500, fmr=2e-2)
ALL_PAIRS = Scenario("all pairs, 100 subjects", subjects=100, samples=3, fmr=5.62e-3)
SCENARIOS = [
    SMALL_LISTED,
    replace(SMALL_LISTED, name="listed, RFW's size, fixed", fixed=True),
    LARGE_LISTED,
    Scenario("all pairs, 60 subjects", subjects=60, samples=3, fmr=1e-3),
    ALL_PAIRS,
    Scenario("all pairs, 300 subjects", subjects=300, samples=2, fmr=1.394e-3),
    replace(ALL_PAIRS, name="all pairs, 100, fixed", fixed=True),
    Scenario("all pairs, across groups", subjects=60, samples=2, fmr=1e-2, across=True),
    Scenario("listed, 2 groups", subjects=500, samples=3, listed=10_000, fmr=1e-2, groups=2),
    Scenario("listed, 30 groups", subjects=200, samples=3, listed=1500, fmr=1e-2, groups=30),
    Scenario("all pairs, 12 subjects", subjects=12, samples=8, fmr=1e-2),
]
COLUMNS = {
    "fmr": "FMR", "fnmr": "FNMR", "overall_fmr": "All FMR", "fmr_relative": "Rel. FMR",
    "fnmr_relative": "Rel. FNMR", "tmr": "TMR", "werm": "WERM", "fmr_ratio": "FMR ratio",
    "fnmr_ratio": "FNMR ratio", "tmr_difference": "ΔTMR", "werm_difference": "ΔWERM",
    "above_floor": "Above floor", "gap_found": "Gap found", "gap_findable": "Gap findable",
    "gain_found": "Gain found",
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="run the scenarios whose names hold this text")
    arguments = parser.parse_args()
    print("| Audit | System | False matches |", " | ".join(COLUMNS.values()), "|")
    print("|---|---|" + "--:|" * (len(COLUMNS) + 1))
    for fair in (scenario for scenario in SCENARIOS if arguments.only in scenario.name):
        for system, scenario in (("fair", fair), ("biased", biased(fair))):
            found = measure(scenario, arguments.runs)
            if system == "fair":
                chance = np.nanquantile(found["ratios"], 0.975)
            found["gap_findable"] = np.mean(found["ratios"] > chance)
            shares = " | ".join(f"{100 * found[name]:.1f}" for name in COLUMNS)
            print(f"| {fair.name} | {system} | {found['false_matches']:,.0f} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
