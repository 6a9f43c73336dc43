"""Account for every pair: given = judged + left out on purpose + set aside. The sums must close."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fairnorm_spark.omissions import REASONS, Reason
from fairnorm_spark.pairs.tally import GIVEN, NO_GROUP, Tally
from fairnorm_spark.stats.inference.evidence import Counts
from fairnorm_spark.stats.sums import ByKey

# A search is accounted for by its `probe`, since whether it is mated shows only once it is run.
Class = Literal["impostor", "genuine", "probe"]


@dataclass(frozen=True)
class Ledger:
    """Counts of the pairs or probes in the input, and of those omitted for each reason, by class and group.

    The class is impostor, genuine or probe. These counts are known before any error is counted, so
    `Accounting` can check the number judged against them. Two ledgers can be added.
    """

    # By GIVEN or a reason's code, by class, and by group. None stands for no single group.
    rows: ByKey[tuple[str, Class, str | None], int] = field(default_factory=ByKey)
    # The genuine pairs across groups that are never compared, each under both of its groups.
    never_compared: ByKey[str, int] = field(default_factory=ByKey)

    @classmethod
    def of(cls, tally: Tally, groups: Sequence[str]) -> Ledger:
        """Convert the `Tally` from reading a table to a ledger of given and omitted pairs.

        `groups` holds the name of each of the tally's group codes.
        """
        rows = ByKey[tuple[str, Class, str | None], int]()
        for (kind, genuine, code), pairs in tally.items():
            rows[kind, "genuine" if genuine else "impostor", None if code == NO_GROUP else groups[code]] = (
                pairs
            )
        return cls(rows)

    @classmethod
    def omitting(cls, reason: Reason, of_class: Class, rows: int, group: str | None = None) -> Ledger:
        """Make a ledger of `rows` pairs or probes that were in the input and all omitted for `reason`."""
        if not rows:
            return cls()
        return cls(ByKey({(GIVEN, of_class, group): rows, (reason.code, of_class, group): rows}))

    def __add__(self, other: Ledger) -> Ledger:
        return Ledger(self.rows + other.rows, self.never_compared + other.never_compared)

    def set_aside_only(self) -> Ledger:
        """Return a ledger of only the rows that were omitted unintentionally, such as for lack of a label.

        Each counts as both given and omitted, and `never_compared` is kept. This serves a table that is
        derived from the remaining rows, since reading that table counts the remaining rows again.
        """
        kept = Ledger(never_compared=self.never_compared)
        for (kind, of_class, group), rows in self.rows.items():
            if kind != GIVEN and REASONS[kind].standing != "harmless":
                kept += Ledger.omitting(REASONS[kind], of_class, rows, group)
        return kept


@dataclass(frozen=True, kw_only=True)
class Account:
    """How many pairs or probes of one class and group were given, judged and omitted.

    The omitted are counted by reason, in `left_out` if that was on purpose and otherwise in `set_aside`.
    `group` is None for rows in no single group.
    """

    group: str | None
    of_class: Class
    given: int
    judged: int
    left_out: dict[str, int]  # on purpose, by the reason's code
    set_aside: dict[str, int]  # not on purpose, so that a pass must stand with them counted against it


@dataclass(frozen=True)
class Accounting:
    """One case's checked counts of given, judged and omitted pairs: an `Account` for each class and group.

    `never_compared` counts, by group, the genuine pairs that were not scored because they lie across groups.
    """

    accounts: list[Account]
    never_compared: Mapping[str, int]  # as in `Ledger`

    @classmethod
    def close(cls, ledger: Ledger, judged: Mapping[tuple[Class, str | None], int]) -> Accounting:
        """Reconcile a ledger with the numbers of pairs `judged`, into an `Account` for each class and group.

        Raise `RuntimeError` unless, in every account, the rows given equal those judged plus those omitted.
        """
        by_account: dict[tuple[Class, str | None], dict[str, int]] = {
            key: {} for key in judged if judged[key]
        }
        for (kind, of_class, group), rows in ledger.rows.items():
            if rows:
                by_account.setdefault((of_class, group), {})[kind] = rows
        accounts = []
        for (of_class, group), omitted in sorted(by_account.items(), key=str):
            given, counted = omitted.pop(GIVEN, 0), judged.get((of_class, group), 0)
            if given != counted + sum(omitted.values()):
                raise RuntimeError(
                    f"The {of_class} rows of group {group!r} do not add up: {given:,} were given, "
                    f"{counted:,} judged, and these omitted: {omitted}."
                )
            harmless = {code for code in omitted if REASONS[code].standing == "harmless"}
            accounts.append(
                Account(
                    group=group,
                    of_class=of_class,
                    given=given,
                    judged=counted,
                    left_out={code: omitted[code] for code in sorted(harmless)},
                    set_aside={code: omitted[code] for code in sorted(omitted.keys() - harmless)},
                )
            )
        return cls(accounts, ledger.never_compared)

    def set_aside(self, of_class: Class) -> Counter[str]:
        """Count by reason the rows of one class, over all groups, that were omitted unintentionally.

        The omitted probes of searches count under any class, since whether they are mated is not known.
        """
        counts: Counter[str] = Counter()
        for account in self.accounts:
            if account.of_class in (of_class, "probe"):
                counts.update(account.set_aside)
        return counts


def judged_pairs(counts: Counts, groups: Sequence[str]) -> dict[tuple[Class, str | None], int]:
    """Map each (`impostor` or `genuine`, group name) to its number of judged pairs; None is across groups."""
    by_class: dict[Class, list[int]] = {
        "impostor": counts.impostors.tolist(),
        "genuine": counts.genuines.tolist(),
    }
    return {
        (of_class, group): pairs
        for of_class, by_cell in by_class.items()
        for group, pairs in zip([*groups, None], by_cell, strict=True)
    }
