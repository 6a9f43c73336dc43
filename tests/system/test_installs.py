"""What `make dist` builds, and installs that are used from outside the checkout."""

from importlib.metadata import PathDistribution
from zipfile import Path as ZipPath

import pytest

from fairnorm_spark import __version__, load_result
from tests.system.processes import ROOT, built, python_without_fairnorm, run

pytestmark = pytest.mark.system


def requirements(wheel):
    return set(PathDistribution(ZipPath(wheel, f"fairnorm_spark-{__version__}.dist-info/")).requires)


def test_the_databricks_wheel_lacks_only_pyspark():
    ordinary, databricks = requirements(built("dist/*.whl")), requirements(built("dist/databricks/*.whl"))
    assert {name for name in ordinary if name.startswith("pyspark")} == ordinary ^ databricks
    assert databricks < ordinary


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo(source, tmp_path):
    python = python_without_fairnorm(tmp_path / "venv")
    package = built("dist/*.whl") if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", package, cwd=tmp_path)

    assert "WERM" in run(python.with_name("fairnorm"), "demo", cwd=tmp_path)
    out = tmp_path / "fairnorm-demo"
    assert set(load_result(out).groups["group"]) == set("ABCD")
    assert "WERM" in (out / "report.html").read_text()
