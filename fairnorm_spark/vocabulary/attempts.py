"""The terms and column names of the task `attempts`, which has no ground truth and so one kind of error."""

from fairnorm_spark.vocabulary.base import ErrorWords, Vocabulary

ATTEMPTS = Vocabulary(
    task="attempts",
    errors={
        "fnmr": ErrorWords(
            rate="rejection rate",
            rate_in_full="rejection rate",
            errors="rejections",
            meaning="a claim that was not accepted, rightly or not",
            trials="attempts",
            trials_in_plain="attempts",
        ),
    },
    accuracy="acceptance rate",
    accuracy_in_full="acceptance rate",
    trials="attempts",
    table_prefix="attempt_",
    renamed={
        "max_group_fnmr_ratio": "max_group_rejection_ratio",
        "fnmr_gap": "rejection_gap",
        "fnmr": "rejection_rate",
        "tmr": "acceptance_rate",
        "genuines": "attempts",
        "false_non_matches": "rejected",
    },
    one_person_per_row=True,
    default_target=None,
    ignored_settings=("explain", "recommend", "reference_system", "write_scores"),
    refused_settings={
        "embeddings": "attempts are a table of scores. Give `scores`, and not embeddings.",
        "pairs": "pairs cannot be used with attempts, each of which is one row.",
        "group_side": "group_side cannot be used with attempts, each of which has one person.",
        "adjust_for": "adjust_for cannot be used with attempts.",
        "fuse": "attempts cannot be fused.",
        "split": "split cannot be used with attempts, on which no method can be fitted.",
        "no_threshold": "attempts have no ground truth to find a threshold by. Give `threshold` or `model`.",
    },
)
