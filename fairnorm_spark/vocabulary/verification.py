"""The terms of verification, or 1:1, which are also the names that the code uses for every task."""

from dataclasses import replace
from typing import Any

from fairnorm_spark.vocabulary.base import ErrorWords, Vocabulary

VERIFICATION = Vocabulary(
    task="verification",
    errors={
        "fmr": ErrorWords(
            rate="FMR",
            rate_in_full="false match rate",
            errors="false matches",
            meaning="two different people taken for one",
            trials="impostor pairs",
            trials_in_plain="pairs of different people",
        ),
        "fnmr": ErrorWords(
            rate="FNMR",
            rate_in_full="false non-match rate",
            errors="false non-matches",
            meaning="a person not recognized",
            trials="genuine pairs",
            trials_in_plain="same-person pairs",
        ),
    },
    accuracy="TMR",
    accuracy_in_full="true match rate",
    trials="pairs",
)


def like_verification(task: str, **changes: Any) -> Vocabulary:
    """Make the vocabulary of a new task on pairs: verification's, with the fields in `changes` replaced.

    Its tables, and its columns `impostors` and `genuines`, get the prefix `<task>_`.
    """
    # A history holds all tasks' rows in one table, and tells them apart by the columns of their trials.
    renamed = {trials: f"{task}_{trials}" for trials in ("impostors", "genuines")}
    named_apart = replace(VERIFICATION, task=task, table_prefix=f"{task}_", renamed=renamed)
    return replace(named_apart, **changes)
