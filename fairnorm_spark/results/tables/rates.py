"""The tables `summary` and `groups`: each point's counts, rates, fairness figures, intervals and finding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.methods.model import Threshold
from fairnorm_spark.methods.normalizer import NEVER, GroupNormalizer
from fairnorm_spark.passes.error_counts import ErrorCounts, OperatingPoint
from fairnorm_spark.results.basis import PAIRS, PEOPLE
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.fairness import auto_epsilon, fairness
from fairnorm_spark.stats.inference import per_person
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.inference.gaps import CANNOT_TELL
from fairnorm_spark.stats.inference.intervals import Intervals, Point, intervals

# These follow the basis. The other columns of `Intervals` always describe the rates over pairs.
_JUDGED_OVERALL = ("finding", "possible_gap", "fnmr_worst_over_best")
_JUDGED_BY_GROUP = ("fnmr_relative", "fnmr_versus_rest", "fnmr_gap", "subjects_needed")


def rate(part: Ints | Floats, whole: Ints | Floats) -> Floats:
    """Divide `part` by `whole`, element by element, with NaN where the whole is 0."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def raw_thresholds(case: Case, point: OperatingPoint, groups: int) -> Floats:
    """Return, for each group, the raw score that is equivalent to an operating point's normalized threshold.

    The scores are in the system's own units. NaN means that there is no single such score, as under a
    per-sample method.
    """
    if not isinstance(point.normalizer, GroupNormalizer) or point.normalizer.tag:
        return np.full(groups, np.nan)
    raw = point.normalizer.raw_thresholds(point.threshold)[:groups]
    return np.where(np.abs(raw) < NEVER, 0.0 + case.sign * raw, np.nan)


def model_thresholds(case: Case, errors: ErrorCounts, method: str, measured_on: str) -> tuple[Threshold, ...]:
    """Build a `Threshold` for each of a method's operating points, to be saved with its model.

    Each has the target FMR, the normalized threshold, and each group's equivalent raw score if there is one.
    `measured_on` names the data that the thresholds were found on.
    """

    def entry(point: OperatingPoint) -> Threshold:
        raw = zip(errors.groups, raw_thresholds(case, point, len(errors.groups)).tolist(), strict=True)
        by_group = {group: value for group, value in raw if not np.isnan(value)}
        return Threshold(point.target_fmr, point.shown_threshold, point.threshold, by_group, measured_on)

    return tuple(entry(point) for point in errors.points if point.method == method)


def too_small(case: Case, errors: ErrorCounts) -> Bools:
    """Flag each group that has fewer people than `min_subjects`; none if the people were not counted."""
    if errors.subjects is None:
        return np.zeros(len(errors.groups), bool)
    return errors.subjects < case.protocol.min_subjects


def dominated_groups(case: Case, errors: ErrorCounts) -> list[str]:
    """Name the judged groups in which a few people have most of the genuine pairs."""
    if not (errors.evidence and errors.evidence.by_person) or errors.evidence.independent:
        return []
    dominated = per_person.dominated_groups(errors.evidence) & ~too_small(case, errors)
    return [errors.groups[code] for code in np.flatnonzero(dominated)]


def judged_evidence(case: Case, errors: ErrorCounts) -> Evidence | None:
    """Return the counts that intervals are computed from, or None if the case has no intervals.

    They are weighted by person if a few people have most of any judged group's genuine pairs.
    """
    if errors.evidence and dominated_groups(case, errors):
        return per_person.weighted_by_person(errors.evidence)
    return errors.evidence


def point_keys(errors: ErrorCounts) -> pd.DataFrame:
    """Return a frame with the columns `method` and `target_fmr`, and a row for each operating point."""
    targets = np.array([point.target_fmr for point in errors.points], float)
    return pd.DataFrame({"method": [point.method for point in errors.points], "target_fmr": targets})


def rate_tables(case: Case, errors: ErrorCounts, never_compared: Mapping[str, int] | None = None) -> Tables:
    """Turn one case's error counts into `summary` and `groups`: rates, fairness figures and any intervals.

    `summary` has a row for each operating point, and `groups` one for each point and group. `never_compared`
    counts, by group, the genuine pairs that were not scored because they lie across groups.
    """
    left_out = [(never_compared or {}).get(name, 0) for name in errors.groups]
    points = _described_points(case, errors)
    summary = _summary(case, errors, points).assign(genuines_left_out=sum(left_out) // 2)
    groups = _groups(case, errors).assign(genuines_left_out=left_out * len(points))
    if errors.evidence:
        found = _intervals(case, errors, errors.evidence, points)
        summary = summary.assign(**found.overall)
        groups = groups.assign(**{column: values.ravel() for column, values in found.by_group.items()})
        if errors.evidence.by_person and not errors.evidence.independent:
            overall, by_group = _per_person_columns(case, errors, points)
            summary = summary.assign(**overall)
            groups = groups.assign(**{column: values.ravel() for column, values in by_group.items()})
    return {"summary": summary, "groups": groups}


def _described_points(case: Case, errors: ErrorCounts) -> list[Point]:
    """Build the `Point` that intervals and WERM need for each operating point.

    It has the index of the baseline's point, whether the threshold was given, the target FMR (or else the
    achieved one), and the ε that WERM adds to the rates in its geometric means.
    """
    achieved = rate(errors.counts.false_matches.sum(axis=1), errors.counts.impostors.sum())
    points = []
    for index, (point, baseline) in enumerate(zip(errors.points, errors.baselines.tolist(), strict=True)):
        fmr = point.target_fmr or float(achieved[index if point.given else baseline])
        epsilon = auto_epsilon(fmr) if case.config.epsilon == "auto" else case.config.epsilon
        points.append(Point(baseline=baseline, fixed=point.given, operating_fmr=fmr, epsilon=epsilon))
    return points


def _fairness(case: Case, errors: ErrorCounts, fnmr: Floats, points: list[Point]) -> pd.DataFrame:
    """Tabulate WERM and the other fairness figures, with a row for each operating point.

    The FMRs come from `errors`, and `fnmr` is by [point, group]. Groups that are too small are left out.
    """
    judged = ~too_small(case, errors)
    fmr = rate(errors.counts.false_matches, errors.counts.impostors)[:, :-1]
    return pd.DataFrame(
        asdict(fairness(fmr[index, judged], fnmr[index, judged], case.config.alpha, point.epsilon))
        for index, point in enumerate(points)
    )


def _summary(case: Case, errors: ErrorCounts, points: list[Point]) -> pd.DataFrame:
    counts = errors.counts
    false_matches, false_non_matches = counts.false_matches.sum(axis=1), counts.false_non_matches.sum(axis=1)
    impostors, genuines = counts.impostors.sum(), counts.genuines.sum()
    figures = _fairness(case, errors, rate(counts.false_non_matches, counts.genuines)[:, :-1], points)
    summary = (
        point_keys(errors)
        .join(figures)
        .assign(
            threshold=[point.shown_threshold for point in errors.points],
            accept=["<=" if point.method == BASELINE and case.sign < 0 else ">=" for point in errors.points],
            impostors=impostors,
            genuines=genuines,
            false_matches=false_matches,
            false_non_matches=false_non_matches,
            fmr=rate(false_matches, impostors),
            tmr=rate(genuines - false_non_matches, genuines),
            epsilon=[point.epsilon for point in points],
            finding=CANNOT_TELL,
            fnmr_basis=PAIRS,
            threshold_given=[point.given for point in errors.points],
        )
    )
    for figure in ("werm", "tmr"):
        summary[f"{figure}_difference"] = summary[figure] - summary[figure].to_numpy()[errors.baselines]
    return summary


def _relative(errors: Ints | Floats, pairs: Ints | Floats) -> Floats:
    """Divide each group's error rate by the rate over all pairs within groups, by [point, group]."""
    return rate(rate(errors, pairs)[:, :-1], rate(errors[:, :-1].sum(axis=1), pairs[:-1].sum())[:, None])


def _groups(case: Case, errors: ErrorCounts) -> pd.DataFrame:
    counts, keys, groups, points = errors.counts, point_keys(errors), len(errors.groups), len(errors.points)
    return (
        keys.loc[keys.index.repeat(groups)]
        .reset_index(drop=True)
        .assign(
            group=errors.groups * points,
            impostors=np.tile(counts.impostors[:-1], points),
            genuines=np.tile(counts.genuines[:-1], points),
            false_matches=counts.false_matches[:, :-1].ravel(),
            false_non_matches=counts.false_non_matches[:, :-1].ravel(),
            fmr=rate(counts.false_matches, counts.impostors)[:, :-1].ravel(),
            fnmr=rate(counts.false_non_matches, counts.genuines)[:, :-1].ravel(),
            fmr_relative=_relative(counts.false_matches, counts.impostors).ravel(),
            fnmr_relative=_relative(counts.false_non_matches, counts.genuines).ravel(),
            raw_threshold=np.concatenate([raw_thresholds(case, point, groups) for point in errors.points]),
            too_small=np.tile(too_small(case, errors), points),
            subjects=np.nan if errors.subjects is None else np.tile(errors.subjects, points),
        )
    )


def _intervals(case: Case, errors: ErrorCounts, evidence: Evidence, points: list[Point]) -> Intervals:
    return intervals(
        evidence,
        points,
        alpha=case.config.alpha,
        seed=case.config.seed,
        tolerance=case.config.gap_tolerance,
        too_small=too_small(case, errors),
    )


def _per_person_columns(
    case: Case, errors: ErrorCounts, points: list[Point]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Compute the FNMR in which each person weighs the same, as two dicts of columns for `summary`, `groups`.

    Both have `fnmr_per_person` and its interval. If a few people have most of a group's genuine pairs, there
    is also WERM per person, and values that replace the finding and the FNMR's ratios and gaps.
    """
    assert errors.evidence
    evidence = per_person.weighted_by_person(errors.evidence)
    counts = evidence.counts
    by_group: dict[str, Any] = {"fnmr_per_person": rate(counts.false_non_matches, counts.genuines)[:, :-1]}
    found = _intervals(case, errors, evidence, points)
    by_group |= {f"fnmr_per_person_{end}": found.by_group[f"fnmr_{end}"] for end in ("low", "high")}

    # Someone with pairs in several groups is once in the overall rate, and once a group in its interval.
    fnmr = per_person.overall_rates(errors.evidence)
    shift = fnmr - rate(counts.false_non_matches.sum(axis=1), counts.genuines.sum())
    overall: dict[str, Any] = {
        "fnmr_per_person": fnmr,
        "fnmr_per_person_low": np.clip(1 - found.overall["tmr_high"] + shift, 0, fnmr),
        "fnmr_per_person_high": np.clip(1 - found.overall["tmr_low"] + shift, fnmr, 1),
    }
    if not dominated_groups(case, errors):
        return overall, by_group

    werm = _fairness(case, errors, by_group["fnmr_per_person"], points)["werm"].to_numpy()
    overall |= {
        "fnmr_basis": PEOPLE,
        "fnmr_per_person_difference": fnmr - fnmr[errors.baselines],
        "fnmr_per_person_difference_low": -found.overall["tmr_difference_high"],
        "fnmr_per_person_difference_high": -found.overall["tmr_difference_low"],
        "werm_per_person": werm,
        "werm_per_person_difference": werm - werm[errors.baselines],
        "werm_per_person_noise_floor": found.overall["werm_noise_floor"],
    }
    for end in ("low", "high"):
        overall[f"werm_per_person_{end}"] = found.overall[f"werm_{end}"]
        overall[f"werm_per_person_difference_{end}"] = found.overall[f"werm_difference_{end}"]
    overall |= {name: values for name, values in found.overall.items() if name.startswith(_JUDGED_OVERALL)}
    by_group |= {name: values for name, values in found.by_group.items() if name.startswith(_JUDGED_BY_GROUP)}
    by_group["fnmr_relative"] = _relative(counts.false_non_matches, counts.genuines)
    return overall, by_group
