import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats import GENUINE_WORDS, dimension_columns, header_key
from fairnorm_spark.labels import fold


def test_spellings_of_a_header_share_a_key():
    assert {header_key(name) for name in (" Probe ID ", "probe-id", "PROBE_ID")} == {"probe_id"}
    assert header_key("probeid") != "probe_id"


@pytest.mark.parametrize("pattern", ["{}", "e{}", "emb_{}", "Dim {}", "f{:03}", "arcface[{}]"])
@pytest.mark.parametrize("first", [0, 1])
def test_dimensions_come_in_numeric_order(pattern, first):
    names = [pattern.format(index) for index in range(first, first + 12)]
    assert dimension_columns(["Unnamed: 0", "x1", "x2", *sorted(names), "sample_id"]) == names


def test_other_numbered_columns_are_no_embedding():
    assert dimension_columns(["name1", "name2", "e0"]) == []


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["e0", "e1", "e3"], "dimension 2 is missing"),
        (["e2", "e3"], "dimension 1 is missing"),
        (["e0", "e1", "e01"], "repeats"),
        (["e0", "e1", "f0", "f1"], "Several runs"),
        ([str(index) for index in range(8193)], "limit is 8,192"),
    ],
)
def test_unclear_dimensions_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        dimension_columns(names)


def test_genuine_words():
    assert all(GENUINE_WORDS[fold(word)] for word in ("True", "1", "1.0", " YES", "target", "Genuine"))
    assert not any(GENUINE_WORDS[fold(word)] for word in ("FALSE", "0", "no", "nontarget", "Impostor"))
