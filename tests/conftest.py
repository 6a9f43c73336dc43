import pytest

from fairnorm_spark.spark.session import get_spark


@pytest.fixture(scope="session")
def spark():
    """One session for all tests. Their work is tiny, so the JVM's quick compiler alone is fastest."""
    options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
    session = get_spark(
        {"driver.memory": "3g", "driver.extraJavaOptions": options, "sql.shuffle.partitions": 2}
    )
    yield session
    session.stop()
