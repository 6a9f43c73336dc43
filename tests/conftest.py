import gc
import os
from contextlib import nullcontext

import pytest

from fairnorm_spark.pairs.kernels import choice
from fairnorm_spark.spark.session import get_spark
from tests.in_process import in_this_process
from tests.kernels import int8_kernel

# Set before any test imports these libraries. Spark's workers and other child processes inherit them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_configure():
    """Look for reference cycles less often. By default Python does so after every 700 new objects."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    """The modules and their tables last for the whole run, so the garbage collector can pass them over."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs the tests that need Spark in one process, and the others beside them."""
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("spark"))


@pytest.fixture(scope="session")
def spark():
    """One session for all tests. Their work is tiny, so the JVM's quick compiler alone is fastest."""
    options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
    small = {
        "python.unix.domain.socket.enabled": "true",
        "sql.shuffle.partitions": 2,
        "sql.adaptive.enabled": "false",
        "sql.codegen.wholeStage": "false",
        "sql.codegen.factoryMode": "NO_CODEGEN",
        "sql.constraintPropagation.enabled": "false",
        "broadcast.compress": "false",
        "buffer.pageSize": "256k",  # each sort and join would otherwise clear 64 MB
        "sql.ui.explainMode": "simple",
    }
    session = get_spark({"driver.memory": "3g", "driver.extraJavaOptions": options, **small})
    yield session
    session.stop()


@pytest.fixture(autouse=True)
def in_process(request):
    """Run an audit's tasks in this process, unless the test is marked `on_spark` or `system`."""
    is_real = request.node.get_closest_marker("on_spark") or request.node.get_closest_marker("system")
    with nullcontext() if is_real else in_this_process(with_spark="spark" in request.fixturenames):
        yield


@pytest.fixture(params=["float32", "16-bit sums", "32-bit sums"])
def kernel_name(request, monkeypatch):
    """The name of each kind of kernel in turn. In this process the setting `int8` then gives that kind."""
    if request.param == "float32":
        return "float32"
    kernel = int8_kernel(request.param)
    monkeypatch.setattr(choice, "tested_int8", lambda: kernel)
    return kernel.name


@pytest.fixture
def kernel_setting(kernel_name):
    """The value of the setting `kernel` that gives `kernel_name`."""
    return kernel_name.partition(",")[0]
