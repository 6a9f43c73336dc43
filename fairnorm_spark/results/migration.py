"""Give an audit of an older format the columns and keys of today's, as far as what was stored allows.

Stored columns and keys keep their values. This is the only place that reads the wording of a warning.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.schema import GAP_TOLERANCE, RECOMMEND_TMR_LOSS
from fairnorm_spark.errors import examples
from fairnorm_spark.notices import NoticeRecord
from fairnorm_spark.omissions import REASONS
from fairnorm_spark.results.basis import PAIRS
from fairnorm_spark.results.schema import POINT_KEYS, Tables
from fairnorm_spark.results.storing import as_arrow, of_task
from fairnorm_spark.results.tables.differences import reading
from fairnorm_spark.results.tables.harm import with_harm
from fairnorm_spark.results.tables.strata import with_adjusted_ratios
from fairnorm_spark.vocabulary import VOCABULARIES

Manifest = dict[str, Any]

# Words of the warnings of formats 1 and 2, with the code and the details of the notice that each now is.
_WARNINGS: dict[str, tuple[str, dict[str, str]]] = {
    " left out: ": ("left_out", {}),
    "which are biometric data": ("model_holds_embeddings", {}),
    "it can name no suspects": ("no_suspects", {}),
    "strongest suspects are listed": ("more_suspects", {}),
    "cannot look for duplicate or misfiled samples": ("no_sample_suspects", {}),
    "overlap too little to tell what gap in FMR remains": ("poor_overlap", {"rate": "fmr"}),
    "overlap too little to tell what gap in FNMR remains": ("poor_overlap", {"rate": "fnmr"}),
}
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_EXAMPLES = re.compile(rf"(?P<lead>, such as )?(?<!\w)(?P<values>{_QUOTED}(?:, {_QUOTED})*(?:, \.\.\.)?)")


def migrated(tables: Tables, manifest: Manifest) -> tuple[Tables, Manifest]:
    """Upgrade a stored audit's tables and manifest from an older output format to the current one.

    Missing columns and keys are derived from what was stored. A current audit comes back unchanged.
    """
    if manifest["format_version"] < 2:
        tables = tables | _from_format_1(tables)
    if manifest["format_version"] < 3:
        tables = _from_format_2(tables, manifest.get("config", {}))
        manifest = _manifest_from_format_2(manifest, tables)
    return tables, manifest


def _from_format_1(tables: Tables) -> Tables:
    """Upgrade `summary` and `groups` from output format 1 to 2, by adding columns such as the finding.

    The finding is read from the stored intervals. Format 1 did not test each group, so no group is marked as
    having a gap.
    """
    summary, groups = tables["summary"], tables["groups"]
    highest = groups[["fmr_relative_high", "fnmr_relative_high"]].astype(float).fillna(np.inf).max(axis=1)
    bounds = groups.assign(bound=highest).groupby(POINT_KEYS, dropna=False)["bound"].agg(["max", "size"])
    bounds = summary[POINT_KEYS].merge(bounds.reset_index(), "left", POINT_KEYS)
    bound = bounds["max"].where((bounds["size"] > 1) & (bounds["max"] < np.inf))
    gap = (summary["fmr_ratio_low"] > 1) | (summary["fnmr_ratio_low"] > 1)
    summary = summary.assign(
        finding=np.select([gap, bound <= GAP_TOLERANCE], ["gap", "even"], "cannot tell"),
        possible_gap=bound,
        threshold_given=summary["target_fmr"].isna() & (summary["method"] == "baseline"),
    )
    return {"summary": summary, "groups": groups.assign(too_small=False)}


def _from_format_2(tables: Tables, config: Manifest) -> Tables:
    """Upgrade an audit's tables from output format 2 to 3, by deriving the columns that were not stored.

    These say which methods do harm, give each group's adjusted rates over the other groups', and classify
    each difference between systems in `reading`.
    """
    tables = {name: as_arrow(name, rows).to_pandas() for name, rows in tables.items()}
    for vocabulary in VOCABULARIES.values():
        stored = {name: vocabulary.table(name) for name in ("summary", "groups")}
        if not len(tables.get(stored["summary"], ())):
            continue
        rows = {name: of_task(tables, name, vocabulary) for name in stored}
        added = list(_derived_by_case(rows, config))
        for name, stored_name in stored.items():
            derived = pd.concat([case[name] for case in added]).rename(columns=vocabulary.column)
            derived = derived.filter(regex="^(harm|.*_rises$|.*_basis$|.*_(measured|adjusted)_(versus|gap))")
            derived = derived[derived.columns.intersection(tables[stored_name].columns)]
            updated = tables[stored_name].reset_index(drop=True).assign(**derived)
            tables[stored_name] = as_arrow(stored_name, updated).to_pandas()
    if len(tables.get("system_differences", ())):
        tables["system_differences"] = _with_readings(tables["system_differences"], tables)
    return tables


def _derived_by_case(rows: Tables, config: Manifest) -> Iterator[Tables]:
    """Split an old audit's `summary` and `groups` by case, and yield a dict of the two with derived columns.

    The new columns say which methods harm which groups, and give each group's rates over the other groups',
    before and after `adjust_for`.
    """
    groups = dict(
        list(rows["groups"].drop(columns=["fmr_rises", "fnmr_rises"]).groupby(["system", "protocol"]))
    )
    for key, summary in rows["summary"].groupby(["system", "protocol"]):
        case = {"summary": summary.assign(fnmr_basis=PAIRS), "groups": groups.get(key, rows["groups"][:0])}
        case["groups"] = with_adjusted_ratios(case["groups"])
        yield with_harm(
            case,
            allowed_loss=config.get("recommend_tmr_loss", RECOMMEND_TMR_LOSS),
            tolerance=config.get("gap_tolerance", GAP_TOLERANCE),
        )


def _with_readings(differences: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    """Add to `system_differences` the column `reading`: worse, better, a trade, or not distinguishable."""
    given = differences[POINT_KEYS].merge(tables["summary"], "left", POINT_KEYS)["threshold_given"]
    groups = differences.groupby(["system", "protocol"])["group"].transform("nunique")
    readings = [
        reading(row, count, same_fmr=pd.isna(row["group"]) and row["target_fmr"] > 0 and is_given is not True)
        for row, count, is_given in zip(differences.to_dict("records"), groups, given.tolist(), strict=True)
    ]
    return differences.assign(reading=readings)


def _manifest_from_format_2(manifest: Manifest, tables: Tables) -> Manifest:
    """Upgrade a manifest from output format 2 to 3, turning its text warnings into notice records.

    Each case also gets `methods_with_models` and a code for each reason in `left_out`, and each
    recommendation a copy of its text without ids.
    """
    codes = {reason.words: reason.code for reason in REASONS.values()}
    cases, names = [], set[str]()
    for case in manifest.get("cases", []):
        left_out = [entry | {"code": codes.get(entry["reason"], "")} for entry in case.get("left_out", [])]
        cases.append({"methods_with_models": list(case.get("models") or ())} | case | {"left_out": left_out})
        names.update(
            [case["system"], case["protocol"]], case.get("group_by", ()), case.get("small_cohorts", ())
        )
    for vocabulary in VOCABULARIES.values():
        rows = tables.get(vocabulary.table("groups"), {"group": (), "method": ()})
        names.update(rows["group"], rows["method"])
    notices = [
        asdict(notice) for text in manifest.get("warnings", []) for notice in _notices(text, manifest, names)
    ]
    advice = [
        entry | {"text_without_ids": _without_ids(entry["text"], names)}
        for entry in manifest.get("recommendations") or []
    ]
    return manifest | {"cases": cases, "notices": notices, "recommendations": advice}


def _notices(warning: str, manifest: Manifest, names: Collection[str]) -> Iterator[NoticeRecord]:
    """Turn an old warning into a notice for each case that it names, or into one for no case if none fits.

    A warning need not name the system, or the protocol, if the audit has only one.
    """
    code, details = next((known for words, known in _WARNINGS.items() if words in warning), ("warning", {}))
    config, text = manifest.get("config", {}), _without_ids(warning, names)
    named = [
        case
        for case in manifest.get("cases", [])
        if all(
            f"{key} {case[key]!r}" in warning
            for key in ("system", "protocol")
            if len(config.get(f"{key}s", ())) > 1
        )
    ]
    for case in named or [{"system": None, "protocol": None}]:
        yield NoticeRecord(
            code=code, text=text, system=case["system"], protocol=case["protocol"], details=details
        )


def _without_ids(warning: str, names: Collection[str]) -> str:
    """Strip from a warning's text the quoted values that may be sample or subject ids.

    A ", such as ..." list is deleted. Other quoted values become "(see manifest.json)", unless they are all
    among the safe `names`, such as those of groups and methods.
    """
    allowed = {examples([name]) for name in names}

    def kept(found: re.Match[str]) -> str:
        if found["lead"]:
            return ""
        return found[0] if allowed.issuperset(re.findall(_QUOTED, found["values"])) else "(see manifest.json)"

    return _EXAMPLES.sub(kept, warning)
