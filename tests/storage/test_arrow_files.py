import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fairnorm_spark.stats.moments import VectorMoments
from fairnorm_spark.stats.sums import ByKey, total
from fairnorm_spark.storage.arrow_files import decode, encode, one_file_per_folder, save
from fairnorm_spark.storage.files import Location


def test_values_come_back_as_they_were():
    plain = [None, True, 2**70, -np.inf, 0.1, "é", ByKey({("a", None): (1, [2.5])}), {}]
    arrays = [
        np.arange(6, dtype=np.uint16).reshape(2, 3).T,
        np.array([True, False]),
        np.empty((0, 4), np.float32),
    ]
    table, matrix = pa.table({"id": ["a", None, "c"]}).slice(1), sparse.csr_matrix(np.eye(3, dtype=np.int64))
    found = decode(encode([plain, arrays, table, matrix, VectorMoments.of(np.eye(2)), np.array([np.nan])]))
    assert found[0] == plain and type(found[0][6]) is ByKey and decode(encode(3)) == 3
    for ours, theirs in zip(found[1], arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert found[2].equals(table) and (found[3] != matrix).nnz == 0 and np.isnan(found[5][0])
    assert (found[4] + found[4]).count == 4


def test_what_cannot_be_saved_is_refused():
    with pytest.raises(TypeError, match="Counter cannot be saved"):
        encode(Counter("a"))


@pytest.mark.parametrize(
    "name",
    [
        "os:system",
        "fairnorm_spark.__main__:main",
        "fairnorm_spark.labels:fold",
        "fairnorm_spark.storage.files:Path",
    ],
)
def test_a_file_can_name_only_the_packages_dataclasses(name):
    sink, schema = pa.BufferOutputStream(), pa.schema([], {"layout": json.dumps([name, "x"])})
    with pa.ipc.new_stream(sink, schema) as stream:
        stream.write_batch(pa.record_batch([], schema=schema))
    with pytest.raises(ValueError, match="not one of fairnorm's dataclasses"):
        decode(sink.getvalue())


def test_a_task_writes_one_arrow_file_and_a_failed_one_none(tmp_path):
    folder = Location.of(tmp_path)
    with pytest.raises(ZeroDivisionError), one_file_per_folder():
        save([save(1, folder), 1 / 0], folder)
    with one_file_per_folder():
        saved = [save(np.arange(size), folder) for size in (3, 1000, 0)]
    (file,) = tmp_path.iterdir()
    assert [len(one.load()) for one in saved] == [3, 1000, 0]
    assert pa.ipc.open_stream(file.read_bytes()).read_all().column(0).to_pylist() == [[0, 1, 2]]


@pytest.mark.parametrize("count", [1, 2, 7, 64, 100])
def test_a_total_keeps_the_order_and_can_stop_early(count):
    assert total([n] for n in range(count)) == list(range(count))
    values = iter([n] for n in range(count))
    first = total(values, until=lambda part: len(part) > 3)
    assert len(first) == min(count, 4) and first + [n for (n,) in values] == list(range(count))
