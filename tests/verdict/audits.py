"""Small result tables, and simulated audits with real intervals."""

from functools import cached_property

import numpy as np
import pandas as pd

from fairnorm_spark.results.result import AuditResult, as_arrow
from fairnorm_spark.stats.fairness import auto_epsilon, fairness
from tests.benchmarks.coverage import Scenario

KEYS = {"system": "s", "protocol": "p", "method": "baseline", "target_fmr": 1e-3}


class Offset(Scenario):
    """All of the first group's scores are too high, genuine ones too, so the method removes the bias."""

    @cached_property
    def means(self):
        impostor, genuine = Scenario.means.func(self)[0]
        offset = impostor - impostor[-1]
        return np.array([[impostor, genuine + offset], [impostor - offset, genuine]])


FEW_ERRORS = Offset("12 false matches", subjects=1000, samples=3, listed=2900, fmr=1e-3)
MANY_ERRORS = Offset("1,000 false matches", subjects=1000, samples=3, listed=12_500, fmr=2e-2)


def row(**cells):
    """A row in which a triple stands for a value and its interval."""
    found = dict(KEYS)
    for name, cell in cells.items():
        ends = zip((name, f"{name}_low", f"{name}_high"), cell, strict=True) if type(cell) is tuple else None
        found.update(ends or {name: cell})
    return found


def table(name, rows):
    if name == "summary":
        rows = [{"threshold_given": (r["method"], r["target_fmr"]) == ("baseline", None), **r} for r in rows]
    return as_arrow(name, pd.DataFrame(rows)).to_pandas()


def result(summary, groups=(), **manifest):
    tables = {"summary": table("summary", summary), "groups": table("groups", list(groups))}
    facts = {"format_version": 2, "run_id": "ab12", "finished": "2026-01-02T03:04:05Z", "verdict": None}
    return AuditResult(tables, {**facts, "config": {"alpha": 0.5}, "cases": [], **manifest}, "out")


def simulated(scenario, seed):
    """An audit of new subjects, by the baseline and by a method that removes any FMR gap."""
    thresholds, evidence, found = scenario.audit(seed)
    counts, summary, groups = evidence.counts, [], []
    for point, method in enumerate(["baseline", "M3"]):
        keys = {"method": method, "target_fmr": None if scenario.fixed else scenario.fmr}
        fmr = counts.false_matches[point, :-1] / counts.impostors[:-1]
        fnmr = counts.false_non_matches[point, :-1] / counts.genuines[:-1]
        figures = {
            "threshold": thresholds[point],
            "fmr": counts.false_matches[point].sum() / counts.impostors.sum(),
            "tmr": 1 - counts.false_non_matches[point].sum() / counts.genuines.sum(),
            "werm": fairness(fmr, fnmr, 0.5, auto_epsilon(scenario.fmr)).werm,
        }
        baseline = summary[0] if summary else figures
        figures |= {f"{name}_difference": figures[name] - baseline[name] for name in ("werm", "tmr")}
        summary.append(row(**keys, **figures, **{name: ends[point] for name, ends in found.overall.items()}))
        for group in np.arange(scenario.groups):
            ends = {name: ends[point, group] for name, ends in found.by_group.items() if "mr_" in name}
            groups.append(row(**keys, group=f"g{group}", fmr=fmr[group], fnmr=fnmr[group], **ends))
    return result(summary, groups)
