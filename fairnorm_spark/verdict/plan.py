"""Plan an audit's size, from given rates or from a pilot audit, and put the plan into words."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from fairnorm_spark.config.policy import Rate
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.inference import power
from fairnorm_spark.stats.inference.gaps import POWER
from fairnorm_spark.stats.inference.intervals import SUPPORTING_ERRORS

# Each kind of rate, with the columns that hold its errors and its pairs.
_KINDS = {"fmr": ("false_matches", "impostors"), "fnmr": ("false_non_matches", "genuines")}
_DEFAULT_SAMPLES = 5  # of each subject
_MAX_COUNT = 10_000  # of groups, or of samples for each subject
_MIN_PILOT_SUBJECTS = 100
_NEED = "{subjects_per_group:,} per group: {impostor_pairs:,} impostor and {genuine_pairs:,} genuine pairs"


def plan_audit(
    fmr: float | str | None, fnmr: float | str | None, ratio: float, groups: int | None,
    samples: int | None = None, pilot: AuditResult | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Work out how many subjects per group it takes to detect one group's rate at `ratio` times the others'.

    The result is the dict that `fairnorm plan --json` prints: the subjects and pairs needed for 80% power,
    for a gap in the FMR and in the FNMR, and the assumptions. A `pilot` audit supplies the clustering of
    errors, and any argument that is None.
    """
    given = {"fmr": fmr, "fnmr": fnmr, "groups": groups, "samples_per_subject": samples}
    given = {name: _checked(name, value) for name, value in given.items() if value is not None}
    if not 1 < ratio < np.inf:
        raise InputError(
            f"--ratio is one group's rate over the others', so it must be above 1, not {ratio:g}."
        )
    notes: list[str] = []
    measured = _read_pilot(pilot, given, notes) if pilot else {}
    assumed = {"samples_per_subject": _DEFAULT_SAMPLES, "fmr_clustering": 1, "fnmr_clustering": 1}
    values: dict[str, Any] = assumed | measured | given
    if missing := [f"--{name}" for name in ("fmr", "fnmr", "groups") if name not in values]:
        why = ": the pilot has too few errors or groups to supply that" if pilot else ", or a --pilot audit"
        raise InputError(f"Give {' and '.join(missing)}{why}.")
    sources = {
        name: "given" if name in given else "pilot" if name in measured else "assumed" for name in values
    }
    clustering = {kind: power.faces(values["fmr"], values.pop(f"{kind}_clustering")) for kind in _KINDS}
    needs = {kind: _need(kind, values, ratio, clustering[kind]) for kind in _KINDS}
    set_by = max(needs, key=lambda kind: needs[kind]["subjects_per_group"])
    return {
        **needs[set_by],
        "set_by": set_by,
        **{f"{kind}_gap": need for kind, need in needs.items()},
        **values,
        "ratio": ratio,
        "power": POWER,
        "clustering": {
            "one_subject": clustering["fmr"].one_subject,
            "both_subjects": clustering["fmr"].both_subjects,
            "genuine": clustering["fnmr"].genuine,
        },
        "sources": sources,
        "notes": notes,
    }


def _checked(name: str, value: Any) -> Any:
    """Validate an option of `fairnorm plan`, and return its value or raise `InputError`.

    `fmr` and `fnmr` are parsed as rates, such as 1e-3, 0.1% or 1:1000. The others are counts from 2 to
    10,000.
    """
    if name not in _KINDS:
        if not 2 <= value <= _MAX_COUNT:
            raise InputError(f"--{name.replace('_', '-')} must be from 2 to {_MAX_COUNT:,}, not {value}.")
        return value
    try:
        return TypeAdapter(Rate).validate_python(value)
    except ValidationError:
        wanted = "a rate between 0 and 1, such as 1e-3, 0.1% or 1:1000"
        raise InputError(f"--{name} must be {wanted}, not {value!r}.") from None


def _need(kind: str, values: dict[str, Any], ratio: float, clustering: power.Clustering) -> dict[str, int]:
    """Return the audit size that detects one group's FMR or FNMR at `ratio` times the others', at 80% power.

    The keys are `subjects_per_group`, and `impostor_pairs` and `genuine_pairs` over all groups. Raise
    `InputError` if no audit could detect it.
    """
    groups, samples = values["groups"], values["samples_per_subject"]
    rates = power.group_rates(values[kind], ratio, groups)
    gap = f"{ratio:g} at an overall {kind.upper()} of {values[kind]:g}"
    if rates[0] >= 1:
        raise InputError(f"A ratio of {gap} would put one group's rate at 100% or more. Lower one of them.")
    subjects = power.subjects_for(kind, rates, groups, samples, clustering)
    if subjects == power.MOST_SUBJECTS:
        raise InputError(f"No audit could find a ratio of {gap}: it takes over a billion subjects a group.")
    impostors, genuines = power.pair_counts(subjects, samples)
    return {
        "subjects_per_group": subjects,
        "impostor_pairs": groups * impostors,
        "genuine_pairs": groups * genuines,
    }


def _read_pilot(pilot: AuditResult, given: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """Measure a plan's inputs from a pilot audit: FMR, FNMR, groups, samples per subject and clustering.

    They come from the baseline of its first verification case, at the operating point nearest to a `given`
    FMR. A value that the pilot cannot supply is left out of the dict, and caveats are appended to `notes`.
    """
    cases = [case for case in pilot.manifest["cases"] if case.get("task", "verification") == "verification"]
    if not cases:
        raise InputError(
            "The pilot must be an audit of verification. A search cannot be planned, nor attempts."
        )
    case, *others = cases
    system, protocol = case["system"], case["protocol"]
    if others:
        notes.append(
            f"The pilot has several systems or protocols. This is for {system!r} under {protocol!r}."
        )
    points, rows = (
        table[(table.system == system) & (table.protocol == protocol) & (table.method == "baseline")]
        for table in (pilot.summary, pilot.groups)
    )
    operating_fmrs = points.target_fmr.fillna(points.fmr).fillna(0).to_numpy(float)
    point = int(np.abs(np.log((operating_fmrs + 1e-15) / given["fmr"])).argmin()) if "fmr" in given else 0
    if "fnmr" not in given and not np.isclose(
        given.get("fmr", operating_fmrs[point]), operating_fmrs[point], rtol=0.2, atol=0
    ):
        notes.append(
            f"The FNMR is the pilot's at an FMR of {operating_fmrs[point]:.3g}. Give --fnmr for your FMR."
        )
    rows = rows[
        (rows.target_fmr.fillna(0) == points.target_fmr.fillna(0).iloc[point]) & ~rows.too_small.eq(True)
    ]

    measured: dict[str, Any] = {"groups": len(rows)} if len(rows) > 1 else {}
    subjects = rows.subjects.to_numpy(float)
    why_unknown = ""
    if case["independent"] or rows.subjects.isna().all():
        why_unknown = "it has no subject ids" if case["independent"] else "it has no intervals"
    else:
        measured["samples_per_subject"], subjects = _design(rows, notes)
    fmr = max(rows.false_matches.sum(), 1) / max(rows.impostors.sum(), 1)
    for kind, columns in _KINDS.items():
        errors, pairs = (rows[column].to_numpy(float) for column in columns)
        if 0 < errors.sum() < pairs.sum():
            measured[kind] = float(errors.sum() / pairs.sum())
            if errors.sum() < SUPPORTING_ERRORS and kind not in given:
                notes.append(f"The pilot's {kind.upper()} rests on {counted(int(errors.sum()), 'error')}.")
        effects = _design_effects(rows, kind, operating_fmrs[point], pilot.manifest["format_version"])
        usable = (errors > 0) & (errors < pairs) & (subjects > 1) & np.isfinite(effects)
        if why := why_unknown or _why_no_clustering(
            kind, errors[usable], pairs[usable], subjects[usable], fmr
        ):
            notes.append(f"The pilot cannot tell how {kind.upper()} errors cluster, since {why}.")
        else:
            measured[f"{kind}_clustering"] = power.fit_strength(
                kind, errors[usable], pairs[usable], subjects[usable], effects[usable], fmr
            )
    return measured


def _design(rows: pd.DataFrame, notes: list[str]) -> tuple[int, Floats]:
    """Infer a pilot audit's mean samples per subject, and each group's effective number of subjects.

    Both come from the pair counts in its `rows` of `groups`. The effective number is lower than the real one
    when a few subjects have most of the samples. Caveats are appended to `notes`.
    """
    impostors, genuines, subjects = rows[["impostors", "genuines", "subjects"]].to_numpy(float).T
    samples = (1 + np.sqrt(1 + 8 * (impostors + genuines))) / 2  # M samples make M·(M − 1)/2 pairs
    if (samples % 1).any():
        notes.append("The pilot did not compare all samples with each other, but the planned audit does.")
        return max(round((1 + np.sqrt(1 + 8 * genuines.sum() / subjects.sum())) / 2), 2), subjects
    effective_subjects = samples**2 / (samples + 2 * genuines)  # (Σm)² / Σm²
    if effective_subjects.sum() < subjects.sum() / 2:
        notes.append("A few of the pilot's subjects have most of its pairs, so its figures are rough.")
    return max(round(samples.sum() / subjects.sum()), 2), effective_subjects


def _design_effects(rows: pd.DataFrame, kind: str, operating_fmr: float, version: int) -> Floats:
    """Recover each group's design effect: its rate's variance over that of independent pairs.

    It comes from `comparisons_needed` where that is known, and else from the rate's interval.
    """
    pairs = rows[_KINDS[kind][1]].to_numpy(float)
    needed = rows.comparisons_needed.to_numpy(float)
    bounds = rows[[kind, f"{kind}_low", "subjects"]].to_numpy(float)
    trials = [
        power.interval_trials(rate, low, subjects, widened=version > 1) for rate, low, subjects in bounds
    ]
    effects: Floats = pairs / trials
    if kind == "fmr":
        effects = np.where(needed > 0, (needed + pairs) * operating_fmr / SUPPORTING_ERRORS, effects)
    return effects


def _why_no_clustering(kind: str, errors: Floats, pairs: Floats, subjects: Floats, fmr: float) -> str:
    """Say why the pilot cannot show how errors cluster by subject, or return "" if it can."""
    if errors.sum() < SUPPORTING_ERRORS or subjects.sum() < _MIN_PILOT_SUBJECTS:
        return f"it is too small: that takes {SUPPORTING_ERRORS} errors and {_MIN_PILOT_SUBJECTS} subjects"
    usual = power.design_effect(kind, errors / pairs, pairs, subjects, power.faces(fmr))
    return "too few of its pairs share a subject" if np.average(usual, weights=errors) < 1.25 else ""


def describe(plan: dict[str, Any]) -> str:
    """Write an audit plan as text: the subjects to recruit, what each rate needs, and the assumptions."""
    source = {
        name: "from the pilot" if origin == "pilot" else origin for name, origin in plan["sources"].items()
    }
    one, both, genuine = (plan["clustering"][name] for name in ("one_subject", "both_subjects", "genuine"))
    lines = [
        f"Recruit {plan['subjects_per_group']:,} subjects per group. "
        f"The {plan['set_by'].upper()} gap sets this.",
        "",
        f"To find in {plan['power']:.0%} of audits that one group's rate is {plan['ratio']:g} times the "
        "others', all against all within groups:",
        *(f"  {kind.upper() + ' gap':9} {_NEED.format(**plan[f'{kind}_gap'])} in all" for kind in _KINDS),
        "",
        "This rests on:",
        *(f"  an overall {kind.upper()} of {plan[kind]:.3g} ({source[kind]})" for kind in _KINDS),
        f"  {plan['groups']:,} groups of equal size ({source['groups']})",
        f"  {plan['samples_per_subject']:,} samples per subject ({source['samples_per_subject']})",
        f"  impostor scores that correlate by {one:.2f} with one subject in common, and {both:.2f} with both "
        f"({source['fmr_clustering']})",
        f"  genuine scores of one subject that correlate by {genuine:.2f} ({source['fnmr_clustering']})",
    ]
    if "assumed" in (source["fmr_clustering"], source["fnmr_clustering"]):
        lines.append("The assumed correlations are those of two face matchers on LFW. Yours may differ.")
    return "\n".join(lines + [f"Note: {note}" for note in plan["notes"]])
