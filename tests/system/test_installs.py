"""What `make dist` builds."""

from importlib.metadata import PathDistribution
from zipfile import Path as ZipPath

import pytest

from fairnorm_spark import __version__
from tests.system.processes import built

pytestmark = pytest.mark.system


def requirements(wheel):
    return set(PathDistribution(ZipPath(wheel, f"fairnorm_spark-{__version__}.dist-info/")).requires)


def test_the_databricks_wheel_lacks_only_pyspark():
    ordinary, databricks = requirements(built("dist/*.whl")), requirements(built("dist/databricks/*.whl"))
    assert {name for name in ordinary if name.startswith("pyspark")} == ordinary ^ databricks
    assert databricks < ordinary
