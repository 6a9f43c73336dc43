"""What tasks make of the rows of embeddings and scores."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import canonical
from fairnorm_spark.pairs import scores
from fairnorm_spark.pairs.texts import Texts
from fairnorm_spark.passes.census import Census
from fairnorm_spark.stats.piles import distant_ends
from fairnorm_spark.stats.sums import total
from tests.local import LocalRunner, merged, source_of
from tests.reference import pairs_of, people

TEST = people(1, 40, length=64)
SCORES = pairs_of(TEST)[["gallery_subject_id", "probe_subject_id", "gallery_group", "probe_group", "score"]]
READ_AS = {
    "17   ": "17",
    "\t\u00a017.0\n": "17",
    "-3.0": "-3",
    "-0.0": "0",
    "007": "007",
    "007.0": "007.0",
    "1.10": "1.10",
    "1.00": "1.00",
    "v1.0": "v1.0",
    "a+b": "a+b",
    "1e5": "1e5",
    "8999999999999999.0": "8999999999999999",
    "12345678901234567890": "12345678901234567890",
    " ": None,
}


@pytest.mark.parametrize("as_categories", [False, True])
def test_ids_are_read_by_one_rule(as_categories):
    column = pa.chunked_array([[*READ_AS][:3], [*READ_AS][3:], [None]], pa.string())
    rows = pa.table({"sample_id": column.dictionary_encode() if as_categories else column})
    assert Texts.of(rows, "sample_id").array().to_pylist() == [*READ_AS.values(), None]
    assert [canonical(text) or None for text in READ_AS] == list(READ_AS.values())


def test_spellings_that_read_alike_are_counted_together():
    rows = pa.table({"gallery_label_0": ["1", "1.0", " ", None], "probe_label_0": [1, 1, 2, None]})
    ((_, found),) = Census(["group"], [False], 1).send(0, ["gallery_", "probe_"], rows)
    assert found[0].labels == {("1",): 4, ("2",): 1, (None,): 3}


def test_categories_whose_union_outgrows_their_codes():
    sides = {side: pd.Categorical([f"{side}{n}" for n in range(100)]) for side in ("gallery_id", "probe_id")}
    found = Texts.of(pa.table(pd.DataFrame(sides)), *sides).array()
    assert found.to_pylist() == [*sides["gallery_id"], *sides["probe_id"]]


def test_integers_and_text_are_the_same_ids():
    rows = pa.table({"gallery_id": pa.array([1, 20], pa.int8()), "probe_id": ["1.0", "020"]})
    first, second = np.split(Texts.of(rows, "gallery_id", "probe_id").hashes(), 2)
    assert (first == second).tolist() == [True, False]


@pytest.mark.parametrize("text", ["1.2345678901234568e+17", "1.23457E+11", "9007199254740994.0"])
def test_an_id_that_was_rounded_as_a_float_stops_the_run(text):
    with pytest.raises(InputError, match=r"subject_id holds '.*', a float that is too large"):
        Texts.of(pa.table({"subject_id": ["1", text]}), "subject_id")
    assert Texts.of(pa.table({"label_0": [text]}), "label_0").array()[0].is_valid


def piles(tmp_path, rows, invalid=()):
    shards, summary = LocalRunner(tmp_path).scores(rows, invalid)
    found = distant_ends(total(shard.ends for shard in shards), source_of(shards).landmarks)
    return list(found), sum(summary.failed.values())


@pytest.mark.parametrize("placeholder", [-1.0, -999.0, 2.0])
def test_a_pile_of_placeholders_is_found_until_it_is_named(tmp_path, monkeypatch, placeholder):
    monkeypatch.setattr(scores, "SHARD_PAIRS", 500)
    rows = SCORES.assign(score=SCORES.score.mask(SCORES.index % 100 == 0, placeholder))
    count = int((rows.score == placeholder).sum())
    assert piles(tmp_path, rows) == ([(placeholder, count)], 0)
    assert piles(tmp_path, rows, [placeholder]) == ([], count)


@pytest.mark.parametrize("score", [SCORES.score, SCORES.score.clip(0), (SCORES.score * 5).round()])
def test_clipped_and_coarse_scores_are_no_pile(tmp_path, score):
    assert piles(tmp_path, SCORES.assign(score=score)) == ([], 0)


def test_stand_in_subjects_follow_from_the_rows_and_not_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "SHARD_PAIRS", 200)
    rows = pairs_of(TEST)[["gallery_group", "probe_group", "genuine"]].assign(
        score=(SCORES.score * 2).round()
    )

    def contents(rows, tasks):
        found = [shard.saved.load() for shard in LocalRunner(tmp_path, tasks).scores(rows)[0]]
        assert max(len(one.impostors) + len(one.genuines) for one in found) <= 400
        return [
            (*one.subject[p.gallery], *one.subject[p.probe], *p.score)
            for one in found
            for p in (one.impostors, one.genuines)
        ]

    forwards = contents(rows, 2)
    assert forwards == contents(rows[::-1], 5) and sum(map(len, forwards)) == 3 * len(rows)
    assert len({subject for one in forwards for subject in one}) > len(rows)


def test_one_embedding_under_several_subjects_is_found(tmp_path):
    samples = TEST.copy()
    samples.at[1, "embedding"] = samples.embedding[0]  # of one subject, which is no fault
    assert LocalRunner(tmp_path).pack(samples)[1].twins == 0
    for row in (10, 50):
        samples.at[row, "embedding"] = np.ones(64, np.float32)
    _, summary = LocalRunner(tmp_path).pack(samples)
    assert (summary.twins, summary.twin_examples) == (2, [min(samples.sample_id[[10, 50]])])
    assert not summary.placeholders
    samples.at[100, "embedding"] = np.ones(64, np.float32)  # under a third, it is a placeholder
    _, summary = LocalRunner(tmp_path).pack(samples)
    assert (summary.twins, len(summary.placeholders)) == (0, 1)


def test_a_fingerprint_follows_the_content_and_not_the_order(tmp_path):
    def fingerprint(samples):
        return LocalRunner(tmp_path).pack(samples.reset_index(drop=True))[1].fingerprint

    changed = [TEST.assign(**{column: np.roll(TEST[column], 1)}) for column in TEST.columns]
    assert fingerprint(TEST) == fingerprint(TEST[::-1])
    assert len({fingerprint(samples) for samples in (TEST, *changed)}) == 5


@pytest.mark.parametrize("held", [1, 10**6])
def test_the_census_counts_labels_and_finds_each_fault(monkeypatch, held):
    monkeypatch.setattr("fairnorm_spark.passes.census._HELD_BYTES", held)
    test = pd.DataFrame({"sample_id": ["1", "1.0", "2", "3", None], "subject_id": ["a", "a", "b", "b ", "c"]})
    test["label_0"] = ["0", "0.0", "x", "y", " "]
    cohort = pd.DataFrame({"sample_id": ["9"], "subject_id": ["b"], "label_0": ["X"]})
    census = Census(["group"], [False, True], 3)
    batches = [(0, test[:1]), (0, test[1:]), (1, cohort)]
    sent = (part for number, rows in batches for part in census.send(number, [""], pa.table(rows)))
    found = total(merged(sent, census.merge).values())
    assert found[0].labels == {("0",): 2, ("x",): 1, ("y",): 1, (None,): 1}
    assert found[0].problems == {"no id": 1, "repeated": 1, "mixed": 1}
    assert found[1].describe("shared").startswith("1 subject also in the test set: 'b'.")


@pytest.mark.parametrize("kind", [pa.int8(), pa.int32(), pa.int64(), pa.uint64()])
@pytest.mark.parametrize("spread", [1, 100, 2**62])
def test_integer_ids_read_as_their_text_however_they_are_spread(kind, spread):
    limits = np.iinfo(kind.to_pandas_dtype())
    numbers = [
        limits.min,
        *(
            limits.min + int(n)
            for n in np.random.default_rng(0).integers(min(2 * spread, limits.max), size=299)
        ),
    ]
    rows = pa.table({"a": pa.array(numbers[:150], kind), "b": pa.array(numbers[150:], kind)})
    assert Texts.of(rows, "a", "b").array().to_pylist() == list(map(str, numbers))
