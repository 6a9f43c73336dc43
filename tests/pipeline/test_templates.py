"""`pool_by`, against brute force."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fairnorm_spark import InputError, audit, fit
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.protocols.templates import pool_batches
from tests import search_reference
from tests.reference import counts, normalized, pairs_of, people, reported


def images(seed, **options):
    """Several images for each template, some of one medium or of none. Their ids repeat across templates."""
    rng, table = np.random.default_rng(seed), people(seed, 24, **options)
    table = table.loc[table.index.repeat(rng.integers(1, 6, len(table)))]
    table = table.rename(columns={"sample_id": "template_id"}).reset_index(drop=True)
    return table.assign(
        sample_id=table.groupby("template_id").cumcount().map("image{}".format),
        media_id=rng.choice(["m1", "m2", None], len(table)),
        embedding=[np.float32(rng.uniform(1, 9) * (v + rng.normal(size=8))) for v in table.embedding],
    )


def unit(vector):
    return vector / np.linalg.norm(vector)


def pooled(table):
    rows = []
    for name, own in table.dropna(subset="embedding").groupby("template_id"):
        media = {}
        for row in own.itertuples():
            medium = row.media_id if pd.notna(getattr(row, "media_id", None)) else row.sample_id
            media.setdefault(medium, []).append(unit(row.embedding.astype(float)))
        vector = unit(sum(np.mean(vectors, axis=0) for vectors in media.values()))
        rows.append({**own.iloc[0], "sample_id": name, "embedding": vector})
    return pd.DataFrame(rows)


def in_batches_of(size, table):
    rows = pa.Table.from_pandas(table.sort_values(["template_id", "sample_id"]), preserve_index=False)
    return pa.Table.from_batches(pool_batches(8, "first", rows.to_batches(size))).to_pydict()


def failing(table, which):
    return table.assign(embedding=table.embedding.where(~which, None))


IMAGES = images(1)
SEARCH = {"task": "identification", "non_mated": "leave_out", "fpir": 0.2}


@pytest.mark.parametrize("table", [IMAGES, IMAGES.drop(columns="media_id")], ids=["media", "no media"])
def test_templates_follow_the_formula_however_the_rows_are_cut(table):
    found, expected = in_batches_of(1000, table), pooled(table)
    assert (found["sample_id"], found["subject_id"]) == (list(expected.sample_id), list(expected.subject_id))
    np.testing.assert_allclose(found["embedding"], np.stack(expected.embedding), atol=1e-15)
    assert all(in_batches_of(size, table) == found for size in (1, 2, 7))


def test_failed_samples_are_named_and_weigh_nothing():
    up, right = np.eye(8)[:2]
    vectors = [up, None, up * np.nan, 0 * up, 3 * right, None, up, -up]
    table = pd.DataFrame({"template_id": [*"aaaaabcc"], "sample_id": [*"12345678"], "embedding": vectors})
    found = in_batches_of(3, table.assign(media_id=[*"mmmmnmmm"]))
    assert found["failed"] == [["2", "3", "4"], ["6"], []]
    np.testing.assert_allclose(found["embedding"], [unit(up + right), 0 * up, 0 * up])


@pytest.mark.parametrize(
    ("vector", "cause"), [(np.ones(3), "mixed lengths"), (np.full(8, 1e200), "norm must")]
)
def test_a_bad_embedding_comes_back_as_a_value(vector, cause):
    table = pd.DataFrame({"template_id": "t", "sample_id": ["a", "b"], "embedding": [np.ones(8), vector]})
    (fault,) = in_batches_of(9, table)["fault"]
    assert cause in fault and "'b'" in fault


def test_scores_cannot_be_pooled():
    with pytest.raises(InputError, match="pool_by merges embeddings"):
        resolve(None, {"scores": "scores.csv", "pool_by": "template_id"})


def test_an_audit_of_templates_equals_brute_force(spark, tmp_path):
    lost = IMAGES.template_id == IMAGES.template_id[0]
    failed = ~lost & (IMAGES.sample_id == "image3")
    test, cohort = failing(IMAGES, lost | failed), people(2, 24, prefix="c")
    shouted = test.group.where(test.sample_id != "image1", test.group.str.upper())
    as_text = test.embedding.map(lambda vector: str(vector.tolist()), na_action="ignore")
    saved = test.assign(group=shouted, embedding=as_text).rename(columns={"template_id": "Set"})
    saved.sample(frac=1, random_state=0).to_csv(tmp_path / "images.csv", index=False)
    settings = {"group_by": "group", "methods": "M3", "fmr": 0.05, "intervals": False, "similarity": "dot"}
    result = audit(
        embeddings=tmp_path / "images.csv",
        cohort_embeddings=cohort,
        pool_by="set",
        on_invalid="drop",
        **settings,
    )
    templates, cohort = pooled(test), pooled(cohort.assign(template_id=cohort.sample_id))
    pairs = pairs_of(templates)
    for method in ("baseline", "M3"):
        values = normalized(method, pairs, templates, cohort)
        assert reported(result, method, 0.05) == counts(pairs, values, 0.05)
    left_out = result.manifest["cases"][0]["left_out"]
    within = {one["group"]: one["count"] for one in left_out if "in a template" in one["reason"]}
    assert within == test.group[failed].value_counts().to_dict()
    assert [one["count"] for one in left_out if one["reason"] == "failure to acquire"] == [1]
    assert sum("each sample is a template alone" in text for text in result.warnings) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"subject_id": "other"}, "the same subject_id, unlike in 't'"),
        pytest.param({"role": "probe"}, "the same role, unlike in 't'", marks=pytest.mark.system),
        pytest.param({"group": None}, "the same group, unlike in 't'", marks=pytest.mark.system),
        pytest.param({"quality": 0.7}, "the same quality, unlike in 't'", marks=pytest.mark.system),
        pytest.param({"template_id": " "}, "needs a template_id, unlike 'b'", marks=pytest.mark.system),
        pytest.param({"sample_id": None}, "needs a sample_id, unlike .* 't'", marks=pytest.mark.system),
        pytest.param(
            {"sample_id": "a"}, "unique within its template, unlike in 't'", marks=pytest.mark.system
        ),
        pytest.param({"embedding": [1.0]}, "mixed lengths", marks=pytest.mark.system),
        pytest.param({"embedding": None}, "1 sample with a null.*: 'b'", marks=pytest.mark.system),
    ],
)
def test_a_template_that_cannot_be_one_sample_is_named(change, cause, spark):
    row = {"template_id": "t", "subject_id": "s", "role": "gallery", "group": "g", "quality": 0.5}
    row |= {"embedding": [1.0, 0.0]}
    table = pd.DataFrame([row | {"sample_id": "a"}, row | {"sample_id": "b"} | change])
    with pytest.raises(InputError, match=cause):
        audit(embeddings=table, pool_by="template_id", group_by="group", keep={"quality": {"min": 0}})


@pytest.mark.system
def test_ijbs_lists_are_audited_and_their_labels_checked(spark, tmp_path):
    table = images(3, roles=True)
    templates = pooled(table)
    pairs = pairs_of(templates, cross_group=True)
    np.save(tmp_path / "features.npy", np.stack(table.embedding))
    media = table.media_id.fillna(table.sample_id)
    table[["sample_id", "template_id"]].assign(media=media).to_csv(
        tmp_path / "ijbc_face_tid_mid.txt", sep=" ", header=False, index=False
    )
    for role, name in (("gallery", "gallery_G1"), ("probe", "probe_mixed")):
        listed = table.loc[table.role == role, ["template_id", "subject_id"]].rename(columns=str.upper)
        listed.to_csv(tmp_path / f"ijbc_1N_{name}.csv", index=False)
    table[["subject_id", "group"]].to_csv(tmp_path / "ijbc_labels.csv", index=False)
    embeddings = {"path": tmp_path / "features.npy", "metadata": tmp_path / "ijbc_face_tid_mid.txt"}

    def run(labels, **system):
        file = tmp_path / "ijbc_template_pair_label.txt"
        pairs[["gallery_id", "probe_id"]].assign(label=labels * 1).to_csv(
            file, sep=" ", header=False, index=False
        )
        return audit(pairs=file, group_by="group", fmr=0.05, intervals=False, **system)

    system = {"embeddings": embeddings, "pool_by": "template_id"}
    result = run(pairs.genuine, keep={"list": ["G1", "probe"]}, **system)
    assert reported(result, "baseline", 0.05) == counts(pairs, pairs.score.to_numpy(), 0.05)
    searched = audit(**system, keep={"list": ["G1", "probe"]}, group_by="group", **SEARCH)
    expected = search_reference.counts(search_reference.searches(pairs, pairs.score, leave_out=True), 0.2)
    assert search_reference.reported(searched, "baseline", 0.2) == expected
    for given in (system, {"scores": pairs}):
        with pytest.raises(InputError, match=f"in 1 row, `genuine` disagrees.*× {pairs.probe_id[5]}'"):
            run(pairs.genuine ^ (pairs.index == 5), **given)


@pytest.mark.system
def test_a_fit_pools_its_cohort_whatever_the_partitioning(spark, tmp_path):
    IMAGES.to_parquet(tmp_path / "images.parquet")
    frame = spark.read.parquet(str(tmp_path / "images.parquet"))
    first, second = (
        fit("M3", cohort_embeddings=own, pool_by="template_id").normalize([0.5])
        for own in (frame, frame.repartition(5))
    )
    assert first == second == pytest.approx(fit("M3", cohort_embeddings=pooled(IMAGES)).normalize([0.5]))
    with pytest.raises(InputError, match="there is no column 'templat'"):
        fit("M3", cohort_embeddings=frame, pool_by="templat")
