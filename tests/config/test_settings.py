import re
import subprocess
import sys
from datetime import datetime, timezone

import pytest

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.commands import fit_config
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError
from fairnorm_spark.limits import MAX_CONFIG_BYTES

TWO_BY_TWO = """
systems:
  a: {embeddings: a/test.parquet, cohort_embeddings: "table:c.s.t", threshold: 0.5}
  out: {scores: /data/b.csv, protocols: {no: false, age: {scores: age.csv}}}
protocols:
  age: {group_by: [age, 007]}
  no: {pairs: s3://bucket/pairs.parquet}
fmr: [1e-3, 1e-4]
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text, *assignments, **given):
        (tmp_path / "audit.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve(tmp_path / "audit.yaml", given, assignments)

    return loaded


def test_paths_start_from_the_file_and_those_of_flags_from_here(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    config = load(TWO_BY_TWO, "scratch=tmp", out="result")
    assert config.systems["a"].embeddings.path == f"{tmp_path}/a/test.parquet"
    assert config.systems["a"].cohort_embeddings.path == "table:c.s.t"
    assert config.systems["out"].scores.path == "/data/b.csv"
    assert config.protocols["no"].pairs.path == "s3://bucket/pairs.parquet"
    assert (config.out, config.scratch) == (f"{tmp_path}/here/result", f"{tmp_path}/here/tmp")


def test_each_system_runs_under_each_protocol_with_its_overrides(load, tmp_path):
    config = load(TWO_BY_TWO)
    found = {(case.system_name, case.protocol_name): case for case in cases(config)}
    assert list(found) == [("a", "age"), ("a", "no"), ("out", "age")]
    assert found["out", "age"].system.scores.path == f"{tmp_path}/age.csv"
    assert (len(found["a", "age"].methods), found["out", "age"].methods) == (10, ["baseline"])
    assert (config.protocols["age"].group_by, config.fmr) == (["age", "007"], [1e-3, 1e-4])


def test_set_comes_last_and_reaches_into_mappings(load):
    sets = ["fmr=[0.1, 0.2]", "ddof=1", "columns.score=sim", "systems.out.scores.format=csv", "spark.a.b=1"]
    config = load(TWO_BY_TWO, *sets, fmr="0.3")
    assert (config.fmr, config.ddof, config.columns) == ([0.1, 0.2], 1, {"score": "sim"})
    assert (config.systems["out"].scores.format, config.spark) == ("csv", {"a.b": "1"})


def test_flags_and_set_override_what_a_section_says(load):
    for config in (
        load(TWO_BY_TWO, "threshold=0.7", "group_by=sex"),
        load(TWO_BY_TWO, threshold="0.7", group_by="sex"),
    ):
        assert {(case.system.threshold, *case.protocol.group_by) for case in cases(config)} == {(0.7, "sex")}


def test_variables_and_the_date_are_filled_in(load, monkeypatch):
    monkeypatch.setenv("FAIRNORM_DATA", "/da: ta")
    days = [datetime.now(timezone.utc)]
    config = load("scores: ${FAIRNORM_DATA}/s.csv\nseed: ${FAIRNORM_UNSET:-7}\nout: /o/{date:%Y}/{date}")
    days.append(datetime.now(timezone.utc))
    assert (config.systems["system"].scores.path, config.seed) == ("/da: ta/s.csv", 7)
    assert config.out in [f"/o/{day:%Y/%Y-%m-%d}" for day in days]


def test_all_errors_come_together_with_hints(load):
    with pytest.raises(InputError) as caught:
        load("systems: {a: {embedings: x}}\nfmr: 2\nmethods: [m3]\nalpha: much\nsead: 1")
    for part in (
        "5 errors",
        "systems.a.embedings: unknown key. Did you mean 'embeddings'?",
        "sead: unknown key. Did you mean 'seed'?",
        "no method 'm3'. Did you mean 'M3'?",
        "fmr.0: should be less than or equal to 1",
        "not 'much'",
    ):
        assert part in str(caught.value)


ALIASES = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9))
REFUSED = {
    "M3, M4 need cohort_scores (--cohort-scores).": "scores: s\nmethods: [M3, M4]",
    "M1 needs cohort_embeddings (--cohort-embeddings).": "embeddings: e\nmethods: M1",
    "(--gallery-cohort-scores and --probe-cohort-scores)": "scores: s\nmethods: snorm",
    "not embeddings and scores": "scores: s\nembeddings: e",
    "no protocol 'al'. Did you mean 'all'?": "systems: {a: {scores: s, protocols: {al: false}}}",
    "line 2: the key 'seed' is repeated": "seed: 1\nseed: 2",
    "not set: FAIRNORM_UNSET": "scores: ${FAIRNORM_UNSET}",
    "threshold: should be": "scores: s\nthreshold: nan",
    "must hold a mapping": "",
    "Save it as UTF-8": b"title: caf\xe9",
    "does not fit its `!!` tag": "seed: !!int x",
    "bytes, the limit": "#" * (MAX_CONFIG_BYTES + 1),
    "values, the limit": ALIASES,
    "nested too deeply": "a: " + "[" * 600 + "]" * 600,
    "at most 20 items": f"scores: s\nfmr: {[i / 100 for i in range(1, 22)]}",
    "systems × protocols": "".join(
        f"{section}: { {name: {} for name in range(32)} }\n" for section in ("systems", "protocols")
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_config_is_refused_with_its_cause(load, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(REFUSED[message])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(TWO_BY_TWO.replace("\n", "\r\n").encode(encoding)) == load(TWO_BY_TWO)


def test_the_dump_holds_no_credentials():
    uri = "s3://key:secret@bucket/x?token=secret"
    tables = {"embeddings": {"path": uri, "metadata": uri}, "pairs": uri}
    config = resolve({**tables, "out": uri, "scratch": uri, "history": uri, "spark": {"key": "secret"}}, {})
    assert config.out == uri
    assert "secret" not in config.model_dump_json()
    assert config.model_dump_json().count("s3://bucket/x") == 6


def test_fitting_needs_a_cohort_and_no_test_set():
    assert cases(fit_config("M3", {"cohort_scores": "c"}))[0].methods == ["baseline", "M3"]
    with pytest.raises(InputError, match="needs a cohort"):
        fit_config("M3", {})
    with pytest.raises(InputError, match="no model to ship"):
        fit_config("M1.2", {"cohort_embeddings": "c"})


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [("--help", 0, "Usage"), ("audit --scores s.csv --out o --set sead=1", 2, "unknown key")],
)
def test_help_and_config_errors_answer_without_pyspark(arguments, status, text, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fairnorm_spark", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == status
    assert text in done.stdout + done.stderr
    assert not re.search(r"\| +pyspark$", done.stderr, re.MULTILINE)
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rate", ["1e-3", "0.1%", "0.1 %", "1/1000", "1:1000", "1 : 1e3"])
def test_a_rate_may_be_typed_in_several_ways(rate):
    given = {"scores": "a", "fmr": f"{rate},7%", "fit_fmr": rate, "policy": {"max_fnmr": rate, "fmr": rate}}
    config = resolve(None, given)
    assert config.fmr == [1e-3, 0.07] and config.fit_fmr == config.policy.max_fnmr == 1e-3


@pytest.mark.parametrize("rate", ["1/0", "200%", "%", "1:2:3"])
def test_what_is_no_rate_is_refused(rate):
    with pytest.raises(InputError, match="fmr"):
        resolve(None, {"scores": "a", "fmr": rate})


@pytest.mark.parametrize(
    ("tables", "methods"),
    [
        ({"embeddings": "e.parquet", "split": 0.5}, ["M3", "fair-csls", "FSN", "tail", "M4"]),
        ({"scores": "s.csv", "cohort_scores": "c.csv"}, ["M3", "tail", "M4"]),
        (
            {"embeddings": "e.parquet", "split": 0.5, "task": "identification"},
            ["M3", "asnorm", "csls", "M2.1", "tail"],
        ),
    ],
)
def test_best_stands_for_the_short_list_that_the_tables_allow(tables, methods):
    (case,) = cases(resolve(None, tables | {"methods": "M3,best,tail"}))
    assert case.methods == ["baseline", *methods] and len(case.skipped_methods) == 5 - len(methods)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bands": {"age": [45, 30]}, "group_by": "age"}, "the edges must rise"),
        ({"bands": {"aeg": [30]}, "group_by": "age"}, "bands.aeg: it is not in group_by"),
        ({"keep": {"quality": {"min": 2, "max": 1}}}, "`min` must not be above `max`"),
        ({"keep": {"country": []}}, "needs either a list of labels"),
        ({"group_side": "probe"}, "group_side needs group_by"),
        ({"adjust_for": "age", "group_by": "age"}, "makes the groups"),
        ({"threshold_from": "al"}, "no protocol 'al'. Did you mean 'all'"),
        ({"reference_system": "system"}, "no other system"),
        ({"policy": {"method": "deployed", "max_werm": 2}}, "Give every system a `model`"),
    ],
)
def test_slips_in_the_further_questions_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(None, {"scores": "s.csv", **settings})


def test_an_attribute_named_like_a_path_stays_a_label():
    (case,) = cases(resolve(None, {"scores": "s.csv", "keep": {"model": "phone", "path": [1, True]}}))
    assert [rule.labels for rule in case.protocol.keep.values()] == [["phone"], ["1", "True"]]
