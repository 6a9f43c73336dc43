"""The results of a protocol's 1:N searches, in one form for both embeddings and scores."""

from dataclasses import dataclass

from fairnorm_spark.passes.searching.search import Searched
from fairnorm_spark.stats.arrays import Ints


@dataclass(frozen=True, kw_only=True)
class SearchOutcome:
    """The result of every 1:N search of a case, with the group names and the number of probes in each group.

    It also holds the number of probes left out for having no label and, if the input gave only each search's
    best candidates, the length of the longest list.
    """

    found: Searched
    groups: list[str]  # by the codes in `found`, of probes and candidates alike
    probes: Ints  # by group
    unlabelled: int  # probes that were left out
    longest_list: int | None = None  # if only each search's best candidates were given
