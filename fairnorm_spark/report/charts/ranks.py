"""The chart of a 1:N search's miss rate (FNIR) against the rank, the number of candidates looked at."""

from matplotlib.ticker import MaxNLocator

from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.charts import names
from fairnorm_spark.report.charts.canvas import MUTED, Chart, key, panels
from fairnorm_spark.report.wording import percent


def rates_by_rank(case: CaseView) -> Chart | None:
    """Draw each group's miss rate (FNIR) in a 1:N search against the rank, before and after normalization.

    Each group has one line at the threshold, and a dotted one for no threshold. Return None if the case has
    no rank above 1.
    """
    shown, styles = case.worst_served(len(names.COLOURS)), names.styles(case)
    stages = [case.rows("search_ranks", method) for method in case.compared]
    if not stages[0]["rank"].max() > 1:
        return None
    labels = names.of_groups(case, shown)
    legend = [key(label, markersize=5, **styles[group]) for label, group in zip(labels, shown, strict=True)]
    legend.append(key("With no threshold", MUTED, linestyle=":"))
    columns = 3 if names.margin(labels) > 1.4 else 4
    figure, row = panels(
        names.stage_titles(case),
        2.2,
        gap=0.65,
        legend=legend,
        legend_columns=columns,
        note=names.note(case, shown),
    )
    highest = max(rows.loc[rows["group"].isin(shown), "fnir"].max() for rows in stages)
    for axes, rows in zip(row, stages, strict=True):
        for group in shown:
            by_rank = rows[rows["group"] == group]
            axes.plot(
                by_rank["rank"],
                by_rank["fnir"],
                markersize=4,
                markevery=len(by_rank) // 20 + 1,
                **styles[group],
            )
            axes.plot(
                by_rank["rank"], by_rank["beyond_rank_rate"], color=styles[group]["color"], linestyle=":"
            )
        axes.set(xlabel="Rank: the candidates that are looked at", ylim=(0, 1.1 * highest or 0.01))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(lambda share, _: percent(share))
        axes.grid(True)
    row[0].set_ylabel("Mates missed (FNIR)")
    return figure
