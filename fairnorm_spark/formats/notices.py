"""What the readers notice about a file. A notice blocks a pass if the reader may have misread some rows."""

from dataclasses import asdict, dataclass
from typing import Any

from fairnorm_spark.errors import counted, examples
from fairnorm_spark.notices import Notice


@dataclass(frozen=True, kw_only=True)
class ReaderNotice(Notice):
    """The base of warnings about an input file.

    Those that differ only in `count` add up, across blocks and across tasks.
    """

    count: int = 1

    def to_plain(self) -> dict[str, Any]:
        """Return the notice as a dict of its `code` and fields, which a Spark task can send to the driver."""
        return {"code": self.code, **asdict(self)}

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> "ReaderNotice":
        """Rebuild a notice from the result of `to_plain`."""
        classes = {subclass.code: subclass for subclass in ReaderNotice.__subclasses__()}
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in plain.items()
        }
        return classes[fields.pop("code")](**fields)


@dataclass(frozen=True, kw_only=True)
class TitleLines(ReaderNotice):
    """A notice that title lines above a file's header were skipped."""

    code = "title_lines"
    blocks_pass = False
    file: str

    def wording(self) -> str:
        return f"passed over {counted(self.count, 'line')} above the header of {self.file}"


@dataclass(frozen=True, kw_only=True)
class RowsAboveHeader(ReaderNotice):
    """A notice that lines above a file's header were skipped, although they may be data."""

    code = "rows_above_header"
    file: str

    def wording(self) -> str:
        return (
            f"passed over {counted(self.count, 'line')} above the header of {self.file} that may be data. "
            "Put the header first"
        )


@dataclass(frozen=True, kw_only=True)
class RepeatedHeader(ReaderNotice):
    """A notice that repeats of a file's header line were skipped."""

    code = "repeated_header"
    blocks_pass = False
    file: str

    def wording(self) -> str:
        return f"passed over {counted(self.count, 'repeat')} of the header in {self.file}"


@dataclass(frozen=True, kw_only=True)
class UnnamedColumn(ReaderNotice):
    """A notice that a column with values but no name was left out. `count` is the number of its values."""

    code = "unnamed_column"
    blocks_pass = False
    file: str

    def wording(self) -> str:
        return f"left out a column of {self.file} that has values but no name"


@dataclass(frozen=True, kw_only=True)
class CommentLines(ReaderNotice):
    """A notice that comment lines, which start with #, were skipped."""

    code = "comment_lines"
    blocks_pass = False
    file: str

    def wording(self) -> str:
        return f"passed over {counted(self.count, 'comment line')} (#) in {self.file}"


@dataclass(frozen=True, kw_only=True)
class CommentsLikeData(ReaderNotice):
    """A notice that lines which start with # were skipped, although they have the fields of data."""

    code = "comments_like_data"
    file: str

    def wording(self) -> str:
        return (
            f"passed over {counted(self.count, 'line')} of {self.file} with the fields of data, but with # "
            "in front. Remove such lines or, if an id starts with #, give the file a header"
        )


@dataclass(frozen=True, kw_only=True)
class ProbesWithoutSubject(ReaderNotice):
    """A notice that some probes have no subject id, and so count as people who are not in the gallery.

    If the subject was merely lost, the probe's genuine pairs count as impostors.
    """

    code = "probes_without_subject"

    def wording(self) -> str:
        return (
            f"the probe has no subject in {counted(self.count, 'row')}, so it counts as a person who is "
            "not in the gallery. To confirm that, give each such person a subject id"
        )


@dataclass(frozen=True, kw_only=True)
class SamplesWithoutFile(ReaderNotice):
    """A notice that the metadata lists samples that have no embedding file, which are failures to acquire.

    The samples keep their rows, with no embedding, so `on_invalid` decides what becomes of them.
    """

    code = "samples_without_file"
    blocks_pass = False

    def wording(self) -> str:
        return f"the metadata lists {counted(self.count, 'sample')} with no file: a failure to acquire"


@dataclass(frozen=True, kw_only=True)
class IjbWithoutLabels(ReaderNotice):
    """A notice that no file of demographic labels lies beside IJB's lists.

    It explains the error that follows for want of the labels.
    """

    code = "ijb_without_labels"
    blocks_pass = False
    file: str
    labels_file: str

    def wording(self) -> str:
        return f"IJB's lists have no labels. Put them in {self.labels_file}, beside {self.file}"


@dataclass(frozen=True, kw_only=True)
class IjbSubjectsFromPairs(ReaderNotice):
    """A notice that IJB's subjects were inferred from the genuine pairs, as no 1:N list names them.

    Two templates of one person then count as two people, unless genuine pairs connect them.
    """

    code = "ijb_subjects_from_pairs"
    file: str

    def wording(self) -> str:
        return (
            f"no 1:N list names the subjects, so they follow from the genuine pairs of {self.file}. "
            "Put the 1:N lists beside it"
        )


@dataclass(frozen=True, kw_only=True)
class VaryingLabels(ReaderNotice):
    """A notice that label columns were left out, because they vary between rows with the same `key`.

    It concerns only columns that the audit does not use. One that it uses stops the run.
    """

    code = "varying_labels"
    blocks_pass = False
    file: str
    key: str
    columns: tuple[str, ...]

    def wording(self) -> str:
        columns = examples(self.columns, limit=40)
        return f"left out the columns of {self.file} that vary within a {self.key}: {columns}"


@dataclass(frozen=True, kw_only=True)
class FurtherFields(ReaderNotice):
    """A notice that a line's third field was taken as the score, and the numbers after its label skipped."""

    code = "further_fields"
    blocks_pass = False
    file: str

    def wording(self) -> str:
        return (
            f"took the third field as the score, and passed over the numbers after the label, in "
            f"{counted(self.count, 'line')} of {self.file}"
        )


@dataclass(frozen=True, kw_only=True)
class OtherSheets(ReaderNotice):
    """A notice that only the first sheet of a workbook was read."""

    code = "other_sheets"
    blocks_pass = False
    file: str

    def wording(self) -> str:
        return f"read the first sheet of {self.file}, and passed over {counted(self.count, 'other sheet')}"


@dataclass(frozen=True, kw_only=True)
class SheetsLikeTheFirst(ReaderNotice):
    """A notice that unread sheets of a workbook have the first one's columns, and so may hold more rows."""

    code = "sheets_like_the_first"
    file: str

    def wording(self) -> str:
        return (
            f"passed over {counted(self.count, 'sheet')} of {self.file} with the same columns as the first. "
            "Put all the rows on the first sheet, or save it alone"
        )


@dataclass(frozen=True, kw_only=True)
class UnassignedCandidates(ReaderNotice):
    """A notice that the unassigned candidates with which FRTE pads its lists were skipped."""

    code = "unassigned_candidates"
    blocks_pass = False

    def wording(self) -> str:
        return f"passed over {counted(self.count, 'unassigned candidate')}, with which FRTE pads its lists"


@dataclass(frozen=True, kw_only=True)
class SearchesWithoutCandidates(ReaderNotice):
    """A notice that some searches returned no candidate, and so have no row.

    An audit still counts them if `samples` lists their probes.
    """

    code = "searches_without_candidates"
    blocks_pass = False

    def wording(self) -> str:
        return (
            f"the search returned no candidate for {counted(self.count, 'probe')}. "
            "Such a search counts only if `samples` lists its probe"
        )
