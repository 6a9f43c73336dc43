"""The commands. Each imports what it needs only when it runs, so that `--help` answers at once."""

import logging
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from fairnorm_spark._version import __version__
from fairnorm_spark.cli import options as o
from fairnorm_spark.cli.terminal import command
from fairnorm_spark.cli.trend import print_trend
from fairnorm_spark.errors import InputError, counted, examples

if TYPE_CHECKING:
    from fairnorm_spark.results.result import AuditResult

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fairnorm {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Audit face verification for demographic fairness, and repair it by score normalization.

    Exit status: 0 done, 1 unexpected fault, 2 bad input or config, 3 policy failed, 4 policy inconclusive.
    """


def _given(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Turn the arguments that the user gave a command into settings, except for those named in `others`.

    A switch that is off is left out, so that it does not override the config. So are `--set` and
    `--json-logs`.
    """
    settings: dict[str, Any] = {}
    for key, value in arguments.items():
        if key in ("assignments", "json_logs", *others) or value in (None, []) or value is False:
            continue
        if key in ("bands", "keep"):
            settings[key] = _rules(key, value)
        else:
            settings[key] = ",".join(value) if isinstance(value, list) else value
    return settings


def _rules(key: str, texts: list[str]) -> dict[str, Any]:
    """Parse the values of `--keep` or `--bands`, such as `name=a,b` or `name>=x`, into a config's mapping."""
    rules: dict[str, Any] = {}
    for text in texts:
        name, sign, value = (part.strip() for part in (*re.split("([<>]?=)", text, maxsplit=1), "", "")[:3])
        if not (name and value) or (name in rules and not (sign != "=" and isinstance(rules[name], dict))):
            forms = "age=30,45,60" if key == "bands" else "country=UK,USA, quality>=0.3 or quality<=0.9"
            raise typer.BadParameter(
                f"takes one rule for each attribute, such as {forms}, not {text!r}.", param_hint=f"--{key}"
            )
        rules[name] = (
            value if sign == "=" else rules.get(name, {}) | {"min" if sign == ">=" else "max": value}
        )
    return rules


def _finish(result: "AuditResult") -> None:
    """Print an audit's result, and exit with the verdict's status if it failed or was inconclusive."""
    from fairnorm_spark.report.terminal import print_result
    from fairnorm_spark.verdict.outcomes import EXIT_STATUS

    print_result(result, Console())
    if status := EXIT_STATUS[result.verdict or "pass"]:
        raise SystemExit(status)


@app.command()
def demo(
    out: Annotated[str, typer.Option(help="The folder to write.", metavar="DIR")] = "fairnorm-demo",
    year: Annotated[bool, typer.Option("--year", help="Follow a year of logs with a planted drift.")] = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Audit a synthetic population with a known bias."""
    if year:
        with command() as terminal:
            from fairnorm_spark.cli.demo import run_year

            found = run_year(out, overwrite, terminal)
        print_trend(found, f"{out}/trend")
        return
    with command() as terminal:
        from fairnorm_spark.cli.demo import run_demo

        result = run_demo(out, overwrite, terminal)
    _finish(result)


@app.command(no_args_is_help=True)
def audit(
    config: Annotated[str | None, typer.Argument(help="A YAML file of settings. Flags override it.")] = None,
    embeddings: o.Embeddings = None,
    pairs: o.Pairs = None,
    similarity: o.Similarity = None,
    pool_by: o.PoolBy = None,
    kernel: o.Kernel = None,
    scores: o.Scores = None,
    samples: o.Samples = None,
    score_type: o.ScoreType = None,
    invalid_scores: o.InvalidScores = None,
    on_invalid: o.OnInvalid = None,
    score_cutoff: o.ScoreCutoff = None,
    transaction_by: o.TransactionBy = None,
    cohort_embeddings: o.CohortEmbeddings = None,
    cohort_pairs: o.CohortPairs = None,
    cohort_scores: o.CohortScores = None,
    gallery_cohort_scores: o.GalleryCohortScores = None,
    probe_cohort_scores: o.ProbeCohortScores = None,
    split: o.Split = None,
    min_cohort_subjects: o.MinCohortSubjects = None,
    group_by: o.GroupBy = None,
    group_side: o.GroupSide = None,
    bands: o.Bands = None,
    keep: o.Keep = None,
    exclude: o.Exclude = None,
    min_subjects: o.MinSubjects = None,
    adjust_for: o.AdjustFor = None,
    methods: o.Methods = None,
    fmr: o.Fmr = None,
    task: o.Task = None,
    fpir: o.Fpir = None,
    rank: o.Rank = None,
    non_mated: o.NonMated = None,
    threshold: o.Threshold = None,
    model: o.Model = None,
    threshold_from: o.ThresholdFrom = None,
    reference_system: o.ReferenceSystem = None,
    gap_tolerance: o.GapTolerance = None,
    policy: o.Policy = None,
    max_group_fmr: o.MaxGroupFmr = None,
    max_group_fnmr: o.MaxGroupFnmr = None,
    max_group_failure_rate: o.MaxGroupFailureRate = None,
    recommend: o.Recommend = False,
    out: o.Out = None,
    history: o.History = None,
    period: o.Period = None,
    period_by: o.PeriodBy = None,
    every: o.Every = None,
    explain: o.Explain = False,
    write_scores: o.WriteScores = False,
    write_models: o.WriteModels = None,
    overwrite: o.Overwrite = False,
    json_logs: o.JsonLogs = False,
    assignments: o.Assignments = None,
) -> None:
    """Measure TMR and WERM, before and after each normalization.

    A TABLE is a Parquet file or folder, a CSV file, or table:catalog.schema.name.
    """
    given = _given(locals(), "config")
    limits = [f"policy.{key}={given.pop(key)}" for key in list(given) if key.startswith("max_group_")]
    with command(json_logs) as terminal:
        from fairnorm_spark.config.loading import resolve

        settings = resolve(config, given, [*limits, *(assignments or ())], required=["out"])
        from fairnorm_spark.pipeline.commands.audit import run_audit

        result = run_audit(settings, lambda: terminal.spark(settings.spark))
    _finish(result)


@app.command(no_args_is_help=True)
def fit(
    method: Annotated[str, typer.Option(help="The method to fit, such as M3.", metavar="NAME")],
    cohort_embeddings: o.CohortEmbeddings = None,
    cohort_pairs: o.CohortPairs = None,
    cohort_scores: o.CohortScores = None,
    samples: o.Samples = None,
    similarity: o.Similarity = None,
    pool_by: o.PoolBy = None,
    kernel: o.Kernel = None,
    score_type: o.ScoreType = None,
    invalid_scores: o.InvalidScores = None,
    min_cohort_subjects: o.MinCohortSubjects = None,
    group_by: o.GroupBy = None,
    group_side: o.GroupSide = None,
    bands: o.Bands = None,
    keep: o.Keep = None,
    fmr: o.Fmr = None,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json_logs: o.JsonLogs = False,
    assignments: o.Assignments = None,
) -> None:
    """Fit one method on a cohort, and save it as a model."""
    given = _given(locals(), "method")
    with command(json_logs) as terminal:
        from fairnorm_spark.config.commands import fit_config

        settings = fit_config(method, given, assignments or (), required=["out"])
        from fairnorm_spark.pipeline.commands.fit import run_fit

        model = run_fit(settings, lambda: terminal.spark(settings.spark))
    print(f"Saved {method}, fitted for {counted(len(model.groups), 'group')}, in {out}")
    for entry in model.thresholds:
        print(f"Its threshold for FMR {entry.target_fmr:g}, on the cohort: {entry.threshold!r}")


@app.command(no_args_is_help=True)
def apply(
    model: Annotated[str, typer.Option(help="A model's folder, from fit or from an audit.", metavar="DIR")],
    scores: o.Scores = None,
    embeddings: o.Embeddings = None,
    pairs: o.Pairs = None,
    pool_by: o.PoolBy = None,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json_logs: o.JsonLogs = False,
    assignments: o.Assignments = None,
) -> None:
    """Add normalized_score to a table of scores, or to pairs of embeddings. Writes a Parquet folder."""
    given = _given(locals(), "model")
    with command(json_logs) as terminal:
        from fairnorm_spark.config.commands import apply_config
        from fairnorm_spark.methods.model_files import load_model

        loaded = load_model(model)
        settings = apply_config(loaded, given, assignments or (), required=["out"])
        from fairnorm_spark.pipeline.commands.apply import run_apply
        from fairnorm_spark.pipeline.folders import keep_out_of

        keep_out_of(settings, model)
        run_apply(settings, loaded, lambda: terminal.spark(settings.spark))
    print(f"Wrote the normalized scores to {out}")


@app.command(no_args_is_help=True)
def protocol(
    embeddings: o.Embeddings = None,
    similarity: o.Similarity = None,
    pool_by: o.PoolBy = None,
    kernel: o.Kernel = None,
    scores: o.Scores = None,
    samples: o.Samples = None,
    score_type: o.ScoreType = None,
    invalid_scores: o.InvalidScores = None,
    group_by: o.GroupBy = None,
    enrolment: o.Enrolment = None,
    max_samples: o.MaxSamples = None,
    random: o.Random = None,
    balanced: o.Balanced = None,
    hardest: o.Hardest = None,
    match: o.Match = None,
    split: o.Split = None,
    cohort: o.Cohort = False,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    assignments: o.Assignments = None,
) -> None:
    """Build a protocol's pairs, and write them as a Parquet folder."""
    given = _given(locals(), "cohort")
    draw = {key: given.pop(key) for key in ("random", "balanced", "hardest", "match") if key in given}
    with command() as terminal:
        from fairnorm_spark.config.loading import resolve

        if cohort and not split:
            raise InputError("--cohort writes the cohort's side of a split, so it needs --split.")
        given |= {"methods": [], "cohort_pairs" if cohort else "pairs": draw or None}
        settings = resolve(None, given, assignments or (), required=["out"])
        from fairnorm_spark.pipeline.commands.protocol import run_protocol

        written = run_protocol(settings, lambda: terminal.spark(settings.spark), of_cohort=cohort)
    print(f"Wrote {counted(written, 'pair')} to {out}")


@app.command(no_args_is_help=True)
def report(
    folder: o.Folder,
    tables: Annotated[
        o.Text, typer.Option(help="Also export the tables: csv,markdown,latex.", metavar="FORMATS")
    ] = None,
) -> None:
    """Rebuild an audit's report.html, without Spark."""
    with command():
        from fairnorm_spark.cli.offline import rebuild_report

        written = rebuild_report(folder, tables)
    print("\n".join(map(str, written)))


@app.command(no_args_is_help=True)
def compare(
    old: Annotated[str, typer.Argument(help="The earlier audit's folder.", metavar="OLD_DIR")],
    new: Annotated[str, typer.Argument(help="The later audit's folder.", metavar="NEW_DIR")],
) -> None:
    """Say what changed beyond the noise. Exits with 3 if something got worse, and 4 if it cannot tell."""
    with command():
        from fairnorm_spark.report.comparison import print_comparison
        from fairnorm_spark.results.result import load_result
        from fairnorm_spark.verdict import compare as comparing

        comparison = comparing.compare(load_result(old), load_result(new))
    print_comparison(comparison, Console())
    raise SystemExit(comparison.exit_status)


@app.command("import", no_args_is_help=True)
def import_(
    source: Annotated[str, typer.Argument(help="A file or folder in one of the field's formats.")],
    out: Annotated[str, typer.Option(help="The Parquet file to write.", metavar="FILE")],
    kind: Annotated[
        o.Text, typer.Option(help="embeddings, pairs, scores or samples, if it is not plain.")
    ] = None,
    format: Annotated[
        o.Text, typer.Option(help="The format, if its name and first lines do not tell.")
    ] = None,
    metadata: Annotated[o.Text, typer.Option(help="The CSV that describes .npy or .h5 embeddings.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(help="Your name for a column.", metavar="OURS=YOURS")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Convert a table to Parquet, without Spark."""
    with command():
        from fairnorm_spark.formats import import_table

        if malformed := [text for text in column or [] if "=" not in text]:
            raise InputError(f"--column takes OURS=YOURS, not {examples(malformed)}.")
        rows = import_table(
            source,
            out,
            kind=kind,
            format=format,
            metadata=metadata,
            columns=dict(text.split("=", 1) for text in column or []),
            overwrite=overwrite,
            notify=lambda notice: logging.getLogger(__name__).warning("%s", notice.text(with_ids=True)),
        )
    print(f"Wrote {counted(rows, 'row')} to {out}")


@app.command(no_args_is_help=True)
def export(
    folder: Annotated[str, typer.Argument(help="A model's folder, or else an audit's.", metavar="DIR")],
    out: Annotated[str, typer.Option(help="The file to write.", metavar="FILE")],
    to: Annotated[o.Text, typer.Option(help="For a model: sql, onnx or examples.", metavar="FORM")] = None,
    dialect: Annotated[str, typer.Option(help="Of SQL: spark or ansi.", metavar="NAME")] = "spark",
    fmr: Annotated[o.Text, typer.Option(help="Which of a model's thresholds.", metavar="RATE")] = None,
    method: Annotated[str, typer.Option(help="For an audit: whose scores to write.")] = "baseline",
    system: Annotated[o.Text, typer.Option(help="If the audit has several.")] = None,
    protocol: Annotated[o.Text, typer.Option(help="If the audit has several.")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a model for a service to use, or the scores of an audit with --write-scores as bob's CSV."""
    with command():
        from fairnorm_spark.cli.offline import export_model, is_model

        if to or is_model(folder):
            export_model(folder, out, form=to, fmr=fmr, dialect=dialect, overwrite=overwrite)
            written = f"the model as {to}"
        else:
            from fairnorm_spark.results.bob_export import export_bob

            rows = export_bob(
                folder, out, system=system, protocol=protocol, method=method, overwrite=overwrite
            )
            written = counted(rows, "row")
    print(f"Wrote {written} to {out}")
