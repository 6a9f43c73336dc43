"""What reading a table of pairs or scores found, beyond the pairs themselves."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from fairnorm_spark.engine.tables import Fingerprint
from fairnorm_spark.stats.arrays import Ints


@dataclass
class Intake:
    """Counts of pairs. Intakes add."""

    fingerprint: Fingerprint
    failed: Ints  # with no usable score, by the gallery's group
    unknown: int = 0
    unlabelled: int = 0
    repeated: int = 0
    self_pairs: int = 0
    # Of `ranked` couples of a genuine and an impostor score, how many have the genuine one higher.
    ranked: int = 0
    ranked_right: float = 0.0

    @classmethod
    def empty(cls, groups: int, fingerprint: Fingerprint | None = None) -> Intake:
        return cls(fingerprint or Fingerprint(), np.zeros(groups, np.int64))

    def __add__(self, other: Intake) -> Intake:
        return Intake(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))
