"""How many planted faults `explain` finds in LFW, and how long its list is. It needs no Spark.

python -m tests.benchmarks.suspects [--runs 5]
"""

import argparse
import tempfile

import numpy as np
import pandas as pd

from tests.explained import explained
from tests.local import LocalRunner
from tests.shared_data import LFW


def planted(samples, seed):
    """Plant three duplicates, three people under two ids and four misfiled samples, each within a gender."""
    rng, samples, faults = np.random.default_rng(seed), samples.copy(), []
    members = samples.groupby("subject_id").indices
    chosen = iter(rng.permutation([name for name, rows in members.items() if len(rows) >= 4]))

    def two_of_one_group():
        first = next(chosen)
        return first, next(
            n for n in chosen if samples.group[members[n][0]] == samples.group[members[first][0]]
        )

    for number in range(3):
        source, target = two_of_one_group()
        copy = samples.loc[rng.choice(members[source])]
        samples.loc[len(samples)] = {
            **copy,
            "sample_id": f"copy-{number}",
            "subject_id": target if number else source,
        }
        faults.append(("duplicate", {f"copy-{number}"}))
    for number in range(3):
        source = next(chosen)
        samples.loc[members[source][::2], "subject_id"] = f"second-{number}"
        faults.append(("two ids", {source, f"second-{number}"}))
    for _ in range(4):
        source, target = two_of_one_group()
        samples.loc[row := rng.choice(members[source]), "subject_id"] = target
        faults.append(("misfiled", {samples.sample_id[row]}))
    return samples, faults


def places(suspects, faults):
    """Each fault's place in the list, from 1, or None."""
    named = [
        set(row)
        for row in suspects[["subject_id", "other_subject_id", "sample_id", "other_sample_id"]].to_numpy()
    ]
    return [next((place for place, row in enumerate(named, 1) if ids <= row), None) for _, ids in faults]


def lfw(name):
    samples = pd.read_parquet(
        LFW / f"{name}.parquet", columns=["sample_id", "subject_id", "gender", "embedding"]
    )
    return samples.dropna().rename(columns={"gender": "group"}).reset_index(drop=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    for name in ("all", "facenet"):
        for seed in range(parser.parse_args().runs):
            samples, faults = planted(lfw(name), seed)
            with tempfile.TemporaryDirectory() as folder:
                runner = LocalRunner(folder)
                suspects = explained(runner, runner.all_pairs(samples, block_size=4096), samples, fmr=1e-3)[
                    "suspects"
                ]
            found = places(suspects, faults)
            kinds = suspects.kind.value_counts().to_dict()
            print(
                f"{name} {seed}: {sum(map(bool, found))} of 10 in {len(suspects)} rows {kinds}, at {found}",
                flush=True,
            )


if __name__ == "__main__":
    main()
