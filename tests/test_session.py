import os
import subprocess
import sys


def test_a_missing_java_gets_one_line(tmp_path):
    command = [sys.executable, "-m", "fairnorm_spark", "demo", "--out", str(tmp_path / "out")]
    ended = subprocess.run(
        command, env=os.environ | {"JAVA_HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert ended.returncode == 2
    assert (
        ended.stderr.splitlines()[-1].startswith("error: Spark needs Java")
        and "Install Java 17" in ended.stderr
    )
