import json
from urllib.parse import unquote

import pytest

from fairnorm_spark.labels import fold
from fairnorm_spark.storage.uris import safe_name, without_credentials


def test_labels_fold_across_case_spaces_and_unicode_forms():
    assert {fold(label) for label in ("M\u00e9tis", " ME\u0301TIS\u00a0", "me\u0301tis")} == {"m\u00e9tis"}
    assert fold("Metis") != fold("M\u00e9tis")


@pytest.mark.parametrize("uri", ["s3://key:se/cret@b/x", "s3://key:se@cret@b/x", "s3://b/x?token=secret"])
def test_credentials_are_left_out(uri):
    assert without_credentials(f"cannot open {uri} now") == "cannot open s3://b/x now"


@pytest.mark.parametrize("uri", ["hdfs://node:8020/user/me@corp/x", "abfss://box@account/x", "/a:b@c?d"])
def test_what_only_resembles_credentials_stays(uri):
    assert without_credentials(uri) == uri


def test_json_stays_json_without_its_credentials():
    assert json.loads(without_credentials(json.dumps('see "s3://b/x?y"'))) == 'see "s3://b/x"'


@pytest.mark.parametrize("name", ["..", "a/b", "_hidden", "50%2F", "a=b", "c:\\x", "line\nbreak"])
def test_any_name_becomes_one_visible_file_name(name):
    safe = safe_name(name)
    assert unquote(safe) == name
    assert safe[0] not in "._" and not set(safe) & set("/\\=:\n")
