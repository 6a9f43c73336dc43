"""The tutorial runs as it is printed, and shows what it says."""

import re
import shlex
import sys

import pandas as pd
import pytest

from fairnorm_spark import load_result
from tests.system.processes import ROOT, run

pytestmark = pytest.mark.system


def test_from_two_tables_to_a_deployed_model(tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        arguments = ["-c", code] if language == "python" else ["-m", "fairnorm_spark", *shlex.split(code)[1:]]
        output = run(sys.executable, *arguments, cwd=tmp_path, PYSPARK_PYTHON=sys.executable)
    assert output.splitlines()[-1] == "True False"
    result = load_result(tmp_path / "audit")
    summary, groups = result.summary.set_index("method"), result.groups.query("method == 'baseline'")
    assert (
        summary.werm_low["baseline"] > 1.3 > summary.werm["M3"]
        and summary.tmr["M3"] >= summary.tmr["baseline"]
    )
    assert groups.fmr_low.max() > groups.fmr_high.min() and result.manifest["recommendations"][0]["method"]
    (suspect,) = pd.read_csv(tmp_path / "reviewed.csv").itertuples()
    reviewed = load_result(tmp_path / "reviewed")
    assert [suspect.kind, suspect.sample_id, suspect.other_subject_id] == [
        "wrong subject",
        "s0000000_0",
        "s0000000",
    ]
    assert [one["count"] for one in reviewed.manifest["cases"][0]["left_out"]] == [1]
    assert summary.finding["baseline"] == reviewed.summary.finding[0] == "gap"
