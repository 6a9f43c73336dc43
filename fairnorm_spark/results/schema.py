"""The tables of an output folder. Rates are fractions, and a figure that is not defined is null."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fairnorm_spark.vocabulary import ATTEMPTS, IDENTIFICATION, VOCABULARIES, Vocabulary

Tables = dict[str, pd.DataFrame]  # by name

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
REPORT = "report.html"
# What `fairnorm report --tables` writes.
EXPORTS = ["tables/table4-*", "tables/summary.*", "tables/groups.*"]
EXPORTS += [f"tables/{task.table_prefix}*" for task in VOCABULARIES.values() if task.table_prefix]

METHOD_KEYS = ["system", "protocol", "method"]
POINT_KEYS = [*METHOD_KEYS, "target_fmr"]
COUNTS = ["impostors", "genuines", "false_matches", "false_non_matches"]
TASK_TABLES = ("summary", "groups", "det", "periods")  # each task stores these under names of its own


class CountColumns(NamedTuple):
    """The names of the two columns that hold an error rate's numerator and denominator."""

    errors: str
    trials: str


COUNTS_OF = {
    "fmr": CountColumns("false_matches", "impostors"),
    "fnmr": CountColumns("false_non_matches", "genuines"),
}


def fnmr_from_tmr(summary: pd.DataFrame | Mapping[str, Any]) -> dict[str, Any]:
    """Return `fnmr`, `fnmr_low` and `fnmr_high`, as 1 less the TMR and its bounds in a summary or row."""
    opposites = {"fnmr": "tmr", "fnmr_low": "tmr_high", "fnmr_high": "tmr_low"}
    return {fnmr: 1 - summary.get(tmr, math.nan) for fnmr, tmr in opposites.items()}


def _typed(kind: pa.DataType, *names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names]


def _intervals(*names: str) -> list[tuple[str, pa.DataType]]:
    """Return the schema fields `<name>_low` and `<name>_high` for each name."""
    return _typed(pa.float64(), *(f"{name}_{end}" for name in names for end in ("low", "high")))


def _estimates(*names: str) -> list[tuple[str, pa.DataType]]:
    """Return the float64 schema fields `<name>`, `<name>_low` and `<name>_high` for each name."""
    return [*_typed(pa.float64(), *names), *_intervals(*names)]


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
            ("fnmr_basis", pa.string()),  # "pairs" or "people"
            *_estimates("fnmr_per_person", "fmr_worst_over_best", "fnmr_worst_over_best"),
            # Only under the basis "people":
            *_estimates("fnmr_per_person_difference", "werm_per_person", "werm_per_person_difference"),
            ("werm_per_person_noise_floor", pa.float64()),
            ("harmful", pa.bool_()),
            ("held_back_by", pa.string()),  # the notice or the recount that keeps the finding from `even`
            ("failures", pa.int64()),
            ("failure_rate", pa.float64()),
        ]
    ),
    "groups": pa.schema(
        [
            *_POINT,
            ("group", pa.string()),
            *_typed(pa.int64(), *COUNTS),
            *_typed(pa.float64(), "fmr", "fnmr"),
            *_typed(pa.float64(), "fmr_relative", "fnmr_relative"),  # over that of all groups' own pairs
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
            # Over the other groups' rate, before and after that adjustment, and whether the second is clear.
            *_typed(pa.float64(), "fmr_measured_versus_rest", "fnmr_measured_versus_rest"),
            *_estimates("fmr_adjusted_versus_rest", "fnmr_adjusted_versus_rest"),
            *_typed(pa.bool_(), "fmr_adjusted_gap", "fnmr_adjusted_gap"),
            *_estimates("fnmr_per_person"),
            *_typed(pa.bool_(), "fmr_rises", "fnmr_rises"),  # above the baseline's, beyond the noise
            ("harmed", pa.bool_()),
            ("failures", pa.int64()),  # to acquire
            *_estimates("failure_rate", "failure_versus_rest"),
            ("failure_gap", pa.bool_()),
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
            *_estimates("fnmr_per_person_difference"),  # only where a few people have most of the pairs
            *_typed(pa.float64(), "reference_fmr", "reference_fnmr", "reference_fnmr_per_person"),
            ("reading", pa.string()),  # "worse", "trade", "better" or "not distinguishable"
        ]
    ),
    # What a `figure` would be with some doubtful pairs counted against it. `group` is null for all pairs.
    "recounts": pa.schema(
        [*_POINT, *_typed(pa.string(), "group", "figure", "reason"), ("value", pa.float64())]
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
            ("people", pa.list_(pa.int64())),  # in that row too
        ]
    ),
    # Under `period_by`. `group` is null for all pairs.
    "periods": pa.schema(
        [
            *_POINT,
            *_typed(pa.string(), "group", "period"),
            *_typed(pa.int64(), *COUNTS, "failures"),
            *_estimates("fmr", "fnmr", "failure_rate"),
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


def _for_task(vocabulary: Vocabulary, name: str, *added: tuple[str, pa.DataType]) -> pa.Schema:
    """Derive the Arrow schema of the result table `name` for a task such as 1:N search, from verification's.

    Columns are renamed to the task's vocabulary, those that it cannot have are dropped, and the `added`
    fields are appended.
    """
    lacking = "adjusted|measured|left_out|raw_threshold|exact"
    if "fmr" not in vocabulary.errors:
        lacking += "|^fmr|impostor|false_matches|werm|delta|fdr|inequity|garbe"
        lacking += "|epsilon|supported|comparisons|harm|rises|difference"
    columns = (TABLES | OPTIONAL_TABLES)[name]
    kept = [column for column in columns if vocabulary.compares_pairs or not re.search(lacking, column.name)]
    return pa.schema([*((vocabulary.column(column.name), column.type) for column in kept), *added])


_SEARCH_GROUP = [*_METHOD, ("target_fpir", pa.float64()), ("group", pa.string())]
# Only an audit with `task: identification` has these. `group` is the probe's, except in `search_gallery`.
SEARCH_TABLES: dict[str, pa.Schema] = {
    "search_summary": _for_task(
        IDENTIFICATION,
        "summary",
        *_typed(pa.int64(), "gallery_subjects", "rank"),
        ("fnir", pa.float64()),
        *_intervals("fnir"),
    ),
    "search_groups": _for_task(IDENTIFICATION, "groups"),
    "search_det": _for_task(IDENTIFICATION, "det"),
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
# Every task has a summary and a table of groups. They follow from verification's, unless they are above.
_MAIN_SCHEMAS = {
    vocabulary.table(name): _for_task(vocabulary, name)
    for vocabulary in VOCABULARIES.values()
    for name in ("summary", "groups")
}
# Only an audit with `task: attempts` has these, and `attempt_groups`.
ATTEMPT_TABLES: dict[str, pa.Schema] = {
    "attempt_summary": _for_task(ATTEMPTS, "summary", *_estimates("rejection_rate")),
    "attempt_periods": _for_task(ATTEMPTS, "periods"),
}
# A task on pairs has every table that verification has.
_PAIR_SCHEMAS = {
    vocabulary.table(name): _for_task(vocabulary, name)
    for vocabulary in VOCABULARIES.values()
    if vocabulary.compares_pairs
    for name in TASK_TABLES
}
SCHEMAS = _MAIN_SCHEMAS | TABLES | OPTIONAL_TABLES | SEARCH_TABLES | ATTEMPT_TABLES | _PAIR_SCHEMAS
MAIN_TABLES = tuple(_MAIN_SCHEMAS)
