"""The Databricks notebook, against a real Spark Connect server."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from fairnorm_spark import load_model
from fairnorm_spark.methods.registry import PAPER_METHODS
from fairnorm_spark.results.schema import COUNTS
from tests.system.audits import counts, scratch_in
from tests.system.processes import ROOT, run

pytestmark = pytest.mark.system


def test_from_catalog_tables_to_a_report_tables_and_a_model(connect, connect_audit, settings, tmp_path):
    run(
        *(sys.executable, Path(__file__).with_name("notebook_host.py")),
        ROOT / "deploy" / "databricks" / "audit_notebook.py",
        *(settings["embeddings"], settings["cohort_embeddings"]),
        cwd=tmp_path,
        SPARK_REMOTE=connect,
    )
    expected = {
        (method, fmr, group): row
        for (method, fmr, group), row in counts(connect_audit).items()
        if method in ("baseline", *PAPER_METHODS) and fmr == 1e-3
    }
    assert counts(tmp_path / "out" / "audit") == expected
    in_catalog = pd.read_json(tmp_path / "catalog_groups.json").to_dict("records")
    assert sorted(
        (row["method"], row["group"], [row[name] for name in COUNTS]) for row in in_catalog
    ) == sorted((method, group, row) for (method, _, group), row in expected.items() if group)
    by_steps = pd.read_json(tmp_path / "step_by_step.json").set_index("group")[list(COUNTS)]
    assert by_steps.T.to_dict("list") == {group: expected["M3", 1e-3, group] for group in "AB"}
    assert "WERM" in (tmp_path / "displayed.html").read_text()
    model = load_model(tmp_path / "out" / "model")
    assert (model.method, list(model.groups)) == ("M3", ["A", "B"])
    assert not scratch_in(tmp_path / "out")
