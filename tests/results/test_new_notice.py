"""The manual's recipe for a new check of the data."""

from dataclasses import dataclass

from fairnorm_spark import audit
from fairnorm_spark.notices import Notice
from fairnorm_spark.pipeline import case
from tests.reference import people


@dataclass(frozen=True, kw_only=True)
class FewGroups(Notice):
    code = "few_groups"
    count: int

    def wording(self):
        return f"there are only {self.count} groups"


def few_groups(job, dataset):
    yield FewGroups(count=len(dataset.test.groups))


def test_a_listed_check_reaches_the_manifest_and_blocks_a_pass(tmp_path, monkeypatch):
    people(1).to_parquet(file := tmp_path / "people.parquet")
    settings = {"embeddings": file, "group_by": "group", "fmr": 0.05, "policy": {"max_group_fnmr": 0.99}}
    assert audit(**settings).verdict == "pass"
    monkeypatch.setattr(case, "DATA_CHECKS", [few_groups])
    result = audit(**settings)
    assert result.verdict == "inconclusive" and "there are only 3 groups." in result.manifest["warnings"]
