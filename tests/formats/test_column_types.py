from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fairnorm_spark.formats import is_spark_readable, spark_readable

ID = "12345678-1234-5678-1234-567812345678"
HALVES = pa.array(np.array([9, 9, 0.1, -2, 0, 0], np.float16))
TENTH = float(np.float16(0.1))
BANDS = pd.cut([5, 20, np.nan], [0, 18, 65])
LAST_IS_NULL = pa.array([False, False, True])
TEXT, VECTOR = pa.string(), pa.list_(pa.float32())
# The first value of each is sliced off, and the last is null.
CASES = {
    "float16": (pa.array(np.float16([9, 0.1, 0]), mask=np.array(LAST_IS_NULL)), pa.float32(), TENTH),
    "float16 lists": (pa.ListArray.from_arrays([0, 2, 4, 6], HALVES, mask=LAST_IS_NULL), VECTOR, [TENTH, -2]),
    "fixed lists": (pa.array([[9, 9], [1, 2], None], pa.list_(pa.float32(), 2)), VECTOR, [1, 2]),
    "large lists": (pa.array([[9], [1, None], None], pa.large_list(pa.float32())), VECTOR, [1, None]),
    "bytes lists": (pa.array([[9], [255], None], pa.list_(pa.uint8())), pa.list_(pa.int16()), [255]),
    "uint32": (pa.array([9, 2**32 - 1, None], pa.uint32()), pa.int64(), 2**32 - 1),
    "uint64": (pa.array([9, 2**64 - 1, None], pa.uint64()), pa.decimal128(20), Decimal(2**64 - 1)),
    "decimal256": (pa.array([9, 17, None], pa.decimal256(9, 2)), pa.decimal128(9, 2), 17),
    "long decimals": (pa.array([9, 170, None], pa.decimal256(50, 2)), TEXT, "170"),
    "cut": (pa.array(BANDS), TEXT, "(18, 65]"),
    "intervals": (
        pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 2], "left")).take([0, 1, None]),
        TEXT,
        "[1, 2)",
    ),
    "periods": (pa.array(pd.array(["2020-01", "2026-12", None], "period[M]")), TEXT, "2026-12"),
    "uuid": (pa.array([bytes(16), UUID(ID).bytes, None], pa.binary(16)), TEXT, ID),
    "nanoseconds": (
        pa.array([0, 10**10 + 10, None], pa.timestamp("ns")),
        TEXT,
        "1970-01-01 00:00:10.00000001",
    ),
    "whole seconds": (pa.array([0, 10**10, None], pa.timestamp("ns")), TEXT, "1970-01-01 00:00:10"),
    "times": (pa.array([time(1), time(10, 30), None]), TEXT, "10:30:00"),
    "durations": (pa.array([timedelta(0), timedelta(2), None]), TEXT, "2 days 00:00:00"),
    "date64": (pa.array([date.min, date(2026, 1, 2), None], pa.date64()), pa.date32(), date(2026, 1, 2)),
    "nulls": (pa.nulls(3), TEXT, None),
}
if hasattr(pa, "uuid"):
    CASES["uuid extension"] = (CASES["uuid"][0].cast(pa.uuid()), TEXT, ID)


@pytest.mark.parametrize("case", CASES)
def test_a_type_that_spark_lacks_keeps_its_value(case):
    values, kind, expected = CASES[case]
    assert not is_spark_readable(values.type)
    column = spark_readable(pa.table({"x": values[1:]}))["x"]
    assert (column.type, column.to_pylist()) == (kind, [expected, None])
    assert is_spark_readable(kind)
    assert spark_readable(pa.table({"x": pa.chunked_array([], values.type)}))["x"].type == kind


def test_a_tensor_becomes_a_list():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.float16([[1, 2], [3, 4]]))
    assert spark_readable(pa.table({"x": tensors}))["x"].to_pylist() == [[1, 2], [3, 4]]


def test_ordinary_columns_stay_as_they_are():
    columns = [
        [1],
        [0.5],
        ["a"],
        [True],
        [[0.5]],
        [{"a": 1}],
        [Decimal(1)],
        pa.array(["a"]).dictionary_encode(),
    ]
    table = pa.table(columns, names=list("abcdefgh"))
    assert spark_readable(table).equals(table)
