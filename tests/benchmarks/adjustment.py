"""What adjusting does to a gap, and how often its intervals hold the truth. It needs no Spark.

python -m tests.benchmarks.adjustment [--runs 100]
"""

import argparse
import tempfile

import numpy as np
import pandas as pd

from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.grouping import Grouping
from tests.explained import explained
from tests.local import LocalRunner

LENGTH, SAMPLES = 24, 4


def population(seed, subjects, poor, shift):
    """Two groups, with these shares of poor samples. Poor samples are noisier, and alike.

    With a `shift`, the second group's people are also more alike, whatever their samples' quality.
    """
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(2 * subjects), SAMPLES)
    is_poor = rng.random(len(subject)) < np.take(poor, subject % 2)
    vectors = rng.normal(size=(2 * subjects, LENGTH))[subject]
    vectors += np.where(is_poor, 1.3, 0.7)[:, None] * rng.normal(size=vectors.shape)
    vectors[:, 0] += 4 * is_poor
    vectors[:, 1] += 3 * shift * (subject % 2)
    columns = {"sample_id": np.arange(len(subject)).astype(str), "subject_id": subject.astype(str)}
    columns |= {"group": np.take(["a", "b"], subject % 2), "stratum_group": is_poor.astype(int)}
    return pd.DataFrame(columns | {"embedding": list(vectors.astype(np.float32))})


def audit(samples):
    with tempfile.TemporaryDirectory() as folder:
        runner, strata = LocalRunner(folder, 1), Grouping.of(["quality"], {("good",): 1, ("poor",): 1}, {})
        source = AllPairs(runner.pack(samples, block_size=1024)[0], 2)
        return explained(runner, source, samples, 0.01, strata, intervals=True, explain=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100)
    print("| The groups differ | WERM | Adjusted | A gap remains | FMR covers | FNMR covers | WERM covers |")
    for name, (poor, shift) in {"in quality": ((0.2, 0.5), 0), "within strata": ((0.3, 0.3), 1)}.items():
        audits = [audit(population(seed, 150, poor, shift)) for seed in range(parser.parse_args().runs)]
        summary, groups = (pd.concat([own[table] for own in audits]) for table in ("summary", "groups"))

        def covers(rows, column, truth):
            return ((rows[f"{column}_low"] <= truth) & (truth <= rows[f"{column}_high"])).mean()

        # The mean over all runs stands for a rate's true value.
        true = groups.groupby("group")[["fmr_adjusted", "fnmr_adjusted"]].mean()
        werm = np.sqrt(np.prod(true.max() / np.sqrt((true + 1e-5).prod())))
        shares = [
            (summary.werm_adjusted_low > 1).mean(),
            *(covers(groups, c, groups.group.map(true[c])) for c in true),
        ]
        shares = " | ".join(f"{share:.0%}" for share in (*shares, covers(summary, "werm_adjusted", werm)))
        print(f"| {name} | {summary.werm.median():.2f} | {summary.werm_adjusted.median():.2f} | {shares} |")


if __name__ == "__main__":
    main()
