import csv

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.results.bob_export import export_bob

PAIRS = {
    "gallery_id": ["=1+1", "'=1+1", "-5"],
    "probe_id": ['a,"b"', "@x", "007"],
    "gallery_subject_id": ["a", "-a", "a"],
    "probe_subject_id": ["a", "-a", "b"],
    "gallery_race": ["NA", "+x", None],
}
DISTANCES = [0.1, 1 / 3, 2.0]


@pytest.mark.parametrize(
    ("header", "gallery_id"),
    [
        ("probe_template_id,bio_ref_template_id", "g"),
        ("probe_reference_id,bio_ref_reference_id", "g"),
        ("probe_key,bio_ref_key", "g"),
        ("probe_key,bio_ref_reference_id", "007/g"),
    ],
)
def test_bobs_columns_get_fairnorms_names(header, gallery_id, write, convert):
    path = write(
        "scores-dev", f"{header},probe_subject_id,bio_ref_subject_id,bio_ref_race,score\np,g,7,007,NA,-1\n"
    )
    table = convert(path, "scores")
    table.pop("gallery_reference_id", None)
    assert table == {
        "probe_id": ["p"],
        "gallery_id": [gallery_id],
        "probe_subject_id": ["7"],
        "gallery_subject_id": ["007"],
        "gallery_race": ["NA"],
        "score": [-1],
    }


def test_a_made_up_id_follows_the_rule_for_ids(write, convert):
    header = "probe_key,bio_ref_reference_id,probe_subject_id,bio_ref_subject_id,Name,name,score\n"
    table = convert(write("s.csv", header + "p,3.0,7,17.0,a,b,1\n"), "scores")
    assert (table["gallery_id"], table["Name"], table["name"]) == (["17/3"], ["a"], ["b"])


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{0} {1} {2} {3}"),
        ("", "{0} model {1} {2} {3}"),
        ("bio_ref_subject_id,probe_subject_id,probe_key,score\n", "{0},{1},{2},{3}"),
    ],
)
def test_open_set_scores_keep_their_probes_and_their_failures(header, line, write, convert):
    rows = [("s1", "s1", "a", "0.5"), ("s1", "s9", "b", "nan"), ("s1", "None", "c", "None")]
    table = convert(write("scores-dev", header + "\n".join(line.format(*row) for row in rows)), "scores")
    ids = [table[name] for name in ("gallery_subject_id", "probe_subject_id", "probe_id")]
    assert list(zip(*ids, strict=True)) == [row[:3] for row in rows]
    assert str(table["score"]) == "[0.5, nan, None]"


def test_a_probe_with_no_subject_is_a_person_alone(write, convert, warned):
    header = "bio_ref_subject_id,probe_subject_id,probe_template_id,score\n"
    table = convert(write("s.csv", header + "a,a,p,1\na,,7.0,0\nb,,7,0\na,,q,0\n,,r,0\na,,,0\n"), "scores")
    assert table["probe_subject_id"] == ["a", "unknown/7", "unknown/7", "unknown/q", None, None]
    assert len(warned) == 1 and "no subject in 3 rows" in warned[0]


@pytest.fixture
def audit(write, tmp_path):
    write("audit/manifest.json", '{"format_version": 1}')
    summary = {"system": ["a/b: é"] * 2, "protocol": ["007"] * 2, "method": ["baseline", "M3"]}
    pq.write_table(pa.table(summary | {"accept": ["<=", ">="]}), tmp_path / "audit/summary.parquet")
    for method, normalized in (("baseline", DISTANCES), ("M3", [3.0, 2.0, -1.0])):
        rows = pa.table(PAIRS | {"score": DISTANCES, "normalized_score": normalized})
        for index, part in enumerate((rows[:0], rows[:2], rows[2:])):
            folder = f"audit/scores/system=a%2Fb%3A é/protocol=007/method={method}"
            pq.write_table(part, write(f"{folder}/part-{index}.parquet", b""))
    return tmp_path / "audit"


def export(audit, name="out.csv", **options):
    out = audit.parent / name
    defaults = {"system": None, "protocol": None, "method": "baseline", "overwrite": False}
    assert export_bob(str(audit), str(out), **defaults | options) == 3
    return out


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_an_export_reads_back_exactly_with_distances_negated(name, audit, convert):
    assert convert(export(audit, name), "scores") == PAIRS | {"score": [-value for value in DISTANCES]}


def test_bobs_rule_splits_the_export(audit):
    frame = pd.read_csv(export(audit, method="M3", system="a/b: é", protocol="007"))
    genuine = frame.probe_subject_id == frame.bio_ref_subject_id
    assert (frame.score[genuine].tolist(), frame.score[~genuine].tolist()) == ([3, 2], [-1])


def test_no_exported_text_is_a_formula(audit):
    rows = list(csv.DictReader(export(audit).read_text().splitlines()))
    assert [row["bio_ref_template_id"] for row in rows] == ["'=1+1", "''=1+1", "-5"]
    assert (rows[1]["probe_template_id"], rows[1]["bio_ref_race"]) == ("'@x", "'+x")


def test_an_export_says_what_it_lacks(audit, write):
    with pytest.raises(InputError, match="no scores of method 'M4', only of 'M3', 'baseline'"):
        export(audit, method="M4")
    part = write("audit/scores/system=a%2Fb%3A é/protocol=007/method=M3/part-2.parquet", b"")
    with pytest.raises(InputError, match="not a whole Parquet file"):
        export(audit, method="M3")
    anonymous = PAIRS | {
        "probe_subject_id": ["a", None, "b"],
        "score": DISTANCES,
        "normalized_score": DISTANCES,
    }
    pq.write_table(pa.table(anonymous), part)
    with pytest.raises(InputError, match="lack subject ids"):
        export(audit, method="M3")
    write("audit/scores/system=other/protocol=007/method=M3/part.parquet", b"")
    with pytest.raises(InputError, match="Choose with --system"):
        export(audit)
    assert not (audit.parent / "out.csv").exists()
