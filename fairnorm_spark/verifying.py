"""Check an audit's folder against its manifest and, if asked, against a second run of its settings."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.results.evidence import SEAL, exact_figures, sealed
from fairnorm_spark.results.replay import replayable_config
from fairnorm_spark.results.result import AuditResult, load_result, read_manifest
from fairnorm_spark.results.schema import MANIFEST
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.output import LEDGER, ledger_agrees
from fairnorm_spark.verdict.outcomes import FAIL, INCONCLUSIVE, PASS

if TYPE_CHECKING:
    from fairnorm_spark.pipeline.run import SparkSource

# A second run writes nothing, and tells nobody.
_NO_OUTPUT = {"out": None, "history": None, "out_tables": None, "mlflow": None, "write_scores": False}
_ROWS_NAMED = 10


@dataclass(frozen=True)
class Check:
    """The outcome of verifying an audit's folder, as sentences on what agrees, differs or was not checked."""

    manifest_digest: str
    agrees: list[str] = field(default_factory=list)
    differs: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        return FAIL if self.differs else INCONCLUSIVE if self.unchecked else PASS


def verify(out: str, spark: "SparkSource | None" = None) -> Check:
    """Check the files of an audit's folder against its manifest, and return what agrees and what differs.

    With `spark`, a function that gives a session, an intact audit is also run again and its results compared.
    """
    folder = Location.of(out)
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} has no {MANIFEST}, so it is not a finished audit.")
    content = (folder / MANIFEST).read_bytes()
    check = Check(hashlib.sha256(content).hexdigest())
    try:
        manifest = json.loads(content)
        has_hashes = SEAL in manifest or "sha256" in manifest
        is_intact = sealed(manifest) == content if has_hashes else isinstance(manifest["files"], list)
    except (ValueError, KeyError, TypeError, AttributeError):
        is_intact = False
    if not is_intact:
        check.differs.append(f"{MANIFEST} is damaged, or was changed.")
        return check
    read_manifest(folder)  # refuses a format that is too new
    _check_files(folder, manifest, check)
    if spark and not check.differs:
        _check_by_rerun(load_result(out), spark, check)
    return check


def _check_files(folder: Location, manifest: dict[str, Any], check: Check) -> None:
    """Record in `check` whether the manifest's files are all there, and still have their SHA-256."""
    names = manifest["files"]
    if missing := [name for name in names if ".." in name.split("/") or not (folder / name).info().is_file]:
        check.differs.append(f"Missing: {examples(missing, _ROWS_NAMED)}.")
    elif "sha256" not in manifest:
        try:
            load_result(str(folder))
        except InputError as error:
            check.differs.append(str(error))
        else:
            check.agrees.append(
                f"All {counted(len(names), 'file')} of the manifest are there, and the tables open."
            )
        check.unchecked.append(
            f"Format {manifest['format_version']} has no SHA-256, so a changed file would not show."
        )
    elif changed := [
        name for name, digest in manifest["sha256"].items() if (folder / name).sha256() != digest
    ]:
        check.differs.append(f"Changed: {examples(changed, _ROWS_NAMED)}.")
    elif not ledger_agrees(folder, [*names, MANIFEST]):
        check.differs.append(f"{LEDGER}, fairnorm's list of its own files, does not fit them.")
    else:
        check.agrees.append(
            f"{MANIFEST} is intact, and all {counted(len(names), 'file')} have their SHA-256."
        )
        found = (
            "/".join(file.parts[len(folder.parts) :])
            for file in folder.files()
            if not file.name.startswith(".")
        )
        if others := sorted(set(found) - {*names, MANIFEST}):
            check.agrees.append(f"These are not part of the audit, and were not checked: {examples(others)}.")


def _check_by_rerun(stored: AuditResult, spark: "SparkSource", check: Check) -> None:
    """Run the audit again, and record in `check` whether its inputs, thresholds and counts are the same."""
    from fairnorm_spark.config.loading import resolve
    from fairnorm_spark.pipeline.commands.audit import run_audit

    sources = {entry.source for case in stored.cases for entry in case.inputs}
    sources |= {case.deployed.source for case in stored.cases if case.deployed}
    if in_memory := sources & {"DataFrame", "Model"}:
        check.unchecked.append(
            f"The audit cannot be repeated, as it was given a {min(in_memory)} and not a path."
        )
        return
    try:
        again = run_audit(resolve(replayable_config(stored.manifest) | _NO_OUTPUT, {}), spark)
    except InputError as error:
        check.unchecked.append(f"The audit cannot be repeated: {error}")
        return
    differences = [*_changed_inputs(stored, again, check), *_changed_figures(stored, again)]
    check.differs.extend(differences[:_ROWS_NAMED])
    if len(differences) > _ROWS_NAMED:
        check.differs.append(f"And {len(differences) - _ROWS_NAMED:,} more differences.")
    if not differences:
        check.agrees.append("A second run gives the same thresholds and counts.")


def _changed_inputs(stored: AuditResult, again: AuditResult, check: Check) -> Iterator[str]:
    """Yield a sentence for each input table or deployed model whose fingerprint differs in the second run.

    If the two runs' fingerprints are of different versions, yield none, and note that in `check.unchecked`.
    """
    if stored.manifest.get("fingerprint_version") != again.manifest["fingerprint_version"]:
        check.unchecked.append("The inputs' fingerprints are of an older kind, and cannot be compared.")
        return
    for before, after in zip(stored.cases, again.cases, strict=True):
        now = {(entry.table, entry.fingerprint) for entry in after.inputs}
        for entry in before.inputs:
            if (entry.table, entry.fingerprint) not in now:
                yield f"The input {entry.table} ({entry.source}) has another fingerprint now."
        if before.deployed and after.deployed and before.deployed.fingerprint != after.deployed.fingerprint:
            yield f"The model {before.deployed.source} has another fingerprint now."


def _changed_figures(stored: AuditResult, again: AuditResult) -> Iterator[str]:
    """Yield a sentence for each row, threshold or count that differs in the second run."""
    before, after = exact_figures(stored.tables), exact_figures(again.tables)
    for row in before | after:
        if row not in before or row not in after:
            yield f"Only {'the folder' if row in before else 'the second run'} has the row {row}."
            continue
        for name, value in before[row].items():
            # The last digits of a fitted method's threshold may vary with the processor.
            if not math.isclose(
                value, now := after[row].get(name, math.nan), rel_tol=1e-9 if name == "threshold" else 0
            ):
                yield f"In the row {row}, {name} is {value:.12g} in the folder, and {now:.12g} now."
