"""Which method to use, if any. Folds of the cohort rank the methods, and the test set can only veto one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

import pandas as pd

from fairnorm_spark.config.schema import RECOMMEND_TMR_LOSS
from fairnorm_spark.errors import counted
from fairnorm_spark.stats.inference.estimates import Estimate, Row, bonferroni_factor, for_json, number

_RATES = ("fmr", "fnmr")
_NAMED_GROUPS = 5


@dataclass(frozen=True)
class _Candidate:
    """A method's WERM and its changes in WERM and TMR from the baseline, averaged over the cohort's folds.

    `eligible` says whether it may be recommended, and `reason` says why or why not.
    """

    method: str
    werm: float = math.nan
    werm_difference: float = math.nan
    werm_difference_high: float = math.nan  # allowing for the number of methods tried
    tmr_difference: float = math.nan
    eligible: bool = False
    reason: str = ""

    @property
    def measured(self) -> bool:
        return not math.isnan(self.werm_difference_high + self.tmr_difference)


def recommend(
    folds: Sequence[pd.DataFrame],
    groups: pd.DataFrame,
    *,
    max_tmr_loss: float = RECOMMEND_TMR_LOSS,
    without_model: Collection[str] = (),
    harmful: Collection[str] = (),
) -> dict[str, Any]:
    """Recommend the method that lowers WERM most in cross-validation, or none, as an entry for the manifest.

    A method must lower WERM beyond the noise, and lose at most `max_tmr_loss` of TMR. It is passed over if it
    is `without_model` to deploy, or is `harmful` on the test set. The entry has the `method`, the advice as
    `text`, all `candidates` and the `worse_groups`.

    `folds` are summaries of one system and protocol at one operating point, each from its own subjects of the
    cohort. `groups`, the test set's table at that point, names who is made worse.
    """
    rows = [row for fold in folds for row in fold.to_dict("records")]
    case = (rows or groups.to_dict("records"))[0]
    tried = list(dict.fromkeys(row["method"] for row in rows if row["method"] != "baseline"))
    methods = [name for name in dict.fromkeys([*tried, *groups["method"]]) if name != "baseline"]
    candidates = [
        _candidate(name, [row for row in rows if row["method"] == name], len(folds), len(tried), max_tmr_loss)
        for name in methods
    ]
    vetoes = dict.fromkeys(harmful, "it does harm on the test set")
    vetoes |= dict.fromkeys(without_model, "it has no model to ship")
    candidates = [
        replace(candidate, eligible=False, reason=vetoes[candidate.method])
        if candidate.eligible and candidate.method in vetoes
        else candidate
        for candidate in candidates
    ]
    why = "no method's effect on WERM could be measured in every fold of the cohort"
    entry = no_recommendation(case["system"], case["protocol"], number(case, "target_fmr"), why, groups)
    if not any(candidate.measured for candidate in candidates):
        return entry

    entry["candidates"] = [for_json(asdict(candidate)) for candidate in candidates]
    eligible = [candidate for candidate in candidates if candidate.eligible]
    if not eligible:
        return entry | {"text": _against(candidates, max_tmr_loss)}
    best = min(eligible, key=lambda candidate: (candidate.werm_difference, -candidate.tmr_difference))
    harms = _harms(entry["worse_groups"].get(best.method))
    return entry | {"method": best.method, "text": f"{_in_favour(best, len(tried), max_tmr_loss)} {harms}"}


def no_recommendation(
    system: str, protocol: str, target_fmr: float | None, reason: str, groups: pd.DataFrame
) -> dict[str, Any]:
    """Return the manifest's entry which says that no method could be recommended or ruled out, and why.

    Its `method` is None. Unlike the advice "do not normalize", it has no candidates. It still lists the rates
    in `groups` that each method makes worse.
    """
    text = f"No recommendation is possible: {reason.rstrip('.')}. Normalizing may or may not help."
    keys = for_json({"system": system, "protocol": protocol, "target_fmr": target_fmr})
    return keys | {"method": None, "text": text, "candidates": [], "worse_groups": worse_groups(groups)}


def worse_groups(groups: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Map each method to a list of the groups' FMRs and FNMRs that it raises above the baseline's.

    An item has the `group`, the `rate`'s name, its value `before` and `after`, and `beyond_noise`, which is
    None without intervals. Significant rises come first.
    """
    rows = groups.to_dict("records")
    baseline = {row["group"]: row for row in rows if row["method"] == "baseline"}
    widen = bonferroni_factor(len(_RATES) * len(baseline))
    worse: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row["method"] == "baseline":
            continue
        harms = worse.setdefault(row["method"], [])
        for rate in _RATES:
            before, after = Estimate.of(baseline[row["group"]], rate), Estimate.of(row, rate)
            if after.value > before.value:
                clear = None
                if after.has_interval and before.has_interval:
                    clear = row.get(f"{rate}_rises") is True or after.exceeds(before, widen)
                rise = {"before": before.value, "after": after.value, "beyond_noise": clear}
                harms.append({"group": row["group"], "rate": rate, **rise})
    return {name: sorted(harms, key=lambda harm: not harm["beyond_noise"]) for name, harms in worse.items()}


def _candidate(method: str, rows: list[Row], folds: int, tried: int, max_tmr_loss: float) -> _Candidate:
    """Average a method's figures over the folds, and decide whether it may be recommended, and why.

    It must lower WERM beyond the noise, lose at most `max_tmr_loss` of TMR, and do no harm in any fold.
    """
    if len(rows) < folds:
        return _Candidate(method, reason=f"it ran in {len(rows)} of {counted(folds, 'fold')}")
    werm, difference, tmr_difference = (
        fmean(number(row, column) for row in rows) for column in ("werm", "werm_difference", "tmr_difference")
    )
    # The folds share no subject, so their margins add as independent errors.
    margins = [number(row, "werm_difference_high") - number(row, "werm_difference") for row in rows]
    high = difference + bonferroni_factor(tried) * math.sqrt(sum(margin**2 for margin in margins)) / folds

    objections = []
    if math.isnan(high + tmr_difference):
        objections.append("a fold has too few groups or errors to measure its effect")
    elif high >= 0:
        objections.append("its gain is within the noise" if difference < 0 else "it does not lower WERM")
    # A loss of exactly the allowance, such as 0.94 − 0.95, may round to a little more.
    if -tmr_difference > max_tmr_loss + 1e-12:
        objections.append(
            f"it loses {_points(tmr_difference)} of TMR, over the allowed {_points(max_tmr_loss)}"
        )
    if not objections and any(row.get("harmful") is True for row in rows):
        objections.append("it does harm in a fold")
    reason = ", and ".join(objections) or "its gain is clear of the noise, at an allowed cost in TMR"
    return _Candidate(method, werm, difference, high, tmr_difference, not objections, reason)


def _points(fraction: float) -> str:
    """Format a fraction as unsigned percentage points: −0.0123 becomes "1.23 points"."""
    return f"{100 * abs(fraction):.2f} points"


def _in_favour(best: _Candidate, tried: int, max_tmr_loss: float) -> str:
    """Write the advice to use a method, with its gain in WERM and its change in TMR."""
    cost = "loses" if best.tmr_difference < 0 else "gains"
    return (
        f"Use {best.method}. In cross-validation inside the cohort it lowers WERM from "
        f"{best.werm - best.werm_difference:.2f} to {best.werm:.2f}, which is clear of the noise with "
        f"{counted(tried, 'method')} tried. It {cost} {_points(best.tmr_difference)} of TMR; "
        f"the allowed loss is {_points(max_tmr_loss)}."
    )


def _against(candidates: list[_Candidate], max_tmr_loss: float) -> str:
    """Write the advice "Do not normalize", with the reason and the method that came closest.

    Either no method lowers WERM beyond the noise, or those that do lose too much TMR or were vetoed.
    """
    measured = [candidate for candidate in candidates if candidate.measured]
    costly = [candidate for candidate in measured if candidate.werm_difference_high < 0]
    cheapest = max(costly, key=lambda candidate: candidate.tmr_difference, default=None)
    if cheapest and -cheapest.tmr_difference <= max_tmr_loss + 1e-12:
        why = (
            "some methods clearly lower WERM, but none can be used. "
            f"As for {cheapest.method}, {cheapest.reason}."
        )
    elif cheapest:
        why = (
            f"every method that clearly lowers WERM loses more than the allowed {_points(max_tmr_loss)} of "
            f"TMR. The cheapest, {cheapest.method}, loses {_points(cheapest.tmr_difference)}."
        )
    else:
        closest = min(measured, key=lambda candidate: candidate.werm_difference)
        why = (
            f"no method lowers WERM by more than the noise. The best, {closest.method}, takes it from "
            f"{closest.werm - closest.werm_difference:.2f} to {closest.werm:.2f}. That does not show that "
            "the system is fair, and a larger cohort may reveal a gain."
        )
    return f"Do not normalize. In cross-validation inside the cohort, {why}"


def _harms(harms: list[dict[str, Any]] | None) -> str:
    """Say in words which groups' rates a method raises on the test set. `harms` is None if it did not run."""
    if harms is None:
        return "It did not run on the test set."
    if not harms:
        return "On the test set it makes no group worse."
    sentences = []
    remarks = {True: "beyond the noise", False: "within the noise", None: "with no interval"}
    for beyond_noise, remark in remarks.items():
        rises = [
            f"the {harm['rate'].upper()} of {harm['group']} from {100 * harm['before']:.3g}% to "
            f"{100 * harm['after']:.3g}%"
            for harm in harms
            if harm["beyond_noise"] is beyond_noise
        ]
        if len(rises) > _NAMED_GROUPS:
            rises[_NAMED_GROUPS:] = [f"and {len(rises) - _NAMED_GROUPS:,} more, which the manifest lists"]
        if rises:
            sentences.append(f"On the test set it raises, {remark}: {'; '.join(rises)}.")
    return " ".join(sentences)
