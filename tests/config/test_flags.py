"""Flags reach the settings as they were typed."""

import pytest

from fairnorm_spark.cli import main
from fairnorm_spark.config import commands, loading

COMMANDS = {
    "audit": "audit --scores s.csv --group-by race --out out",
    "fit": "fit --method M3 --cohort-scores s.csv --group-by race --out out",
    "protocol": "protocol --embeddings e.csv --group-by race --out out",
}


class Resolved(BaseException):
    """Ends a command as soon as it has its settings."""


@pytest.fixture(autouse=True)
def stop_before_spark(monkeypatch):
    resolve = loading.resolve

    def stop(*arguments, **options):
        raise Resolved(resolve(*arguments, **options))

    for module in (loading, commands):
        monkeypatch.setattr(module, "resolve", stop)


def settings(command, flags):
    with pytest.raises(Resolved) as stopped:
        main(f"{COMMANDS[command]} {flags}".split())
    return stopped.value.args[0]


@pytest.mark.parametrize("count", ["enrolment", "max-samples", "random", "balanced", "hardest"])
def test_a_count_of_zero_is_refused(count, capsys):
    with pytest.raises(SystemExit, match="2"):
        settings("protocol", f"--{count} 0")
    assert f"{count.replace('-', '_')}: should be greater than or equal to 1" in capsys.readouterr().err


@pytest.mark.parametrize("rate", ["1e-3", "0.1%", "1/1000", "1:1000"])
def test_a_rate_has_several_spellings(rate):
    for command in ("audit", "fit"):
        assert settings(command, f"--fmr {rate},1%").fmr == [1e-3, 1e-2]
    for command in ("audit", "protocol"):
        assert settings(command, f"--split {rate}").protocols.popitem()[1].split == 1e-3


@pytest.mark.parametrize("command", COMMANDS)
def test_invalid_scores_and_the_kernel_have_flags(command):
    config = settings(command, "--invalid-scores -1,0 --invalid-scores 9 --kernel float32")
    assert (config.systems["system"].invalid_scores, config.kernel) == ([-1, 0, 9], "float32")
