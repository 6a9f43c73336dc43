"""The terms and column names of identification, or 1:N, in which a probe searches a gallery."""

from fairnorm_spark.vocabulary.base import ErrorWords, Vocabulary

IDENTIFICATION = Vocabulary(
    task="identification",
    errors={
        "fmr": ErrorWords(
            rate="FPIR",
            rate_in_full="false positive rate",
            errors="false positives",
            meaning="a person who is not enrolled taken for someone who is",
            trials="non-mated searches",
            trials_in_plain="searches for people who are not enrolled",
        ),
        "fnmr": ErrorWords(
            rate="FNIR",
            rate_in_full="false negative rate",
            errors="false negatives",
            meaning="an enrolled person not found",
            trials="mated searches",
            trials_in_plain="searches for enrolled people",
        ),
    },
    accuracy="TPIR",
    accuracy_in_full="true positive rate",
    trials="searches",
    table_prefix="search_",
    renamed={
        "fmr": "fpir",
        "fnmr": "fnir",
        "tmr": "tpir",
        "impostors": "non_mated",
        "genuines": "mated",
        "false_matches": "false_positives",
        "false_non_matches": "false_negatives",
    },
    people_per_impostor=1,
    has_gallery=True,
    default_target=1e-2,
    targets_key="fpir",
    own_settings=("fpir", "rank", "non_mated"),
    ignored_settings=("explain", "recommend", "reference_system", "write_scores"),
    refused_settings={
        "pairs": "pairs cannot be used in a search, where each probe meets the whole gallery.",
        "group_side": "group_side cannot be used in a search, which has its probe's group.",
        "adjust_for": "adjust_for cannot be used in a search.",
        "fuse": "a fused system cannot be searched. Write its scores, and audit those.",
        "repeats": "repeats cannot be used in a search.",
        "period_by": "period_by cannot be used in a search. Audit each period apart, with its `period`.",
    },
)
