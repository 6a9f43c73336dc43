"""What a task's vocabulary holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ErrorWords:
    """The terms that reports use for one kind of error in a task: its rate, its errors and its trials.

    An example is "FMR", "false matches" and "impostor pairs". It also has longer and plainer forms of them.
    """

    rate: str  # FMR
    rate_in_full: str  # false match rate
    errors: str  # false matches
    meaning: str  # two different people taken for one
    trials: str  # impostor pairs
    trials_in_plain: str  # pairs of different people


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms, table names, column names and allowed settings of one kind of audit, such as 1:N search.

    It also holds a few traits of that task, such as its default target and whether it has a gallery.
    """

    task: str  # the value of `task` in a config
    errors: Mapping[str, ErrorWords]  # under `fmr` and `fnmr`, for the kinds of error that it has
    accuracy: str  # TMR
    accuracy_in_full: str  # true match rate
    trials: str  # pairs
    table_prefix: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)  # its own name for each of verification's
    people_per_impostor: int = 2  # in how many people's counts one impostor trial stands
    has_gallery: bool = False  # whether its rates hold only for one gallery, of one size
    one_person_per_row: bool = False  # whether its tables have plain columns, with no gallery and probe
    default_target: float | None = 1e-3  # None if it has no thresholds to find
    targets_key: str = "fmr"  # the setting that holds its targets
    own_settings: tuple[str, ...] = ()  # of a protocol, which no other task takes
    ignored_settings: tuple[str, ...] = ()  # of an audit, which do nothing for it
    refused_settings: Mapping[str, str] = field(default_factory=dict)  # each with the message that says why

    @property
    def compares_pairs(self) -> bool:
        """Whether each trial is a pair of samples with a known truth, as in verification."""
        return not (self.has_gallery or self.one_person_per_row)

    def table(self, name: str) -> str:
        """Return the name of this task's table `summary`, `groups` or `det`, such as `search_summary`."""
        return self.table_prefix + name

    def column(self, name: str) -> str:
        """Rename a column or policy key from verification's name to this task's: `fmr_low` to `fpir_low`."""
        padded = f"_{name}_"
        for general, particular in self.renamed.items():
            if f"_{general}_" in padded:
                return padded.replace(f"_{general}_", f"_{particular}_").strip("_")
        return name
