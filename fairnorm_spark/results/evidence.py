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
    """Return the counts and any threshold of each summary and group row, under a name made of its keys.

    These are the figures that no processor or cluster changes.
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
    """Hash the counts and thresholds. Thresholds keep nine digits, since a fit's later ones may vary."""
    rounded = {
        row: {name: f"{value:.8e}" if name == "threshold" else int(value) for name, value in values.items()}
        for row, values in exact_figures(tables).items()
    }
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()


def sealed(manifest: Mapping[str, Any]) -> bytes:
    """Return the content of manifest.json, with a hash of the rest of it as its last key."""
    rest = {key: value for key, value in manifest.items() if key != SEAL}
    return _as_json(rest | {SEAL: hashlib.sha256(_as_json(rest)).hexdigest()})


def _as_json(manifest: Mapping[str, Any]) -> bytes:
    return json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False).encode()
