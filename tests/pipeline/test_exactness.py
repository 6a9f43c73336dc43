"""Whole audits against brute force."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans

from fairnorm_spark import audit
from fairnorm_spark.methods.registry import PAPER_METHODS
from fairnorm_spark.pairs.kernels.instructions import usable_instruction_sets
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.results.tables import rates
from fairnorm_spark.spark import sources
from tests import reference
from tests.evidence_reference import assert_evidence
from tests.reference import assert_matches, pairs_of, people

SETTINGS = {
    "group_by": "group",
    "methods": [*PAPER_METHODS, "snorm", "asnorm"],
    "fmr": [0.2, 1e-2, 1e-3, 1e-6],
}


@pytest.fixture
def evidence(monkeypatch):
    """What the engine hands to the intervals."""
    seen, real = [], rates.intervals
    monkeypatch.setattr(rates, "intervals", lambda found, *a, **k: seen.append(found) or real(found, *a, **k))
    return seen


@pytest.fixture
def many_ties(monkeypatch):
    """Let many subjects share an embedding, which is otherwise a failure to acquire."""
    monkeypatch.setattr("fairnorm_spark.pairs.packing.PLACEHOLDER_SUBJECTS", 1000)


@pytest.mark.usefixtures("many_ties")
@pytest.mark.parametrize(
    ("roles", "cross_group", "similarity", "duplicates", "block_size", "sample_size"),
    [
        (False, False, "cosine", 90, 25, 400),
        (True, True, "cosine", 40, 30, 10**6),
        (False, True, "euclidean", 30, 40, 10**6),
        (True, False, "dot", 0, 4096, 50),
    ],
)
def test_all_against_all(evidence, roles, cross_group, similarity, duplicates, block_size, sample_size):
    test, cohort = people(1, roles=roles, duplicates=duplicates), people(2, prefix="c", roles=roles)
    options = {"similarity": similarity, "ddof": int(roles)}
    tuning = {
        "kernel": "int8" if roles else "auto",
        "block_size": block_size,
        "sample_size": sample_size,
        "asnorm_top": 20,
    }
    result = audit(
        embeddings=test, cohort_embeddings=cohort, cross_group=cross_group, **SETTINGS, **options, **tuning
    )
    pairs = pairs_of(test, similarity, cross_group)
    assert_matches(result, pairs, test, cohort, top=20, **options)
    assert_evidence(evidence[0], pairs, SETTINGS["fmr"])
    ((kernel, screened),) = result.manifest["cases"][0]["kernels"].items()
    assert (
        kernel.startswith("int8" if roles and usable_instruction_sets() else "float32")
        and screened == (~pairs.genuine).sum()
    )
    curve, own = (
        result.tables["det"].query("method == 'baseline' and group == 'b' and exact"),
        pairs.query("gallery_group == probe_group == 'b'"),
    )
    assert len(curve) > 3
    for point in curve.itertuples():
        # The reference's scores may differ in the last bit from the engine's, which the thresholds are.
        cut = -point.threshold if similarity == "euclidean" else point.threshold
        least, most = ((own.score[~own.genuine] >= cut + room).mean() for room in (1e-12, -1e-12))
        assert least <= point.fmr <= most
    if cross_group:
        impostors = pairs[~pairs.genuine]
        errors = impostors.score >= reference.threshold(impostors.score.to_numpy(), 0.2)
        wanted = errors.groupby([impostors.gallery_group, impostors.probe_group]).agg(["size", "sum"])
        matrix = result.tables["cross_group"].query("method == 'baseline' and target_fmr == 0.2")
        assert matrix[["impostors", "false_matches"]].to_numpy().tolist() == wanted.to_numpy().tolist()


@pytest.mark.usefixtures("many_ties")
def test_listed_pairs_with_repeats_and_a_listed_cohort(evidence):
    test, cohort = people(3, duplicates=40), people(4, prefix="c")
    pairs = pairs_of(test, cross_group=True).sample(6000, replace=True, random_state=0).reset_index(drop=True)
    cohort_pairs, ids = pairs_of(cohort).sample(frac=0.7, random_state=0), ["gallery_id", "probe_id"]
    tables = {
        "embeddings": test,
        "cohort_embeddings": cohort,
        "pairs": pairs[ids],
        "cohort_pairs": cohort_pairs[ids],
    }
    result = audit(**tables, **SETTINGS, block_size=20)
    assert_matches(result, pairs, test, cohort, cohort_pairs=cohort_pairs)
    assert_evidence(evidence[0], pairs, SETTINGS["fmr"])
    assert any(f"{pairs.duplicated(ids).sum():,} repeated pairs" in text for text in result.warnings)


@pytest.mark.parametrize(
    ("similarity", "dense", "held"), [("cosine", True, True), ("dot", True, False), ("cosine", False, False)]
)
def test_listed_scores_that_float32_cannot_rank(spark, monkeypatch, similarity, dense, held):
    errors, of = [], Shards.of

    def noting(shards, *others):
        errors.extend(shard.saved.load().score_error for shard in shards)
        return of(shards, *others)

    monkeypatch.setattr(Shards, "of", noting)
    if not held:
        monkeypatch.setattr(sources, "MAX_HELD_BYTES", 0)
    test = people(14, 200)
    narrow = 1 + 1e-3 * np.stack(test.embedding).astype(float)
    test["embedding"] = list(narrow / np.linalg.norm(narrow, axis=1, keepdims=True))
    pairs = pairs_of(test, similarity).sample(frac=0.5 if dense else 0.02, random_state=0)
    assert pairs.score.astype(np.float32).nunique() < 300
    test.loc[0, "group"] = None
    settings = {"group_by": "group", "similarity": similarity, "fmr": [0.1, 0.01], "intervals": False}
    result = audit(embeddings=test, pairs=pairs[["gallery_id", "probe_id"]], **settings)
    assert errors and all(bool(error) == dense for error in errors)
    assert_matches(result, pairs.query("gallery_row > 0 and probe_row > 0"), test, None)


@pytest.mark.system
def test_partitioning_changes_no_bit_and_more_methods_or_groups_no_job(spark):
    def run(name, test, partitions, **settings):
        frames = [
            spark.createDataFrame(t.assign(embedding=t.embedding.map(np.ndarray.tolist))).repartition(
                partitions
            )
            for t in (test, people(8, 90, prefix="c").assign(half=lambda t: t.subject_id.str[-1] < "5"))
        ]
        spark.sparkContext.setJobGroup(name, name)
        result = audit(embeddings=frames[0], cohort_embeddings=frames[1], **settings)
        return result, len(spark.sparkContext.statusTracker().getJobIdsForGroup(name))

    test = people(7, 90).assign(half=lambda t: t.subject_id.str[-1] < "5")
    few, jobs = run("few", test, 2, group_by="group", methods=["M1", "M4"])
    other, _ = run("other", test[::-1], 5, group_by="group", methods=["M1", "M4"])
    many, more_jobs = run("many", test, 2, group_by=["group", "half"], fmr=[0.1, 0.01, 0.001])
    for name, table in few.tables.items():
        pd.testing.assert_frame_equal(table, other.tables[name], check_exact=True)
    assert few.manifest["run_id"] == other.manifest["run_id"]
    assert set(many.groups["group"]) == {f"{group} / {half}" for group in "abc" for half in ("true", "false")}
    assert more_jobs == jobs


def test_fsn_on_tiles_and_on_listed_pairs():
    test, cohort = people(9), people(10, prefix="c").sort_values("sample_id")
    pairs, cohort_pairs = pairs_of(test), pairs_of(cohort).query("not genuine")
    protocols = {"tiles": {}, "listed": {"pairs": pairs[["gallery_id", "probe_id"]]}}
    settings = {"methods": "FSN", "fmr": 0.002, "fsn_clusters": 30, "group_by": "group", "intervals": False}
    result = audit(embeddings=test, cohort_embeddings=cohort, protocols=protocols, **settings)

    unit = [
        (v := np.stack(t.embedding).astype(float)) / np.linalg.norm(v, axis=1)[:, None]
        for t in (test, cohort)
    ]
    means = KMeans(30, n_init=1, random_state=0).fit(unit[1])
    cluster, overall = means.predict(unit[1]), reference.threshold(cohort_pairs.score.to_numpy(), 0.002)
    touching = [
        (cluster[cohort_pairs.gallery_row] == c) | (cluster[cohort_pairs.probe_row] == c) for c in range(30)
    ]
    own = [cohort_pairs.score.to_numpy()[rows] for rows in touching]
    offset = np.array([reference.threshold(s, 0.002) - overall if len(s) >= 500 else 0 for s in own])
    assert 0 < np.count_nonzero(offset) < 30
    offset = offset[means.predict(unit[0])]
    wanted = reference.counts(
        pairs, pairs.score.to_numpy() - (offset[pairs.gallery_row] + offset[pairs.probe_row]) / 2, 0.002
    )
    for protocol in protocols:
        assert reference.reported(result, "FSN", 0.002, protocol=protocol) == wanted


def test_failures_to_acquire_missing_labels_and_spellings(spark):
    test = people(11)
    test.loc[[1, 50], "group"] = "c"  # subjects with two labels
    pairs, failed, unlabelled = (
        pairs_of(test, cross_group=True),
        test.sample_id[[3, 50, 51]],
        test.sample_id[[20]],
    )
    test["embedding"] = [
        {3: None, 50: v * np.nan, 51: v * 0}.get(row, v) for row, v in enumerate(test.embedding)
    ]
    test.loc[20, "group"], test.loc[0, "group"] = " ", " A "
    protocols = {"tiles": {"cross_group": True}, "listed": {"pairs": pairs[["gallery_id", "probe_id"]]}}
    result = audit(
        embeddings=test, group_by="group", protocols=protocols, on_invalid="reject", fmr=0.01, block_size=30
    )

    pairs = pairs[~pairs.gallery_id.isin(unlabelled) & ~pairs.probe_id.isin(unlabelled)]
    lost = pairs.gallery_id.isin(failed) | pairs.probe_id.isin(failed)
    pairs = pairs.assign(score=pairs.score.mask(lost, -np.inf))[~lost | pairs.genuine]
    for protocol, case in zip(protocols, result.manifest["cases"], strict=True):
        assert_matches(result, pairs, test, None, {"protocol": protocol})
        samples = pd.DataFrame(case["left_out"]).query("unit == 'sample'").groupby("reason")["count"].sum()
        assert samples.to_dict() == {"failure to acquire": 3, "no label": 1}
    assert any("with more than one label" in text for text in result.warnings)


def test_the_whole_cohort_stands_in_for_a_missing_group():
    test, cohort = people(12), people(13, prefix="c").query("group != 'c'")
    settings = {"methods": "M1.1,M3", "fmr": 0.01, "on_missing_cohort": "pooled", "intervals": False}
    result = audit(embeddings=test, cohort_embeddings=cohort, group_by="group", **settings)
    pairs, cohort_pairs = pairs_of(test), pairs_of(cohort)
    stand_ins = {
        "cohort": pd.concat([cohort, cohort.assign(group="c")]),
        "cohort_pairs": pd.concat([cohort_pairs, cohort_pairs.assign(gallery_group="c")]),
    }
    assert_matches(result, pairs, test, **stand_ins)


def test_listed_pairs_whose_addresses_and_keys_outgrow_32_bits(monkeypatch):
    def widely_addressed(*given, pack=sources.pack):
        blocks, summary = pack(*given)
        return dataclasses.replace(blocks, row_bits=31), summary

    monkeypatch.setattr(sources, "pack", widely_addressed)
    rng, ids = np.random.default_rng(0), np.arange(70_000)
    vectors = rng.standard_normal((len(ids), 4))
    test = pd.DataFrame({"sample_id": ids, "subject_id": ids // 2, "embedding": list(vectors)})
    gallery, probe = ids[:40_000], np.r_[ids[:100] ^ 1, ids[100:40_000] + 30_000]
    pairs = pd.DataFrame({"gallery_id": gallery, "probe_id": probe})
    result = audit(embeddings=test, pairs=pairs, similarity="dot", fmr=0.01, intervals=False)
    scores = (vectors[gallery] * vectors[probe]).sum(axis=1)
    threshold = reference.threshold(scores[100:], 0.01)
    assert result.summary["threshold"][0] == pytest.approx(threshold, abs=1e-12)
    assert result.groups["false_non_matches"][0] == (scores[:100] < threshold).sum()
