import gc
import os
from contextlib import nullcontext

import numpy as np
import pytest

from fairnorm_spark.pairs.kernels import choice
from fairnorm_spark.pairs.kernels.int8 import Int8Kernel
from fairnorm_spark.spark.session import get_spark
from tests.in_process import in_this_process

# Set before any test imports these libraries. Spark's workers and other child processes inherit them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

INT8_LEVELS = {"int8": 127, "int8, 7-bit columns": 63}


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


@pytest.fixture(params=["float32", *INT8_LEVELS])
def kernel_name(request, monkeypatch):
    """Each kernel's name in turn. In this process the setting `int8` then gives the named form."""
    if request.param in INT8_LEVELS:
        kernel = int8_form(INT8_LEVELS[request.param])
        monkeypatch.setattr(choice, "tested_int8", lambda: kernel)
    return request.param


@pytest.fixture
def kernel_setting(kernel_name):
    """The value of the setting `kernel` that gives `kernel_name`."""
    return "int8" if kernel_name in INT8_LEVELS else "float32"


def int8_form(levels):
    """Return an int8 kernel. Without VNNI the 8-bit product saturates, so NumPy stands in for that step."""
    kernel = Int8Kernel(levels)
    rows, columns = np.full((16, 64), 255, np.uint8), np.full((64, 16), levels, np.int8)
    scales = np.ones(16, np.float32)
    if levels == 127 and (kernel.multiply(rows, columns, scales) != 64 * 127 * 127).any():
        kernel.multiply = multiply_exactly
    return kernel


def multiply_exactly(rows, columns, scales):
    return ((rows - 128.0) @ columns.astype(float)).astype(np.float32) * scales
