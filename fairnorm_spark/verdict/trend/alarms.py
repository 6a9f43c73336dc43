"""Test each series of a history against its reference, and say what stood in the way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.policy import BASELINE, DEPLOYED
from fairnorm_spark.stats.inference import sequential
from fairnorm_spark.verdict.trend.series import POINT, SERIES

FALSE_ALARMS = 0.05  # the chance that a steady system ever raises any
_FOR_LATER_SERIES = 0.2  # the part of it that is kept for groups and systems that appear later


@dataclass(frozen=True, kw_only=True)
class Restart:
    """The period in which a case's settings, model or fixed threshold changed, so that its trend starts anew.

    `threshold_moved` tells whether the fixed threshold was among the changes.
    """

    system: str
    protocol: str
    period: str
    threshold_moved: bool


@dataclass(frozen=True, kw_only=True)
class Watched:
    """The result of testing a history for rises: its rows, the alarms, and what could not be tested.

    It also has the largest rise that could still hide in each series, and the points where a trend restarted.
    """

    rows: pd.DataFrame  # the tidy rows, with their `reference`, `spell` and whether each `is_watched`
    alarms: pd.DataFrame  # the keys of `SERIES`, `period`, `since`, `ratio` and `active`
    hidden: pd.DataFrame  # for each series that was tested to its end: the `ratio` that could still hide
    restarts: list[Restart] = field(default_factory=list)
    refound: list[tuple[str, str]] = field(default_factory=list)  # cases whose thresholds each run found anew
    waiting: list[tuple[str, str]] = field(
        default_factory=list
    )  # cases whose newest period could not be tested


def watch(rows: pd.DataFrame, reference_periods: int, tolerance: float) -> Watched:
    """Test whether each error rate and gap in a history has risen since its first `reference_periods`.

    `rows` come from `tidy`. An alarm needs a ratio to the reference that is clearly over `tolerance`. The
    result has the alarms, the rows with their reference levels, and what could not be tested.

    Only the method in use is tested: a deployed model, or else the baseline. A change of settings, model or
    fixed threshold starts the reference periods anew.
    """
    runs = _spells(rows)
    rows = rows.merge(runs[[*POINT, "period", "spell", "is_refound"]], on=[*POINT, "period"])
    case_period = [rows[key] for key in ("system", "protocol", "period")]
    has_model = rows["method"].eq(DEPLOYED).groupby(case_period).transform("any")
    # A threshold that is found for each run holds the overall FMR on its target, whatever happens.
    is_pinned = rows["is_refound"] & (rows["group"] == "") & (rows["figure"] == "fmr")
    is_watched = rows["method"].eq(np.where(has_model, DEPLOYED, BASELINE)) & ~is_pinned
    rows = rows.assign(is_watched=is_watched, reference=np.nan)

    series = rows.groupby([*SERIES, "spell"], sort=False).indices
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    references, alarms, hidden = np.full(len(rows), np.nan), [], []
    alphas = _alphas(rows, series)
    newest = rows.groupby(["system", "protocol"])["day"].transform("max").to_numpy()
    last_spell = rows.groupby(POINT)["spell"].transform("max").to_numpy()
    for key, places in series.items():
        references[places] = _reference(columns, places[:reference_periods])
        places = places[columns["is_watched"][places] & (columns["effective"][places] > 0)]
        if len(places) <= reference_periods:
            continue
        keys, is_gap = dict(zip(SERIES, key, strict=False)), key[-2].endswith("_versus_rest")
        rise, periods = (
            _rise(columns, places, reference_periods, is_gap),
            columns["period"][places[reference_periods:]],
        )
        for episode in sequential.episodes(
            rise, alphas[key], tolerance, least_level=tolerance if is_gap else 0
        ):
            is_active = episode.is_active and key[-1] == last_spell[places[0]]
            found = {
                "period": periods[episode.alarm],
                "since": periods[episode.since],
                "ratio": episode.ratio,
            }
            alarms.append(keys | found | {"active": bool(is_active)})
        if columns["day"][places[-1]] == newest[places[-1]]:
            hidden.append(keys | {"ratio": sequential.largest_hidden(rise)})

    tested = {(row["system"], row["protocol"]) for row in hidden}
    in_use = runs[runs["method"].isin([BASELINE, DEPLOYED])]
    return Watched(
        rows=rows.assign(reference=references),
        alarms=pd.DataFrame(alarms, columns=[*SERIES, "period", "since", "ratio", "active"]),
        hidden=pd.DataFrame(hidden, columns=[*SERIES, "ratio"]),
        restarts=list(dict.fromkeys(_restarts(in_use))),
        refound=_cases(in_use[in_use["is_refound"]]),
        waiting=[case for case in _cases(rows[rows["day"] == rows["day"].max()]) if case not in tested],
    )


def _cases(rows: pd.DataFrame) -> list[tuple[str, str]]:
    return list(rows[["system", "protocol"]].drop_duplicates().itertuples(index=False, name=None))


def _spells(rows: pd.DataFrame) -> pd.DataFrame:
    """Split each operating point's history into spells: runs of periods with an unchanged setup.

    Return a row for each operating point and period, with the number of its `spell`. `restarts` marks a
    change of settings, model or fixed threshold, and `moved` a change of that threshold. `is_refound` is true
    once a threshold that is not fixed has changed between periods.
    """
    runs = rows.drop_duplicates([*POINT, "period"])[
        [*POINT, "period", "settings_id", "threshold", "threshold_given"]
    ]
    points = [runs[key] for key in POINT]

    def changes(values: pd.Series) -> pd.Series:
        before = values.groupby(points).ffill().groupby(points).shift()
        return values.notna() & before.notna() & (values != before)

    is_fixed = runs["threshold_given"] & (runs["target"] == 0)
    moved = changes(runs["threshold"].where(is_fixed))
    restarts = moved | changes(
        runs["settings_id"].astype("category").cat.codes.where(runs["settings_id"].notna())
    )
    is_refound = (changes(runs["threshold"]) & ~is_fixed).groupby(points).cummax()
    return runs.assign(
        spell=restarts.groupby(points).cumsum(), restarts=restarts, moved=moved, is_refound=is_refound
    )


def _restarts(runs: pd.DataFrame) -> Iterator[Restart]:
    for (system, protocol, period), rows in runs[runs["restarts"]].groupby(["system", "protocol", "period"]):
        yield Restart(
            system=system, protocol=protocol, period=period, threshold_moved=bool(rows["moved"].any())
        )


def _alphas(rows: pd.DataFrame, series: dict[Any, Any]) -> dict[Any, float]:
    """Split the allowed chance of a false alarm, FALSE_ALARMS, among the watched series.

    A series is one figure of one group over time. Its share depends on when it began, so that no later series
    changes it.
    """
    days, is_watched = rows["day"].to_numpy(), rows["is_watched"].to_numpy()
    began = {key: days[places[0]] for key, places in series.items() if is_watched[places].any()}
    _, batch, sizes = np.unique(
        np.array(list(began.values()), days.dtype), return_inverse=True, return_counts=True
    )
    shares = np.where(
        batch == 0, 1 - _FOR_LATER_SERIES, _FOR_LATER_SERIES / np.maximum(batch * (batch + 1), 1)
    )
    return dict(zip(began, (FALSE_ALARMS * shares / sizes[batch]).tolist(), strict=True))


def _counts(columns: dict[str, Any], places: Any, prefix: str, value: str) -> sequential.Counts:
    """Gather the rates, trials and effective trials of the rows at `places`, for the sequential test."""
    trials, effective = (columns[prefix + name][places].astype(float) for name in ("trials", "effective"))
    return sequential.Counts(rate=columns[value][places].astype(float), trials=trials, effective=effective)


def _reference(columns: dict[str, Any], places: Any) -> float:
    """Return the level that a figure's later periods are compared with.

    That is its mean over the rows at `places`, weighted by trials. For a gap, it is the group's mean rate
    over the other groups'.
    """

    def pooled(value: str, trials: str) -> float:
        return float(np.average(columns[value][places], weights=columns[trials][places] + 1e-12))

    if not columns["figure"][places[0]].endswith("_versus_rest"):
        return pooled("value", "trials")
    return pooled("rate", "trials") / pooled("rest_value", "rest_trials")


def _rise(columns: dict[str, Any], places: Any, reference_periods: int, is_gap: bool) -> sequential.Rise:
    """Measure how far one series' rate or gap lies above its first `reference_periods`, in each later window.

    The series is the rows of `columns` at `places`, and a window is a run of consecutive periods. With
    `is_gap`, the figure is the group's rate over the other groups'.
    """
    first, last = (ends + reference_periods for ends in sequential.windows(len(places) - reference_periods))
    reference = np.array([0]), np.array([reference_periods - 1])
    group = _counts(columns, places, "", "rate" if is_gap else "value")
    if not is_gap:
        return sequential.rise_in_rate(group.pooled(first, last), group.pooled(*reference))
    rest = _counts(columns, places, "rest_", "rest_value")
    return sequential.rise_in_gap(
        group.pooled(first, last), rest.pooled(first, last), group.pooled(*reference), rest.pooled(*reference)
    )
