"""The tables of the worst pairs, of the people in most errors, and of how concentrated the errors are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairnorm_spark.passes.explaining.people import KINDS, PeopleErrors, Spread, top_people
from fairnorm_spark.passes.explaining.rows import Rows, as_frame
from fairnorm_spark.passes.explaining.worst_pairs import WorstPairs
from fairnorm_spark.stats.concentration import chance_share, top_count, top_share

_NAMES = {"false_matches": "false match", "false_non_matches": "false non-match"}


def worst_pair_table(search: WorstPairs, found: Rows, groups: Sequence[str], sign: float) -> pd.DataFrame:
    """Tabulate each group's highest-scoring false matches and lowest-scoring false non-matches, a row a pair.

    A row has the pair's ids, and its raw and normalized score. Pairs across groups come last, with a null
    group. `sign` is −1 for distances.
    """
    rows = as_frame(found)
    rows = rows.iloc[np.argsort(rows["cell"] % (len(groups) + 1), kind="stable")]
    return rows.assign(
        group=np.array([*groups, None], object)[rows["cell"]],
        kind=np.array(list(_NAMES.values()))[rows["genuine"].astype(int)],
        score=0.0 + sign * rows["score"],
        normalized_score=search.normalizer.output(rows["decision"].to_numpy()),
    ).drop(columns=["cell", "genuine", "decision"])


def subject_table(search: PeopleErrors, parts: Sequence[Spread], groups: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each group's people with the most errors, with each one's counts and share of its errors.

    `groups` holds the rows of the table `groups` at the same operating point.
    """
    people = top_people(as_frame([table for part in parts for table in part.worst]), search.top)
    of_group = groups.iloc[people["group"]].set_index(people.index)
    return people.drop(columns="subject").assign(
        group=of_group["group"],
        false_match_share=people["false_matches"] / of_group["false_matches"],
        false_non_match_share=people["false_non_matches"] / of_group["false_non_matches"],
    )


def concentration_table(parts: Sequence[Spread], groups: Sequence[str], seed: int) -> pd.DataFrame:
    """Tabulate the share of each group's errors that falls on the 5% of its people who have the most.

    Beside it is the share that chance alone would give them. There is a row for each group and kind of error
    that it has.
    """
    tallies = (
        as_frame([table for part in parts for table in part.tallies])
        .groupby(["group", "kind", "value"])
        .sum()
    )
    rows = []
    for code, of_group in tallies["people"].groupby("group"):
        found = {
            kind: (part.index.get_level_values("value").to_numpy(), part.to_numpy())
            for kind, part in of_group.groupby("kind")
        }
        for kind in (kind for kind in KINDS if kind in found and found[kind][0].any()):
            (errors, people), pairs = found[kind], found[KINDS[kind]]
            rows.append(
                {
                    "group": groups[code],
                    "kind": _NAMES[kind],
                    "subjects": people.sum(),
                    "top_subjects": top_count(people.sum()),
                    "top_share": top_share(errors, people),
                    "chance_share": chance_share(pairs[0], pairs[1], int(errors @ people), seed),
                }
            )
    return pd.DataFrame(rows)
