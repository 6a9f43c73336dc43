"""The three outcomes of a verdict or a comparison, and the exit status of each."""

from collections.abc import Iterable

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
EXIT_STATUS = {PASS: 0, FAIL: 3, INCONCLUSIVE: 4}


def gravest(outcomes: Iterable[str]) -> str:
    """Return fail if any outcome fails, pass if there are some and all pass, and else inconclusive."""
    seen = set(outcomes)
    if FAIL in seen:
        return FAIL
    return PASS if seen == {PASS} else INCONCLUSIVE
