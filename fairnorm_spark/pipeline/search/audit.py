"""The audit of a protocol's searches, once its tables are loaded and its methods are fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairnorm_spark.config.cases import only_for_pairs
from fairnorm_spark.errors import examples
from fairnorm_spark.labels import has_no_label
from fairnorm_spark.passes.measuring import Measurement, Measuring
from fairnorm_spark.passes.searching.measuring import Decisions, measure_searches
from fairnorm_spark.pipeline.dataset import Dataset
from fairnorm_spark.pipeline.fitting import Fitted
from fairnorm_spark.pipeline.measuring import as_found_on, own_targets, same_thresholds, warn_of_kernels
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.search.searches import run_searches
from fairnorm_spark.results.measured import Tables, rate_tables, warn_of_figures
from fairnorm_spark.results.searches import search_tables, unreached_targets, unsupported_targets


def audit_searches(
    job: CaseRun, dataset: Dataset, fitted: Mapping[str, Fitted], like: Measurement | None
) -> tuple[Measurement, Tables]:
    """Search, find thresholds or take those of the measurement `like`, and count the errors."""
    case, config, journal, names = job.case, job.config, job.journal, dataset.test.groups
    if unused := only_for_pairs(config):
        journal.warn(f"{examples(unused)} serves verification, and does nothing for a search")
    normalizers = {name: method.normalizer for name, method in fitted.items()}
    found = run_searches(job, dataset, normalizers)

    with journal.stage("counting errors"):
        # A group that is only in the gallery has no rates.
        codes, group = np.unique(found.searches.group, return_inverse=True)
        groups, protocol = [names[code] for code in codes], case.protocol
        if idle := [name for name in names if name not in groups and not has_no_label(name)]:
            journal.warn(f"no probe is of the gallery's group {examples(idle, 20)}, so its rates are unknown")
        searches = replace(found.searches, group=group)
        decided = Decisions(searches, len(groups), protocol.rank, protocol.non_mated == "leave_out")
        targets = (
            same_thresholds(like, list(fitted)) if like else own_targets(job, dataset.test, list(fitted))
        )
        request = Measuring(groups, targets, config.sample_size, config.seed, config.intervals, curves=True)
        measured = replace(measure_searches(decided, normalizers, request), kernels=found.kernels)
        measured = as_found_on(measured, like)
    with journal.stage("working out the figures"):
        rates = rate_tables(case, measured)
        tables = search_tables(case, found, decided, measured, rates, names)
    warn_of_kernels(job, measured)
    if not like:
        unsupported = unsupported_targets(case.targets, int(decided.non_mated.sum()))
        for text in (*unsupported, *unreached_targets(tables["search_summary"])):
            journal.warn(text)
    warn_of_figures(rates, measured, journal.warn, case.task)
    return measured, tables
