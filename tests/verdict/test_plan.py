import json
import subprocess
import sys
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from scipy.stats import multivariate_normal

from fairnorm_spark.cli import main
from fairnorm_spark.errors import InputError
from fairnorm_spark.stats.inference import power
from fairnorm_spark.stats.inference.rates import error_rates, wilson
from fairnorm_spark.verdict.plan import describe, plan_audit
from tests.benchmarks import planning
from tests.benchmarks.coverage import Scenario
from tests.benchmarks.planning import STRONG, WEAK, Population

ROOT = Path(__file__).parents[2]
OLD_AUDIT = str(ROOT / "tests/fixtures/format-1/audit")
EXAMPLE = ["--fmr", "1e-3", "--fnmr", "0.02", "--ratio", "2", "--groups", "4"]
PEOPLE = Population("fmr", 1e-2, 0.1, 1, 4)


def printed(capsys, *arguments):
    main(["plan", *arguments])
    return capsys.readouterr().out


def from_pilot(pilot, fmr=None, fnmr=None):
    return plan_audit(fmr, fnmr, 2, None, pilot=pilot)


@pytest.fixture
def pilot():
    return PEOPLE.pilot(60, 0)


def test_error_correlation_is_that_of_the_bivariate_normal():
    both = multivariate_normal(cov=[[1, 0.4], [0.4, 1]]).cdf([ndtri(0.05)] * 2)
    assert power.error_correlation(0.05, 0.4) == pytest.approx((both - 0.05**2) / (0.05 * 0.95), abs=1e-3)


@pytest.mark.parametrize(("kind", "rate"), [("fmr", 0.05), ("fnmr", 0.08)])
def test_the_design_effect_is_that_of_scores_drawn_pair_by_pair(kind, rate):
    scenario = Scenario("", subjects=12, samples=4, fmr=0.05, groups=3000)
    gallery, probe, group = scenario.pairs
    accepted, genuine = scenario.scores(np.random.default_rng(0))[0] >= 0, gallery == probe
    errors = np.bincount(group, accepted & ~genuine if kind == "fmr" else ~accepted & genuine)
    pairs = power.pair_counts(12, 4)[kind == "fnmr"]
    expected = power.design_effect(kind, rate, pairs, 12, planning.LOPSIDED)
    assert errors.var() / (pairs * rate * (1 - rate)) == pytest.approx(expected, rel=0.1)


def test_the_benchmarks_evidence_is_that_of_the_pairs():
    scenario = Scenario("", subjects=8, samples=3, fmr=0.1, groups=2, fnmr=0.3)
    (threshold, _), wanted, _ = scenario.audit(0)
    gallery, probe, _ = scenario.pairs
    accepted = scenario.scores(np.random.default_rng([1, 0]))[0] >= threshold
    errors = np.zeros((2, 8, 8), int)
    np.add.at(errors, (gallery // 8, gallery % 8, probe % 8), accepted != (gallery == probe))
    first, second = np.triu_indices(8, 1)
    found = planning.evidence_from(errors[:, first, second], errors.diagonal(0, 1, 2), 3)
    for name in ("counts", "impostors_by_subject_pair", "impostors_by_subject", "genuines_by_subject"):
        for ours, theirs in zip(astuple(getattr(found, name)), astuple(getattr(wanted, name)), strict=True):
            np.testing.assert_array_equal(ours, theirs[: len(ours)], name)


@pytest.mark.parametrize(
    "population", [Population("fmr", 1e-2, 0.1, 3, 3), Population("fnmr", 1e-2, 0.1, 3, 3)]
)
def test_an_audit_of_the_planned_size_mostly_finds_the_gap(population):
    assert 0.7 <= planning.assumed(population, 80)[1] <= 0.92


@pytest.mark.parametrize("kind", ["fmr", "fnmr"])
@pytest.mark.parametrize("clustering", [WEAK, STRONG])
def test_a_pilot_gives_about_the_size_that_the_true_clustering_would(kind, clustering):
    population = Population(kind, 1e-2, 0.1, 1.3, 4, clustering=clustering)
    wanted = power.subjects_for(kind, population.rates(kind)[:2], 4, 5, clustering)
    planned = np.median([population.plan(population.pilot(80, seed)) for seed in range(5)])
    assert 0.8 < planned / wanted < 1.35
    assert not 0.8 < population.plan() / wanted < 1.35


@pytest.mark.parametrize("fnmr", [0.05, 0.8])
def test_effective_trials_are_recovered_from_the_intervals_of_both_formats(fnmr):
    errors = replace(PEOPLE, fnmr=fnmr).errors(60, np.random.default_rng(0))
    for kind in error_rates(planning.evidence_from(*errors, 5), 0):
        rate, trials = kind.rate[0], kind.pairs[0] / kind.design_effect[0]
        old, new = wilson(rate, trials)[0], kind.interval()[0][0]
        assert power.interval_trials(rate, old, 60, widened=False) == pytest.approx(trials)
        assert power.interval_trials(rate, new, 60, widened=True) == pytest.approx(trials, rel=0.08)


def test_the_larger_need_sets_the_plan_and_its_pairs(capsys):
    for fnmr, set_by, other in (("0.2", "fmr", "fnmr"), ("0.002", "fnmr", "fmr")):
        plan = json.loads(printed(capsys, *EXAMPLE, "--fnmr", fnmr, "--samples-per-subject", "3", "--json"))
        subjects = plan["subjects_per_group"]
        assert subjects == plan[f"{set_by}_gap"]["subjects_per_group"]
        assert subjects > plan[f"{other}_gap"]["subjects_per_group"]
        assert plan["genuine_pairs"] == 4 * subjects * 3
        assert plan["impostor_pairs"] + plan["genuine_pairs"] == 4 * (3 * subjects) * (3 * subjects - 1) // 2
        assert f"{subjects:,} subjects per group. The {set_by.upper()} gap sets this" in describe(plan)


def test_the_manuals_example_is_what_the_command_prints_without_spark():
    code = "import sys; sys.modules['pyspark'] = None; from fairnorm_spark.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-c", code, "plan", *EXAMPLE], cwd=ROOT, capture_output=True, check=True
    )
    assert f"$ fairnorm plan {' '.join(EXAMPLE)}\n{ran.stdout.decode()}```" in (
        ROOT / "docs/planning.md"
    ).read_text("utf-8")


@pytest.mark.parametrize("typed", ["0.1%", "1/1000", "1:1000"])
def test_a_rate_may_be_typed_in_any_form(typed):
    assert plan_audit(typed, "2%", 2, 4) == plan_audit(1e-3, 0.02, 2, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fmr", "1e-3"], "Give --fnmr and --groups, or a --pilot audit."),
        ([*EXAMPLE, "--fmr", "often"], "--fmr must be a rate between 0 and 1"),
        ([*EXAMPLE, "--fnmr", "2"], "--fnmr must be a rate between 0 and 1"),
        ([*EXAMPLE, "--fnmr", "nan"], "--fnmr must be a rate between 0 and 1"),
        ([*EXAMPLE, "--fnmr", "0.7"], "at 100% or more"),
        ([*EXAMPLE, "--ratio", "1"], "must be above 1"),
        ([*EXAMPLE, "--ratio", "1.000001"], "over a billion subjects"),
        ([*EXAMPLE, "--fmr", "1e-300"], "over a billion subjects"),
        ([*EXAMPLE, "--groups", "1"], "--groups must be from 2"),
        ([*EXAMPLE, "--samples-per-subject", "1"], "--samples-per-subject must be from 2"),
        (["--pilot", str(ROOT / "docs")], "not a finished audit"),
    ],
)
def test_bad_input_exits_with_2(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["plan", *arguments, "--json"])
    out, err = capsys.readouterr()
    assert message in err and not out


def test_a_small_pilot_of_format_1_supplies_all_but_the_clustering(capsys):
    plan = json.loads(printed(capsys, "--pilot", OLD_AUDIT, "--json"))
    assert (plan["fmr"], plan["fnmr"], plan["groups"], plan["samples_per_subject"]) == (
        14 / 720,
        36 / 80,
        3,
        3,
    )
    assert plan["sources"]["fmr_clustering"] == plan["sources"]["fnmr_clustering"] == "assumed"
    assert "too small" in describe(plan) and "rests on 14 errors" in describe(plan)


def test_flags_override_the_pilot(capsys):
    plan = json.loads(printed(capsys, "--pilot", OLD_AUDIT, *EXAMPLE, "--samples-per-subject", "5", "--json"))
    assert plan["subjects_per_group"] == plan_audit(1e-3, 0.02, 2, 4)["subjects_per_group"]


def test_a_good_pilot_supplies_everything(pilot):
    plan = from_pilot(pilot)
    assert set(plan["sources"].values()) == {"pilot"} and not plan["notes"]
    assert (plan["groups"], plan["samples_per_subject"]) == (4, 5)


@pytest.mark.parametrize(("independent", "reason"), [(True, "no subject ids"), (False, "no intervals")])
def test_a_pilot_says_what_it_lacks(pilot, independent, reason):
    pilot.manifest["cases"][0]["independent"] = independent
    pilot.groups[["subjects", "comparisons_needed", "fmr_low", "fnmr_low"]] = np.nan
    plan = from_pilot(pilot)
    assert reason in describe(plan)
    assert plan["fmr_gap"] == plan_audit(plan["fmr"], plan["fnmr"], 2, 4)["fmr_gap"]


def test_one_genuine_pair_a_subject_tells_nothing_of_clustering():
    plan = from_pilot(replace(PEOPLE, samples=2).pilot(120, 0))
    assert plan["sources"]["fnmr_clustering"] == "assumed" and "too few of its pairs" in describe(plan)


def test_a_pilot_with_no_errors_needs_the_rate(pilot):
    pilot.groups["false_non_matches"] = 0
    with pytest.raises(InputError, match="Give --fnmr: the pilot"):
        from_pilot(pilot)
    assert from_pilot(pilot, fnmr=0.01)["sources"]["fmr_clustering"] == "pilot"


def test_the_first_system_and_the_nearest_operating_point_are_used(pilot):
    alone, strict = from_pilot(pilot), replace(PEOPLE, fmr=1e-3, fnmr=0.3).pilot(60, 1)
    for name, rows in pilot.tables.items():
        pilot.tables[name] = pd.concat([rows, strict.tables[name], rows.assign(system="other")])
    pilot.manifest["cases"].append({"system": "other", "protocol": "p"})
    plan = from_pilot(pilot)
    assert plan | {"notes": []} == alone and "several systems or protocols" in describe(plan)
    plan = from_pilot(pilot, fmr=1e-4)
    assert plan["fnmr"] == from_pilot(strict)["fnmr"] and "at an FMR of 0.001" in describe(plan)


@pytest.mark.parametrize("task", ["identification", "attempts"])
def test_a_pilot_of_another_task_is_refused(task):
    pilot = PEOPLE.pilot(60, 0)
    pilot.manifest["cases"][0]["task"] = task
    with pytest.raises(InputError, match="must be an audit of verification"):
        from_pilot(pilot)
