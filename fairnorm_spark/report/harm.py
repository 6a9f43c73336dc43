"""Put into words the harm that a method does. The result tables have already judged which methods do harm."""

from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.wording import NAMES_LISTED, joined, percent, quoted
from fairnorm_spark.results.tables.harm import loses_accuracy, widens_gap


def harm(case: CaseView, method: str) -> str:
    """Describe the harm that a method does, in a phrase to follow "it", or return no text if it does none.

    The phrase says which apply: it raises the overall FNMR, leaves named groups worse off, or widens the gap.
    """
    if method not in case.harmful:
        return ""
    row, harms = case.methods[method], []
    if loses_accuracy(row, case.allowed_loss):
        after = 1 - row["tmr"]
        before = after + row["tmr_difference"]
        harms.append(f"raises {case.words['fnmr'].errors} from {percent(before)} to {percent(after)}")
    if harmed := _harmed_groups(case, method):
        harms.append(f"leaves {joined(harmed)} worse off")
    if widens_gap(row):
        harms.append("widens the gap")
    return ", and ".join(harms)


def _harmed_groups(case: CaseView, method: str) -> list[str]:
    """List a phrase for each group that a method harms, such as `"A" (FMR from 0.1% to 0.3%)`.

    Each gives the rate that rises most. After the first few groups, a last phrase counts the rest.
    """
    before, after = (case.rows("groups", name).set_index("group") for name in (case.first_method, method))
    groups, named = after.index[after["harmed"].eq(True)], []
    for group in groups[:NAMES_LISTED]:
        old, new = before.loc[group], after.loc[group]
        rate = max(case.measured_rates, key=lambda rate: (new[f"{rate}_rises"] == 1, new[rate] - old[rate]))
        named.append(
            f"{quoted(group)} ({case.label(rate)} from {percent(old[rate])} to {percent(new[rate])})"
        )
    if len(groups) > NAMES_LISTED:
        named.append(f"{len(groups) - NAMES_LISTED:,} more")
    return named
