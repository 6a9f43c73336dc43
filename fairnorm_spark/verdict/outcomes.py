"""The three outcomes of a verdict or a comparison, and the exit status of each."""

from collections.abc import Iterable

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
EXIT_STATUS = {PASS: 0, FAIL: 3, INCONCLUSIVE: 4}


def gravest(outcomes: Iterable[str]) -> str:
    """Combine outcomes: `fail` if any fails, `pass` if there are some and all pass, else `inconclusive`."""
    seen = set(outcomes)
    if FAIL in seen:
        return FAIL
    return PASS if seen == {PASS} else INCONCLUSIVE
