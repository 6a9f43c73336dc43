"""The speed, memory and exactness of whole audits, each beside a rival. See docs/performance.md.

python -m tests.benchmarks.run [--size 1] [--data bench-data] [NAME ...]
"""

import argparse
import re
import sys
import time
import traceback
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from fairnorm_spark.pairs.kernels.instructions import usable_instruction_sets
from tests.benchmarks import bare_product, brute_force
from tests.benchmarks.bench import COHORT_SAMPLES, COUNTS, FMRS, TEN_METHODS, Bench, say
from tests.benchmarks.datasets import FOUR_GROUPS, Spread, samples_for
from tests.benchmarks.watching import CORES, watch
from tests.shared_data import LFW

LARGE, MEDIUM, SMALL = 2e10, 2e9, 2e8
LISTED_PAIRS, LISTED_SAMPLES = 15e6, 23_000


def _beside_bare_product(bench, tables, dimensions, runs):
    """Time a whole audit several times. Return the work and its times in words, and the median share."""
    rates, audits = [bare_product.pairs_a_second(dimensions)], []
    for _ in range(runs):
        audits.append(bench.audit(**tables, again=True))
        rates.append(bare_product.pairs_a_second(dimensions))
    # Of the rates before and after an audit, the faster counts.
    bare = [audits[0].pairs / max(around) for around in pairwise(rates)]
    times = [f"{audit.seconds:.0f} s / {seconds:.0f} s" for audit, seconds in zip(audits, bare, strict=True)]
    shares = [seconds / audit.seconds for audit, seconds in zip(audits, bare, strict=True)]
    work = f"{audits[0].pairs:.2g} pairs, by {' and '.join(audits[-1].kernels)}: rate / the bare product's"
    return work, "; ".join(times), median(shares)


def tiles(bench):
    tables = {"embeddings": bench.population(LARGE), "cohort_embeddings": bench.cohort()}
    work, measured, share = _beside_bare_product(bench, tables, 512, bench.runs)
    bench.judge(work, measured, share, at_least=1.0 if "VNNI" in work else 0.8, form=".0%")


def avx2(bench):
    if not any(instructions.name == "AVX2" for instructions in usable_instruction_sets()):
        bench.note("held to AVX2", "not run: this processor has no AVX2")
        return
    with bench.environment(OPENBLAS_CORETYPE="Haswell", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2"):
        tiles(bench)


def real(bench):
    if not LFW.is_dir():
        bench.note("the spread of real embeddings", "not run: the data is absent")
        return
    for name, file in {"FaceNet": "facenet.parquet", "dlib": "all.parquet"}.items():
        spread = Spread.of(LFW / file)
        tables = {
            "embeddings": bench.data.like(spread, name, samples_for(bench.scaled(LARGE))),
            "cohort_embeddings": bench.data.like(spread, name, COHORT_SAMPLES, cohort=True),
        }
        work, measured, share = _beside_bare_product(bench, tables, len(spread.mean), runs=1)
        bench.note(f"with the spread of {name}, {work}", f"{measured}: {share:.0%}")


def float32(bench):
    plain, usual = bench.all_against_all(LARGE, settings={"kernel": "float32"}), bench.all_against_all(LARGE)
    share = plain.pairs / plain.seconds / bare_product.pairs_a_second(512)
    bench.judge("the same with kernel: float32", f"{plain.seconds:.1f} s", share, at_least=0.6, form=".0%")
    differing = int((plain.groups[COUNTS] != usual.groups[COUNTS]).sum().sum())
    bench.judge(
        "counts that differ between the kernels", f"{len(plain.groups)} rows", differing, at_most=0, form="d"
    )


def euclidean(bench):
    for name, methods in {
        "baseline and M3 to M5": ["baseline", "M3", "M4", "M5"],
        "ten methods": TEN_METHODS,
    }.items():
        audit = bench.all_against_all(LARGE, methods=methods, settings={"similarity": "euclidean"})
        cosine = bench.all_against_all(
            LARGE, methods=methods, settings={"similarity": "cosine"} if len(methods) < 10 else ()
        )
        work = f"Euclidean / cosine, {audit.pairs:.2g} pairs, {name}"
        if len(methods) < 10:
            bench.ratio(work, audit.seconds, cosine.seconds, at_most=1.3)
        else:  # M1 and M2 must then compare each sample with the whole cohort
            bench.note(work, f"{audit.seconds:.1f} s / {cosine.seconds:.1f} s")


def baseline(bench):
    ten, one = bench.all_against_all(LARGE), bench.all_against_all(LARGE, methods=["baseline"])
    bench.ratio(f"ten methods / baseline alone, {ten.pairs:.2g} pairs", ten.seconds, one.seconds, at_most=1.3)


def intervals(bench):
    without, with_them = bench.all_against_all(LARGE), bench.all_against_all(LARGE, intervals=True)
    work = f"with intervals / without, {without.pairs:.2g} pairs"
    bench.ratio(work, with_them.seconds, without.seconds, at_most=1.2)


def explain(bench):
    without, with_it = (
        bench.all_against_all(LARGE),
        bench.all_against_all(LARGE, settings={"explain": "true"}),
    )
    bench.ratio(
        f"with explain / without, {without.pairs:.2g} pairs", with_it.seconds, without.seconds, at_most=1.15
    )
    high, low = with_it.process.driver, without.process.driver
    bench.judge("the same: the driver's memory", f"{high:.0f} MB / {low:.0f} MB", high / low, at_most=1.3)


def neighbours(bench):
    test, methods = bench.population(MEDIUM), ["csls", "fair-csls"]
    plain = bench.audit(embeddings=test, methods=["baseline"]).stages["finding thresholds"]
    bare = bare_product.pairs_a_second(512, seconds=3)
    for samples in (COHORT_SAMPLES, 10 * COHORT_SAMPLES):
        settings = {"write_models": "none"}
        audit = bench.audit(
            embeddings=test, cohort_embeddings=bench.cohort(samples), methods=methods, settings=settings
        )
        search, work = (
            audit.stages["comparing samples with the cohort"],
            f"csls and fair-csls, a cohort of {samples:,}",
        )
        share = samples_for(bench.scaled(MEDIUM), FOUR_GROUPS) * samples / search / bare
        fitting = audit.stages["fitting fair-csls"]
        bench.note(
            work,
            f"{audit.seconds:.0f} s: search {search:.0f} s at {share:.0%} of bare; fit {fitting:.0f} s",
        )
        bench.note(
            f"{work}: the main pass / the baseline's",
            f"{audit.stages['finding thresholds']:.1f} s / {plain:.1f} s",
        )


def _listed_tables(bench, pairs):
    embeddings = bench.data.embeddings(LISTED_SAMPLES)
    return {"embeddings": embeddings, "pairs": bench.data.pairs(embeddings, bench.scaled(pairs))}


def _listed_audit(bench, pairs):
    return bench.audit(**_listed_tables(bench, pairs), cohort_embeddings=bench.cohort())


def listed(bench):
    tables, audit = _listed_tables(bench, LISTED_PAIRS).values(), _listed_audit(bench, LISTED_PAIRS)
    work, join = f"{audit.pairs:,} listed pairs", bench.plain_spark("join", *tables).checked()
    ours = watch("tests.benchmarks.scoring", *tables).checked()
    say(ours.output)
    (cold_join, warm_join), (cold, warm) = (
        [float(seconds) for seconds in re.findall(r"action seconds: (\S+)", run.output)]
        for run in (join, ours)
    )
    bench.ratio(f"{work}: Spark's join / scoring alone", warm_join, warm, at_least=4)
    bench.ratio(f"{work}: the same as a session's first work", cold_join, cold, at_least=4)
    with_checks = " and ".join(re.findall(r"with the checks: (\S+)", ours.output))
    bench.note(f"{work}: scoring with all its checks, cold and warm", f"{with_checks} s")
    rival = bench.plain_spark("join-percentile", *tables)
    bench.no_slower(f"{work}: whole audit / Spark's join and percentile", audit, rival)


def cohort(bench):
    test, methods = bench.population(MEDIUM), ["M1.1", "M2.1"]
    usual, grown = (
        bench.audit(embeddings=test, cohort_embeddings=bench.cohort(samples), methods=methods)
        for samples in (COHORT_SAMPLES, 10 * COHORT_SAMPLES)
    )
    work = f"M1.1 and M2.1, {usual.pairs:.2g} pairs: cohort of 320,000 / of 32,000"
    bench.ratio(work, grown.seconds, usual.seconds, at_most=1.5)


def growth(bench):
    for kind, audit_of, pairs in (
        ("all-against-all", Bench.all_against_all, LARGE),
        ("listed", _listed_audit, LISTED_PAIRS),
    ):
        fewer, more = audit_of(bench, pairs / 10), audit_of(bench, pairs)
        work = f"{kind}, {more.pairs:.2g} / {fewer.pairs:.2g} pairs"
        bench.ratio(f"{work}: time", more.seconds, fewer.seconds, at_most=10)
        high, low = more.process.driver, fewer.process.driver
        bench.judge(f"{work}: the driver's memory", f"{high:.0f} MB / {low:.0f} MB", high / low, at_most=1.3)


def skew(bench):
    def check(work, embeddings, cohort_embeddings, **options):
        audit = bench.audit(embeddings=embeddings, cohort_embeddings=cohort_embeddings, **options)
        process = audit.process
        measured = f"{audit.seconds:.1f} s; driver {process.driver:.0f} MB, worker {process.worker:.0f} MB"
        work = f"{work}, {audit.pairs:.2g} pairs: CPU use"
        bench.judge(work, measured, process.busy, at_least=0.75, form=".0%")

    lopsided, many = (27.0, 1.0, 1.0, 1.0), (1.0,) * 200
    check("90% of the samples in one group", bench.population(MEDIUM, lopsided), bench.cohort())
    check("a subject with 5,000 samples", bench.population(MEDIUM, giant=5_000), bench.cohort())
    check("200 groups", bench.population(SMALL, many), bench.cohort(shares=many))
    check("a target FMR of 0.1", bench.population(SMALL), bench.cohort(), fmrs=[0.1])


def sparse(bench):
    samples = bench.scaled(2e6)
    embeddings = bench.data.embeddings(samples, dimensions=128)
    pairs = bench.data.pairs(embeddings, bench.scaled(1e7))
    audit = bench.audit(embeddings=embeddings, pairs=pairs, cohort_embeddings=bench.cohort(dimensions=128))
    dense = 4 * (samples / 4) ** 2 / 2 / bare_product.pairs_a_second(128, seconds=3)
    work = f"{audit.pairs:,} pairs over {samples:,} samples: whole audit / dense tiles at the bare rate"
    bench.ratio(work, audit.seconds, dense, at_most=1)


def exact(bench):
    # The brute force scores every test sample against the whole cohort, so this cohort is smaller.
    tables = {"embeddings": bench.population(1e9), "cohort_embeddings": bench.cohort(8_000)}
    started = time.perf_counter()
    expected = brute_force.audit(**tables, fmrs=FMRS)
    say(f"  brute force: {time.perf_counter() - started:.1f} s")
    options = tables | {"methods": brute_force.METHODS}
    _compare(bench, bench.audit(**options, settings={"kernel": "float32"}), expected)
    for instructions in usable_instruction_sets():
        with bench.environment(NUMBA_CPU_FEATURES=f"+{instructions.feature}"):
            audit = bench.audit(**options, settings={"kernel": "int8"})
        assert list(audit.kernels) == [f"int8, {instructions.name}"]
        _compare(bench, audit, expected)


def _compare(bench, audit, expected):
    thresholds = audit.summary.set_index(["method", "target_fmr"])["threshold"].to_dict()
    counts = audit.groups.set_index(["method", "target_fmr", "group"])[COUNTS].apply(tuple, axis=1).to_dict()
    wanted = {(*point, name): c for point, (_, groups) in expected.items() for name, c in groups.items()}
    wrong = [key for key in wanted.keys() | counts.keys() if counts.get(key) != wanted.get(key)]
    for key in sorted(wrong):
        say(f"  {key}: {counts.get(key)}, but the brute force has {wanted.get(key)}")
    work = f"{audit.pairs:.2g} pairs, by {', '.join(audit.kernels)}, against a float64 brute force"
    bench.judge(f"{work}: counts that differ", f"{len(wanted)} group rows", len(wrong), at_most=0, form="d")
    gap = max(abs(thresholds[point] - threshold) for point, (threshold, _) in expected.items())
    bench.judge(f"{work}: largest gap", f"{len(expected)} thresholds", gap, at_most=1e-9, form=".0e")


def numpy(bench):
    sizes, leads, peaks = [], [], []
    for pairs in (3e7, 3e8):
        audit = bench.all_against_all(pairs)
        rival = watch("tests.benchmarks.in_memory", bench.population(pairs), bench.cohort()).checked()
        measured = f"{audit.seconds:.1f} s / {rival.seconds:.1f} s; NumPy takes {rival.driver / 1e3:.1f} GB"
        bench.note(f"{audit.pairs:.2g} pairs: whole audit / NumPy in memory", measured)
        sizes.append(audit.pairs)
        leads.append(audit.seconds - rival.seconds)
        peaks.append(rival.driver * 1e6)

    def reaches(level, values):
        pairs = sizes[0] + (level - values[0]) * (sizes[1] - sizes[0]) / (values[1] - values[0])
        return f"at about {pairs:.0e} pairs, {'interpolated' if pairs <= sizes[1] else 'extrapolated'}"

    if leads[0] <= 0:
        overtakes = "it is already ahead at the smaller size"
    else:
        overtakes = reaches(0, leads) if leads[1] < leads[0] else "it does not gain between these sizes"
    bench.note("fairnorm overtakes NumPy", overtakes)
    memory = psutil.virtual_memory().total
    if peaks[1] > peaks[0]:
        bench.note(f"NumPy fills {memory / 2**30:.0f} GB", reaches(memory, peaks))


def small(bench):
    if not LFW.is_dir():
        bench.note("the LFW audit", "not run: the data is absent")
        return
    tables = {"embeddings": LFW / "test.parquet", "cohort_embeddings": LFW / "cohort.parquet"}
    turns = [
        (
            bench.audit(**tables, group_by="gender", again=True).seconds,
            bench.plain_spark("empty").checked().seconds,
        )
        for _ in range(3)
    ]
    bench.ratio("the LFW audit / an empty Spark job", *map(median, zip(*turns, strict=True)), at_most=3)


def model(bench):
    medium, large = bench.all_against_all(MEDIUM), bench.all_against_all(LARGE)
    # Each stage grows with the samples, with the pairs, or not at all.
    by_samples = medium.stages["packing embeddings"] + medium.stages["comparing samples with the cohort"]
    by_pairs, growth = (
        medium.stages["finding thresholds"] + medium.stages["counting errors"],
        large.pairs / medium.pairs,
    )
    predicted = medium.seconds + by_samples * (growth**0.5 - 1) + by_pairs * (growth - 1)
    work = f"cost model, {large.pairs:.2g} pairs from the stages of {medium.pairs:.2g}: predicted / measured"
    bench.note(work, f"{predicted:.0f} s / {large.seconds:.0f} s")


def scores(bench):
    table, of_cohort = bench.data.scores(bench.scaled(1e8)), bench.data.scores(2_000_000, cohort=True)
    audit = bench.audit(scores=table, cohort_scores=of_cohort, methods=["baseline", "M3", "M4", "M5"])
    work = f"{audit.pairs:,} scores: whole audit of four methods / Spark's percentile"
    bench.no_slower(work, audit, bench.plain_spark("percentile", table))


def rows(bench):
    table = bench.data.scores(bench.scaled(4e7))
    turns = [
        (
            bench.audit(scores=table, methods=["baseline"], again=True).seconds,
            bench.plain_spark("approximate", table).checked().seconds,
        )
        for _ in range(bench.runs)
    ]
    work = f"{bench.scaled(4e7):,} scores: whole audit of the baseline / approxQuantile and a groupBy"
    measured = "; ".join(f"{ours:.0f} s / {theirs:.0f} s" for ours, theirs in turns)
    bench.judge(work, measured, median(ours / theirs for ours, theirs in turns), at_most=0.9)


def periods(bench):
    table, by_month = bench.data.dated_scores(bench.scaled(4e7)), {"period_by": "time", "every": "month"}
    options = {"methods": ["baseline"], "fmrs": [1e-3], "intervals": True}
    whole = bench.audit(scores=table, **options)
    split = bench.audit(scores=table, settings=by_month, **options)
    bench.ratio(f"{whole.pairs:,} scores: in 24 periods / in none", split.seconds, whole.seconds, at_most=1.3)
    fewer = bench.audit(scores=bench.data.dated_scores(bench.scaled(4e6)), settings=by_month, **options)
    high, low = split.process.driver, fewer.process.driver
    measured = f"{high:.0f} MB / {low:.0f} MB"
    bench.judge("in 24 periods, all / a tenth: the driver's memory", measured, high / low, at_most=1.3)


def reader(bench):
    scores = {"scores": bench.data.scores(bench.scaled(4e7))}
    for kind, tables in {"scores": scores, "listed pairs": _listed_tables(bench, LISTED_PAIRS)}.items():
        given = [f"{key}={table}" for key, table in tables.items()]
        frames, files = (
            watch("tests.benchmarks.reading", how, *given).checked() for how in ("frames", "files")
        )
        bench.ratio(f"{kind}: read by Spark / by the tasks", frames.seconds, files.seconds, at_least=1.5)


def search(bench):
    """Needs faiss-cpu, which nothing else does."""
    files = [bench.data.gallery(bench.scaled(subjects), 10_000) for subjects in (1e6, 1e5)]
    rival = watch("tests.benchmarks.faiss_search", files[0], 0.01).checked()
    say(f"  faiss: {rival}")
    large, small = (bench.search(embeddings=file) for file in files)
    bench.ratio("10,000 probes in a million: whole audit / faiss", large.seconds, rival.seconds, at_most=1.5)
    ours = large.summary[["false_positives", "false_negatives"]].iloc[0].tolist()
    differing = sum(abs(own - int(other)) for own, other in zip(ours, rival.output.split(), strict=True))
    bench.judge(
        "the same: errors that differ from faiss's", f"of {sum(ours):,}", differing, at_most=0, form="d"
    )
    high, low = large.process.driver, small.process.driver
    bench.judge(
        "the same / a tenth: the driver's memory", f"{high:.0f} MB / {low:.0f} MB", high / low, at_most=1.3
    )
    normalized = bench.search(embeddings=files[0], cohort_embeddings=bench.cohort(), methods=TEN_METHODS)
    seconds = [audit.stages["searching the gallery"] for audit in (normalized, large)]
    bench.note("the search alone, with ten methods / the baseline", "{:.1f} s / {:.1f} s".format(*seconds))


def tasks(bench):
    table = bench.population(SMALL)
    many, few = (watch("tests.benchmarks.many_tasks", table, count).checked() for count in (4096, 64))
    seconds = [float(re.search(r"driver seconds: (\S+)", run.output)[1]) for run in (many, few)]
    bench.note("4,096 tasks / 64: the driver's processor time", "{:.1f} s / {:.1f} s".format(*seconds))
    bench.note(
        "4,096 tasks / 64: that of its main thread",
        " / ".join(re.search(r"main thread: (\S+)", run.output)[1] + " s" for run in (many, few)),
    )
    measured = f"{many.driver:.0f} MB / {few.driver:.0f} MB"
    bench.judge("4,096 tasks / 64: the driver's memory", measured, many.driver / few.driver, at_most=1.3)


_ALL = (tiles, baseline, intervals, float32, euclidean, listed, rows, cohort, growth, skew, sparse, exact)
_ALL += (avx2, real, explain, neighbours, search, tasks, reader, numpy, small, model, scores, periods)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _ALL}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--size", type=float, default=1.0, help="scales the numbers of pairs")
    parser.add_argument("--data", type=Path, default=Path("bench-data"), help="where the tables are kept")
    parser.add_argument("--patience", type=float, default=300, help="seconds allowed to a plain Spark job")
    parser.add_argument("--beside", type=Path, help="another checkout, which runs each audit too")
    parser.add_argument("--runs", type=int, default=3, help="of tiles, avx2 and rows, which give a median")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    if min(options.size, options.runs) <= 0:
        parser.error("--size and --runs must be positive.")

    bench, failed = Bench(options.data, options.size, options.patience, options.beside, options.runs), []
    say(f"{CORES} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, size {options.size:g}")
    for name in options.names or BENCHMARKS:
        say(f"\n{name}")
        try:
            BENCHMARKS[name](bench)
        except Exception:  # one failure must not cost the figures of the others
            say(traceback.format_exc())
            failed.append(name)
            bench.note(name, "FAILED")
    if bench.audits:
        measured = f"{len(bench.audits)} audits, each with a 4 GB heap"
        bench.judge(
            "the largest Python worker, in MB", measured, bench.largest_worker, at_most=750, form=".0f"
        )
    say(f"\n{bench.table()}")
    return 1 if failed or bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
