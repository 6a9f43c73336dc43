"""The base classes of passes: map-reduce computations over chunks of pairs or of samples.

A pass's `scan` turns each chunk into a partial result, its state, and the states are added up. To add a pass,
subclass `Pass` in a file of its own, and give it to `cluster.run(MyPass(), source)`. It then works on
all-against-all pairs, listed pairs and tables of scores alike.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

from fairnorm_spark.pairs.chunks import PairChunk, Pairs
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.sums import total
from fairnorm_spark.storage.files import Location

Chunk = TypeVar("Chunk")  # a `PairChunk`, or a `Block` for a pass over samples
State = TypeVar("State")


class Pass(ABC, Generic[Chunk, State]):
    """A computation that reads every chunk once: `scan` gives each chunk's state, and the states are added.

    A state is a number, an array or a list; a `ByKey` of states; or a dataclass of the package that extends
    `Additive` or defines `__add__`, as one that keeps a maximum must.
    """

    # Whether the state is a `ByKey` with integer keys, each of which is added up and finished on its own.
    by_key = False
    # Whether the chunks must be added in the same order on every cluster, so that floats round alike.
    steady = False

    @abstractmethod
    def scan(self, chunk: Chunk) -> State:
        """Compute one chunk's partial result (its state), which will be added to the other chunks'."""

    def seconds(self, source: Any) -> Floats:
        """Return an array of the estimated seconds to scan each chunk of `source`, to plan the tasks.

        A chunk with 0 is not scanned at all.
        """
        seconds: Floats = source.chunk_pairs().sum(axis=0) * source.seconds_per_pair() + 2e-3
        return seconds

    def split(self, state: State) -> Iterable[tuple[int, Any]]:
        """Cut a task's state into (key, part) items. Parts that share a key are added up on an executor.

        By default they are the state's own items if `by_key`, and otherwise the whole state under the key 0.
        """
        return state.items() if self.by_key else [(0, state)]  # type: ignore[attr-defined]

    def finish(self, key: int, part: Any) -> Any:
        """Turn the sum of one key's parts into the result that the driver gets: by default, that sum."""
        return part

    def is_full(self, state: State) -> bool:
        """Say whether a task's running sum is so large that it should be emitted, and a new one started.

        By default it never is.
        """
        return False

    def scan_all(self, chunks: Iterable[Chunk]) -> Iterator[tuple[int, Any]]:
        """Do one task's work: scan its chunks, add their states, and yield the sum's parts by key."""
        states = map(self.scan, chunks)
        for first in states:
            yield from self.split(total(chain([first], states), until=self.is_full))


@dataclass(frozen=True)
class Decided:
    """A chunk of pairs after the match decisions: the input of an `ErrorPass`.

    It has all the chunk's genuine pairs, and its false matches and false non-matches keyed by the index of
    the operating point (one method at one threshold).
    """

    chunk: PairChunk
    genuines: Pairs
    false_matches: Mapping[int, Pairs]
    false_non_matches: Mapping[int, Pairs]


class ErrorPass(Pass[Decided, State]):
    """The base of passes that analyse each chunk's false matches and false non-matches, given as `Decided`.

    Such a pass runs inside `CountPass`, which finds the errors, so the pairs are not read again.
    """

    points: Sequence[int]  # the indices of the operating points whose errors it needs


class Runner(ABC):
    """The interface for running a pass over all chunks. `spark.cluster.Cluster` implements it on Spark."""

    @abstractmethod
    def run_by_key(self, work: Pass[Any, Any], source: Any) -> dict[int, Any]:
        """Run a pass over every chunk of a source, and return its results as a dict sorted by key.

        Each result is `work.finish` of the sum of the parts that `work.split` gave that key.
        """

    @abstractmethod
    def folder(self, name: str) -> Location:
        """Make a new folder that all tasks can read and write."""

    def run(self, work: Pass[Any, State], source: Any) -> State:
        """Scan every chunk of a source, and return the sum of the states."""
        assert not work.by_key, "use run_by_key"
        state: State = self.run_by_key(work, source)[0]
        return state
