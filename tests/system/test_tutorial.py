"""The tutorial and the page on search run as they are printed, and show what they say."""

import re
import shlex
import shutil
import sys

import pandas as pd
import pytest

from fairnorm_spark import load_result
from tests.system.processes import ROOT, run

pytestmark = pytest.mark.system


def follow(page, folder):
    """Run a page's code in order, and return what the last block prints."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        arguments = ["-c", code] if language == "python" else ["-m", "fairnorm_spark", *shlex.split(code)[1:]]
        output = run(sys.executable, *arguments, cwd=folder, PYSPARK_PYTHON=sys.executable)
    return output


def test_the_page_on_search(tmp_path):
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    assert "asnorm" in follow("search.md", tmp_path)
    summary = load_result(tmp_path / "audits" / "watchlist").search_summary
    at = summary.query("target_fpir == 0.1").set_index("method")
    assert at.finding["baseline"] == "gap" and at.werm_high["asnorm"] < at.werm_low["baseline"]


def test_from_two_tables_to_a_deployed_model(tmp_path):
    assert follow("tutorial.md", tmp_path).splitlines()[-1] == "True False"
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
