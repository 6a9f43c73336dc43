"""Results for the report's tests, measured on seeded simulated scores."""

from copy import deepcopy

import numpy as np
import pandas as pd
from scipy.special import expit

from fairnorm_spark.results.migration import _manifest_from_format_2, migrated
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import COUNTS_OF, SCHEMAS, TABLES
from fairnorm_spark.results.storing import as_arrow
from fairnorm_spark.stats.fairness import auto_epsilon, fairness
from fairnorm_spark.stats.threshold import fmr_threshold
from fairnorm_spark.vocabulary import IDENTIFICATION

GROUPS = ("African", "Asian", "Caucasian", "Indian")
METHODS = ("baseline", "M1", "M1.1", "M1.2", "M2", "M2.1", "M2.2", "M3", "M4", "M5")
HOSTILE = (
    "<script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "=1+1",
    "$x_$",
    "[red]",
    "a/b",
    "女性 / 東アジア",
    "نساء",
    "_a|b & 50% #1 \\input{x} {{7*7}} :smile:",
    "bell\x07\x1b[31m\nline",
    "W" * 150,
)
QUANTILES = (0, 0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999, 1)
SIMULATED = {}  # by the options that were given


def wilson(name, errors, pairs):
    if not pairs:
        return {}
    rate, z2 = errors / pairs, 1.96**2 / pairs
    centre, half = rate + z2 / 2, np.sqrt(z2 * rate * (1 - rate) + z2**2 / 4)
    low = (centre - half) / (1 + z2) if errors else 0.0
    return {name: rate, f"{name}_low": low, f"{name}_high": min((centre + half) / (1 + z2), 1.0)}


def ratio(name, errors, pairs, other_errors, other_pairs):
    if not errors + other_errors or not other_pairs:
        return {}
    value = errors / pairs * other_pairs / other_errors if other_errors else np.inf
    centre = (errors + 0.5) / pairs * other_pairs / (other_errors + 0.5)
    spread = np.exp(1.96 * np.sqrt(1 / (errors + 0.5) + 1 / (other_errors + 0.5)))
    return {
        name: value,
        f"{name}_low": min(centre / spread, value),
        f"{name}_high": max(centre * spread, value),
    }


def judge(groups, min_subjects):
    """Fill in the groups' rows that a finding rests on, and return the summary's columns."""
    for row in groups:
        row["too_small"] = row["subjects"] < min_subjects
    judged = [row for row in groups if not row["too_small"]]
    for rate, columns in (
        ("fmr", ["false_matches", "impostors"]),
        ("fnmr", ["false_non_matches", "genuines"]),
    ):
        totals = np.sum([[row[column] for column in columns] for row in judged], axis=0)
        for row in judged:
            own = np.array([row[column] for column in columns])
            row |= ratio(f"{rate}_versus_rest", *own, *(totals - own))
            row[f"{rate}_gap"] = row.get(f"{rate}_versus_rest_low", 0) > 1.2
    possible = np.max([row[f"{rate}_relative_high"] for row in judged for rate in ("fmr", "fnmr")])
    if any(row["fmr_gap"] or row["fnmr_gap"] for row in judged):
        return {"finding": "gap", "possible_gap": possible}
    if possible <= 1.25 and len(judged) > 1:
        return {"finding": "even", "possible_gap": possible}
    for row in judged if len(judged) > 1 else ():
        row["subjects_needed"] = max(5000 - row["subjects"], 0)
    return {"finding": "cannot tell", "possible_gap": possible}


def draw_scores(rng, groups, methods, impostors, genuines, bias, tiny):
    """{method: {group: (impostor scores, genuine scores)}}. Each method removes a part of the bias."""
    shifts = dict(zip(groups, bias * rng.permutation(np.linspace(-1, 1, len(groups))), strict=True))
    raw = {
        group: (rng.normal(0.1 + shift, 0.08, impostors), rng.normal(0.55 + shift, 0.12, genuines))
        for group, shift in shifts.items()
    }
    for group, people in tiny.items():
        shifts[group] = 0
        raw[group] = rng.normal(0.1, 0.08, people**2), rng.normal(0.55, 0.12, 4 * people)
    scores = {"baseline": raw}
    for method in methods[1:]:
        removed, noise = (1.0, 0.0) if method == "M3" else (rng.uniform(0, 0.9), rng.uniform(0, 0.04))
        squash = (lambda z: expit(2 * z - 5)) if method == "M4" else (lambda z: z)
        scores[method] = {
            group: tuple(
                squash((side + rng.normal(0, noise, len(side)) - 0.1 - removed * shifts[group]) / 0.08)
                for side in sides
            )
            for group, sides in raw.items()
        }
    return scores


def measure_point(rng, keys, by_group, target, threshold, min_subjects, rows):
    counts = np.array(
        [(len(i), len(g), (i >= threshold).sum(), (g < threshold).sum()) for i, g in by_group.values()]
    )
    impostors, genuines, matches, misses = counts.sum(axis=0)
    names = ["impostors", "genuines", "false_matches", "false_non_matches"]
    for group, own in zip(by_group, counts, strict=True):
        row = {**keys, "group": group, **dict(zip(names, own, strict=True))}
        row |= wilson("fmr", own[2], own[0]) | wilson("fnmr", own[3], own[1])
        for rate, errors, pairs in (("fmr", matches, impostors), ("fnmr", misses, genuines)):
            for end in ("", "_low", "_high"):
                row[f"{rate}_relative{end}"] = row[rate + end] * pairs / errors if errors else np.nan
        needed = max(round(10 / target) - own[0], 0)
        rows["groups"].append(
            row | {"subjects": own[1] // 4, "supported": not needed, "comparisons_needed": needed}
        )
    groups = rows["groups"][-len(by_group) :]
    finding = judge(groups, min_subjects)
    totals, counts = counts.sum(axis=0), counts[[not row["too_small"] for row in groups]]

    def figures(false_matches, false_non_matches):
        return fairness(
            false_matches / counts[:, 0], false_non_matches / counts[:, 1], 0.5, auto_epsilon(target)
        )

    for rate in ("fmr", "fnmr"):
        judged = sorted((group for group in groups if not group["too_small"]), key=lambda group: group[rate])
        ends = [group[column] for group in (judged[-1], judged[0]) for column in COUNTS_OF[rate]]
        finding |= ratio(f"{rate}_worst_over_best", *ends)
    row = {**keys, "threshold": threshold, "accept": ">=", "epsilon": auto_epsilon(target)}
    row |= finding | {"threshold_given": False, "genuines_left_out": 0}
    row |= dict(zip(names, totals, strict=True)) | vars(figures(counts[:, 2], counts[:, 3]))
    row |= wilson("fmr", matches, impostors) | wilson("tmr", genuines - misses, genuines)
    if not np.isnan(row["werm"]):
        fair = [
            figures(
                rng.poisson(counts[:, 0] * matches / impostors), rng.poisson(counts[:, 1] * misses / genuines)
            )
            for _ in range(30)
        ]
        for name in ("werm", "fmr_ratio", "fnmr_ratio"):
            chance = np.nanquantile([getattr(one, name) for one in fair], 0.95)
            row[f"{name}_low"] = min(max(row[name] / chance, 0.99), row[name])
            row[f"{name}_high"] = row[name] * max(chance, 1) if counts[:, 2:].all() else np.inf
            row.setdefault("werm_noise_floor", chance)
    return row


def measure_curves(keys, by_group, rows):
    edges = np.histogram_bin_edges(np.concatenate([s for sides in by_group.values() for s in sides]), 80)
    for group, (impostor, genuine) in by_group.items():
        own = {**keys, "group": group}
        cuts = np.quantile(impostor, 1 - np.geomspace(1, 1 / len(impostor), 100))
        fmr, fnmr = (impostor >= cuts[:, None]).mean(axis=1), (genuine < cuts[:, None]).mean(axis=1)
        rows["det"].append({**own, "threshold": cuts, "fmr": fmr, "fnmr": fnmr, "exact": fmr < 0.01})
        spread = np.sqrt((impostor.var() + genuine.var()) / 2)
        rows["separation"].append(
            own
            | {"eer": np.maximum(fmr, fnmr).min(), "d_prime": (genuine.mean() - impostor.mean()) / spread}
            | {"impostor_sample": len(impostor), "genuine_sample": len(genuine), "sampled": True}
        )
        for pairs, side in (("impostor", impostor), ("genuine", genuine)):
            share = np.histogram(side, edges)[0] / len(side)
            rows["histograms"].append(
                {**own, "pairs": pairs, "low": edges[:-1], "high": edges[1:], "share": share}
            )
            scores = np.quantile(side, QUANTILES)
            rows["quantiles"].append(
                {**own, "pairs": pairs, "quantile": np.array(QUANTILES), "score": scores}
            )


def measure_case(rng, case, scores, targets, cross_group, min_subjects, rows):
    baselines = {}
    for method, by_group in scores.items():
        pooled = np.concatenate([impostor for impostor, _ in by_group.values()])
        for target in targets:
            keys = {**case, "method": method, "target_fmr": target}
            fixed = (np.concatenate([i for i, _ in scores["baseline"].values()]) >= 0.35).mean()
            threshold = (
                0.35 if (method, target) == ("baseline", None) else fmr_threshold(pooled, target or fixed)
            )
            row = measure_point(rng, keys, by_group, target or fixed, threshold, min_subjects, rows)
            before = baselines.setdefault(target, row)
            for name in ("werm", "tmr") if method != "baseline" else ():
                change, half = row[name] - before[name], row[name] - row.get(f"{name}_low", np.nan)
                column = f"{name}_difference"
                row |= {column: change, f"{column}_low": change - half, f"{column}_high": change + half}
            rows["summary"].append(row)
            for gallery, (impostor, _) in by_group.items() if cross_group else ():
                drops = np.array([0 if probe == gallery else rng.uniform(0.3, 1) for probe in by_group])
                matches = (impostor - drops[:, None] * impostor.std() >= threshold).sum(axis=1)
                rows["cross_group"].append(
                    {**keys, "gallery_group": gallery, "probe_group": np.array(list(by_group), object)}
                    | {"impostors": len(impostor), "false_matches": matches, "fmr": matches / len(impostor)}
                )
        measure_curves({**case, "method": method}, by_group, rows)


def as_frame(name, rows, intervals):
    frame = pd.DataFrame(rows)
    if arrays := [column for column in frame if isinstance(rows[0].get(column), np.ndarray)]:
        frame = frame.explode(arrays).infer_objects()
    if not intervals:
        extra = ("werm_noise_floor", "subjects", "supported")
        ends = ("_low", "_high", "_gap", "_rest", "_needed")
        frame = frame.drop(columns=[c for c in frame if c.endswith(ends) or c in extra])
        frame = frame.assign(finding="cannot tell") if name == "summary" else frame
    return as_arrow(name, frame).to_pandas()


def simulate(**options):
    """A copy of what `new_audit` gives. Many tests ask for the same audit, so each is made only once."""
    key = repr(sorted(options.items()))
    if key not in SIMULATED:
        SIMULATED[key] = new_audit(**options)
    return deepcopy(SIMULATED[key])


def new_audit(
    groups=GROUPS,
    methods=("baseline", "M1.1", "M3"),
    targets=(1e-3,),
    systems=("arcface",),
    protocols=("ethnicity",),
    impostors=30_000,
    genuines=2_000,
    bias=0.03,
    intervals=True,
    cross_group=False,
    title=None,
    tiny=None,
    min_subjects=0,
):
    """An audit of equal groups of `genuines / 4` people, and of `tiny` ones: {group: people}."""
    rng = np.random.default_rng(0)
    rows = {name: [] for name in TABLES}
    cases = [{"system": system, "protocol": protocol} for system in systems for protocol in protocols]
    for case in cases:
        scores = draw_scores(rng, groups, methods, impostors, genuines, bias, tiny or {})
        measure_case(rng, case, scores, targets, cross_group, min_subjects, rows)
    facts = {
        "comparison": "all-against-all",
        "score_type": "cosine",
        "group_by": ["ethnicity"],
        "groups": list(groups),
        "impostors": impostors * len(groups),
        "genuines": genuines * len(groups),
        "independent": False,
        "min_subjects": min_subjects,
        "inputs": [
            {"table": "embeddings", "source": "data/test.parquet", "rows": 9164, "fingerprint": "5be1" * 8}
        ],
        "left_out": [
            {"table": "embeddings", "reason": "no label", "group": None, "count": 12, "unit": "sample"}
        ],
        "skipped_methods": {},
        "models": {},
        "methods_with_models": list(methods[1:]),
        "timings": {},
    }
    manifest = {
        "format_version": 2,
        "run_id": "0f3a" * 4,
        "started": "2026-01-05T10:00:00+00:00",
        "finished": "2026-01-05T10:01:00+00:00",
        "config": {"alpha": 0.5, "epsilon": "auto", "ddof": 0, "platt_l2": 0.0, "seed": 0}
        | {"intervals": intervals, "on_invalid": "error", "on_missing_cohort": "error", "title": title},
        "versions": {"fairnorm": "0.1.0", "numpy": np.__version__},
        "cases": [case | facts for case in cases],
        "warnings": [],
        "timings": {"total": 60.0},
        "verdict": None,
        "recommendations": [],
    }
    return AuditResult(*migrated({name: as_frame(name, rows[name], intervals) for name in TABLES}, manifest))


def amended(result, tables=None, **manifest):
    """The audit with other tables or keys. It is of format 2, so that harm and notices follow from those."""
    if tables or "config" in manifest:
        return AuditResult(*migrated(result.tables | (tables or {}), result.manifest | manifest))
    # No other key bears on the tables, which are slow to work out again.
    copies = deepcopy(result.tables)
    return AuditResult(copies, _manifest_from_format_2(result.manifest | manifest, copies))


def as_searches(result):
    """The same figures as those of a search, whose misses halve from rank 1 to rank 2."""
    names = ("summary", "groups", "det")
    tables = {f"search_{name}": result.tables[name].rename(columns=IDENTIFICATION.column) for name in names}
    groups = tables["search_groups"][["system", "protocol", "method", "target_fpir", "group", "fnir"]]
    ranks = [groups.assign(rank=rank, fnir=groups.fnir / rank, beyond_rank_rate=0.0) for rank in (1, 2)]
    emptied = {name: result.tables[name][:0] for name in names}
    tables = {name: rows[rows.columns.intersection(SCHEMAS[name].names)] for name, rows in tables.items()}
    facts = {"task": "identification", "rank": 1, "non_mated_searches": "absent", "gallery_subjects": 500}
    cases = [case | facts for case in result.manifest["cases"]]
    return amended(result, tables | emptied | {"search_ranks": pd.concat(ranks)}, cases=cases)


def with_record(result, **facts):
    return amended(result, cases=[case | facts for case in result.manifest["cases"]])


def with_values(result, table, where, **values):
    """The same audit, with these values in the rows of a table that the query `where` selects."""
    rows = result.tables[table].copy()
    chosen = rows.query(where).index
    assert len(chosen)
    for column, value in values.items():
        rows.loc[chosen, column] = value
    return amended(result, {table: rows})


def with_deployed(result, method, target_fmr):
    """The same audit, had `method` been a shipped model whose threshold was made for `target_fmr`."""
    tables = {name: rows.replace({"method": {method: "deployed"}}) for name, rows in result.tables.items()}
    summary = tables["summary"]
    summary["threshold_given"] = summary["target_fmr"].isna() & (summary["method"] == "deployed")
    shipped = {"source": "models/shipped", "method": method, "target_fmr": target_fmr}
    return with_record(amended(result, tables), deployed=shipped)


def with_differences(result, changes):
    """Add the second system less the first: {group or None: (FMR change, FNMR change)}, each ± 0.01."""
    reference, system = result.summary["system"].unique()
    keys = result.summary.iloc[0][["protocol", "method", "target_fmr"]].to_dict()
    rows = [
        keys
        | {"system": system, "reference_system": reference, "group": group, "lost": 55, "gained": 7}
        | {
            f"{rate}_difference{end}": change + shift
            for rate, change in zip(("fmr", "fnmr"), pair, strict=True)
            for end, shift in (("", 0), ("_low", -0.01), ("_high", 0.01))
        }
        for group, pair in changes.items()
    ]
    return amended(result, {"system_differences": as_frame("system_differences", rows, True)})


def with_verdict(result, method="baseline", limit=1.25):
    rules = []
    for row in result.groups[result.groups["method"] == method].drop_duplicates("group").itertuples():
        low, high = (
            end * row.fmr_relative / row.fmr if row.fmr else None for end in (row.fmr_low, row.fmr_high)
        )
        outcome = "fail" if low and low > limit else "pass" if high and high <= limit else "inconclusive"
        rules.append(
            {
                "system": row.system,
                "protocol": row.protocol,
                "rule": "max_group_fmr_ratio",
                "group": row.group,
            }
            | {"limit": limit, "value": row.fmr_relative, "low": low, "high": high, "outcome": outcome}
            | {"text": f"The FMR of {row.group} is {row.fmr_relative:.2f} times overall (limit {limit})."}
        )
    outcome = min((rule["outcome"] for rule in rules), key=["fail", "inconclusive", "pass"].index)
    return amended(
        result, verdict={"outcome": outcome, "policy": "release", "method": method, "rules": rules}
    )


def with_advice(result, method):
    first, group = result.summary.iloc[0], result.groups["group"].iloc[0]
    candidate = {"method": "M3", "werm": 1.1, "werm_difference": -0.7, "werm_difference_high": -0.4}
    advice = {
        "system": first["system"],
        "protocol": first["protocol"],
        "target_fmr": first["target_fmr"] if first["target_fmr"] > 0 else None,
        "method": method,
        "text": f"Use {method}. It costs 0.1 points of TMR." if method else "No gain is clear of the noise.",
        "candidates": [candidate | {"tmr_difference": -0.001, "eligible": bool(method), "reason": None}],
        "worse_groups": {"M3": [{"group": group, "rate": "fnmr", "before": 0.02, "after": 0.04}]},
    }
    return amended(result, recommendations=[advice])


def as_distances(result):
    """The same audit, had the baseline's scores been the distances 1 − s."""
    tables = {name: rows.copy() for name, rows in result.tables.items()}
    for name, columns, sources in [
        ("summary", ["threshold"], ["threshold"]),
        ("det", ["threshold"], ["threshold"]),
        ("quantiles", ["score", "quantile"], ["score", "quantile"]),
        ("histograms", ["low", "high"], ["high", "low"]),
    ]:
        raw = tables[name]["method"] == "baseline"
        tables[name].loc[raw, columns] = 1 - tables[name].loc[raw, sources].to_numpy()
    tables["summary"].loc[tables["summary"]["method"] == "baseline", "accept"] = "<="
    return amended(
        result, tables, cases=[case | {"score_type": "distance"} for case in result.manifest["cases"]]
    )


def with_repeats(result):
    keys = result.summary[["system", "protocol", "method", "target_fmr"]]
    means = {"tmr_mean": result.summary["tmr"], "werm_mean": result.summary["werm"]}
    return amended(result, {"repeats": keys.assign(splits=5, tmr_std=0.0042, werm_std=0.137, **means)})
