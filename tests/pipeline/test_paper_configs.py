"""The paper's six protocols, run from their own files on small synthetic data of the same shape."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fairnorm_spark import audit
from fairnorm_spark.config.loading import read_settings
from fairnorm_spark.spark.synthetic import SyntheticPeople

CONFIGS = sorted((Path(__file__).parents[2] / "conf" / "paper").glob("*.yaml"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    for seed, system in enumerate(["E1", "E2", "E3", "E4", "E5"]):
        for part in ("cohort", "test"):
            population = SyntheticPeople(120, 7, 16, (1, 1, 1, 1), 1.0, False, part == "cohort", seed)
            table = (
                pa.Table.from_batches([population.chunk(0)])
                .to_pandas()
                .rename(columns={"group": "ethnicity"})
            )
            table["gender"] = np.where(table.subject_id.str[-1] < "5", "female", "male")
            for dataset in ("vggface2", "rfw"):
                (root / dataset / system).mkdir(parents=True, exist_ok=True)
                table.to_parquet(root / dataset / system / f"{part}.parquet")
    pairs = table.merge(table, on="ethnicity").query("sample_id_x < sample_id_y").sample(4000, random_state=0)
    listed = pd.DataFrame({"gallery_id": pairs.sample_id_x, "probe_id": pairs.sample_id_y})
    listed.to_parquet(root / "rfw" / "original-pairs.parquet")
    return root


def test_there_are_six():
    assert len(CONFIGS) == 6


@pytest.mark.system
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_each_runs(spark, data, tmp_path, monkeypatch, config):
    """Each config runs for one system, as the others differ only in their paths."""
    monkeypatch.setenv("PAPER_DATA", str(data))
    monkeypatch.setenv("PAPER_OUT", str(tmp_path))
    settings = read_settings(config)
    for name in set(settings["systems"]) - {"E1"}:
        settings["systems"][name]["protocols"] = dict.fromkeys(settings["protocols"], False)
    summary = audit(settings, fsn_clusters=5).summary
    assert len(summary) == 11 and "FSN" in set(summary["method"])
    assert (summary["fmr"] <= 1e-3).all() and (summary["tmr"] > 0).all()
