"""Count, for a notice, the rows that a step of the protocol leaves out."""

from collections import Counter
from collections.abc import Sequence

from pyspark.sql import DataFrame

from fairnorm_spark import omissions
from fairnorm_spark.labels import label_columns
from fairnorm_spark.pairs.grouping import UNLABELLED, Grouping
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.tables import Table, count_spellings


def count_by_group(job: CaseRun, rows: DataFrame, prefixes: Sequence[str]) -> dict[str | None, int]:
    """Count samples or pairs by group name. Pairs across groups, and rows with no label, count under None.

    `prefixes` start the names of the label columns: `""` for samples, or `gallery_` and `probe_` for pairs.
    """
    attributes = job.case.protocol.group_by
    size = len(attributes)
    found = count_spellings(rows, [column for prefix in prefixes for column in label_columns(size, prefix)])
    # A pair's labels are its gallery's and then its probe's. A sample's are both the first and the last.
    by_sides = {(labels[:size], labels[len(labels) - size :]): count for labels, count in found.items()}
    spellings: Counter[tuple[str | None, ...]] = Counter()
    for (first, last), count in by_sides.items():
        spellings.update({first: count, last: count})
    grouping, counts = Grouping.of(attributes, spellings, {}), Counter[str | None]()
    for sides, count in by_sides.items():
        first_code, last_code = (grouping.codes.get(labels, UNLABELLED) for labels in sides)
        counts[grouping.names[first_code] if first_code == last_code != UNLABELLED else None] += count
    return dict(sorted(counts.items(), key=str))


def fewer_pairs(job: CaseRun, pairs: Table, remaining: DataFrame) -> Table:
    """Replace a list of `pairs` with `remaining`, its pairs whose samples were both kept, saved in scratch.

    Give notice of how many pairs were left out with their samples.
    """
    fewer = saved(job.cluster, pairs.with_frame(remaining))
    job.leave_out(pairs, omissions.SAMPLE_LEFT_OUT, "pair", {None: pairs.count() - fewer.count()})
    return fewer
