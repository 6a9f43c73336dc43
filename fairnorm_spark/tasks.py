"""The two tasks that can be audited, and the names that each gives to the same figures.

Identification has verification's statistics, with a non-mated search for an impostor pair and a mated search
for a genuine pair. So the code is written once, in verification's names, and `Task.term` gives the other's.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    terms: Mapping[str, str]  # by verification's term; of two that start alike, the longer comes first

    def term(self, text: str) -> str:
        """Put a column's name or a phrase into this task's terms. Never pass it a user's text."""
        known = "|".join(map(re.escape, self.terms))
        return re.sub(known, lambda found: self.terms[found[0]], text) if known else text


_PHRASES = {
    "false matches": "false positives",
    "false non-matches": "false negatives",
    "false match rate": "false positive rate",
    "false non-match rate": "false negative rate",
    "genuine or impostor pairs": "mated or non-mated searches",
    "impostor pairs": "non-mated searches",
    "genuine pairs": "mated searches",
    "same-person pairs": "searches for enrolled people",
    "pairs of different people": "searches for people who are not enrolled",
    "two different people taken for one": "a person who is not enrolled taken for someone who is",
    "a person not recognized": "an enrolled person not found",
    "impostor score": "non-mated search's best score",
    "pairs": "searches",
    "comparisons": "searches",
}
_RATES = {"fmr": "fpir", "fnmr": "fnir", "tmr": "tpir"}
_COUNTS = {
    "impostors": "non_mated",
    "genuines": "mated",
    "false_matches": "false_positives",
    "false_non_matches": "false_negatives",
}

VERIFICATION = Task("verification", {})
IDENTIFICATION = Task(
    "identification",
    _PHRASES
    | {theirs.capitalize(): ours.capitalize() for theirs, ours in _PHRASES.items()}
    | _RATES
    | {theirs.upper(): ours.upper() for theirs, ours in _RATES.items()}
    | _COUNTS,
)
TASKS = {task.name: task for task in (VERIFICATION, IDENTIFICATION)}
