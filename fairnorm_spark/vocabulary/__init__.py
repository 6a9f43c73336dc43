"""The words and the column names that each task has for the same statistics.

Every task counts false accepts and false rejects among trials of two classes. The code is written once, in
verification's names: `fmr`, `impostors` and so on. A `Vocabulary` gives a task's own names for storing its
tables, and its own words for a reader. What a task *does* is in `pipeline/tasks/`.
"""

from fairnorm_spark.vocabulary.attempts import ATTEMPTS
from fairnorm_spark.vocabulary.base import ErrorWords, Vocabulary
from fairnorm_spark.vocabulary.identification import IDENTIFICATION
from fairnorm_spark.vocabulary.verification import VERIFICATION

__all__ = ["ATTEMPTS", "IDENTIFICATION", "VERIFICATION", "VOCABULARIES", "ErrorWords", "Vocabulary"]

# Every task. Reports and histories list them in this order.
VOCABULARIES = {
    vocabulary.task: vocabulary
    for vocabulary in (
        VERIFICATION,
        IDENTIFICATION,
        ATTEMPTS,
    )
}
