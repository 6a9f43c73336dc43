"""Warnings as structured data, which the verdict, the manifest, the log and the report all read.

To add one, subclass `Notice` beside the code that notices it, and hand an instance to `job.notice`:

    @dataclass(frozen=True, kw_only=True)
    class BlurredSamples(Notice):
        code = "blurred_samples"
        samples: int

        def wording(self) -> str:
            return f"{counted(self.samples, 'sample')} are blurred"

It then stops a policy from passing, and a finding from being `even`, unless it sets `blocks_pass = False`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

from fairnorm_spark.errors import examples


def with_examples(text: str, ids: Sequence[str]) -> str:
    """Return a warning's text followed by `For example:` and the first few `ids`, or unchanged if none."""
    return f"{text} For example: {examples(ids)}." if ids else text


@dataclass(frozen=True, kw_only=True)
class Notice(ABC):
    """The base of a run's warnings: one fact about its inputs or results that the reader must know.

    A subclass adds fields that JSON can hold. No field but `example_ids` may hold a sample id, a subject id
    or a cell of a user's table that could be one, since the other fields go into the manifest and the log.
    """

    code: ClassVar[str]  # what programs know it by; it never changes once it is released

    table: str | None = None  # the table that it is about, as messages name it
    groups: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()  # those that it bears on, if not all
    example_ids: tuple[str, ...] = ()  # shown only if the user asked for ids, with `explain`

    @property
    def blocks_pass(self) -> bool:
        """Whether this warning keeps a policy from passing, and the groups from being reported as `even`."""
        return True

    @abstractmethod
    def wording(self) -> str:
        """Say what was noticed and what to do about it. `text` adds the table's name and the full stop."""

    def text(self, *, with_ids: bool = False) -> str:
        """Return the warning as a full message: the table's name, if any, then `wording` and a full stop.

        Any example ids follow if `with_ids` is true, and otherwise a hint on how to see them.
        """
        text = self.wording().rstrip(".") + "."
        if self.table:
            text = f"{self.table}: {text}"
        if self.example_ids and not with_ids:
            return f"{text} Set `explain` to see some of the ids."
        return with_examples(text, self.example_ids)

    def facts(self) -> dict[str, object]:
        """Return the fields that the subclass adds, by name."""
        shared = {shared_field.name for shared_field in fields(Notice)}
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name not in shared}

    def record(
        self, system: str | None = None, protocol: str | None = None, label: str = "", with_ids: bool = False
    ) -> NoticeRecord:
        """Convert the notice to a `NoticeRecord`, the form in which the audit's manifest stores it.

        `label` names the system and protocol, and is put before the text. Example ids are kept only if
        `with_ids` is true.
        """
        added = self.facts()
        counts = {name: value for name, value in added.items() if type(value) is int}
        text = replace(self, example_ids=()).text() if with_ids else self.text()
        return NoticeRecord(
            code=self.code,
            text=f"{label}: {text}" if label and label not in text else text,
            blocks_pass=self.blocks_pass,
            system=system,
            protocol=protocol,
            table=self.table,
            groups=list(self.groups),
            methods=list(self.methods),
            example_ids=list(self.example_ids) if with_ids else [],
            counts=counts,
            details={name: value for name, value in added.items() if name not in counts},
        )


@dataclass(frozen=True, kw_only=True)
class NoticeRecord:
    """A warning as plain data, in the form that the audit's manifest stores under `notices`.

    `system` and `protocol` are None if it is about the whole run.
    """

    code: str
    text: str
    blocks_pass: bool = False
    system: str | None = None
    protocol: str | None = None
    table: str | None = None
    groups: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    example_ids: list[str] = field(default_factory=list)  # only under `explain`, and never in `text`
    counts: dict[str, int] = field(default_factory=dict)  # the notice's fields that are whole numbers
    details: dict[str, Any] = field(default_factory=dict)  # and its other fields

    @property
    def warning(self) -> str:
        """The notice's text with any example ids, for the log and the manifest's `warnings`."""
        return with_examples(self.text, self.example_ids)

    def blocks(self, method: str) -> bool:
        """Tell whether this notice keeps the given method from passing a policy."""
        return self.blocks_pass and (not self.methods or method in self.methods)


# Takes the notices of code that lies below the pipeline, such as a reader of files.
Notify = Callable[[Notice], None]
