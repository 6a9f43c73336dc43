"""Whether the repairs of 1:1 carry over to a search, on FaceNet's embeddings of LFW. Prints Markdown.

python -m tests.benchmarks.search_methods [--splits 7]

Each split audits one test half under both tasks, with the same cohort and the same fitted methods.
"""

import argparse

import pandas as pd

from fairnorm_spark import audit
from tests.shared_data import LFW

METHODS = ["M1.1", "M2.1", "M3", "M4", "tail", "FSN", "asnorm", "csls", "fair-csls"]
PROTOCOLS = {"pairs": {}, "search": {"task": "identification", "non_mated": "leave_out", "fpir": [0.1, 0.01]}}


def figures(samples, seed):
    settings = {"group_by": "gender", "split": 0.5, "enrolment": 5, "seed": seed, "intervals": False}
    result = audit(embeddings=samples, protocols=PROTOCOLS, methods=METHODS, **settings)
    pairs, columns = result.summary.set_index("method"), {}
    columns |= {"TMR % at FMR 0.1%": 100 * pairs.tmr, "WERM at FMR 0.1%": pairs.werm}
    for fpir, rows in result.search_summary.set_index("method").groupby("target_fpir", sort=False):
        columns |= {f"TPIR % at FPIR {fpir:.0%}": 100 * rows.tpir, f"WERM at FPIR {fpir:.0%}": rows.werm}
    return pd.DataFrame(columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--splits", type=int, default=7)
    samples = pd.read_parquet(LFW / "facenet.parquet").dropna(subset="gender")
    found = pd.concat(figures(samples, seed) for seed in range(parser.parse_args().splits))

    def cell(values):
        places = 2 if "WERM" in values.name else 1
        return f"{values.median():.{places}f} ({values.min():.{places}f} to {values.max():.{places}f})"

    print(found.groupby("method", sort=False).apply(lambda rows: rows.apply(cell)).to_markdown())


if __name__ == "__main__":
    main()
