"""The CPU time and size of report.html. Run as `python -m tests.benchmarks.report`."""

import time

from tests.report.results import METHODS, simulate

TARGETS = (1e-3, 1e-2, 1e-4)
TWENTY_METHODS = (*METHODS, *(f"other{n}" for n in range(10)))
SMALL = {"impostors": 2000, "genuines": 200, "targets": TARGETS}
SHAPES = {
    "1 case, 4 groups, 10 methods (with imports)": {"methods": METHODS, "targets": TARGETS},
    "1 case, 1,000 groups, 3 methods": {"groups": [f"group {n}" for n in range(1000)], **SMALL},
    "28 cases, 40 groups, 20 methods": {
        "systems": tuple("ABCD"),
        "protocols": tuple("tuvwxyz"),
        "groups": [f"group {n}" for n in range(40)],
        "methods": TWENTY_METHODS,
        **SMALL,
    },
}


def main():
    for name, shape in SHAPES.items():
        result = simulate(**shape)
        start = time.process_time()
        from fairnorm_spark.report.page import render

        size = len(render(result).encode())
        print(f"{name}: {time.process_time() - start:.1f} s of CPU, {size / 1e6:.2f} MB", flush=True)


if __name__ == "__main__":
    main()
