"""`fairnorm fit`: one method, fitted on a cohort alone."""

from __future__ import annotations

from dataclasses import replace

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.model_files import MODEL_FILE, load_model, write_model
from fairnorm_spark.pipeline.case import open_case
from fairnorm_spark.pipeline.fitting import fit_methods
from fairnorm_spark.pipeline.measuring import measure
from fairnorm_spark.pipeline.references import profile_embeddings
from fairnorm_spark.pipeline.results import model_thresholds
from fairnorm_spark.pipeline.run import Journal, SparkSource, start


def run_fit(config: Config, spark: SparkSource) -> Model:
    (case,) = cases(config)
    name, journal = case.methods[-1], Journal()
    with start(config, spark, MODEL_FILE, [MODEL_FILE]) as run:
        comparisons = open_case(run, case, journal)
        fitted = fit_methods(comparisons, [name])[name]
        model = fitted.model
        if not model:
            raise InputError(f"Method {name} can be fitted only on cohort embeddings.")
        # A cohort sample's profile would take in its scores with itself, and so mislead about thresholds.
        if all(profile.kind == "cluster" for profile in case.profiles_of(name)):
            if fitted.references:
                profile_embeddings(comparisons, comparisons.cohort, fitted.references, fitted.references)
            measured = measure(
                comparisons, comparisons.cohort, {name: fitted.normalizer}, intervals=False, curves=False
            )
            model = replace(model, thresholds=model_thresholds(case, measured, name, "cohort"))
        folder = run.output.staging if run.output else run.cluster.folder("model")
        write_model(model, folder, journal.warn if run.output else lambda _: None)
        model = load_model(folder)  # scratch is about to go
        if run.output:
            run.output.commit()
    return model
