"""Periods and attempts, against a brute force."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fairnorm_spark import InputError, audit, fit, load_result, trend
from fairnorm_spark.cli import main
from fairnorm_spark.pairs.dates import UNDATED, Calendar
from fairnorm_spark.periods import NO_DATE, first_day, period_name
from fairnorm_spark.report import page
from fairnorm_spark.results.schema import COUNTS
from tests.report.test_page import Page


def log(seed=0, rows=6000):
    rng = np.random.default_rng(seed)
    gallery = rng.integers(300, size=rows)
    probe = np.where(rng.random(rows) < 0.4, gallery, rng.integers(300, size=rows))
    time = pd.Timestamp("2025-12-20", tz="UTC") + pd.to_timedelta(rng.integers(150 * 86_400, size=rows), "s")
    people = {"gallery_subject_id": gallery, "probe_subject_id": probe}
    groups = {
        "gallery_group": np.array(["a", "b"])[gallery % 2],
        "probe_group": np.array(["a", "b"])[probe % 2],
    }
    score = rng.normal(np.where(gallery == probe, 2.5 - 0.8 * (gallery % 2), 0))
    return pd.DataFrame(
        people | groups | {"score": score, "time": pd.Series(time).mask(rng.random(rows) < 0.01)}
    )


LOG = log()
ATTEMPTS = LOG.query("gallery_subject_id == probe_subject_id")[
    ["probe_subject_id", "probe_group", "score", "time"]
]
ATTEMPTS = ATTEMPTS.set_axis(["subject_id", "device", "score", "time"], axis=1).reset_index(drop=True)
NAMES = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def named(times, every="month"):
    names = (
        times.dt.strftime(NAMES[every])
        if every in NAMES
        else times.dt.strftime("%Y-Q") + times.dt.quarter.astype("Int64").astype(str)
    )
    return names.fillna(NO_DATE)


def brute_force(rows, threshold, every="month"):
    genuine, accepted = rows.gallery_subject_id == rows.probe_subject_id, rows.score >= threshold
    marks = pd.DataFrame(
        dict(zip(COUNTS, [~genuine, genuine, ~genuine & accepted, genuine & ~accepted], strict=True))
    )
    period, group = named(rows.time, every), rows.gallery_group.where(rows.gallery_group == rows.probe_group)
    overall = marks.groupby([period, pd.Series("", rows.index)]).sum()
    return {
        key: tuple(row) for key, row in pd.concat([overall, marks.groupby([period, group]).sum()]).iterrows()
    }


def counted(periods):
    rows = periods[periods[COUNTS].any(axis=1)].fillna({"group": ""}).set_index(["period", "group"])
    return {key: tuple(row) for key, row in rows[COUNTS].iterrows()}


@pytest.mark.parametrize("every", ["day", "week", "month", "quarter"])
def test_counts_by_period_equal_a_brute_force_and_add_up_to_the_audits(every):
    result = audit(scores=LOG, group_by="group", fmr=0.05, period_by="time", every=every)
    periods = result.tables["periods"]
    assert counted(periods) == brute_force(LOG, result.summary.threshold.item(), every)
    sums = periods.fillna({"group": ""}).groupby("group")[COUNTS].sum().to_numpy().tolist()
    assert sums == pd.concat([result.summary, result.groups])[COUNTS].to_numpy().tolist()
    (undated,) = [notice for notice in result.notices if notice.code == "undated_rows"]
    assert undated.counts == {"rows": LOG.time.isna().sum()}
    rated = periods.query("genuines > 0")
    assert (rated.fnmr_low <= rated.fnmr).all() and (rated.fnmr <= rated.fnmr_high).all()


def test_each_method_is_counted_at_its_own_threshold():
    cohort = log(1).assign(
        gallery_subject_id=lambda r: r.gallery_subject_id + 1000,
        probe_subject_id=lambda r: r.probe_subject_id + 1000,
    )
    result = audit(
        scores=LOG,
        cohort_scores=cohort.drop(columns="time"),
        group_by="group",
        fmr=[0.05, 0.2],
        methods="M3",
        period_by="time",
    )
    overall = (
        result.tables["periods"]
        .query("group.isna()")
        .groupby(["method", "target_fmr"], sort=False)[COUNTS]
        .sum()
    )
    assert overall.to_numpy().tolist() == result.summary[COUNTS].to_numpy().tolist()


@pytest.mark.on_spark
def test_a_dataframe_and_a_file_of_nanoseconds_with_failures(spark, tmp_path):
    rows = LOG.assign(score=LOG.score.mask(np.arange(len(LOG)) % 17 == 0))
    rows.to_parquet(tmp_path / "ns.parquet")
    rows.to_parquet(tmp_path / "us.parquet", coerce_timestamps="us")
    settings = {"group_by": "group", "threshold": 1.0, "period_by": "time", "on_invalid": "drop"}
    for given in (tmp_path / "ns.parquet", spark.read.parquet(str(tmp_path / "us.parquet"))):
        periods = audit(scores=given, **settings).tables["periods"]
        assert counted(periods) == brute_force(rows.dropna(subset="score"), 1.0)
        failed = rows.score.isna().groupby([named(rows.time), rows.probe_group]).mean()
        np.testing.assert_allclose(
            periods.dropna(subset="group").set_index(["period", "group"]).failure_rate[failed.index], failed
        )


TIMES = pd.Series(pd.to_datetime(["2026-05-31 23:30:00", None, "2026-06-01 00:10:00"], utc=True))
SAVED = {
    "timestamps": pa.array(TIMES),
    "another zone": pa.array(TIMES.dt.tz_convert("Asia/Tokyo")),
    "dates": pa.array(TIMES.dt.date, from_pandas=True),
    "iso": ["2026-05-31T23:30:00Z", "", "2026-06-01T00:10:00.5Z"],
    "offsets": ["2026-06-01 08:30:00+09:00", None, " 2026-05-31 20:10:00-04:00"],
    "mixed": ["2026-05-31", "NaT", "2026-06-01 02:10 +0200"],
    "slashes": ["2026/05/31 23:30", "null", "2026/6/1"],
    "dots": ["31.05.2026 23:30", None, "01.06.2026 00:10"],
    "words": ["31 May 2026", None, "Jun 1, 2026 12:10 AM"],
    "compact": [20260531, None, 20260601],
    "compact text": ["20260531", None, "20260601"],
    "seconds": [1780270200.0, np.nan, 1780272600.0],
    "milliseconds": [1780270200000, None, 1780272600000],
    "nanoseconds as text": ["1780270200000000000", None, "1780272600000000000"],
}


@pytest.mark.parametrize("values", SAVED.values(), ids=list(SAVED))
def test_dates_as_people_save_them_read_as_timestamps_do(values):
    first, undated, last = Calendar(column="t", every="day").periods(pa.array(values)).tolist()
    assert (period_name(first, "day"), undated, period_name(last, "day")) == (
        "2026-05-31",
        UNDATED,
        "2026-06-01",
    )


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("05/06/2026", "first number or the second"),
        (46173, "spreadsheet's day number"),
        ("May", "does not say the day"),
        ("2026-05", "does not say the day"),
        ("yesterday", "not a date"),
        ("2026-05-31 23:30 IST", "time zone"),
        ("1970-01-01", "no date from 1970"),
    ],
)
def test_a_date_that_is_not_clear_gets_a_message(value, words):
    with pytest.raises(InputError, match=f"t holds .*{words}"):
        Calendar(column="t", every="day").periods(pa.array([value]))


def test_the_order_of_day_and_month_comes_from_the_whole_table(spark, tmp_path):
    def periods(rows, form):
        rows.assign(time=rows.time.dt.strftime(form)).to_csv(tmp_path / "log.csv", index=False)
        return counted(
            audit(scores=tmp_path / "log.csv", group_by="group", threshold=1, period_by="time").tables[
                "periods"
            ]
        )

    assert periods(LOG, "%m/%d/%Y %H:%M") == periods(LOG, "%d/%m/%Y") == brute_force(LOG, 1)
    with pytest.raises(InputError, match="no day is over 12"):
        periods(LOG[LOG.time.dt.day <= 12], "%m/%d/%Y")


@pytest.mark.parametrize("every", ["day", "week", "month", "quarter"])
def test_a_periods_name_gives_its_first_day(every):
    for day in Calendar(column="t", every=every).periods(pa.array(LOG.time.dropna()[:200])).tolist():
        assert first_day(period_name(day, every)) == np.datetime64(day, "D")


def test_a_late_run_lands_in_its_period_and_a_run_by_period_adds_each(tmp_path):
    settings = {"group_by": "group", "threshold": 1.0, "history": tmp_path}
    for month in ("2026-03", "2026-01"):
        audit(scores=LOG[named(LOG.time) == month], period=month, **settings)
    apart = trend(tmp_path).table.query("figure == 'fnmr' and group == 'b'")
    assert apart.period.tolist() == ["2026-01", "2026-03"]
    together = audit(scores=LOG, period_by="time", **settings)
    for source in (together, tmp_path):
        found = trend(source)
        rows = found.table.query("figure == 'fnmr' and group == 'b'").set_index("period")
        assert len(rows) == 6 and not found.view.notes
        np.testing.assert_allclose(rows.value[apart.period], apart.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"period": "May 2026"}, "a day, week, month or quarter: .* 2026-05 or"),
        ({"period": "2026-13"}, "month"),
        ({"period": "2026-05", "period_by": "time"}, "Remove one"),
        ({"every": "week"}, "needs period_by"),
        ({"period_by": "tmie"}, "Did you mean 'time'"),
        ({"task": "attempts"}, "Give `threshold`"),
        ({"task": "attempts", "threshold": 1}, "no column 'subject_id'"),
        ({"task": "attempts", "threshold": 1, "policy": {"max_group_fnmr": 0.1}}, "max_group_rejection_rate"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(InputError, match=words):
        audit(scores=LOG, **settings)


def test_attempts_give_rejection_rates_a_verdict_and_a_page_that_calls_none_an_error(tmp_path):
    policy = {"max_group_rejection_ratio": 1.1, "max_group_rejection_rate": 0.9}
    settings = {
        "task": "attempts",
        "group_by": "device",
        "threshold": 1.5,
        "period_by": "time",
        "policy": policy,
    }
    audit(scores=ATTEMPTS.assign(genuine=ATTEMPTS.score > 1.5), out=tmp_path, **settings)
    result, rejected = load_result(tmp_path), ATTEMPTS.score < 1.5
    groups, (summary,) = result.tables["attempt_groups"], result.tables["attempt_summary"].to_dict("records")
    assert (
        groups[["attempts", "rejected"]].to_numpy().tolist()
        == rejected.groupby(ATTEMPTS.device).agg(["size", "sum"]).to_numpy().tolist()
    )
    assert groups.rejection_gap.tolist() == [False, True] and summary["finding"] == "gap"
    assert summary["rejection_rate_low"] < rejected.mean() == pytest.approx(summary["rejection_rate"])
    outcomes = {
        (rule["rule"], rule["group"]): rule["outcome"] for rule in result.manifest["verdict"]["rules"]
    }
    assert (outcomes["max_group_rejection_ratio", "b"], outcomes["max_group_rejection_rate", "b"]) == (
        "fail",
        "pass",
    )
    by_period = (
        result.tables["attempt_periods"].dropna(subset="group").set_index(["period", "group"]).rejected
    )
    assert by_period.to_dict() == rejected.groupby([named(ATTEMPTS.time), ATTEMPTS.device]).sum().to_dict()
    followed = trend(tmp_path)
    assert "rejection_rate" in set(followed.table.figure)
    for html in (page.render(result), followed.page()):
        text = re.sub(r"on_\w+\W+error", "", Page(html).text)  # the value of a setting
        assert "rejection may be right" in text
        assert not re.findall(r"FN?MR|TMR|WERM|\berrors?\b|genuine|non-match|\bnan\b", text)
    main(["report", str(tmp_path), "--tables", "csv,markdown"])
    main(["compare", str(tmp_path), str(tmp_path)])


def test_attempts_under_a_cut_off_in_transactions_and_with_a_model(spark):
    settings = {"task": "attempts", "group_by": "device"}
    rows = ATTEMPTS.assign(session=ATTEMPTS.subject_id * 4 + np.arange(len(ATTEMPTS)) % 4)
    cut = rows.assign(score=rows.score.where(rows.score >= 1))
    result = audit(
        scores=cut, threshold=2.5, score_cutoff=1, transaction_by="session", period_by="time", **settings
    )
    best = rows.groupby(["device", "session"]).score.max()
    assert result.tables["attempt_groups"].rejected.tolist() == (best < 2.5).groupby("device").sum().tolist()
    assert result.tables["attempt_periods"].query("group.isna()").attempts.sum() == len(best)

    model = fit(
        "M3",
        cohort_scores=LOG.rename(columns=lambda name: name.replace("group", "device")),
        group_by="device",
        fmr=0.05,
    )
    result = audit(scores=ATTEMPTS, model=model, policy={"max_group_rejection_rate": 0.1}, **settings)
    rejected = pd.Series(~model.accepts(ATTEMPTS.score, ATTEMPTS.device)).groupby(ATTEMPTS.device).sum()
    assert result.tables["attempt_groups"].rejected.tolist() == rejected.tolist()
    assert (result.verdict, result.manifest["verdict"]["method"]) == ("fail", "deployed")
    assert "as shipped" in page.render(result)
    with pytest.raises(InputError, match="M3 model takes a group label"):
        audit(
            scores=ATTEMPTS, model=model, policy={"max_rejection_rate": 0.9, "label_free": True}, **settings
        )


def test_a_transaction_falls_in_the_period_of_its_earliest_try_however_dates_are_written(spark):
    rows = ATTEMPTS.assign(session=ATTEMPTS.subject_id * 4 + np.arange(len(ATTEMPTS)) % 4)
    written = rows.assign(time=rows.time.dt.strftime("%d.%m.%Y %H:%M"))
    settings = {"task": "attempts", "threshold": 2.5, "transaction_by": "session", "period_by": "time"}
    periods = audit(scores=written, **settings).tables["attempt_periods"].query("group.isna()")
    expected = named(rows.groupby("session").time.min()).value_counts()
    assert periods.set_index("period").attempts.to_dict() == expected.to_dict()
    written.loc[5, "time"] = "soon"
    with pytest.raises(InputError, match="soon"):
        audit(scores=written, **settings)


def test_a_run_is_logged_to_a_real_mlflow_store_and_a_failure_to_log_loses_nothing(
    tmp_path, monkeypatch, caplog
):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    rows = LOG.replace({"b": "b/../<x>"})
    settings = {"scores": rows, "group_by": "group", "threshold": 1.0, "mlflow": "faces", "period": "2026-05"}
    result = audit(**settings, policy={"max_group_fnmr": 0.01})
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("faces").experiment_id])
    assert (run.info.status, run.data.tags["fairnorm.verdict"], run.info.run_name) == (
        "FINISHED",
        "fail",
        "2026-05",
    )
    assert run.data.params["systems.system.threshold"] == "1.0"
    rates = [value for name, value in sorted(run.data.metrics.items()) if name.endswith(".fnmr")]
    assert rates == result.groups.fnmr.tolist()
    assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-store:nowhere")
    audit(**settings, out=tmp_path / "out")
    assert "could not be logged to MLflow" in caplog.text and len(load_result(tmp_path / "out").groups) == 2
