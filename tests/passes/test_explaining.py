"""The explanations against brute force, on every kind of source, without Spark."""

import numpy as np
import pandas as pd
import pytest

from fairnorm_spark.pairs import listed, scores
from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.grouping import Grouping
from fairnorm_spark.stats.concentration import chance_share, top_share
from tests import reference
from tests.benchmarks.adjustment import population
from tests.benchmarks.suspects import lfw, places, planted
from tests.explained import explained
from tests.local import LocalRunner, source_of
from tests.reference import COUNTS, pairs_of, people
from tests.shared_data import LFW

IDS, SUBJECTS = ["gallery_id", "probe_id"], ["gallery_subject_id", "probe_subject_id"]
SOURCES = ["float32 tiles", "int8 tiles", "listed pairs", "scores"]
QUALITIES = Grouping.of(["quality"], {(name,): 1 for name in ("good", "poor")}, {})


def with_codes(samples):
    return samples.assign(stratum_group=np.random.default_rng(0).choice([0, 0, 0, 1, 1, -1], len(samples)))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("fairnorm_spark.pairs.kernels.int8._MAX_RESCORED", 1.0)
    monkeypatch.setattr("fairnorm_spark.pipeline.explaining._SUBJECTS_PER_KEY", 25)
    runner = LocalRunner(tmp_path)

    def run(kind, samples, pairs, fmr, **settings):
        for module in (listed, scores):
            monkeypatch.setattr(module, "SHARD_PAIRS", len(samples) ** 2 // 12)
        if kind.endswith("tiles"):
            source = runner.all_pairs(
                samples, block_size=len(samples) // 5, kernel=kind.split()[0], cross_group=True
            )
        else:
            source = (
                runner.listed(samples, pairs)
                if kind == "listed pairs"
                else source_of(runner.scores(pairs, with_ids=True)[0])
            )
        return explained(runner, source, samples, fmr, **settings)

    return run


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("roles", [False, True])
def test_the_tables_equal_a_brute_force(run, kind, roles):
    samples = with_codes(people(1, duplicates=40, roles=roles))  # duplicates make ties
    pairs = pairs_of(samples, cross_group=True)
    tables = run(kind, samples, pairs, 0.02, strata=QUALITIES, explain_top=7)
    wrong = (pairs.score >= reference.threshold(pairs.score[~pairs.genuine], 0.02)) != pairs.genuine
    pairs = pairs.assign(
        group=pairs.gallery_group.where(pairs.gallery_group == pairs.probe_group, "~"), wrong=wrong
    )

    # The brute force adds in another order, which parts ties in the last bit.
    errors = pairs[wrong].assign(
        rank=pairs.score.where(pairs.genuine, -pairs.score).round(13 if kind != "scores" else 20)
    )
    worst = errors.sort_values(["group", "genuine", "rank", *IDS]).groupby(["group", "genuine"]).head(7)
    assert (
        tables["worst_pairs"][[*IDS, *SUBJECTS]].to_numpy().tolist()
        == worst[[*IDS, *SUBJECTS]].to_numpy().tolist()
    )
    np.testing.assert_allclose(tables["worst_pairs"].score, worst.score, rtol=1e-12)
    assert list(tables["worst_pairs"].kind == "false match") == list(~worst.genuine)

    within = pairs[pairs.group != "~"]
    marks = pd.DataFrame(
        dict(
            zip(
                COUNTS,
                [
                    ~within.genuine,
                    within.genuine,
                    within.wrong & ~within.genuine,
                    within.wrong & within.genuine,
                ],
                strict=True,
            )
        )
    )
    sides = [marks.assign(group=within.group, subject_id=within[column]) for column in SUBJECTS]
    everyone = (
        pd.concat([sides[0], sides[1][~within.genuine]])
        .groupby(["group", "subject_id"], as_index=False)
        .sum()
    )
    ranked = [
        everyone[everyone[kind] > 0].sort_values(kind, ascending=False, kind="stable") for kind in COUNTS[2:]
    ]
    wanted = pd.concat([own.groupby("group").head(7) for own in ranked]).drop_duplicates().sort_index()
    found = tables["subject_errors"].sort_values(["group", "subject_id"])
    assert found[wanted.columns].to_numpy().tolist() == wanted.to_numpy().tolist()
    totals = marks.groupby(within.group).sum()
    assert list(found.false_match_share) == list(
        found.false_matches / totals.false_matches[found.group].to_numpy()
    )
    top = everyone.groupby("group").false_matches.agg(lambda own: own.max() / own.sum())
    assert list(tables["concentration"].query("kind == 'false match'").top_share) == list(top)

    codes = np.sort(within[["gallery_stratum_group", "probe_stratum_group"]].to_numpy(), axis=1)
    names = [
        "~" if low < 0 else " × ".join(QUALITIES.names[code] for code in (low, high)) for low, high in codes
    ]
    strata = marks.groupby([within.group, np.array(names)]).sum()
    found = tables["strata"].fillna({"stratum": "~"}).set_index(["group", "stratum"])[COUNTS].sort_index()
    assert found.to_numpy().tolist() == strata.to_numpy().tolist()
    for rate, errors, size in (
        ("fmr", "false_matches", "impostors"),
        ("fnmr", "false_non_matches", "genuines"),
    ):
        sizes = strata[size].unstack().drop(columns="~")
        sizes = sizes.loc[:, sizes.all()]
        rates = (strata[errors].unstack()[sizes.columns] / sizes) @ (sizes.sum() / sizes.sum().sum())
        np.testing.assert_allclose(tables["groups"][f"{rate}_adjusted"], rates)
        assert tables["summary"][f"adjusted_{size[:-1]}_share"][0] == sizes.sum().sum() / totals[size].sum()


def test_planted_faults_head_the_same_list_from_every_source(run):
    samples, faults = planted(people(2, 150, length=48), seed=0)
    pairs = pairs_of(samples, cross_group=True)
    lists = [run(kind, samples, pairs, 0.01)["suspects"] for kind in SOURCES]
    assert sorted(places(lists[0], faults)) == list(range(1, 11)) and len(lists[0]) < 15
    assert list(lists[0].kind[:10].value_counts().sort_index()) == [3, 3, 4]
    for other in lists[1:]:
        pd.testing.assert_frame_equal(other, lists[0])


def test_clean_data_has_no_suspects(run):
    samples = people(2, 150, length=48)
    assert run("float32 tiles", samples, None, 0.01)["suspects"].empty


@pytest.mark.system
@pytest.mark.skipif(not LFW.is_dir(), reason="needs the LFW embeddings")
def test_faults_planted_in_lfw_are_found_in_a_short_list(tmp_path):
    (samples, faults), runner = planted(lfw("all"), seed=100), LocalRunner(tmp_path)
    suspects = explained(runner, runner.all_pairs(samples, block_size=4096), samples, 1e-3)["suspects"]
    assert sum(map(bool, places(suspects, faults))) >= 8 and len(suspects) <= 100


@pytest.mark.parametrize(("poor", "shift", "remains"), [((0.1, 0.6), 0, False), ((0.3, 0.3), 1, True)])
def test_adjusting_removes_a_gap_only_if_the_strata_explain_it(tmp_path, poor, shift, remains):
    samples, runner = population(0, 500, poor, shift), LocalRunner(tmp_path)
    source = AllPairs(runner.pack(samples, block_size=1024)[0], 2)
    (row,) = explained(runner, source, samples, 0.01, QUALITIES, intervals=True, explain=False)[
        "summary"
    ].itertuples()
    assert row.werm_low > 1.2 and row.adjusted_share == 1
    assert (
        row.werm_adjusted_low > 1.2
        if remains
        else row.werm_adjusted_low < 1.01 < row.werm_adjusted_high < row.werm_low
    )


@pytest.mark.parametrize("poor", [(0.0, 1.0), (0.0, 0.9)])
def test_strata_that_barely_overlap_draw_a_warning(tmp_path, poor):
    samples, runner = population(0, 100, poor, 0), LocalRunner(tmp_path)
    tables = explained(runner, AllPairs(runner.pack(samples)[0], 2), samples, 0.01, QUALITIES, explain=False)
    assert "overlap too little to tell what gap in FMR remains" in tables["warnings"][0]
    assert not tables["summary"].adjusted_supported[0]
    assert tables["groups"].fmr_adjusted.isna().all() == (poor[1] == 1)


def test_strata_that_tell_nothing_leave_the_intervals_as_wide(tmp_path):
    samples, runner = population(0, 100, (0.0, 0.0), 0), LocalRunner(tmp_path)
    samples.loc[samples.index[samples.group == "a"][:150], "subject_id"] = "0"  # one has most genuine pairs
    source = AllPairs(runner.pack(samples, block_size=1024)[0], 2)
    groups = explained(runner, source, samples, 0.01, QUALITIES, intervals=True, explain=False)["groups"]
    for rate in ("fmr", "fnmr"):
        measured, adjusted = (
            groups[f"{name}_high"] - groups[f"{name}_low"] for name in (rate, f"{rate}_adjusted")
        )
        assert (adjusted > 0.9 * measured).all() and np.allclose(groups[rate], groups[f"{rate}_adjusted"])


def test_of_two_ids_the_one_with_fewer_samples_is_named(run):
    samples = people(2, 90, length=48)
    own = samples.index[samples.subject_id == samples.subject_id.value_counts().index[0]]
    samples.loc[own[:2], "subject_id"] = "a second id"
    (row,) = run("float32 tiles", samples, None, 0.01)["suspects"].itertuples()
    assert row.subject_id == "a second id" and "leaves out 2 samples" in row.evidence


def test_chance_gives_errors_to_people_by_their_pairs():
    pairs = np.repeat([10, 200], [950, 50])
    errors = np.random.default_rng(1).multinomial(2000, pairs / pairs.sum())
    observed = top_share(*np.unique(errors, return_counts=True))
    assert observed == np.sort(errors)[-50:].sum() / 2000
    assert chance_share(np.array([10, 200]), np.array([950, 50]), 2000, 0) == pytest.approx(
        observed, abs=0.03
    )
