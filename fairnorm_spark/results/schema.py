"""The tables of an output folder. Rates are fractions, and a figure that is not defined is null."""

import re

import pyarrow as pa

from fairnorm_spark.tasks import IDENTIFICATION

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
REPORT = "report.html"
EXPORTS = [
    "tables/summary.*",
    "tables/groups.*",
    "tables/table4-*",
    "tables/search_*",
]  # from `fairnorm report --tables`

METHOD_KEYS = ["system", "protocol", "method"]
POINT_KEYS = [*METHOD_KEYS, "target_fmr"]
COUNTS = ["impostors", "genuines", "false_matches", "false_non_matches"]


def _typed(kind: pa.DataType, *names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names]


def _intervals(*names: str) -> list[tuple[str, pa.DataType]]:
    return _typed(pa.float64(), *(f"{name}_{end}" for name in names for end in ("low", "high")))


_METHOD = _typed(pa.string(), *METHOD_KEYS)
_POINT = [*_METHOD, ("target_fmr", pa.float64())]
_GROUP = [*_METHOD, ("group", pa.string())]
# Under `adjust_for`, the share of the pairs that lie in strata that count: of both classes, and of each.
_ADJUSTED_SHARES = _typed(pa.float64(), "adjusted_share", "adjusted_impostor_share", "adjusted_genuine_share")

TABLES: dict[str, pa.Schema] = {
    "summary": pa.schema(
        [
            *_POINT,
            ("threshold", pa.float64()),
            ("accept", pa.string()),  # ">=", or "<=" for the baseline of a distance
            *_typed(pa.int64(), *COUNTS),
            *_typed(pa.float64(), "fmr", "tmr", "werm", "fmr_ratio", "fnmr_ratio", "delta", "fdr"),
            *_typed(pa.float64(), "inequity_rate", "garbe", "epsilon", "werm_noise_floor"),
            *_typed(pa.float64(), "werm_difference", "tmr_difference"),  # this method minus the baseline
            *_intervals("fmr", "tmr", "werm", "fmr_ratio", "fnmr_ratio", "werm_difference", "tmr_difference"),
            ("finding", pa.string()),  # "gap", "even" or "cannot tell"
            ("possible_gap", pa.float64()),  # the highest rate over the overall one that the intervals allow
            ("threshold_given", pa.bool_()),  # whether the threshold came from outside these pairs
            ("genuines_left_out", pa.int64()),  # never compared, since their samples are in different groups
            *_ADJUSTED_SHARES,
            ("adjusted_supported", pa.bool_()),  # whether the strata overlap enough to tell
            ("werm_adjusted", pa.float64()),
            *_intervals("werm_adjusted"),
        ]
    ),
    "groups": pa.schema(
        [
            *_POINT,
            ("group", pa.string()),
            *_typed(pa.int64(), *COUNTS),
            *_typed(pa.float64(), "fmr", "fnmr"),
            *_typed(pa.float64(), "fmr_relative", "fnmr_relative"),  # over the rate of all pairs
            ("raw_threshold", pa.float64()),  # in the system's own units; null for per-sample methods
            ("subjects", pa.int64()),
            ("supported", pa.bool_()),  # whether the group has the comparisons to measure this FMR
            ("comparisons_needed", pa.int64()),  # about how many more impostor pairs it would take
            *_intervals("fmr", "fnmr", "fmr_relative", "fnmr_relative"),
            ("too_small", pa.bool_()),  # under `min_subjects`, and so in no fairness figure
            *_typed(pa.float64(), "fmr_versus_rest", "fnmr_versus_rest"),  # over the other groups' rate
            *_intervals("fmr_versus_rest", "fnmr_versus_rest"),
            *_typed(pa.bool_(), "fmr_gap", "fnmr_gap"),  # above the other groups, beyond the noise
            ("subjects_needed", pa.int64()),  # about how many more people would settle a `cannot tell`
            ("genuines_left_out", pa.int64()),  # those of the summary that have a sample in this group
            *_ADJUSTED_SHARES,
            *_typed(pa.float64(), "fmr_adjusted", "fnmr_adjusted"),
            *_intervals("fmr_adjusted", "fnmr_adjusted"),
        ]
    ),
    # Only for protocols with pairs across groups.
    "cross_group": pa.schema(
        [
            *_POINT,
            *_typed(pa.string(), "gallery_group", "probe_group"),
            *_typed(pa.int64(), "impostors", "false_matches"),
            ("fmr", pa.float64()),
        ]
    ),
    # This table and the next three rest on `impostor_sample` and `genuine_sample` of a group's pairs.
    "separation": pa.schema(
        [
            *_GROUP,
            *_typed(pa.float64(), "eer", "d_prime", "cllr", "min_cllr"),
            *_typed(pa.int64(), "impostor_sample", "genuine_sample"),
            ("sampled", pa.bool_()),  # false if those are all of its pairs
        ]
    ),
    "det": pa.schema([*_GROUP, *_typed(pa.float64(), "threshold", "fmr", "fnmr"), ("exact", pa.bool_())]),
    # `pairs` is "impostor" or "genuine".
    "quantiles": pa.schema([*_GROUP, ("pairs", pa.string()), *_typed(pa.float64(), "quantile", "score")]),
    "histograms": pa.schema([*_GROUP, ("pairs", pa.string()), *_typed(pa.float64(), "low", "high", "share")]),
    # Only for protocols that are drawn several times; the other tables hold the first draw.
    "repeats": pa.schema(
        [
            *_POINT,
            ("splits", pa.int64()),
            *_typed(pa.float64(), "tmr_mean", "tmr_std", "werm_mean", "werm_std"),
        ]
    ),
}

# These are written only by an audit that has them.
OPTIONAL_TABLES: dict[str, pa.Schema] = {
    # A system less the `reference_system`, on the pairs that both scored. `group` is null for all pairs.
    "system_differences": pa.schema(
        [
            *_POINT,
            *_typed(pa.string(), "group", "reference_system"),
            *_typed(pa.int64(), "impostors", "genuines", "gained", "lost"),
            *_typed(pa.float64(), "fmr_difference", "fnmr_difference", "werm_difference"),
            *_intervals("fmr_difference", "fnmr_difference", "werm_difference"),
        ]
    ),
    # The four counts for each bucket of subjects, from which `compare` pairs two audits of the same people.
    "buckets": pa.schema(
        [
            *_POINT,
            ("group", pa.string()),
            *_typed(pa.list_(pa.int64()), *COUNTS),
            ("fnmr_slope", pa.float64()),  # against the log of the overall FMR; null at a fixed threshold
            # In the row for all pairs: the impostor pairs on which the threshold was found.
            *_typed(pa.list_(pa.int64()), "threshold_impostors", "threshold_false_matches"),
        ]
    ),
    # `stratum` is null for the pairs in which a sample has no value.
    "strata": pa.schema(
        [
            *_POINT,
            *_typed(pa.string(), "group", "stratum"),
            *_typed(pa.int64(), *COUNTS),
            *_typed(pa.float64(), "fmr", "fnmr"),
        ]
    ),
    # The last four come with `explain`. `kind` is "false match" or "false non-match", except for a suspect.
    "concentration": pa.schema(
        [
            *_POINT,
            *_typed(pa.string(), "group", "kind"),
            *_typed(pa.int64(), "subjects", "top_subjects"),
            *_typed(pa.float64(), "top_share", "chance_share"),
        ]
    ),
    "worst_pairs": pa.schema(
        [
            *_POINT,
            *_typed(
                pa.string(),
                "group",
                "kind",
                "gallery_id",
                "probe_id",
                "gallery_subject_id",
                "probe_subject_id",
            ),
            *_typed(pa.float64(), "score", "normalized_score"),
        ]
    ),
    "subject_errors": pa.schema(
        [
            *_POINT,
            *_typed(pa.string(), "group", "subject_id"),
            *_typed(pa.int64(), *COUNTS),
            *_typed(pa.float64(), "false_match_share", "false_non_match_share"),
        ]
    ),
    "suspects": pa.schema(
        [
            *_POINT,
            *_typed(
                pa.string(),
                "kind",
                "subject_id",
                "other_subject_id",
                "sample_id",
                "other_sample_id",
                "evidence",
            ),
            ("strength", pa.float64()),
        ]
    ),
}
EXPLANATIONS = ("concentration", "worst_pairs", "subject_errors", "suspects")


def _for_searches(name: str, *added: tuple[str, pa.DataType]) -> pa.Schema:
    """Give a table of verification the names of identification, without the columns that only pairs have."""
    kept = (own for own in TABLES[name] if not re.search("adjusted|left_out|raw_threshold|exact", own.name))
    return pa.schema([*((IDENTIFICATION.term(own.name), own.type) for own in kept), *added])


_SEARCH_GROUP = [*_METHOD, ("target_fpir", pa.float64()), ("group", pa.string())]
# Only an audit with `task: identification` has these. `group` is the probe's, except in `search_gallery`.
SEARCH_TABLES: dict[str, pa.Schema] = {
    "search_summary": _for_searches(
        "summary",
        *_typed(pa.int64(), "gallery_subjects", "rank"),
        ("fnir", pa.float64()),
        *_intervals("fnir"),
    ),
    "search_groups": _for_searches("groups"),
    "search_det": _for_searches("det"),
    # `beyond_rank` counts the mates that rank worse than `rank`, whatever the threshold.
    "search_ranks": pa.schema(
        [
            *_SEARCH_GROUP,
            *_typed(pa.int64(), "rank", "mated", "false_negatives", "beyond_rank"),
            *_typed(pa.float64(), "fnir", "beyond_rank_rate"),
        ]
    ),
    # A group's false positives, by the group of the best candidate.
    "search_candidates": pa.schema(
        [
            *_SEARCH_GROUP,
            ("candidate_group", pa.string()),
            ("false_positives", pa.int64()),
            ("share", pa.float64()),
        ]
    ),
    "search_gallery": pa.schema(
        [
            *_typed(pa.string(), "system", "protocol", "group"),
            *_typed(pa.int64(), "subjects", "samples"),
            ("share", pa.float64()),
        ]
    ),
}
SCHEMAS = TABLES | OPTIONAL_TABLES | SEARCH_TABLES
MAIN_TABLES = ("summary", "groups", "search_summary", "search_groups")

# The report looks for these words in a stored manifest's warnings, so they are part of the format.
NO_SUSPECTS = "it can name no suspects"
MORE_SUSPECTS = "strongest suspects are listed"
NO_SAMPLE_SUSPECTS = "cannot look for duplicate or misfiled samples"
POOR_OVERLAP = "overlap too little to tell what gap in {rate} remains"
