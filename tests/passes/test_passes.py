"""The passes against brute force, on every kind of source, without Spark."""

import gc
import weakref

import numpy as np
import pytest

from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.curves import IDENTITY
from fairnorm_spark.methods.normalizer import GroupNormalizer, SampleNormalizer
from fairnorm_spark.pairs import listed, scores
from fairnorm_spark.passes import counting, thresholds
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.passes.cohort import POOLED, DistributionPass, MomentPass, has_closed_form
from fairnorm_spark.passes.measuring import Measuring
from fairnorm_spark.passes.profiles import add_profiles
from fairnorm_spark.passes.thresholds import Fixed, Fmr
from fairnorm_spark.passes.uncompared import GenuinesAcross
from fairnorm_spark.results.tables.curves import curve_tables
from fairnorm_spark.stats.bracket import Search
from fairnorm_spark.stats.sums import ByKey
from tests import reference
from tests.evidence_reference import assert_evidence
from tests.local import LocalRunner, measure, source_of
from tests.reference import pairs_of, people

TEST, COHORT = people(1, duplicates=40), people(2, prefix="c")
PAIRS, FMRS, BASELINE = pairs_of(TEST), [0.2, 1e-2, 1e-3], GroupNormalizer([IDENTITY] * 3)


@pytest.fixture
def runner(tmp_path):
    return LocalRunner(tmp_path)


@pytest.fixture(params=["float32 tiles", "int8 tiles", "listed pairs", "scores"])
def source(request, runner, monkeypatch):
    monkeypatch.setattr("fairnorm_spark.pairs.kernels.int8._MAX_RESCORED", 1.0)
    for module in (listed, scores):
        monkeypatch.setattr(module, "SHARD_PAIRS", 1000)
    if request.param.endswith("tiles"):
        return runner.all_pairs(TEST, kernel=request.param.split()[0])
    return (
        runner.listed(TEST, PAIRS) if request.param == "listed pairs" else source_of(runner.scores(PAIRS)[0])
    )


def measured(runner, source, normalizers, targets, sample_size=400, intervals=False):
    request = Measuring(
        source=source,
        normalizers=normalizers,
        groups=list("abc"),
        targets=targets,
        sample_size=sample_size,
        seed=0,
        intervals=intervals,
        curves=True,
    )
    return measure(runner, request)


def counts_at(found, point):
    counts = found.errors.counts.at([point])
    cells = np.array(
        [counts.impostors, counts.genuines, counts.false_matches[0], counts.false_non_matches[0]]
    )
    return {None: cells.sum(axis=1).tolist()} | dict(zip("abc", cells.T.tolist(), strict=False))


def test_a_chunk_is_freed_without_the_garbage_collector(runner, source, monkeypatch):
    """Arrays do not prompt a collection, so chunks in a cycle of references would fill a worker."""
    measured(runner, source, {"baseline": BASELINE}, [Fmr(0.01)])  # compiling leaves cycles of its own
    chunks, load = [], type(source).chunk

    def watched(*given):
        chunk = load(*given)
        chunks.append(weakref.ref(chunk))
        return chunk

    monkeypatch.setattr(type(source), "chunk", watched)
    gc.disable()
    try:
        measured(runner, source, {"baseline": BASELINE}, [Fmr(0.01)], intervals=True)
        assert len(chunks) > 6 and not any(chunk() for chunk in chunks)
    finally:
        gc.enable()


@pytest.mark.parametrize("held", [10**6, 50])
def test_thresholds_counts_and_evidence(runner, source, monkeypatch, held):
    monkeypatch.setattr(counting, "_HELD_ENTRIES", held)
    assert source.chunk_pairs().shape[1] > 3
    found = measured(
        runner, source, {"baseline": BASELINE}, [*map(Fmr, FMRS), Fixed({0: 0.5})], intervals=True
    )
    for point, fmr in enumerate(FMRS):
        assert counts_at(found, point) == reference.counts(PAIRS, PAIRS.score.to_numpy(), fmr)
    assert counts_at(found, 3) == reference.counts(PAIRS, PAIRS.score.to_numpy(), at=0.5)
    assert_evidence(found.errors.evidence, PAIRS, FMRS)
    assert sum(found.found.kernels.values()) == (~PAIRS.genuine).sum() * source.computed


@pytest.mark.parametrize("factor", [1e-3, 30])
def test_a_first_bracket_that_misses(runner, source, monkeypatch, factor):
    monkeypatch.setattr(
        thresholds, "Search", lambda ranks, expected, **how: Search(ranks, expected * factor, **how)
    )
    monkeypatch.setattr(
        "fairnorm_spark.stats.bracket.MAX_LISTED", 60
    )  # so that the first pass is a rough one
    found = measured(runner, source, {"baseline": BASELINE}, [Fmr(0.015)], sample_size=10**6)
    assert found.found.passes > 1 and counts_at(found, 0) == reference.counts(
        PAIRS, PAIRS.score.to_numpy(), 0.015
    )


def assert_true_extremes(found, pairs, values):
    """`values` are each normalizer's decisions."""
    quantiles = curve_tables(found)["quantiles"].query("quantile in (0, 1)")
    assert curve_tables(found)["separation"].sampled.all()
    for method, own in zip(found.errors.normalizers, values, strict=True):
        ends = (
            pairs.assign(value=own)
            .query("gallery_group == probe_group")
            .groupby(["gallery_group", "genuine"])
            .value.agg(["min", "max"])
        )
        np.testing.assert_allclose(
            quantiles.score[quantiles.method == method], ends.to_numpy().ravel(), rtol=1e-9
        )


def test_quantiles_0_and_1_are_those_of_all_pairs(runner, source):
    found = measured(runner, source, {"baseline": BASELINE}, [Fmr(1e-3)], sample_size=60)
    assert_true_extremes(found, PAIRS, [PAIRS.score])


@pytest.mark.parametrize("kernel", ["float32", "int8"])
@pytest.mark.parametrize("similarity", ["dot", "euclidean"])
def test_true_extremes_leave_out_pairs_across_groups(runner, kernel, similarity):
    source, pairs = (
        runner.all_pairs(TEST, similarity, cross_group=True, kernel=kernel),
        pairs_of(TEST, similarity, True),
    )
    found = measured(runner, source, {"baseline": BASELINE}, [Fmr(0.01)], sample_size=60)
    assert_true_extremes(found, pairs, [pairs.score])


def test_each_normalizer_may_be_given_a_threshold_and_the_rest_follow_the_first(runner, source):
    found = measured(
        runner, source, dict.fromkeys("xyz", BASELINE), [Fixed({1: 0.6, 2: 0.3}, 0.01)], intervals=True
    )
    assert [(point.given, point.target_fmr) for point in found.errors.points] == [
        (False, 0.01),
        (True, 0.01),
        (True, 0.01),
    ]
    wanted = [reference.counts(PAIRS, PAIRS.score.to_numpy(), at=at) for at in (0.6, 0.3)]
    assert [counts_at(found, point) for point in (1, 2)] == wanted and counts_at(found, 0)[None][2] == wanted[
        0
    ][None][2]


@pytest.mark.parametrize("roles", [False, True])
def test_genuine_pairs_across_groups_are_counted(runner, monkeypatch, roles):
    monkeypatch.setattr("fairnorm_spark.passes.uncompared._SAMPLES_PER_KEY", 50)
    samples = people(7, roles=roles)
    samples["group"] = np.random.default_rng(0).choice(list("abc"), len(samples))
    blocks, across = (
        runner.pack(samples)[0],
        pairs_of(samples, cross_group=True).query("genuine and gallery_group != probe_group"),
    )
    found = sum(runner.run_by_key(GenuinesAcross(blocks, 3, False), blocks).values())
    assert found.tolist() == [((across.gallery_group == g) | (across.probe_group == g)).sum() for g in "abc"]


def test_distributions_have_the_moments_of_all_pairs(runner, source):
    for code, found in runner.run_by_key(DistributionPass(source, 1e9), source).items():
        for genuine, moments in enumerate((found.impostor, found.genuine)):
            own = PAIRS.score[(PAIRS.gallery_group == "abc"[code]) & (PAIRS.genuine == genuine)]
            assert [moments.count, moments.mean, moments.std(0)] == pytest.approx(
                [len(own), own.mean(), own.std(ddof=0)]
            )


def test_a_large_cohort_is_bounded_and_keeps_every_genuine_pair(runner):
    source = runner.all_pairs(people(3, 900), block_size=40)
    whole, part = (runner.run_by_key(DistributionPass(source, most), source) for most in (1e9, 300_000))
    assert (
        250_000
        < sum(own.impostors.count for own in part.values())
        < 400_000
        < source.sizes().impostors.sum() / 4
    )
    for ours, theirs in zip(part.values(), whole.values(), strict=True):
        assert (ours.genuines.count, ours.impostor.count) == (theirs.genuines.count, theirs.impostors.count)
        assert ours.impostor.std(0) == pytest.approx(theirs.impostor.std(0), rel=0.02)


@pytest.mark.parametrize("kernel", ["float32", "int8"])
@pytest.mark.parametrize(("similarity", "roles"), [("cosine", False), ("dot", True)])
def test_per_sample_methods_from_the_cohorts_moments(runner, monkeypatch, kernel, similarity, roles):
    monkeypatch.setattr("fairnorm_spark.pairs.kernels.int8._MAX_RESCORED", 1.0)
    test, cohort = people(4, roles=roles), people(5, prefix="c", roles=roles)
    source, table = runner.all_pairs(test, similarity, kernel=kernel), runner.pack(cohort, similarity)[0]
    moments = runner.run_by_key(MomentPass(table, False, runner.folder("moments")), table)
    profiles = {"M1": Profile("cohort", "gallery"), "M2.1": Profile("group", "probe")}
    references = {
        profiles["M1"]: [moments[POOLED].references["probe"]] * 3,
        profiles["M2.1"]: [moments[code].references["gallery"] for code in range(3)],
    }
    source.table, _ = add_profiles(runner, source.table, references, references, 0, keep_roles=True)
    found = measured(
        runner, source, {name: SampleNormalizer((p,)) for name, p in profiles.items()}, [Fmr(0.01)], 60
    )
    pairs = pairs_of(test, similarity)
    assert_true_extremes(
        found, pairs, [reference.normalized(m, pairs, test, cohort, similarity) for m in profiles]
    )
    for point, method in enumerate(profiles):
        values = reference.normalized(method, pairs, test, cohort, similarity)
        assert counts_at(found, point) == reference.counts(pairs, values, 0.01)


@pytest.mark.parametrize(("length", "expected"), [(1024, True), (1025, False), (8192, False)])
def test_long_embeddings_get_no_scatter_matrix_from_a_small_cohort(runner, length, expected):
    assert has_closed_form(runner.pack(people(6, 6, length=length))[0]) == expected


def test_a_new_pass_is_one_method_and_its_keys_all_come_back(runner, source):
    class Genuines(Pass):
        def scan(self, chunk):
            cells = (chunk.cells(pairs, -1) for pairs in chunk.genuines())
            return sum((ByKey({"abc"[cell]: 1}) for some in cells for cell in some), ByKey())

    assert runner.run(Genuines(), source) == PAIRS.groupby("gallery_group").genuine.sum().to_dict()
