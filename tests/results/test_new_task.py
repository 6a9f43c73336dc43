"""The manual's recipe for a new task, followed in a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

OWN_ERRORS = """
from dataclasses import replace
from fairnorm_spark.vocabulary.base import ErrorWords

accepts = ErrorWords("FAR", "false accept rate", "false accepts", "a stranger let in", "break-ins", "tries")
rejects = ErrorWords("FRR", "false reject rate", "false rejects", "a member kept out", "visits", "visits")
DOOR = replace(DOOR, errors={"fmr": accepts, "fnmr": rejects})
"""
GATE = """
from dataclasses import replace
from fairnorm_spark.pipeline.tasks.verification import Verification
from fairnorm_spark.vocabulary import VOCABULARIES

class Gate(Verification):
    vocabulary = VOCABULARIES["gate"]

    def measure(self, *arguments):
        return replace(super().measure(*arguments), comparison="at a gate")
"""
AUDIT = """
from fairnorm_spark import audit
from tests.in_process import in_this_process
from tests.reference import people

people(1).to_parquet("people.parquet")
settings = {"embeddings": "people.parquet", "fmr": 0.05, "kernel": "float32", "history": "history"}
protocols = {task: {"task": task, "group_by": "group"} for task in ("verification", "gate")}
with in_this_process():
    others = audit(**settings, protocols=protocols)
    door = audit(**settings, task="door", group_by="group", policy={"max_group_fnmr": 0.99}, out="door")
assert [case.comparison == "at a gate" for case in others.cases] == [False, True]
assert door.verdict == "pass"
for name in ("summary", "groups", "det"):
    stored = door.tables[f"door_{name}"].rename(columns=lambda column: column.removeprefix("door_"))
    assert stored.drop(columns="protocol").equals(others.tables[name].drop(columns="protocol"))
"""
READ_WITHOUT_SPARK = """
import sys
from fairnorm_spark import load_result, trend

assert len(load_result("door").tables["door_groups"])
series = trend("history").table
assert series.protocol.nunique() == 3 and not series.duplicated(["protocol", "group", "figure"]).any()
assert "pyspark" not in sys.modules
"""


def run(script, folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT]))}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.system
def test_new_words_or_a_new_way_to_count_take_one_file_and_two_lines(tmp_path):
    package = Path(shutil.copytree(ROOT / "fairnorm_spark", tmp_path / "fairnorm_spark"))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.DOTALL)
    (recipe,) = (block for block in blocks if "DOOR =" in block)
    (package / "vocabulary/door.py").write_text(recipe + OWN_ERRORS)
    (package / "pipeline/tasks/gate.py").write_text(GATE)
    listing = package / "vocabulary/__init__.py"
    listed = listing.read_text("utf-8").replace(
        " ATTEMPTS,\n", ' ATTEMPTS, DOOR, like_verification("gate"),\n'
    )
    listing.write_text(f"from .door import DOOR, like_verification\n{listed}", "utf-8")

    run(AUDIT, tmp_path)
    run(READ_WITHOUT_SPARK, tmp_path)
    page = " ".join((tmp_path / "door/report.html").read_text("utf-8").split())
    assert "<dt>FAR, FRR, TAR</dt>" in page and "The false accept rate is the share of break-ins" in page
    assert not re.findall(r".{20}(?:\b(?:FN?MR|TMR)\b|(?i:false|true) (?:non-)?match).{20}", page)
