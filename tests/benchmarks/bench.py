"""One invocation of the benchmark: its audits, each run once, and its figures."""

import json
import os
import re
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from tests.benchmarks.datasets import FOUR_GROUPS, Datasets, samples_for
from tests.benchmarks.watching import Watched, watch

TEN_METHODS = ("baseline", "M1", "M1.1", "M1.2", "M2", "M2.1", "M2.2", "M3", "M4", "M5")
FMRS = (1e-3, 1e-4, 1e-6)
COHORT_SAMPLES = 32_000
COUNTS = ["impostors", "genuines", "false_matches", "false_non_matches"]


def say(text):
    print(text, flush=True)


@dataclass(frozen=True)
class Audit:
    process: Watched
    pairs: int
    stages: dict[str, float]
    summary: pd.DataFrame
    groups: pd.DataFrame
    kernels: dict[str, int]

    @property
    def seconds(self):
        return self.process.seconds


class Bench:
    def __init__(self, folder, size, patience, beside=None, runs=3):
        self.runs = runs
        self.largest_worker = 0.0
        self.data, self.size, self.patience, self.beside = Datasets(folder), size, patience, beside
        self.audits, self.rows, self.missed = {}, [], 0
        self._environment = ()

    @contextmanager
    def environment(self, **variables):
        """Give these variables to every process that starts meanwhile."""
        with patch.dict(os.environ, variables), patch.object(self, "_environment", tuple(variables.items())):
            yield

    def scaled(self, count):
        return max(round(count * self.size), 1)

    def population(self, pairs, shares=FOUR_GROUPS, giant=0):
        return self.data.embeddings(samples_for(self.scaled(pairs), shares), shares=shares, giant=giant)

    def cohort(self, samples=COHORT_SAMPLES, **options):
        return self.data.embeddings(samples, cohort=True, **options)

    def all_against_all(self, pairs, **options):
        return self.audit(embeddings=self.population(pairs), cohort_embeddings=self.cohort(), **options)

    def audit(
        self,
        *,
        methods=TEN_METHODS,
        fmrs=FMRS,
        intervals=False,
        group_by="group",
        again=False,
        settings=(),
        **tables,
    ):
        """A whole audit, from the start of Python to its exit. It runs once, unless asked for `again`."""
        options = {"methods": ",".join(methods), "fmr": ",".join(map(str, fmrs)), "group_by": group_by}
        arguments = (
            *(f"--{key.replace('_', '-')}={value}" for key, value in sorted((tables | options).items())),
            f"--set=intervals={str(intervals).lower()}",
            *(f"--set={key}={value}" for key, value in dict(settings).items()),
            "--set=spark.driver.memory=4g",
        )
        key = arguments + self._environment
        if again or key not in self.audits:
            named = " + ".join(table.stem for table in tables.values())
            say(f"  audit of {named}: {options['methods']} at {options['fmr']}{', intervals' * intervals}")
            ours = self.audits[key] = self._run(arguments)
            if self.beside and not settings:
                theirs, work = self._run(arguments, checkout=self.beside), f"{named}, {len(methods)} methods"
                self.ratio(f"{work}: this checkout / the other", ours.seconds, theirs.seconds, at_most=1.1)
                differing = int((ours.groups[COUNTS] != theirs.groups[COUNTS]).sum().sum())
                self.judge(
                    f"{work}: counts that differ", f"{len(ours.groups)} rows", differing, at_most=0, form="d"
                )
        return self.audits[key]

    def search(self, methods=("baseline",), **tables):
        """A whole audit of searches, with intervals."""
        options = tables | {"task": "identification", "group_by": "group", "methods": ",".join(methods)}
        arguments = (
            *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()),
            "--set=spark.driver.memory=4g",
        )
        say(f"  search of {tables['embeddings'].stem}: {options['methods']}")
        self.audits[arguments] = self._run(arguments)
        return self.audits[arguments]

    def _run(self, arguments, **where):
        with tempfile.TemporaryDirectory(dir=self.data.folder) as folder:
            out = Path(folder, "audit")
            process = watch("fairnorm_spark", "audit", *arguments, "--out", out, **where).checked()
            (case,) = json.loads((out / "manifest.json").read_text(encoding="utf-8"))["cases"]
            prefix = "search_" * ("mated" in case)
            tables = [pd.read_parquet(out / f"{prefix}{name}.parquet") for name in ("summary", "groups")]
        if not where:  # another checkout's workers are not judged
            self.largest_worker = max(self.largest_worker, process.worker)
        pairs = sum(case["kernels"].values()) if prefix else case["impostors"] + case["genuines"]
        audit = Audit(process, pairs, case["timings"], *tables, case.get("kernels"))
        stages = audit.stages | {"start-up, report and exit": process.seconds - sum(audit.stages.values())}
        say(f"    {audit.pairs:,} pairs, {case['selection_passes']} passes, {audit.kernels}: {process}")
        say("    " + "; ".join(f"{stage} {seconds:.1f}" for stage, seconds in stages.items()))
        return audit

    def plain_spark(self, job, *tables):
        process = watch("tests.benchmarks.plain_spark", job, *tables, patience=self.patience)
        say(f"  plain Spark, {job}: {process}")
        return process

    def note(self, work, measured):
        """A figure that has no target."""
        self._add(work, measured, "", "", "")

    def judge(self, work, measured, figure, *, at_least=None, at_most=None, form=".2f"):
        met = figure <= at_most if at_least is None else figure >= at_least
        target = f"at most {at_most:{form}}" if at_least is None else f"at least {at_least:{form}}"
        self.missed += not met
        self._add(work, measured, f"{figure:{form}}", target, "met" if met else "NOT met")

    def ratio(self, work, first, second, **target):
        self.judge(work, f"{first:.1f} s / {second:.1f} s", first / second, **target)

    def no_slower(self, work, audit, rival):
        """Plain Spark may run out of memory or time. Then there is no ratio, only the two times."""
        if rival.status == 0:
            return self.ratio(work, audit.seconds, rival.seconds, at_most=1)
        if rival.status is None:
            fate = "was stopped unfinished"
        elif re.search("OutOfMemory|Java heap space", rival.errors + rival.output):
            fate = "ran out of its 16 GB heap"
        else:
            fate = "failed"
            say(rival.errors[-2000:])
        return self.note(work, f"{audit.seconds:.1f} s; Spark {fate} after {rival.seconds:.1f} s")

    def _add(self, *cells):
        self.rows.append(cells)
        say("=> " + " | ".join(filter(None, cells)))

    def table(self):
        rows = [("Work", "Measured", "Figure", "Target", "Outcome"), ("---",) * 5, *self.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
