"""Each kernel, inside a tile, against the float64 brute force."""

import dataclasses
import sys

import numpy as np
import pandas as pd
import pytest

from fairnorm_spark.methods.normalizer import NEVER
from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.kernels import choice, instructions, int8, rounding
from fairnorm_spark.pairs.kernels.base import LowProducts, Operand, Survivors
from fairnorm_spark.pairs.kernels.float32 import Float32Kernel
from fairnorm_spark.pairs.screening import Screen, Vectors
from fairnorm_spark.stats.similarity import squared_norms
from tests.kernels import int8_kernel
from tests.local import LocalRunner

ROWS = 160
both_int8_forms = pytest.mark.parametrize("kernel_name", ["16-bit sums", "32-bit sums"], indirect=True)


def near_duplicates(rng, length):
    return rng.normal(size=(8, length))[rng.integers(8, size=ROWS)] + 1e-6 * rng.normal(size=(ROWS, length))


def lost_along_each_other(rng, length, levels=127):
    """Every value but the largest rounds the same way, so the rounding errors add up and do not cancel."""
    vectors = (rng.integers(20, 24, (ROWS // 2, length)) + 0.49) / levels
    vectors[:, 0] = 1
    return np.vstack([vectors, -vectors])


SHAPES = {
    "normal": lambda rng, n: rng.normal(size=(ROWS, n)),
    "a few huge coordinates": lambda rng, n: (
        rng.normal(size=(ROWS, n)) * np.where(rng.random((ROWS, n)) < 2 / n, 1e4, 1)
    ),
    "a narrow cone": lambda rng, n: 1 + 1e-3 * rng.normal(size=(ROWS, n)),
    "signs, with exact ties": lambda rng, n: rng.choice([-1.0, 1.0], (ROWS, n)),
    "near-duplicates": near_duplicates,
    "unequal norms": lambda rng, n: rng.normal(size=(ROWS, n)) * 10.0 ** rng.uniform(-4, 4, (ROWS, 1)),
    "tiny": lambda rng, n: 1e-13 * rng.normal(size=(ROWS, n)),
    "huge": lambda rng, n: 1e12 * rng.normal(size=(ROWS, n)),
    "errors that add up": lost_along_each_other,
}


@pytest.fixture
def never_dense(monkeypatch):
    """These tables are so small that the int8 kernel would otherwise hand them to float32."""
    monkeypatch.setattr(int8, "_MAX_RESCORED", 1.0)


def faults(tmp_path, vectors, similarity, kernel):
    """Count the pairs that reach a cut-off and are missed, or whose score is further off than stated."""
    ids = [f"{n:03}" for n in range(len(vectors))]
    samples = pd.DataFrame({"sample_id": ids, "subject_id": ids, "group": "a", "embedding": list(vectors)})
    source = LocalRunner(tmp_path).all_pairs(samples, similarity, block_size=100, kernel=kernel)
    rng = np.random.default_rng(0)
    wrong = 0
    for number in range(source.chunk_pairs().shape[1]):
        tile = source.chunk(number)
        every, _ = tile.sample(np.ones((2, 2)), rng)
        # Each cut-off is one of the sample's own scores, so that a pair lies exactly on it.
        floors = np.full(len(tile.subject), NEVER)
        on_edge = every[every.score >= np.quantile(every.score, 0.9)]
        floors[on_edge.gallery] = on_edge.score
        screened = Pairs.join(list(tile.impostors(floors, floors)))
        assert tile.kernel.startswith(kernel)
        wanted = every[every.score >= np.minimum(floors[every.gallery], floors[every.probe])]
        keys = [pairs.gallery * 1000 + pairs.probe for pairs in (screened, wanted, every)]
        assert len(np.unique(keys[0])) == len(screened) and len(wanted)
        exact = pd.Series(every.score, keys[2])[keys[0]].to_numpy()
        wrong += len(np.setdiff1d(keys[1], keys[0])) + np.sum(
            np.abs(screened.score - exact) > tile.score_error
        )
    return wrong


@pytest.mark.parametrize("shape", SHAPES)
def test_no_pair_that_reaches_a_cut_off_is_missed(tmp_path, never_dense, shape, kernel_setting):
    rng = np.random.default_rng(list(SHAPES).index(shape))
    similarities = rng.permutation(["cosine", "dot", "euclidean"])
    cases = [
        *((length, s) for length in (2, 67) for s in similarities),
        (512, similarities[0]),
        (8192, similarities[1]),
    ]
    for length, similarity in cases:
        vectors = SHAPES[shape](rng, length).astype(rng.choice(["float32", "float64"]))[
            :: 1 + 3 * (length > 512)
        ]
        assert faults(tmp_path, vectors, similarity, kernel_setting) == 0, (length, similarity)


@both_int8_forms
def test_the_check_fails_if_the_int8_margin_is_a_little_too_small(never_dense, monkeypatch, kernel_name):
    kernel, rounded = choice.tested_int8(), rounding.Rounded.of
    # No lane is long, so the vectors are rounded to all the levels, at which they are made to lose the most.
    rows = columns = lost_along_each_other(np.random.default_rng(0), 512, kernel.instructions.levels)[
        :80
    ].astype(np.float32)
    cutoffs = np.full(80, np.median(rows.astype(float) @ columns.T.astype(float)))

    def survivors(kernel):
        return sum(map(len, kernel.screen(Operand(rows, cutoffs), Operand(columns, cutoffs), 0.0)))

    wanted = survivors(Float32Kernel())
    assert abs(survivors(kernel) - wanted) < 10  # those within the rounding of float32
    monkeypatch.setattr(
        rounding.Rounded, "of", lambda *given: dataclasses.replace(r := rounded(*given), lost=0.4 * r.lost)
    )
    assert survivors(kernel) < wanted / 2


def test_the_check_fails_without_a_margin(tmp_path, monkeypatch, never_dense, kernel_setting):
    rounded = rounding.Rounded.of
    if kernel_setting == "int8":
        monkeypatch.setattr(
            rounding.Rounded,
            "of",
            lambda *given: dataclasses.replace(r := rounded(*given), lost=r.lost / 100),
        )
    else:
        monkeypatch.setattr(Blocks, "product_error", lambda *_: 1e-12)
    assert faults(tmp_path, SHAPES["normal"](np.random.default_rng(0), 67), "cosine", kernel_setting) > 0


@both_int8_forms
def test_int8_rescores_few_pairs_even_in_a_narrow_cone(tmp_path, monkeypatch, kernel_name):
    rescored, real = [], int8.Int8Kernel.marked

    def counted(*given):
        for piece in real(*given):
            rescored.append(len(piece[-1]))
            yield piece

    monkeypatch.setattr(int8.Int8Kernel, "marked", counted)
    monkeypatch.setattr(Float32Kernel, "screen_piece", lambda *_: pytest.fail("the int8 screen gave up"))
    vectors, ids = 1 + 0.3 * np.random.default_rng(0).normal(size=(500, 128)), np.arange(500).astype(str)
    samples = pd.DataFrame({"sample_id": ids, "subject_id": ids, "group": "a", "embedding": list(vectors)})
    tile = LocalRunner(tmp_path).all_pairs(samples, "cosine", 500, kernel="int8").chunk(0)
    floors = np.full(500, np.quantile(tile.sample(np.ones((2, 2)), None)[0].score, 0.999))
    assert sum(map(len, tile.impostors(floors, floors))) >= 124
    assert 124 <= sum(rescored) < 0.01 * 500**2


@both_int8_forms
def test_where_most_pairs_survive_float32_does_the_piece(tmp_path, monkeypatch, kernel_name):
    pieces, real = [], Float32Kernel.screen_piece
    monkeypatch.setattr(Float32Kernel, "screen_piece", lambda *given: pieces.append(1) or real(*given))
    assert faults(tmp_path, SHAPES["normal"](np.random.default_rng(0), 67), "dot", "int8") == 0
    assert pieces


@pytest.fixture
def chosen():
    operand = Operand(np.eye(4, dtype=np.float32), np.ones(4))
    choice.tested_int8.cache_clear()
    yield lambda setting: choice.choose_kernel(setting, operand, operand)[1]
    choice.tested_int8.cache_clear()


def offer(monkeypatch, *kernels):
    """Make the processor seem to have these kernels' instructions."""
    monkeypatch.setattr(
        choice, "usable_instruction_sets", lambda: [kernel.instructions for kernel in kernels]
    )


@pytest.mark.parametrize("fault", ["a sum", "a rescored product", "the lane bound"])
def test_a_kernel_that_fails_its_self_test_is_never_used(chosen, monkeypatch, fault):
    kernel = int8_kernel("16-bit sums")
    offer(monkeypatch, kernel)

    def spoiled(rows, columns, starts, marks, listed, keep_all):
        starts = starts + 5000 * (fault == "a sum")
        count = kernel._screen_piece(rows, columns, starts, marks, listed, keep_all)
        listed[-1][:1] -= fault == "a rescored product"
        return count

    monkeypatch.setattr(int8, "piece_screener", lambda _: spoiled)
    if fault == "the lane bound":
        monkeypatch.setattr(rounding, "MAX_LANE_NORM", np.inf)
    assert chosen("int8") == chosen("auto") == "float32, as int8 failed its self-test"


def test_the_next_instruction_set_serves_if_one_fails(chosen, monkeypatch):
    failing, working = int8_kernel("16-bit sums"), int8_kernel("32-bit sums")
    offer(monkeypatch, failing, working)
    assert chosen("int8") == failing.name
    choice.tested_int8.cache_clear()
    monkeypatch.setattr(rounding, "MAX_LANE_NORM", np.inf)
    assert chosen("int8") == working.name


@pytest.mark.parametrize(
    ("of_processor", "of_numba", "expected"),
    [
        ("avx2 avx512bw avx512vnni", "+avx2,+avx512bw,+avx512vnni", ["AVX-512 VNNI", "AVX-512", "AVX2"]),
        ("avx2 avx512bw avx512vnni", "+avx2,-avx512bw", ["AVX2"]),
        ("avx2", "+avx2,+avx512vnni,+avxvnni", ["AVX2"]),
        ("avx2 avxvnni", "", []),
    ],
)
def test_no_instruction_is_used_that_the_processor_or_numba_lacks(
    monkeypatch, of_processor, of_numba, expected
):
    features = {each.feature: each.feature in of_processor.split() for each in instructions.INSTRUCTION_SETS}
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: features)
    monkeypatch.setattr("numba.core.codegen.CPUCodegen.magic_tuple", lambda _: ("", "", of_numba))
    assert [each.name for each in instructions.usable_instruction_sets()] == expected


def test_without_instructions_float32_serves_and_says_so(chosen, monkeypatch):
    offer(monkeypatch)
    assert chosen("int8") == "float32, as this processor has no instructions for int8"


def test_without_numba_float32_serves_and_says_so(chosen, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    for module in ("int8", "loops"):
        monkeypatch.delitem(sys.modules, f"fairnorm_spark.pairs.kernels.{module}")
    assert chosen("auto") == "float32, as numba is not installed" and chosen("float32") == "float32"


def test_a_product_of_many_pieces_is_screened_at_both_ends(never_dense, kernel_setting):
    rng = np.random.default_rng(0)
    kernel = choice.tested_int8() if kernel_setting == "int8" else Float32Kernel()
    left, right = (rng.integers(-99, 100, (count, 6)).astype(np.float32) for count in (4401, 4703))
    exact = left @ right.T  # whole numbers, so no cut-off at a half is near one
    rows, columns = (np.sort(rng.integers(20_000, 30_000, count)) + 0.5 for count in exact.shape)
    low = LowProducts(-rows, -columns)
    screened = Survivors.join(list(kernel.screen(Operand(left, rows), Operand(right, columns), 0.1, low)))
    limits, order = np.minimum(rows[:, None], columns), np.lexsort((screened.column, screened.row))
    assert np.array_equal([screened.row[order], screened.column[order]], np.nonzero(exact >= limits))
    assert np.array_equal(screened.product, exact[screened.row, screened.column])
    lowest, marked = exact <= -limits, np.zeros(exact.shape, bool)
    marked[tuple(np.hstack(low.collected))] = True
    assert marked[lowest].all() and 1000 < marked.sum() < 2 * lowest.sum()


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("shape", ["normal", "near-duplicates", "unequal norms", "a narrow cone"])
def test_a_screen_reports_the_callers_indices_and_bounds_each_score(
    tmp_path, never_dense, kernel_setting, shape, similarity
):
    rng = np.random.default_rng(0)
    values, ids = SHAPES[shape](rng, 24), np.arange(ROWS).astype(str)
    samples = pd.DataFrame({"sample_id": ids, "subject_id": ids, "group": "a", "embedding": list(values)})
    table = LocalRunner(tmp_path).pack(samples, similarity)[0]
    vectors = Vectors(table, values, squared_norms(values))
    left, right = vectors[:70], vectors[70:]
    row, column = np.indices((70, ROWS - 70))
    exact = left.exact_scores(row.ravel(), right, column.ravel()).reshape(row.shape)
    # Floors and ceilings are scores of their vectors, and are in no order.
    by_row, by_column = np.sort(exact, axis=1), np.sort(exact, axis=0)
    screen = Screen(
        left.as_rows(by_row[:, -3]), right.as_columns(by_column[-3]), ceilings=(by_row[:, 2], by_column[2])
    )

    high = Survivors.join(list(screen.survivors(choice.KernelChoice(kernel_setting))))
    low = Survivors.join(list(screen.low_survivors()))

    assert (screen.lower_bounds(high) <= exact[high.row, high.column]).all()
    assert (screen.upper_bounds(high) >= exact[high.row, high.column]).all()
    wanted_high = exact >= np.minimum(by_row[:, -3, None], by_column[-3])
    wanted_low = exact <= np.maximum(by_row[:, 2, None], by_column[2])
    for survivors, wanted in ((high, wanted_high), (low, wanted_low)):
        times_reported = np.zeros(exact.shape, int)
        np.add.at(times_reported, (survivors.row, survivors.column), 1)
        assert (times_reported[wanted] == 1).all()
        if shape == "normal":
            assert len(survivors) < 2 * wanted.sum()


def test_only_auto_is_settled_by_the_size_of_a_job():
    settings = ("auto", "int8", "float32")
    assert [choice.setting_for(setting, 1e6) for setting in settings] == ["float32", "int8", "float32"]
    assert [choice.setting_for(setting, 1e10) for setting in settings] == list(settings)


@pytest.mark.parametrize("faster", ["int8", "float32"])
def test_auto_takes_the_faster_kernel_and_a_setting_overrides_it(chosen, monkeypatch, faster):
    offer(monkeypatch, int8_kernel("16-bit sums"))
    monkeypatch.setattr(choice, "_seconds", lambda kernel, *_: 1 if kernel.name.startswith(faster) else 2)
    assert chosen("auto").startswith(faster) and chosen("int8").startswith("int8")


def test_tiles_cover_every_pair_once_in_bands(tmp_path):
    ids = np.arange(300).astype(str)
    samples = pd.DataFrame(
        {"sample_id": ids, "subject_id": ids, "group": "a", "embedding": [np.ones(2)] * 300}
    )
    source = AllPairs(LocalRunner(tmp_path).pack(samples, block_size=15)[0], 1)
    assert len(source.table.blocks) == 20 and source.sizes().impostors.tolist() == [300 * 299 // 2, 0]
    assert len(set(zip(*source._tiles, strict=True))) == source.chunk_pairs().shape[1] == 210
