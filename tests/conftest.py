import pytest

from fairnorm_spark.spark.session import get_spark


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
    }
    session = get_spark({"driver.memory": "3g", "driver.extraJavaOptions": options, **small})
    yield session
    session.stop()
