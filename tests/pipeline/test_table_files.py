from fairnorm_spark.config.loading import resolve
from fairnorm_spark.pipeline.table_files import is_small


def test_only_a_few_megabytes_in_files_are_small(tmp_path):
    def small(**settings):
        return is_small(resolve(None, {"embeddings": tmp_path, **settings}))

    (tmp_path / "part-0").write_bytes(b"rows")
    assert small()
    assert not small(write_scores=True)
    assert not small(pairs="table:pairs")
    with (tmp_path / "part-1").open("wb") as file:
        file.truncate(1 << 25)
    assert not small()
