"""Turn the rows of a history, of any released format, into one tidy row for each figure and period."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairnorm_spark.errors import InputError
from fairnorm_spark.periods import NO_DATE, first_day
from fairnorm_spark.results.basis import PEOPLE
from fairnorm_spark.results.schema import COUNTS_OF, METHOD_KEYS, fnmr_from_tmr
from fairnorm_spark.stats.inference.rates import Z, divide_or
from fairnorm_spark.stats.inference.sequential import effective_trials
from fairnorm_spark.vocabulary import VOCABULARIES, Vocabulary

POINT = ["task", *METHOD_KEYS, "target"]  # `target` is 0 at a fixed threshold
SERIES = [*POINT, "group", "figure"]  # `group` is empty for all pairs, and `figure` has verification's name
_RUN = ["period", "day", "finished", "settings_id", "threshold", "threshold_given"]
_READ = (
    *("fmr", "fnmr", "tmr", "failure_rate", "fnmr_per_person"),
    *(
        f"{name}_{end}"
        for name in ("fmr", "fnmr", "tmr", "failure_rate", "fnmr_per_person")
        for end in ("low", "high")
    ),
    *("impostors", "genuines", "false_matches", "false_non_matches", "failures", "subjects", "threshold"),
)


def tidy(history: pd.DataFrame) -> pd.DataFrame:
    """Reshape a history into one row for each operating point, group, figure and period, in order of date.

    A row has the figure's `value`, `low` and `high`, its `trials`, and the `effective` number of independent
    trials. A gap's row has the group's trials, and the other groups' `rest_value`, `rest_trials` and
    `rest_effective`.
    """
    if missing := [name for name in (*METHOD_KEYS, "group", "finished") if name not in history]:
        raise InputError(f"This is not a history of audits: it has no column {missing[0]!r}.")
    rows = _latest_runs(_dated(history))
    parts = [
        part
        for vocabulary in VOCABULARIES.values()
        for part in _figures(_of_task(rows, vocabulary), vocabulary)
    ]
    if not parts:
        raise InputError("The history has no rows with a date.")
    return (
        pd.concat(parts, ignore_index=True)
        .dropna(subset="value")
        .sort_values(["day", "period"], kind="stable")
    )


def _dated(history: pd.DataFrame) -> pd.DataFrame:
    """Return a history's rows with their `period` and its first `day`, dropping those that have no period.

    In rows of a format before 3, the period is the day on which the run finished.
    """
    rows = history.reindex(
        columns=history.columns.union(["period", "format_version", "settings_id", "run_id"])
    )
    finished = pd.to_datetime(rows["finished"], utc=True)
    period = rows["period"].where(rows["format_version"].fillna(1) >= 3, finished.dt.strftime("%Y-%m-%d"))
    rows = rows.assign(period=period, finished=finished)[period.notna() & (period != NO_DATE)]
    days = {name: first_day(name) for name in rows["period"].unique()}
    return rows.assign(day=pd.to_datetime(rows["period"].map(days)), group=rows["group"].fillna(""))


def _latest_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep only the rows of the last audit to finish, for each system, protocol and period of a history."""
    run = rows.groupby(["finished", rows["run_id"].fillna("")]).ngroup()
    return rows[run == run.groupby([rows["system"], rows["protocol"], rows["period"]]).transform("max")]


def _of_task(rows: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    """Select one task's rows of a history, with its columns renamed to verification's, such as `fmr`.

    There is one row for each operating point, group and period. Each gets `task`, `target` (0 at a fixed
    threshold), and the `threshold`, `threshold_given` and `is_per_person` of its overall row.
    """

    def column(name: str) -> pd.Series:
        stored = vocabulary.column(name)
        return rows[stored] if stored in rows else pd.Series(np.nan, rows.index)

    numbers = pd.DataFrame({name: pd.to_numeric(column(name)).astype(float) for name in _READ})
    for name, from_tmr in fnmr_from_tmr(numbers).items():  # a summary's row has only the TMR
        numbers[name] = numbers[name].fillna(from_tmr)
    target = pd.to_numeric(column("target_fmr")).astype(float).fillna(0)
    given = column("threshold_given")
    found = (
        rows[[*METHOD_KEYS, "group", *_RUN[:4]]]
        .join(numbers)
        .assign(
            task=vocabulary.task,
            target=target,
            threshold_given=given.eq(True) | (given.isna() & (target == 0)),  # format 1 does not say
            is_per_person=column("fnmr_basis").eq(PEOPLE),
        )
    )
    found = found[found["genuines"].notna()].drop_duplicates([*POINT, "group", "period"])
    # What only the row for all pairs says holds for the groups too.
    shared = ["threshold", "threshold_given", "is_per_person"]
    overall = found.loc[found["group"] == "", [*POINT, "period", *shared]]
    return found.drop(columns=shared).merge(overall, on=[*POINT, "period"])


def _figures(rows: pd.DataFrame, vocabulary: Vocabulary) -> Iterator[pd.DataFrame]:
    """Yield a table of trend rows for each figure: error rates, gaps, FNMR per person and failure rate.

    `rows` are one task's history. A gap is a group's rate over the other groups'.
    """
    if rows.empty:
        return
    for rate in vocabulary.errors:
        figure = _figure(rows, rate, rows[COUNTS_OF[rate].trials])
        yield _with_threshold_noise(figure) if rate == "fnmr" else figure
        yield _gaps(figure)
    first = rows.sort_values("day", kind="stable").groupby(POINT)["is_per_person"].transform("first")
    per_person = rows[first.reindex(rows.index) & (rows["group"] != "")]
    yield _figure(per_person, "fnmr_per_person", per_person["subjects"])
    yield _failures(rows)


def _figure(rows: pd.DataFrame, name: str, trials: pd.Series) -> pd.DataFrame:
    """Reshape the rate `name` of a history's rows into `figure`, `value`, `low`, `high` and `trials`.

    The rows keep their keys, and gain `effective`: the number of independent trials that the interval
    implies.
    """
    value, low, high = (rows[name + end].to_numpy(float) for end in ("", "_low", "_high"))
    # Near 100% only the lower bound tells how sure a rate is.
    effective = np.where(value <= 0.5, effective_trials(value, high), effective_trials(1 - value, 1 - low))
    effective = np.where(np.isnan(high), np.nan, np.minimum(effective, trials))
    return rows[[*POINT, "group", *_RUN]].assign(
        figure=name, value=value, low=low, high=high, trials=trials, effective=effective
    )


def _failures(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a trend's rows for the figure `failure_rate`: each group's failures to acquire in each period.

    The number of trials is the failures over their rate. With no failure, the group's people stand in.
    """
    rows = rows[rows["group"] != ""]
    people = rows["subjects"].fillna(rows["genuines"]).clip(lower=1)
    trials = (rows["failures"] / rows["failure_rate"]).where(rows["failures"] > 0, people)
    figure = _figure(rows, "failure_rate", trials)
    return figure.assign(effective=figure["effective"].where(figure["value"] > 0, trials))


def _with_threshold_noise(fnmr: pd.DataFrame) -> pd.DataFrame:
    """Lower each group's `effective` trials for the FNMR, to allow for the noise of an estimated threshold.

    Only the overall FNMR's interval includes that noise, so it is estimated from there.
    """
    keys, is_group = [fnmr[key] for key in (*POINT, "period")], fnmr["group"] != ""
    variance = fnmr["value"] * (1 - fnmr["value"]) / fnmr["effective"]

    def of_run(values: pd.Series) -> pd.Series:
        return values.groupby(keys).transform("sum")

    at_threshold = (
        of_run((variance * fnmr["trials"] ** 2).where(is_group)) / of_run(fnmr["trials"].where(is_group)) ** 2
    )
    relative = (of_run(variance.where(~is_group)) - at_threshold) / of_run(
        fnmr["value"].where(~is_group)
    ) ** 2
    added = relative.clip(lower=0).where(is_group & ~fnmr["threshold_given"], 0).fillna(0)
    odds = (fnmr["value"] / (1 - fnmr["value"])).clip(upper=1)
    return fnmr.assign(effective=1 / (1 / fnmr["effective"] + added * odds))


def _gaps(rates: pd.DataFrame) -> pd.DataFrame:
    """Turn a trend's rows of one error rate into rows of each group's rate over the others' pooled rate.

    The figure is named `<rate>_versus_rest`, and has a 95% interval. A row keeps the group's own rate as
    `rate`, and gains the others' `rest_value`, `rest_trials` and `rest_effective`.
    """
    rows = rates[(rates["group"] != "") & (rates["trials"] > 0)]
    keys = [rows[key] for key in (*POINT, "period")]

    def of_others(values: pd.Series) -> pd.Series:
        return values.groupby(keys).transform("sum") - values

    errors, trials = rows["value"] * rows["trials"], of_others(rows["trials"])
    weights = errors + 0.5  # the groups with most errors decide how the others' errors cluster
    design_effect = of_others(weights * rows["trials"] / rows["effective"]) / of_others(weights)
    rest = pd.DataFrame({"rest_value": of_others(errors).clip(lower=0) / trials, "rest_trials": trials})
    rest["rest_effective"] = trials / design_effect
    effective_errors = rows["value"] * rows["effective"], rest["rest_value"] * rest["rest_effective"]
    margin = np.exp(Z * np.sqrt(sum(1 / (count + 0.5) for count in effective_errors)))
    ratio = divide_or(rows["value"].to_numpy(), rest["rest_value"].to_numpy(), np.nan)
    gaps = rows.join(rest).assign(
        figure=rows["figure"] + "_versus_rest",
        rate=rows["value"],
        value=ratio,
        low=ratio / margin,
        high=ratio * margin,
    )
    return gaps[trials > 0]
