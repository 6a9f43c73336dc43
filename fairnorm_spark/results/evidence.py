"""What lets anyone check an audit's folder: a SHA-256 of each file, and a digest of the results."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fairnorm_spark.results.schema import COUNTS, POINT_KEYS
from fairnorm_spark.results.storing import of_task
from fairnorm_spark.vocabulary import VOCABULARIES

SEAL = "manifest_sha256"  # the manifest's last key, which covers all the others


def exact_figures(tables: Mapping[str, pd.DataFrame]) -> dict[str, dict[str, Any]]:
    """Extract the figures that a repeat of an audit must reproduce: pair counts, error counts and thresholds.

    The result has a dict of column values for each row of every task's `summary` and `groups`. Its key is a
    text that lists the row's system, protocol, method, target and group. Only summary rows have a threshold.
    """
    figures = {}
    for vocabulary in VOCABULARIES.values():
        for table, columns in (("summary", ["threshold", *COUNTS]), ("groups", COUNTS)):
            for row in of_task(tables, table, vocabulary).to_dict("records"):
                keys = [row[key] for key in (*POINT_KEYS, "group") if key in row and pd.notna(row[key])]
                values = {
                    vocabulary.column(name): float(row[name]) for name in columns if pd.notna(row[name])
                }
                figures[", ".join(map(repr, keys))] = values
    return figures


def results_digest(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return a SHA-256 of an audit's pair counts, error counts and thresholds, to check a repeat against.

    Thresholds are rounded to nine digits, since a fit's later digits may vary between machines.
    """
    rounded = {
        row: {name: f"{value:.8e}" if name == "threshold" else int(value) for name, value in values.items()}
        for row, values in exact_figures(tables).items()
    }
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()


def sealed(manifest: Mapping[str, Any]) -> bytes:
    """Serialize a manifest as JSON, adding the last key `manifest_sha256`, a hash of all the other keys."""
    rest = {key: value for key, value in manifest.items() if key != SEAL}
    return _as_json(rest | {SEAL: hashlib.sha256(_as_json(rest)).hexdigest()})


def _as_json(manifest: Mapping[str, Any]) -> bytes:
    return json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False).encode()
