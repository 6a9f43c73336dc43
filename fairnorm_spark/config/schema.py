"""Every setting, with its type and default. `make docs` copies the sentence under each into the manual."""

from __future__ import annotations

import os
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_serializer,
    model_validator,
)

from fairnorm_spark.config.policy import Policy, Rate, typed_rate
from fairnorm_spark.limits import MAX_RANK, MAX_TARGETS
from fairnorm_spark.periods import Every, first_day
from fairnorm_spark.storage.uris import without_credentials
from fairnorm_spark.vocabulary import VERIFICATION, VOCABULARIES

CATALOG = "table:"
DEFAULT_FMR = 1e-3
GAP_TOLERANCE = 1.25
RECOMMEND_TMR_LOSS = 0.01


def _listed(value: object) -> object:
    """Turn comma-separated text, or a single number, into a list. Return any other value unchanged."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _switch(value: object) -> object:
    """Map a `write_models` of true to `all`, and false to `none`. Return any other value unchanged."""
    return {"true": "all", "false": "none"}.get(str(value).lower(), value)


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _rising(edges: list[float]) -> list[float]:
    """Return the edges of numeric bands, as of age, or raise `ValueError` unless they strictly increase."""
    if edges != sorted(set(edges)):
        raise ValueError("the edges must rise")
    return edges


def _known_task(task: str) -> str:
    if task not in VOCABULARIES:
        raise ValueError(f"should be {' or '.join(map(repr, VOCABULARIES))}")
    return task


def _period(name: str) -> str:
    """Return a period's name, such as `2026-05`, or raise `ValueError` if it is not one."""
    first_day(name)
    return name


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Proportion = Annotated[float, BeforeValidator(typed_rate), Field(ge=0, le=1)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Name = Annotated[str, Field(min_length=1, max_length=60)]
Note = Annotated[str, Field(min_length=1, max_length=2000)]
Names = Annotated[list[str], BeforeValidator(_listed), AfterValidator(_distinct)]
Targets = Annotated[
    list[Annotated[float, BeforeValidator(typed_rate), Field(gt=0, le=1)]],
    BeforeValidator(_listed),
    AfterValidator(_distinct),
    Field(min_length=1, max_length=MAX_TARGETS),
]
Place = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(_as_text),
    PlainSerializer(without_credentials, when_used="json"),
]


class Section(BaseModel):
    """The base of the config's models, which are immutable and refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class TableRef(Section):
    """Where an input table is: a path, `table:name` or a DataFrame, with any options for reading it."""

    path: Place | None = None
    """The table's path, URI or `table:` name."""
    frame: Any = None
    """In Python, a DataFrame in place of `path`."""
    format: str | None = None
    """The file's format, where its name and first lines do not tell."""
    metadata: Place | None = None
    """The table that describes `.npy` or `.h5` embeddings, or IJB's image list."""
    columns: dict[str, str] = {}
    """This table's column names, as `ours: yours`."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: object) -> object:
        if isinstance(value, str | os.PathLike):
            return {"path": value}
        if isinstance(value, dict):
            if value.get("path") is None and value.get("frame") is None:
                raise ValueError("needs a `path`")
            return value
        if type(value).__name__ == "DataFrame":
            return {"frame": value}
        raise ValueError("must be a path, `table:name`, or a Spark or pandas DataFrame")

    @property
    def shown(self) -> str:
        """The table's name in messages and the manifest: its path without credentials, or `DataFrame`."""
        return without_credentials(self.path) if self.path else "DataFrame"

    @model_serializer
    def _for_manifest(self) -> Any:
        metadata = self.metadata and without_credentials(self.metadata)
        given = {"format": self.format, "metadata": metadata, "columns": self.columns}
        options = {key: value for key, value in given.items() if value}
        return {"path": self.shown, **options} if options else self.shown


class Draw(Section):
    """The settings by which a list of pairs is drawn from the samples, in place of all pairs.

    Exactly one of `random`, `balanced` and `hardest` is set, to the number of impostor pairs in each group.
    """

    random: Count | None = None
    """Draws this many impostor pairs in each group, and as many genuine ones."""
    balanced: Count | None = None
    """Draws this many impostor pairs in each group, and takes all genuine ones."""
    hardest: Count | None = None
    """Takes this many of each group's most alike impostor pairs, and as many genuine ones."""
    genuine: Count | Literal["all"] | None = None
    """Another number of genuine pairs for each group, or `all`."""
    match: Names = []
    """Columns on which an impostor pair must agree, except under `hardest`."""
    system: str | None = None
    """The system that ranks the pairs under `hardest`, by default each for itself."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    """The number of draws, up to 100, except under `hardest`."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Draw:
        if sum(value is not None for value in (self.random, self.balanced, self.hardest)) != 1:
            raise ValueError("needs exactly one of random, balanced and hardest")
        if self.hardest and (self.match or self.repeats > 1):
            raise ValueError("hardest takes neither `match` nor `repeats`")
        if self.system and not self.hardest:
            raise ValueError("only hardest takes a `system`")
        return self

    @property
    def impostors(self) -> int:
        """The number of impostor pairs to draw in each group."""
        return self.random or self.balanced or self.hardest or 0

    @property
    def genuines(self) -> int | None:
        """The number of genuine pairs to draw in each group, or None for all of them."""
        if self.genuine is None:
            return None if self.balanced else self.impostors
        return None if self.genuine == "all" else self.genuine


def _pair_list(value: object) -> object:
    """Parse a `pairs` setting as a `TableRef` if it names a table, and otherwise as a `Draw`."""
    if isinstance(value, Draw | TableRef):
        return value
    builds = isinstance(value, dict) and not {"path", "frame"} & value.keys()
    return (Draw if builds else TableRef).model_validate(value)


PairList = Annotated[Draw | TableRef, BeforeValidator(_pair_list)]


class SystemTables(Section):
    """The settings that name a system's input tables: its test set, its cohort and its samples' labels."""

    embeddings: TableRef | None = None
    """The test set, as a table of embeddings."""
    cohort_embeddings: TableRef | None = None
    """Embeddings of other people, on which the methods are fitted."""
    scores: TableRef | None = None
    """The test set, as a table of scores."""
    cohort_scores: TableRef | None = None
    """Scores of other people, on which the methods are fitted."""
    gallery_cohort_scores: TableRef | None = None
    """The test gallery's scores against the cohort, for the M1 family."""
    probe_cohort_scores: TableRef | None = None
    """The test probes' scores against the cohort, for the M2 family."""
    samples: TableRef | None = None
    """Subjects, labels and roles by `sample_id`, or labels by `subject_id`."""


def _model(value: object) -> object:
    """Return a `model` setting: a `Model` as it is, or a folder's path as text. Else raise `ValueError`."""
    if not (type(value).__name__ == "Model" or (isinstance(value, str | os.PathLike) and value)):
        raise ValueError("must be a model's folder, or a Model")
    return _as_text(value)


def _model_for_manifest(value: object) -> object:
    return without_credentials(value) if isinstance(value, str) else value and "Model"


ModelRef = Annotated[
    Any, AfterValidator(lambda v: v if v is None else _model(v)), PlainSerializer(_model_for_manifest)
]


class PairTables(Section):
    """The settings that restrict the test set's or the cohort's comparisons to a list of pairs."""

    pairs: PairList | None = None
    """A table of the pairs to compare, or a draw, in place of all pairs."""
    cohort_pairs: PairList | None = None
    """A table of the cohort's pairs, or a draw, in place of all its pairs."""


class Override(SystemTables, PairTables):
    """The settings that replace a system's tables or model under one protocol, or skip that protocol."""

    model: ModelRef = None
    """The saved model to audit under this protocol."""
    skip: bool = False
    """Leaves this protocol out, as does `false` in place of the mapping."""

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, value: object) -> object:
        switch = str(value).lower() if isinstance(value, str | bool) else None
        return {"skip": switch == "false"} if switch in ("true", "false") else value

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, dump: Any) -> Any:
        """Serialize only the keys that the user set, since a null would remove the system's table."""
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class System(SystemTables):
    """The settings of one matcher under audit: its tables, how it scores, and any threshold or model."""

    similarity: Literal["cosine", "dot", "euclidean"] = "cosine"
    """How two embeddings are scored."""
    pool_by: Annotated[str, Field(min_length=1)] | None = None
    """The column whose embeddings are merged into one template."""
    score_type: (
        Literal["similarity", "distance", "probability", "tanh", "correlation", "llr", "margin"] | None
    ) = None
    """What a score is, by default a similarity."""
    threshold: Annotated[float, Field(ge=-1e100, le=1e100)] | None = None
    """A fixed threshold to audit, in the system's own units."""
    invalid_scores: Annotated[list[Finite], BeforeValidator(_listed), Field(max_length=100)] | None = None
    """The scores that mean a failure to acquire, or `[]` to state that all are real."""
    score_cutoff: Annotated[float, Field(ge=-1e100, le=1e100)] | None = None
    """The limit beyond which the matcher reports no score, so that an empty one is a non-match."""
    transaction_by: Annotated[str, Field(min_length=1)] | None = None
    """The column whose rows are tries of one comparison, which gets their best score."""
    independent_pairs: bool = False
    """States that nobody is in two pairs, so that scores with no subject ids get intervals."""
    model: ModelRef = None
    """A saved model's folder, or a `Model`, to audit as the method `deployed`."""
    fuse: dict[str, str] = {}
    """Other systems whose scores are averaged, each with the method that converts them."""
    columns: dict[str, str] = {}
    """This system's column names, as `ours: yours`."""
    protocols: dict[str, Override] = {}
    """Overrides for this system, by the protocol's name."""


class Keep(Section):
    """A filter on one attribute: the labels, or the inclusive range, of the samples that take part."""

    labels: Names = []
    """The labels that take part, which may also be given as a bare list."""
    min: Finite | None = None
    """The lowest value that takes part."""
    max: Finite | None = None
    """The highest value that takes part."""

    @model_validator(mode="before")
    @classmethod
    def _from_labels(cls, value: object) -> object:
        if isinstance(value, dict | Keep):
            return value
        labels = _listed(value)
        return {"labels": list(map(str, labels)) if isinstance(labels, list | tuple | set) else labels}

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Keep:
        if bool(self.labels) == (self.min is not None or self.max is not None):
            raise ValueError("needs either a list of labels, or `min` or `max`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` must not be above `max`")
        return self


Edges = Annotated[
    list[Finite], BeforeValidator(_listed), AfterValidator(_rising), Field(min_length=1, max_length=100)
]


class Protocol(PairTables):
    """The settings of one evaluation protocol: its task and groups, and which samples and pairs it uses."""

    task: Annotated[str, AfterValidator(_known_task)] = VERIFICATION.task
    """`verification` for pairs, `identification` for searches, or `attempts` for logs with no truth."""
    fpir: Targets | None = None
    """A search's target false positive rates, by default 0.01 unless there is a `threshold`."""
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] = 1
    """The worst rank at which a search still finds its mate."""
    non_mated: Literal["absent", "leave_out"] = "absent"
    """With `leave_out`, each mated probe is also searched without its subject."""
    group_by: Names = []
    """The demographic columns, whose intersections are the groups."""
    group_side: Literal["both", "gallery", "probe"] = "both"
    """The side whose labels give a pair its group."""
    bands: dict[str, Edges] = {}
    """For each numeric attribute, the edges that cut it into groups."""
    keep: dict[str, Keep] = {}
    """For each attribute, the labels or the range of the samples that take part."""
    exclude: TableRef | None = None
    """A table of samples and subjects to leave out."""
    adjust_for: Names = []
    """Attributes on which pairs must be alike, for a second comparison of the groups."""
    min_subjects: Annotated[int, Field(ge=0)] = 0
    """A group with fewer people stays out of the fairness figures and the finding."""
    cross_group: bool = False
    """Compares all against all across groups too."""
    split: Rate | None = None
    """The share of each group's subjects to set aside as the cohort."""
    enrolment: Count | None = None
    """Keeps one gallery sample and up to this many probes of each subject."""
    max_samples: Count | None = None
    """Keeps at most this many samples of each subject."""

    @property
    def across_groups(self) -> bool:
        """Whether a comparison of all pairs needs extra work to pair samples of different groups.

        It does if `cross_group` is set and `group_side` is `both`. If only one side decides a pair's group,
        each group is already compared with the whole other side.
        """
        return self.cross_group and self.group_side == "both"

    @property
    def draws(self) -> list[Draw]:
        """The rules for sampling pairs: each of `pairs` and `cohort_pairs` that is a `Draw`."""
        return [draw for draw in (self.pairs, self.cohort_pairs) if isinstance(draw, Draw)]

    @property
    def matched(self) -> list[str]:
        """The attributes on which the two samples of a drawn impostor pair must agree."""
        return _distinct([attribute for draw in self.draws for attribute in draw.match])

    @property
    def attributes(self) -> list[str]:
        """Every attribute column that the protocol reads, to group, match, filter or adjust by."""
        return [*self.group_by, *self.matched, *self.keep, *self.adjust_for]


class About(Section):
    """Free text for the report."""

    matcher: Note | None = None
    """The matcher, with its vendor and version."""
    data: Note | None = None
    """Where the data come from."""
    labels: Note | None = None
    """How the demographic labels were made."""
    purpose: Note | None = None
    """What the audit is for."""
    author: Note | None = None
    """Who made the audit."""


class Config(Section):
    """All the validated settings of an audit: its systems, protocols, methods, targets and outputs."""

    systems: Annotated[dict[Name, System], Field(min_length=1)]
    """The systems by name, by default one that is named `system`."""
    protocols: Annotated[dict[Name, Protocol], Field(min_length=1)]
    """The protocols by name, by default one that is named after `group_by`."""
    methods: Names | None = None
    """The methods beside the baseline, by default those of the paper's nine that the tables allow."""
    fmr: Targets | None = None
    """Target false match rates, by default 0.001 unless there is a `threshold`."""
    out: Place | None = None
    """The output folder, which only Python may omit."""
    overwrite: bool = False
    """Replaces a finished result in `out`."""
    write_scores: bool = False
    """Also writes every pair's ids, and its score under every method."""
    write_models: Annotated[Literal["all", "no-embeddings", "none"], BeforeValidator(_switch)] = (
        "no-embeddings"
    )
    """Which models to save, since those that hold embeddings are biometric data."""
    scratch: Place | None = None
    """The folder for working files, which the driver and all executors must reach."""
    scratch_mode: Literal["owner", "group"] = "owner"
    """Who may enter the working folder."""
    history: Place | None = None
    """A folder or `table:` name that gathers the results of many runs."""
    out_tables: str | None = None
    """The prefix of the catalog tables to which results are appended."""
    period: Annotated[str, BeforeValidator(str), AfterValidator(_period)] | None = None
    """The day or the month that the data are from, such as 2026-05, by default the day of the run."""
    period_by: Annotated[str, Field(min_length=1)] | None = None
    """The column of dates or timestamps by which the scores are split into periods."""
    every: Every = "month"
    """The length of a period under `period_by`."""
    mlflow: Annotated[str, Field(min_length=1)] | None = None
    """The MLflow experiment to which the run is logged."""
    about: About | None = None
    """Free text on what was audited, for the report."""
    title: str | None = None
    """The report's heading."""
    columns: dict[str, str] = {}
    """Column names for all tables, as `ours: yours`."""
    on_invalid: Literal["error", "drop", "reject"] = "error"
    """Whether a failure to acquire stops the run, is left out, or counts as a rejection."""
    on_missing_cohort: Literal["error", "pooled"] = "error"
    """With `pooled`, the whole cohort stands in for a group that lacks its own."""

    min_cohort_subjects: Annotated[int, Field(ge=0)] = 0
    """A group with fewer people in the cohort counts as having none."""
    threshold_from: str | None = None
    """The protocol whose thresholds serve all the others."""
    reference_system: str | None = None
    """The system that each other one is compared with."""
    ddof: Annotated[int, Field(ge=0, le=1)] = 0
    """A method's standard deviation divides by the number of scores less this, 0 or 1."""
    platt_l2: Annotated[Finite, Field(ge=0)] = 0.0
    """The penalty on the slope of `M4`, `probability` and `llr`."""
    prior_log_odds: Finite = 0.0
    """The prior of `probability` and `llr`."""
    fit_fmr: Rate | None = None
    """The FMR that `FSN`, `fair-csls` and `balanced` are fitted for, by default the first target."""
    fsn_clusters: Annotated[int, Field(ge=1, le=1000)] = 100
    """The number of clusters of `FSN`, up to 1,000."""
    asnorm_top: Annotated[int, Field(ge=2, le=5000)] = 100
    """How many of a sample's highest cohort scores `asnorm` uses, from 2 to 5,000."""
    csls_top: Annotated[int, Field(ge=1, le=5000)] = 10
    """How many of a sample's highest cohort scores `csls` and `fair-csls` use, up to 5,000."""
    max_tmr_loss: Proportion = 0.005
    """The most TMR that `balanced` may give up on the cohort."""

    alpha: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The weight of FMR in the fairness figures, from 0 to 1."""
    epsilon: Literal["auto"] | Annotated[float, BeforeValidator(typed_rate), Field(ge=0, lt=1)] = "auto"
    """The ε of WERM, for which the paper has `1e-5`."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Seeds the splits, draws, samples, clusters and intervals."""
    intervals: bool = True
    """Computes the intervals, which findings, policies and recommendations need."""
    gap_tolerance: Annotated[Finite, Field(gt=1)] = GAP_TOLERANCE
    """The highest relative rate that the finding `even` allows."""
    explain: bool = False
    """Also writes the worst pairs and people and the suspect labels, and lets warnings quote ids."""
    explain_top: Annotated[int, Field(ge=1, le=10_000)] = 100
    """The most rows that `explain` lists for each group and kind."""
    recommend: bool = False
    """Chooses a method by cross-validation inside the cohort."""
    recommend_tmr_loss: Proportion = RECOMMEND_TMR_LOSS
    """The most TMR that a method may cost before it counts as harmful."""
    policy: Policy | None = None
    """The limits that give the audit a verdict, or the path of their YAML file."""

    max_cohort_pairs: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1e9
    """The most all-against-all impostor pairs that the cohort's distributions rest on."""
    kernel: Literal["auto", "int8", "float32"] = "auto"
    """The matrix product that screens pairs, which changes no count."""
    block_size: Annotated[int, Field(ge=1, le=16_384)] = 4096
    """The embeddings in a block, up to 16,384, which changes no count."""
    sample_size: Annotated[int, Field(ge=1, le=10_000_000)] = 1_500_000
    """The pairs sampled to bracket thresholds and draw curves, which changes no count."""
    spark: Annotated[dict[str, Any], Field(exclude=True)] = {}  # may hold credentials
    """Spark's settings, such as `driver.memory: 8g`, for a local session that fairnorm starts."""
