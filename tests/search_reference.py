"""Searches of a gallery by brute force, from the definitions alone. It shares no code with the package."""

import numpy as np
import pandas as pd

from tests.reference import people, threshold

COUNTS = ["non_mated", "mated", "false_positives", "false_negatives"]


def enrolled(seed, subjects=60, *, absent=0.4, **options):
    """People with one or two gallery samples, or for the `absent` share none, and some probes."""
    table = people(seed, subjects, **options)
    rng, number = np.random.default_rng(seed), table.subject_id.str.split("-").str[1].astype(int)
    galleries = np.where(rng.random(subjects) < absent, 0, rng.integers(1, 3, subjects))[number]
    return table.assign(role=np.where(table.groupby("subject_id").cumcount() < galleries, "gallery", "probe"))


def searches(pairs, values, leave_out=False):
    """A row for each search, from every gallery × probe pair and the values that a method decides on."""
    probe, pairs = ["probe_id", "probe_group"], pairs.assign(value=np.asarray(values))
    mates = pairs[pairs.genuine].groupby(probe).value.max()
    others = pairs[~pairs.genuine].sort_values(["value", "gallery_group"], ascending=[False, True])
    others = others.drop_duplicates([*probe, "gallery_subject_id"]).join(mates.rename("mate"), on=probe)
    ahead = others[others.value >= others.mate].groupby(probe).size().reindex(mates.index, fill_value=0)
    first = others.drop_duplicates(probe)
    first = first if leave_out else first[first.mate.isna()]
    mated = {"group": mates.index.get_level_values(1), "score": mates.values, "rank": 1 + ahead.values}
    non_mated = {"group": first.probe_group, "score": first.value, "candidate": first.gallery_group}
    parts = pd.DataFrame(mated).assign(mated=True), pd.DataFrame(non_mated).assign(mated=False)
    return pd.concat(parts, ignore_index=True)


def counts(found, fpir=None, rank=1, at=None):
    """The four counts over all searches, under the key None, and for each group."""
    accepted = found.score >= (threshold(found.score[~found.mated].to_numpy(), fpir) if at is None else at)
    missed = found.mated & ~(accepted & (found["rank"] <= rank))
    marks = pd.concat([~found.mated, found.mated, accepted & ~found.mated, missed], axis=1)
    return {None: marks.sum().tolist()} | {g: own.sum().tolist() for g, own in marks.groupby(found.group)}


def reported(result, method, fpir, **keys):
    """The same, from an audit's result. `fpir` is None for a fixed threshold."""

    def rows(table):
        for key, value in keys.items():
            table = table[table[key] == value]
        return table[(table["method"] == method) & (table["target_fpir"].fillna(0) == (fpir or 0))]

    (overall,) = rows(result.search_summary)[COUNTS].to_numpy().tolist()
    return {None: overall} | {
        row["group"]: row[COUNTS].tolist() for _, row in rows(result.search_groups).iterrows()
    }
