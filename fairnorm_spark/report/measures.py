"""The measures that a reviewer asks for, and the thresholds at which the groups would be even."""

from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.tables import Cell, DisplayTable
from fairnorm_spark.report.wording import decimal, percent, significant, times, visible
from fairnorm_spark.results.tables.spread import even_thresholds, spread


def spread_table(case: CaseView) -> DisplayTable | None:
    """Tabulate the highest and lowest group FMR and FNMR, before and after normalization, and their spread.

    The spread is given as the highest rate over the lowest and over the geometric mean, and as the Gini
    coefficient. Groups set aside as too small are left out. Return None if there is nothing to compare.
    """
    case, rows = case.over_pairs, []
    for method in case.compared:
        groups = case.rates[method].drop(case.set_aside)
        for rate in case.measured_rates:
            if found := spread(groups[rate]):
                cells = [Cell(percent(found.highest), visible(found.highest_group))]
                cells.append(Cell(percent(found.lowest), visible(found.lowest_group)))
                cells += [
                    Cell(times(found.highest_over_lowest)),
                    Cell(times(found.highest_over_geometric_mean)),
                ]
                rows.append(
                    [Cell(visible(method)), Cell(case.label(rate)), *cells, Cell(decimal(found.gini))]
                )
    header = [
        "Method",
        "Rate",
        "Highest",
        "Lowest",
        "Highest over lowest",
        "Highest over the geometric mean",
        "Gini",
    ]
    note = (
        "Gini is 0 if all groups have one rate, and 1 if one group has every error. "
        "These allow nothing for chance."
    )
    return (
        DisplayTable(f"How far the groups lie apart, at {case.point}", header, rows, labels=2, note=note)
        if rows
        else None
    )


def joint_table(case: CaseView) -> DisplayTable | None:
    """Tabulate the fairness discrepancy rate (FDR), inequity rate and GARBE, before and after normalization.

    Each combines the gaps in FMR and in FNMR. Return None without both rates and two groups to judge.
    """
    case = case.over_pairs
    if not case.has_werm or len(case.judged) < 2:
        return None
    rows = [
        [
            Cell(visible(method)),
            *(Cell(decimal(case.methods[method][name])) for name in ("fdr", "inequity_rate", "garbe")),
        ]
        for method in case.compared
    ]
    note = (
        "For equal groups, the fairness discrepancy rate (FDR) and the inequity rate are 1, "
        "and GARBE, which joins the two Ginis, is 0. "
        f"Each gives {case.words['fmr'].errors} the weight {case.config['alpha']}."
    )
    return DisplayTable(
        "Both kinds of error together", ["Method", "FDR", "Inequity rate", "GARBE"], rows, note=note
    )


def even_range(case: CaseView) -> str:
    """Say over which thresholds every group's error rates stay within the tolerance, or that none do.

    The range is estimated from the DET curves. Return no text without curves, both rates and two groups.
    """
    case = case.over_pairs
    if not case.has_werm or len(case.judged) < 2 or (det := case.rows("det", case.subject)).empty:
        return ""
    found = even_thresholds(det, case.judged, case.tolerance, -1 if case.overall["accept"] == "<=" else 1)
    within = f"every group's rates stay within {case.tolerance:g} times the overall ones"
    if not found:
        return f"The curves show no usable threshold at which {within}."
    return (
        f"By the curves, {within} for thresholds from {significant(found.lenient)} "
        f"to {significant(found.strict)}, where the {case.label('fmr')} goes "
        f"from {percent(found.lenient_fmr)} to {percent(found.strict_fmr)}. "
        "That allows nothing for chance, so audit at such a threshold before you rely on it."
    )
