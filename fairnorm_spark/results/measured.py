"""A measurement as rows of the result tables, and the warnings that its figures call for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import Warn, examples
from fairnorm_spark.methods.model import Threshold
from fairnorm_spark.methods.normalizer import NEVER, GroupNormalizer
from fairnorm_spark.passes.counting import ALL_IMPOSTORS
from fairnorm_spark.passes.measuring import Measurement, OperatingPoint
from fairnorm_spark.results.result import as_arrow
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.curves import Columns
from fairnorm_spark.stats.fairness import auto_epsilon, fairness
from fairnorm_spark.stats.inference.intervals import Point, intervals
from fairnorm_spark.tasks import VERIFICATION, Task

Tables = dict[str, pd.DataFrame]

_DOMINANCE = 10


def rate(part: Ints | Floats, whole: Ints | Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def _shown(point: OperatingPoint) -> float:
    return float(point.normalizer.output(np.array([point.threshold]))[0])


def _raw_thresholds(case: Case, point: OperatingPoint, groups: int) -> Floats:
    if not isinstance(point.normalizer, GroupNormalizer) or point.normalizer.tag:
        return np.full(groups, np.nan)
    raw = point.normalizer.raw_thresholds(point.threshold)[:groups]
    return np.where(np.abs(raw) < NEVER, 0.0 + case.sign * raw, np.nan)


def model_thresholds(
    case: Case, measured: Measurement, method: str, measured_on: str
) -> tuple[Threshold, ...]:
    def entry(point: OperatingPoint) -> Threshold:
        raw = zip(measured.groups, _raw_thresholds(case, point, len(measured.groups)).tolist(), strict=True)
        by_group = {group: value for group, value in raw if not np.isnan(value)}
        return Threshold(point.target_fmr, _shown(point), point.threshold, by_group, measured_on)

    return tuple(entry(point) for point in measured.points if point.method == method)


def too_small(case: Case, measured: Measurement) -> Bools:
    """Mark the groups that have fewer people than `min_subjects`."""
    people = measured.subjects
    return np.zeros(len(measured.groups), bool) if people is None else people < case.protocol.min_subjects


def rate_tables(
    case: Case, measured: Measurement, genuines_across: Mapping[str, int] | None = None
) -> Tables:
    """Build `summary`, `groups` and `cross_group`. The baseline is the first method."""
    config, points, groups = case.config, measured.points, len(measured.groups)
    counts = measured.totals.at(list(range(len(points))))
    false_matches, false_non_matches = counts.false_matches.sum(axis=1), counts.false_non_matches.sum(axis=1)
    impostors, genuines = counts.impostors.sum(), counts.genuines.sum()
    fmr, fnmr = rate(false_matches, impostors), rate(false_non_matches, genuines)
    group_fmr = rate(counts.false_matches, counts.impostors)[:, :groups]
    group_fnmr = rate(counts.false_non_matches, counts.genuines)[:, :groups]

    baselines = np.arange(len(points)) % (len(points) // len(measured.normalizers))
    operating = [
        point.target_fmr or float(fmr[index if point.given else baselines[index]])
        for index, point in enumerate(points)
    ]
    epsilons = [auto_epsilon(own) if config.epsilon == "auto" else config.epsilon for own in operating]
    keys = pd.DataFrame(
        {"method": [p.method for p in points], "target_fmr": np.array([p.target_fmr for p in points], float)}
    )
    people, left_out = measured.subjects, [(genuines_across or {}).get(name, 0) for name in measured.groups]
    small = too_small(case, measured)
    rates = zip(group_fmr[:, ~small], group_fnmr[:, ~small], epsilons, strict=True)
    figures = [asdict(fairness(fmrs, fnmrs, config.alpha, epsilon)) for fmrs, fnmrs, epsilon in rates]
    summary = keys.join(pd.DataFrame(figures)).assign(
        threshold=[_shown(point) for point in points],
        accept=["<=" if point.method == "baseline" and case.sign < 0 else ">=" for point in points],
        impostors=impostors,
        genuines=genuines,
        false_matches=false_matches,
        false_non_matches=false_non_matches,
        fmr=fmr,
        tmr=rate(genuines - false_non_matches, genuines),
        epsilon=epsilons,
        finding="cannot tell",
        genuines_left_out=sum(left_out) // 2,
        threshold_given=[point.given for point in points],
    )
    for figure in ("werm", "tmr"):
        summary[f"{figure}_difference"] = summary[figure] - summary[figure].to_numpy()[baselines]

    by_group = keys.loc[keys.index.repeat(groups)].reset_index(drop=True)
    by_group = by_group.assign(
        group=measured.groups * len(points),
        impostors=np.tile(counts.impostors[:groups], len(points)),
        genuines=np.tile(counts.genuines[:groups], len(points)),
        false_matches=counts.false_matches[:, :groups].ravel(),
        false_non_matches=counts.false_non_matches[:, :groups].ravel(),
        fmr=group_fmr.ravel(),
        fnmr=group_fnmr.ravel(),
        fmr_relative=rate(group_fmr, fmr[:, None]).ravel(),
        fnmr_relative=rate(group_fnmr, fnmr[:, None]).ravel(),
        raw_threshold=np.concatenate([_raw_thresholds(case, point, groups) for point in points]),
        genuines_left_out=left_out * len(points),
        too_small=np.tile(small, len(points)),
        subjects=np.nan if people is None else np.tile(people, len(points)),
    )
    if measured.evidence:
        described = [
            Point(int(first), points[index].given, operating[index], epsilons[index])
            for index, first in enumerate(baselines)
        ]
        bounds = intervals(
            measured.evidence,
            described,
            alpha=config.alpha,
            seed=config.seed,
            tolerance=config.gap_tolerance,
            too_small=small,
        )
        summary = summary.assign(**bounds.overall)
        by_group = by_group.assign(**{column: values.ravel() for column, values in bounds.by_group.items()})
    return {"summary": summary, "groups": by_group, "cross_group": _cross_group(measured, keys)}


def _cross_group(measured: Measurement, keys: pd.DataFrame) -> pd.DataFrame:
    totals, names = measured.totals, np.array(measured.groups, object)
    if not totals.across.nnz:
        return pd.DataFrame()
    impostors = totals.across[ALL_IMPOSTORS].toarray()[0]
    met = np.flatnonzero(impostors + np.diag(totals.impostors[:-1]).ravel())
    gallery, probe = np.divmod(met, len(names))
    inside = gallery == probe
    pairs = np.where(inside, totals.impostors[gallery], impostors[met])
    frames = []
    for index, point in enumerate(keys.to_dict("records")):
        errors = np.where(
            inside, totals.false_matches[index, gallery], totals.across[index].toarray()[0, met]
        )
        cells = {"gallery_group": names[gallery], "probe_group": names[probe], "impostors": pairs}
        frames.append(pd.DataFrame(point | cells | {"false_matches": errors, "fmr": errors / pairs}))
    return pd.concat(frames)


def curve_tables(measured: Measurement) -> Tables:
    """Build `separation`, `det`, `quantiles` and `histograms`."""
    parts: dict[str, list[dict[str, Any]]] = {"separation": [], "det": [], "quantiles": [], "histograms": []}
    for index, (method, sample) in enumerate(zip(measured.normalizers, measured.samples, strict=True)):
        thresholds, fmr, fnmr = _counted_points(measured, index)
        for code, (group, described) in enumerate(zip(measured.groups, sample.curves, strict=True)):
            keys, (impostors, genuines) = {"method": method, "group": group}, sample.sizes[:, code]
            sampled = bool(
                impostors < measured.sizes.impostors[code] or genuines < measured.sizes.genuines[code]
            )
            drawn = {"impostor_sample": impostors, "genuine_sample": genuines, "sampled": sampled}
            parts["separation"].append(keys | described.separation | drawn)
            parts["quantiles"].append(keys | _with_true_extremes(described.quantiles, measured, index, code))
            parts["histograms"].append(keys | described.histograms)
            counted = {"threshold": thresholds, "fmr": fmr[:, code], "fnmr": fnmr[:, code]}
            det = _with_exact_tail(described.det, counted) if sampled else described.det | {"exact": True}
            parts["det"].append(keys | det)
    return {name: _stacked(rows) for name, rows in parts.items()}


def _with_true_extremes(quantiles: Columns, measured: Measurement, normalizer: int, group: int) -> Columns:
    """Move a sample's quantiles 0 and 1 out to the lowest and the highest of all the group's scores."""
    if not (found := measured.extremes):
        return quantiles
    scores, output = quantiles["score"].copy(), list(measured.normalizers.values())[normalizer].output
    for genuine, kind in enumerate(("impostor", "genuine")):
        ends = np.array([end[normalizer, genuine, group] for end in (found.low, found.high)])
        if len(rows := np.flatnonzero(quantiles["pairs"] == kind)) and np.isfinite(ends).all():
            known = np.r_[scores[rows], output(ends)]
            scores[rows[[0, -1]]] = known.min(), known.max()
    return quantiles | {"score": scores}


def _stacked(parts: list[dict[str, Any]]) -> pd.DataFrame:
    """Stack parts that hold columns and single values. A frame for each would take seconds."""

    def column(value: object) -> Any:
        return np.array([value], object) if isinstance(value, str) else np.atleast_1d(np.asarray(value))

    spread = [np.broadcast_arrays(*map(column, part.values())) for part in parts]
    return pd.DataFrame(dict(zip(parts[0], map(np.concatenate, zip(*spread, strict=True)), strict=True)))


def _counted_points(measured: Measurement, normalizer: int) -> tuple[Floats, Floats, Floats]:
    """Return the thresholds at which a normalizer's errors were counted, and each group's FMR and FNMR."""
    by_threshold = {
        at.threshold: n for n, at in enumerate(measured.counted_at) if at.normalizer == normalizer
    }
    thresholds = sorted(by_threshold)
    counts = measured.totals.at([by_threshold[threshold] for threshold in thresholds])
    return (
        list(measured.normalizers.values())[normalizer].output(np.array(thresholds)),
        rate(counts.false_matches, counts.impostors),
        rate(counts.false_non_matches, counts.genuines),
    )


def _with_exact_tail(sampled: Columns, exact: Columns) -> Columns:
    looser = ~(sampled["fmr"] <= exact["fmr"].max()) & ~(sampled["fnmr"] > exact["fnmr"].min())
    points = {name: np.concatenate([sampled[name][looser], exact[name]]) for name in sampled}
    points["exact"] = np.arange(len(points["fmr"])) >= looser.sum()
    order = np.argsort(points["threshold"], kind="stable")
    return {name: values[order] for name, values in points.items()}


def as_stored(case: Case, tables: Tables) -> Tables:
    """Give the tables the columns and types that they are stored with."""
    keys = {"system": case.system_name, "protocol": case.protocol_name}
    return {name: as_arrow(name, rows.assign(**keys)).to_pandas() for name, rows in tables.items()}


def warn_of_figures(tables: Tables, measured: Measurement, warn: Warn, task: Task = VERIFICATION) -> None:
    for text in _cautions(tables["summary"], tables["groups"], task.term):
        warn(text)
    if not (evidence := measured.evidence):
        return
    if evidence.independent:
        warn(
            "the scores have no subject ids, so the intervals assume independent pairs and may be too narrow"
        )
        return
    # Kish's count: so many subjects, with equal shares of the pairs, would tell as much.
    weight = rate(np.square(evidence.counts.genuines, dtype=float), evidence.genuines_by_subject.pairs_pairs)
    few = (weight < evidence.genuine_subjects / _DOMINANCE)[:-1]
    if few.any():
        warn(
            f"a few people have most of the {task.term('genuine pairs')} in "
            f"{examples(np.array(measured.groups)[few], 20)}, "
            "so the rates mostly describe them, and the intervals are wide. For embeddings, cap each "
            "person's samples, as with --set max_samples=20"
        )


def _cautions(summary: pd.DataFrame, groups: pd.DataFrame, term: Callable[[str], str]) -> Iterator[str]:
    def named(rows: pd.DataFrame, column: str) -> str:
        return examples(rows[column].unique(), 20)

    for column, kind in (("impostors", "impostor"), ("genuines", "genuine")):
        if len(empty := groups[groups[column] == 0]):
            names = named(empty, "group")
            yield f"no {term(f'{kind} pairs')} in {names}: a null rate, and no part in the fairness figures"
    if len(small := groups[groups["too_small"]]):
        yield f"fewer people than min_subjects in {named(small, 'group')}, so no part in the fairness figures"
    rated = groups[(groups["impostors"] > 0) & (groups["genuines"] > 0) & ~groups["too_small"]]
    for target, rows in summary.groupby(summary["target_fmr"].fillna(0), sort=False):
        where = term(f"at FMR {target:g}") if target else "at the fixed threshold"
        if target and len(above := rows[(rows["false_matches"] == 0) & ~rows["threshold_given"]]):
            yield (
                term(f"no impostor score gives an FMR of {target:g} or less, ")
                + term(f"among {rows['impostors'].iloc[0]:,} pairs")
                + f", so the threshold lies just above the highest, for {named(above, 'method')}"
            )
        here = rated[rated["target_fmr"].fillna(0) == target]
        for column in ("false_matches", "false_non_matches"):
            if here["group"].nunique() > 1 and len(spotless := here[here[column] == 0]):
                kind = term(column).replace("_", " ").replace("non ", "non-")
                yield (
                    f"{where}, no {kind} in {named(spotless, 'group')}, each under one or more of "
                    f"{named(spotless, 'method')}, so ε drives WERM there"
                )
