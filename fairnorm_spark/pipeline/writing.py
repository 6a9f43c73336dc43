"""Write a case's models and scores into the output folder."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pyspark.sql import functions as F

from fairnorm_spark.errors import examples
from fairnorm_spark.methods.model import Threshold
from fairnorm_spark.methods.model_files import write_model
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.pipeline.dataset import score_frame
from fairnorm_spark.pipeline.fitting import Fit
from fairnorm_spark.pipeline.run import CaseRun, stage
from fairnorm_spark.pipeline.tasks.registry import task_of
from fairnorm_spark.results.tables.rates import model_thresholds
from fairnorm_spark.spark.normalizing import normalized
from fairnorm_spark.spark.parquet import frame_writer
from fairnorm_spark.spark.scoring import public_columns
from fairnorm_spark.spark.tables import selected
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.uris import safe_name


@dataclass(frozen=True, kw_only=True)
class ModelsWithheld(Notice):
    code = "models_withheld"
    blocks_pass = False

    def wording(self) -> str:
        return (
            f"the models of {examples(self.methods, 25)} hold embeddings, which are biometric data, and were "
            "not saved. To save them, set `write_models: all`"
        )


@stage
def write_case(job: CaseRun, fit: Fit, errors: ErrorCounts) -> dict[str, str]:
    """Save a case's models and normalized scores to the output, as `write_models` and `write_scores` ask.

    Return each saved model's folder, relative to the output, by method. A run with no output writes nothing.
    """
    if not (output := job.run.output):
        return {}
    with job.journal.step("writing the models"):
        folders = _write_models(job, fit, errors, output.staging)
    if job.case.asks_for("write_scores"):
        with job.journal.step("writing the scores"):
            _write_scores(job, fit, output.staging / "scores")
    return folders


def _write_models(job: CaseRun, fit: Fit, errors: ErrorCounts, out: Location) -> dict[str, str]:
    case, wanted, folders, withheld = job.case, job.config.write_models, {}, []
    for name, method in fit.methods.items():
        if not method.model or wanted == "none":
            continue
        if method.model.holds_embeddings and wanted != "all":
            withheld.append(name)
            continue
        folders[name] = "/".join(["models", *map(safe_name, (case.system_name, case.protocol_name, name))])
        thresholds: tuple[Threshold, ...] = ()
        if task_of(case).thresholds_serve_models:
            thresholds = model_thresholds(case, errors, name, "test set")
        write_model(replace(method.model, thresholds=thresholds), out / folders[name], job.notice)
    if withheld and "write_models" not in job.config.model_fields_set:
        job.notice(ModelsWithheld(methods=tuple(withheld)))
    return folders


def _write_scores(job: CaseRun, fit: Fit, folder: Location) -> None:
    case, test = job.case, fit.dataset.test
    frame = score_frame(job, test)
    if (unreported := test.tables.main.unreported) is not None:  # a score that was not reported stays empty
        frame = frame.withColumn("score", F.when(F.col("score") != case.sign * unreported, F.col("score")))
    # Every protocol's files get the same attributes, so that the folder reads as one table.
    attributes = list(
        dict.fromkeys(name for each in case.config.protocols.values() for name in each.group_by)
    )
    outputs = frame.withColumn("outputs", normalized(list(fit.normalizers.values()), test.profiles))
    by_method = F.map_from_arrays(
        F.array(*map(F.lit, fit.methods)),
        F.array(*(f"outputs.n{index}" for index in range(len(fit.methods)))),
    )
    rows = outputs.select("*", F.explode(by_method).alias("method", "normalized_score"))
    columns = public_columns(frame, test.grouping, attributes, case.sign, case.protocol.group_side)
    columns |= {"normalized_score": F.col("normalized_score"), "method": F.col("method")}
    target = folder / f"system={safe_name(case.system_name)}" / f"protocol={safe_name(case.protocol_name)}"
    frame_writer(selected(rows, columns), target).partitionBy("method").parquet(target.spark_path)
    (target / "_SUCCESS").delete()
