"""The benchmark's seeded Parquet files. Each is written once, without Spark, and then kept."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairnorm_spark.spark.synthetic import SyntheticPeople
from fairnorm_spark.stats.arrays import in_batches

EACH = 5  # samples of a subject
FOUR_GROUPS = (1.0,) * 4
_ROW_GROUP_BYTES = 32 << 20
_BATCH_ROWS = 250_000


def samples_for(pairs, shares=FOUR_GROUPS):
    """How many samples give this many pairs within groups."""
    return round(sum(shares) * math.sqrt(2 * pairs / sum(share**2 for share in shares)))


@dataclass(frozen=True)
class Spread:
    """How a real matcher's embeddings spread: their mean, and the axes between people and within one."""

    mean: np.ndarray
    between: np.ndarray
    within: np.ndarray

    @classmethod
    def of(cls, file):
        table = pq.read_table(file, columns=["subject_id", "embedding"])
        vectors = pc.list_flatten(table["embedding"]).to_numpy().reshape(len(table), -1).astype(float)
        _, subject, sizes = np.unique(
            table["subject_id"].to_pylist(), return_inverse=True, return_counts=True
        )
        centres = np.zeros((len(sizes), vectors.shape[1]))
        np.add.at(centres, subject, vectors / sizes[subject, None])
        residuals = vectors - centres[subject]
        within = residuals.T @ residuals / (len(vectors) - len(sizes))
        between = np.cov(centres.T) - within * np.mean(1 / sizes)
        return cls(centres.mean(axis=0), _axes(between), _axes(within))


def _axes(covariance):
    """Return the matrix that gives standard normal rows this covariance."""
    variances, directions = np.linalg.eigh(covariance)
    return (directions * np.sqrt(np.maximum(variances, 0))).T.astype(np.float32)


class Datasets:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)

    def embeddings(self, samples, *, dimensions=512, shares=FOUR_GROUPS, cohort=False, giant=0):
        """`giant` adds one subject with that many samples."""
        population = SyntheticPeople(
            subjects=math.ceil(samples / EACH),
            samples_per_subject=EACH,
            dimensions=dimensions,
            shares=shares,
            bias=1.0,
            roles=False,
            cohort=cohort,
            seed=0,
        )
        name = f"{'cohort' if cohort else 'test'}-{samples}x{dimensions}-{len(shares)}-groups"
        name += f"-largest-{max(shares) / sum(shares):.2f}" * (len(set(shares)) > 1)
        name += f"-giant-{giant}" * bool(giant)
        return self._kept(name, _embeddings(population, giant))

    def like(self, spread, name, samples, *, cohort=False):
        """Normal vectors with a real matcher's spread, in four groups that are alike."""
        return self._kept(
            f"{'cohort' if cohort else 'test'}-{samples}-like-{name}", _like(spread, samples, cohort)
        )

    def gallery(self, subjects, probes):
        """One gallery sample for each subject, and probes of which half are mated."""
        return self._kept(f"gallery-{subjects}-probes-{probes}", _gallery(subjects, probes // 2))

    def pairs(self, embeddings, count):
        return self._kept(f"pairs-{count}-of-{embeddings.stem}", _pairs(embeddings, count))

    def scores(self, count, *, cohort=False):
        return self._kept(f"{'cohort-' * cohort}scores-{count}", _scores(count, cohort))

    def dated_scores(self, count):
        return self._kept(f"dated-scores-{count}", _dated(_scores(count, cohort=False)))

    def _kept(self, name, batches):
        file = self.folder / f"{name}.parquet"
        if not file.exists():
            print(f"  writing {file.name}", flush=True)
            unfinished = file.with_suffix(".partial")
            tables = map(pa.Table.from_batches, in_batches(batches, _ROW_GROUP_BYTES))
            table = next(tables)
            with pq.ParquetWriter(
                unfinished, table.schema, use_dictionary=False, compression="none"
            ) as writer:
                while table is not None:
                    writer.write_table(table, row_group_size=len(table))
                    table = next(tables, None)
            unfinished.rename(file)
        return file


def _embeddings(population, giant):
    yield from map(population.chunk, range(population.chunks))
    if giant:
        batch = replace(population, subjects=1, samples_per_subject=giant, seed=1).chunk(0)
        ids = [pc.replace_substring(column, "s", "giant") for column in batch.columns[:2]]
        yield pa.record_batch([*ids, *batch.columns[2:]], batch.schema.names)


def _like(spread, samples, cohort):
    length, rng = len(spread.mean), np.random.default_rng([0, cohort])
    people = SyntheticPeople(
        math.ceil(samples / EACH), EACH, 1, FOUR_GROUPS, 0.0, roles=False, cohort=cohort, seed=0
    )
    for rows in map(people.chunk, range(people.chunks)):
        centres = spread.mean + rng.standard_normal((len(rows) // EACH, length), np.float32) @ spread.between
        vectors = (
            centres.repeat(EACH, axis=0)
            + rng.standard_normal((len(rows), length), np.float32) @ spread.within
        )
        offsets = np.arange(len(rows) + 1, dtype=np.int32) * length
        embedding = pa.ListArray.from_arrays(offsets, vectors.astype(np.float32).ravel())
        yield pa.record_batch([*rows.columns[:-1], embedding], rows.schema.names)


def _gallery(subjects, mated):
    population = SyntheticPeople(subjects + mated, 2, 512, FOUR_GROUPS, 1.0, roles=True, cohort=False, seed=0)
    for rows in map(population.chunk, range(population.chunks)):
        person = np.array([int(name[1:]) for name in rows["subject_id"].to_pylist()])
        is_probe = np.array(rows["role"]) == "probe"
        yield rows.filter(np.where(is_probe, (person < mated) | (person >= subjects), person < subjects))


def _pairs(embeddings, count):
    """Distinct random pairs within groups, of which up to 1% are genuine, listed by gallery."""
    samples = pq.read_table(embeddings, columns=["sample_id", "group"])
    groups, rng = pc.unique(samples["group"]), np.random.default_rng(0)
    for index, group in enumerate(groups):
        ids = samples["sample_id"].filter(pc.equal(samples["group"], group)).combine_chunks()
        size, wanted = len(ids), (count + index) // len(groups)
        mates = np.flatnonzero(np.arange(size) % EACH)[: wanted // 100]
        numbers = rng.choice(size * (size - EACH), wanted - len(mates), replace=False, shuffle=False)
        gallery, step = np.divmod(np.sort(numbers), size - EACH)
        # A subject's samples are adjacent, so stepping on from the next subject meets only impostors.
        probe = np.concatenate([mates, (gallery - gallery % EACH + EACH + step) % size])
        gallery = np.concatenate([mates - mates % EACH, gallery])
        for start in range(0, wanted, _BATCH_ROWS):
            sides = [ids.take(rows[start : start + _BATCH_ROWS]) for rows in (gallery, probe)]
            yield pa.record_batch(sides, ["gallery_id", "probe_id"])


def _scores(count, cohort):
    """Normal scores of float32 precision, 1% genuine, with an impostor mean that rises by group."""
    rng, names = np.random.default_rng([0, cohort]), pa.array(["A", "B", "C", "D"])
    people = 1_600 if cohort else 20_000  # in each group
    for start in range(0, count, _BATCH_ROWS):
        rows = min(_BATCH_ROWS, count - start)
        group, gallery = rng.integers(len(names), size=rows), rng.integers(people, size=rows)
        genuine = rng.random(rows) < 0.01
        probe = np.where(genuine, gallery, (gallery + rng.integers(1, people, rows)) % people)
        noise = rng.standard_normal(rows)
        score = np.where(genuine, 0.3 + 0.08 * noise, 0.01 * group + 0.045 * noise)
        first, labels = group * people + cohort * 1_000_000, names.take(group)
        columns = {
            "score": score.astype(np.float32).astype(float),
            "gallery_subject_id": (first + gallery).astype(np.int32),
            "probe_subject_id": (first + probe).astype(np.int32),
            "gallery_group": labels,
            "probe_group": labels,
        }
        yield pa.record_batch(list(columns.values()), list(columns))


def _dated(batches):
    """Give each row a moment in 2024 or 2025, in no order."""
    rng, seconds = np.random.default_rng(1), 731 * 86_400
    for batch in batches:
        moments = np.datetime64("2024-01-01", "us") + rng.integers(seconds, size=len(batch)) * 1_000_000
        yield batch.append_column("time", pa.array(moments))
