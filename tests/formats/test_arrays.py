import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats import arrays
from fairnorm_spark.storage.files import Location

MATRIX = np.random.default_rng(0).normal(size=(7, 3)) * 50
METADATA = "sample_id;subject_id\n" + "".join(f"00{index};s\n" for index in range(7))


@pytest.fixture
def save(write):
    def save(name, values):
        path = write(name, b"")
        if name.endswith(".npy"):
            np.save(path, values)
        else:
            with h5py.File(path, "w") as file:
                file["array"] = values
        return path

    return save


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i1", "i4"])
def test_a_matrix_meets_its_metadata_row_by_row(dtype, order, save, write, convert, monkeypatch):
    monkeypatch.setattr(arrays, "VALUES_AT_ONCE", 9)
    values = MATRIX.astype(dtype, order=order)
    write("e.csv", METADATA)
    table = convert(save("e.npy", values), "embeddings")
    assert table["embedding"] == values.tolist()
    assert table["sample_id"] == [f"00{index}" for index in range(7)]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (MATRIX[:6], "has 6 rows, but .* has 7"),
        (np.ones((8, 3)), "has 8 rows, but .* has 7"),
        (np.ones(7), r"shape \(7,\)"),
        (np.ones((7, 2, 2)), "not one vector"),
        (np.ones((7, 8193)), "limit is 8,192"),
        (np.array([{}] * 7), "pickled objects"),
        (MATRIX.astype(complex), "complex128"),
    ],
)
def test_a_faulty_matrix_is_refused(values, cause, save, write, convert):
    metadata = Location.of(write("labels.csv", METADATA))
    with pytest.raises(InputError, match=cause):
        convert(save("e.npy", values), "embeddings", metadata=metadata)


def test_a_matrix_must_be_whole_and_have_metadata(save, write, convert):
    path = save("e.npy", MATRIX)
    with pytest.raises(InputError, match=r"e\.csv, does not exist"):
        convert(path, "embeddings")
    with pytest.raises(InputError, match="cut short"):
        convert(write("e.npy", path.read_bytes()[:-8]), "embeddings")
    with pytest.raises(InputError, match=r"not a \.npy file"):
        convert(write("e.npy", "text"), "embeddings")


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
@pytest.mark.parametrize(
    ("path", "sample", "subject"),
    [
        ("007/a.1", "007/a.1", "007"),
        ("Al_B/Al_B_0004", "Al_B_0004", "Al_B"),
        ("Al_B_0004", "Al_B_0004", "Al_B"),
        ("Asian/m.0c7/m.0c7_0001", "m.0c7_0001", "m.0c7"),
        ("id10270/_video/00001.wav", "id10270/_video/00001.wav", "id10270"),
    ],
)
def test_ids_come_from_the_path(path, sample, subject, suffix, save, write, convert, tmp_path):
    save(f"e/{path}{suffix}", MATRIX[:1])
    write(f"e/._junk{suffix}", "from macOS")
    expected = {"sample_id": [sample], "subject_id": [subject], "embedding": MATRIX[:1].tolist()}
    assert convert(tmp_path / "e", "embeddings") == expected


def test_metadata_names_the_files_in_any_order(save, write, convert, tmp_path, warned):
    save("e/x/y/1.npy", MATRIX[1])
    save("e/x/y/2.h5", MATRIX[2])
    with pytest.raises(InputError, match="subject is not clear"):
        convert(tmp_path / "e", "embeddings")
    write("e.csv", "Path,Person\nx\\y\\2.jpg,b\nx/y/3.jpg,c\nx/y/1.npy,a\n")
    table = convert(tmp_path / "e", "embeddings", {"subject_id": "person"})
    assert table["sample_id"] == ["x/y/2", "x/y/3", "x/y/1"]
    assert table["Person"] == ["b", "c", "a"]
    assert table["embedding"] == [MATRIX[2].tolist(), None, MATRIX[1].tolist()]
    assert warned == ["my table: the metadata lists 1 sample with no file: a failure to acquire."]


def test_metadata_may_label_subjects(save, write, convert, tmp_path):
    for path in ("a/1", "a/2", "b/1", "c/1"):
        save(f"e/{path}.npy", MATRIX[0])
    write("e/metadata.csv", "subject_id,gender\nb,m\na,f\n")
    assert convert(tmp_path / "e", "embeddings")["gender"] == ["f", "f", "m", None]


@pytest.mark.parametrize(
    "subjects",
    [[12345678901.0, 7.0], [12345678901, 7], [" 12345678901.0", "7 "]],
    ids=["float", "int", "text"],
)
def test_metadata_meets_files_by_the_rule_for_ids(subjects, save, convert, tmp_path):
    for path in ("007/a", "12345678901/a", "7/a"):
        save(f"e/{path}.npy", MATRIX[0])
    unused = {"Name": ["a", "b"], "name": pa.array([1, 2], pa.timestamp("ns"))}
    pq.write_table(pa.table({"subject_id": subjects, "gender": ["f", "m"], **unused}), tmp_path / "m")
    assert convert(tmp_path / "e", "embeddings", metadata=Location.of(tmp_path / "m"))["gender"] == [
        None,
        "f",
        "m",
    ]


@pytest.mark.parametrize(
    ("name", "values", "metadata", "cause"),
    [
        ("b/1.npy", np.ones(4), None, r"mixed lengths: .*a/1\.npy has 3 values, but .*b/1\.npy has 4"),
        ("b/1.npy", np.array([{}]), None, r"b/1\.npy: It holds pickled objects"),
        ("b/1.h5", np.ones(8193), None, "limit is 8,192"),
        ("b/1.h5", MATRIX, None, "not one vector"),
        ("a/1.h5", np.ones(3), None, "more than one file for 'a/1'"),
        ("b/1.npy", np.ones(3), "sample_id,gender\na/1,f\n", "no row for 1 file: 'b/1'"),
        ("b/1.npy", np.ones(3), "sample_id\na/1\nb/1\nb/1.jpg\n", "several rows for 1 file: 'b/1'"),
    ],
)
def test_a_faulty_folder_is_refused(name, values, metadata, cause, save, write, convert, tmp_path):
    save("e/a/1.npy", MATRIX[0])
    save(f"e/{name}", values)
    if metadata:
        write("e.csv", metadata)
    with pytest.raises(InputError, match=cause):
        convert(tmp_path / "e", "embeddings")


def test_a_damaged_h5_file_is_named(save, write, convert, tmp_path):
    write("e/a/1.h5", save("e/a/1.h5", MATRIX[0]).read_bytes()[:900])
    with pytest.raises(InputError, match=r"1\.h5 cannot be read"):
        convert(tmp_path / "e", "embeddings")
