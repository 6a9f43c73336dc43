"""`fairnorm fit`: one method, fitted on a cohort alone."""

from dataclasses import replace

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.model_files import MODEL_FILE, load_model, write_model
from fairnorm_spark.pipeline.case import check_case
from fairnorm_spark.pipeline.fitting import fit_methods, load_for
from fairnorm_spark.pipeline.measuring import measure_pairs
from fairnorm_spark.pipeline.references import profile_embeddings
from fairnorm_spark.pipeline.run import CaseRun, SparkSource, start
from fairnorm_spark.results.tables.rates import model_thresholds


def run_fit(config: Config, spark: SparkSource) -> Model:
    """Fit the config's one method on its cohort, and return the model, which is saved if `out` is set.

    The model's thresholds are found on the cohort too. A method that standardizes each sample by its scores
    against the cohort gets none, since a cohort sample's would include its score with itself.
    """
    (case,) = cases(config)
    name = case.methods[-1]
    # A cohort sample's profile would take in its scores with itself, and so mislead about thresholds.
    has_thresholds = all(profile.is_offset for profile in case.profiles_of(name))
    with start(config, spark, MODEL_FILE, [MODEL_FILE]) as run:
        job = CaseRun(run, case)
        dataset, _ = check_case(job)
        fit = fit_methods(job, load_for(job, dataset, [name], cohort_pairs=has_thresholds), [name])
        model, references, cohort = fit.methods[name].model, fit.methods[name].references, fit.dataset.cohort
        if not model:
            raise InputError(f"Method {name} can be fitted only on cohort embeddings.")
        if has_thresholds:
            if references:
                cohort, _ = profile_embeddings(job, cohort, references, list(references))
            errors = measure_pairs(job, cohort, fit.normalizers).errors
            model = replace(model, thresholds=model_thresholds(case, errors, name, "cohort"))
        if run.output or references:
            folder = run.output.staging if run.output else run.cluster.folder("model")
            write_model(model, folder, job.notice if run.output else lambda _: None)
            model = load_model(folder)  # scratch is about to go
        if run.output:
            run.output.commit()
    return model
