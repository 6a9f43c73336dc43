"""The commands' options, grouped as `--help` shows them."""

from typing import Annotated, Any

import typer


def _option(help: str, panel: str, metavar: str = "TABLE", *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


def _switch(name: str, help: str, panel: str = "Output") -> Any:
    return typer.Option(name, help=help, rich_help_panel=panel, show_default=False)


def _count(help: str) -> Any:
    """Declare an option that takes a count, and that `--help` shows in the panel "Protocol"."""
    return _option(help, "Protocol", "N")


Text = str | None
_SCORE_TYPES = "similarity (default), distance, probability, tanh, correlation, llr or margin."

Embeddings = Annotated[Text, _option("sample_id, subject_id, embedding and demographic columns.", "Input")]
Pairs = Annotated[Text, _option("gallery_id and probe_id. Default: all pairs within each group.", "Input")]
Scores = Annotated[Text, _option("score, and each side's subject id and demographics.", "Input")]
Samples = Annotated[Text, _option("Subjects and demographics, by sample_id or by subject_id.", "Input")]
ScoreType = Annotated[Text, _option(_SCORE_TYPES, "Input", "TYPE")]
Similarity = Annotated[Text, _option("For embeddings: cosine (default), dot or euclidean.", "Input", "NAME")]
PoolBy = Annotated[Text, _option("Merge the embeddings that share this column into one.", "Input", "COLUMN")]
InvalidScores = Annotated[list[str] | None, _option("Scores that mean a failure to acquire.", "Input", "X,Y")]
OnInvalid = Annotated[
    Text, _option("For a failure to acquire: error (default), drop or reject.", "Input", "HOW")
]
ScoreCutoff = Annotated[Text, _option("The matcher reports no score beyond this.", "Input", "X")]
TransactionBy = Annotated[
    Text, _option("Rows that share this column are tries of one comparison.", "Input", "COLUMN")
]
Kernel = Annotated[Text, _option("The matrix product: auto (default), int8 or float32.", "Options", "NAME")]

CohortEmbeddings = Annotated[Text, _option("Embeddings of other people, to fit the methods on.", "Cohort")]
CohortPairs = Annotated[Text, _option("The cohort's pairs. Default: all within each group.", "Cohort")]
CohortScores = Annotated[Text, _option("Scores of other people, to fit the methods on.", "Cohort")]
GalleryCohortScores = Annotated[Text, _option("Gallery samples × cohort, for the M1 family.", "Cohort")]
ProbeCohortScores = Annotated[Text, _option("Cohort × probes, for the M2 family.", "Cohort")]
Split = Annotated[
    Text, _option("Make the cohort from this share of the subjects, such as 0.5.", "Cohort", "SHARE")
]

GroupBy = Annotated[
    list[str] | None, _option("Demographic columns; several form intersections.", "Audit", "A,B")
]
Methods = Annotated[
    list[str] | None,
    _option("`best` is a short list. Default: the paper's nine, as the tables allow.", "Audit", "M3,M4"),
]
Fmr = Annotated[
    list[str] | None,
    _option("Target false match rates, such as 1e-3 (default), 0.1% or 1:1000.", "Audit", "1e-3,1e-4"),
]
Threshold = Annotated[
    Text, _option("Audit at this fixed threshold, in the system's own units.", "Audit", "X")
]
Policy = Annotated[
    Text, _option("A YAML file of limits. A fail exits with 3, an inconclusive with 4.", "Audit", "FILE")
]
Recommend = Annotated[
    bool, _switch("--recommend", "Choose a method by cross-validation in the cohort.", "Audit")
]

GroupSide = Annotated[
    Text, _option("Whose group a pair has: both (default), probe or gallery.", "Groups", "SIDE")
]
Bands = Annotated[
    list[str] | None, _option("Cut a number into groups at these edges.", "Groups", "age=30,45,60")
]
Keep = Annotated[
    list[str] | None, _option("Only these samples, as in country=UK,USA or 'quality>=0.3'.", "Groups", "RULE")
]
MinSubjects = Annotated[int | None, _option("Keep groups of fewer people out of WERM.", "Groups", "N")]
MinCohortSubjects = Annotated[
    int | None, _option("A group of fewer people counts as missing.", "Cohort", "N")
]
Model = Annotated[Text, _option("Also audit this saved model, as the method `deployed`.", "Audit", "DIR")]
ThresholdFrom = Annotated[
    Text, _option("Use this protocol's thresholds for all others.", "Audit", "PROTOCOL")
]
ReferenceSystem = Annotated[Text, _option("Compare each other system with this one.", "Audit", "SYSTEM")]
GapTolerance = Annotated[Text, _option("The highest relative rate that is even: 1.25.", "Audit", "RATIO")]
MaxGroupFmr = Annotated[Text, _option("A policy's limit on each group's FMR.", "Audit", "RATE")]
MaxGroupFnmr = Annotated[Text, _option("A policy's limit on each group's FNMR.", "Audit", "RATE")]
MaxGroupFailureRate = Annotated[
    Text, _option("A policy's limit on each group's failures to acquire.", "Audit", "RATE")
]
WriteModels = Annotated[
    Text, _option("Which models to save: no-embeddings (default), all or none.", "Output", "WHICH")
]

Exclude = Annotated[Text, _option("Leave out each row's sample_id, or else its subject_id.", "Groups")]
Explain = Annotated[bool, _switch("--explain", "Also write the worst pairs and people, and suspect labels.")]
AdjustFor = Annotated[
    list[str] | None, _option("Also compare the groups among pairs alike in these.", "Groups", "A,B")
]

Enrolment = Annotated[int | None, _count("One gallery sample and N probes for each subject.")]
MaxSamples = Annotated[int | None, _count("At most N samples of each subject.")]
Random = Annotated[int | None, _count("N genuine and N impostor pairs in each group.")]
Balanced = Annotated[int | None, _count("All genuine pairs, and N impostor pairs in each group.")]
Hardest = Annotated[int | None, _count("N genuine and the N highest impostor pairs in each group.")]
Match = Annotated[list[str] | None, _option("Columns that impostors must share.", "Protocol", "A,B")]
Cohort = Annotated[bool, _switch("--cohort", "With --split, write the cohort's pairs.", "Cohort")]

Folder = Annotated[str, typer.Argument(help="The output folder of an audit.", metavar="DIR")]
Out = Annotated[Text, _option("The folder to write.", "Output", "DIR")]
Overwrite = Annotated[bool, _switch("--overwrite", "Replace a finished result.")]
WriteScores = Annotated[bool, _switch("--write-scores", "Also write every pair's normalized scores.")]
JsonLogs = Annotated[bool, _switch("--json-logs", "Write progress, warnings and errors as JSON lines.")]
Assignments = Annotated[
    list[str] | None,
    _option("Any other setting, such as ddof=1 or columns.score=sim.", "Options", "KEY=VALUE", "--set"),
]

Task = Annotated[
    Text, _option("verification (default), identification for 1:N, or attempts.", "Search", "NAME")
]
Fpir = Annotated[
    list[str] | None, _option("Target false positive rates. Default: 1e-2.", "Search", "1e-2,1e-3")
]
Rank = Annotated[int | None, _option("A mate that ranks worse is missed. Default: 1.", "Search", "N")]
NonMated = Annotated[
    Text, _option("absent (default), or leave_out to make them from mated probes.", "Search", "HOW")
]

History = Annotated[Text, _option("Add the results to this folder or table:name.", "Over time", "PLACE")]
Period = Annotated[
    Text, _option("When the data are from, such as 2026-05. Default: today.", "Over time", "DATE")
]
PeriodBy = Annotated[Text, _option("Split the scores by this column of dates.", "Over time", "COLUMN")]
Every = Annotated[Text, _option("day, week, month (default) or quarter.", "Over time", "LENGTH")]
