"""Turn the clues about faults in the labels into one short list, each with its evidence in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.errors import counted
from fairnorm_spark.passes.explaining.rows import as_frame
from fairnorm_spark.passes.explaining.suspects import Clues, Suspects, strongest
from fairnorm_spark.stats.sums import total
from fairnorm_spark.stats.suspicion import LEAST_STRENGTH

Row = dict[str, Any]
_COLUMNS = ["kind", "subject_id", "other_subject_id", "sample_id", "other_sample_id", "evidence", "strength"]


def suspect_table(search: Suspects, parts: Sequence[Clues], sign: float) -> pd.DataFrame:
    """List likely label errors, strongest first: duplicates, people with two ids, and misfiled samples.

    Those under `LEAST_STRENGTH` are dropped. `sign` is −1 for distances.
    """
    clues, words = total(parts), _Words(search, sign)
    samples = (
        pd.concat([rows.to_pandas() for rows in clues.samples]).to_dict("records") if clues.samples else []
    )
    misfiled = {row["sample_id"]: row for row in samples}
    found = [_duplicate(row, misfiled, words) for row in as_frame(clues.duplicates).to_dict("records")]
    # A duplicate explains whatever else its sample, or its two subjects, seem to show.
    explained = {
        key
        for row in found
        for key in (row["sample_id"], frozenset([row["subject_id"], row["other_subject_id"]]))
    }
    found += [
        row
        for row in _couples(search, clues, words)
        if frozenset([row["subject_id"], row["other_subject_id"]]) not in explained
    ]
    found += [_misfiled(row, words) for row in samples if row["sample_id"] not in explained]
    rows = pd.DataFrame(found, columns=_COLUMNS).sort_values(
        ["strength", *_COLUMNS[:5]], ascending=[False, *[True] * 5]
    )
    return rows[rows["strength"] >= LEAST_STRENGTH].drop_duplicates(_COLUMNS[:5])


class _Words:
    """A callable that formats a score in the system's own units, for the evidence of a suspected label error.

    `usual` is a sentence that gives the median genuine and impostor scores.
    """

    def __init__(self, search: Suspects, sign: float) -> None:
        self._sign = sign
        genuine, impostor = self(search.scale.genuine[0.5]), self(search.scale.impostor[0.5])
        self.usual = f"Genuine pairs typically score {genuine}, and impostors {impostor}."
        if sign < 0:
            self.usual += " These scores are distances."

    def __call__(self, score: float) -> str:
        return f"{0.0 + self._sign * score:.4g}"


def _duplicate(pair: Row, misfiled: dict[str, Row], words: _Words) -> Row:
    """Make the `suspects` row for a duplicate image: two samples that are too alike to be two captures.

    The row blames the copy that does not fit its subject, or else the one whose id sorts last.
    """
    sides = [(pair[f"{side}_id"], pair[f"{side}_subject_id"]) for side in ("gallery", "probe")]
    sides.sort(key=lambda side: (misfiled.get(side[0], {}).get("strength", -np.inf), side[0] or side[1]))
    (other, other_subject), (sample, subject) = sides
    where = "its own subject" if subject == other_subject else "another subject"
    odd = " This copy is unlike its subject's other samples." * (sample in misfiled)
    evidence = f"It scores {words(pair['score'])} with a sample of {where}, too alike for two captures.{odd}"
    values = (
        "duplicate sample",
        subject,
        other_subject,
        sample,
        other,
        f"{evidence} {words.usual}",
        pair["strength"],
    )
    return dict(zip(_COLUMNS, values, strict=True))


def _couples(search: Suspects, clues: Clues, words: _Words) -> Iterator[Row]:
    """Yield a suspect's row for each two subjects whose scores suggest that they are one person."""
    couples = strongest(as_frame(clues.couples).drop_duplicates(), search.most)
    known = as_frame(clues.likenesses).groupby("subject").sum()
    likenesses, sizes = known["likenesses"].to_dict(), known["samples"].to_dict()
    for couple in couples.to_dict("records"):
        counts = [
            likenesses.get(couple[side], 0) + (couple["score"] < search.scale.alike)
            for side in ("first", "second")
        ]
        # The subject to remove is the one with fewer samples. Only those with a genuine pair are counted.
        sides = {"first": couple["gallery_subject_id"], "second": couple["probe_subject_id"]}
        (_, other), (fewer, subject) = sorted(
            (-sizes.get(couple[key], 0), name) for key, name in sides.items()
        )
        evidence = f"Their one pair scores {words(couple['score'])}."
        if couple["pairs"] > 1:
            share = f"{couple['alike']:,} of their {couple['pairs']:,} pairs"
            evidence = f"{share} look genuine, with a median score of {words(couple['score'])}."
        if more := sum(counts) - 2:
            evidence += f" They also look like other subjects, {counted(more, 'time')} in all."
        if fewer:
            evidence += f" Excluding this subject leaves out {counted(-fewer, 'sample')}."
        # A face that is like many others is more likely a common or a poor one than the same as any.
        strength = couple["strength"] - 2 * np.log(counts).sum()
        yield dict(
            zip(
                _COLUMNS,
                ("one person, two ids", subject, other, None, None, f"{evidence} {words.usual}", strength),
                strict=True,
            )
        )


def _misfiled(sample: Row, words: _Words) -> Row:
    """Make the suspect's row for a sample that may be filed under the wrong subject."""
    evidence = f"Its one genuine pair scores {words(sample['own'])}"
    if sample["genuines"] > 1:
        evidence = f"Its {sample['genuines']:,} genuine pairs score {words(sample['own'])} on average"
    if np.isnan(sample["peers"]):
        evidence += "; the subject has no other, so the fault may lie on either side."
    else:
        evidence += f", against {words(sample['peers'])} for its subject's others."
    if sample["strangers"]:
        others = f", and is like {counted(sample['strangers'] - 1, 'more subject')}" * (
            sample["strangers"] > 1
        )
        evidence += f" It scores {words(sample['stranger'])} with a sample of the other subject{others}."
    else:
        evidence += " It looks like no other subject, so it may be a poor sample instead."
    ids = sample["subject_id"], sample["other_subject_id"], sample["sample_id"], None
    return dict(
        zip(_COLUMNS, ("wrong subject", *ids, f"{evidence} {words.usual}", sample["strength"]), strict=True)
    )
