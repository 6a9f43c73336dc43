"""The base types of normalization methods: what each needs of the cohort, and the curve that it fits.

Every score here is oriented so that higher means more alike: distances arrive negated.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from fairnorm_spark.limits import MAX_SCORE
from fairnorm_spark.notices import Notice
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.distribution import Distribution
from fairnorm_spark.stats.moments import Moments

ScoreType = Literal["similarity", "distance", "probability", "tanh", "correlation", "llr", "margin"]
Role = Literal["gallery", "probe"]
ROLES: tuple[Role, Role] = ("gallery", "probe")
Need = Literal["nothing", "moments", "distributions", "gallery_profiles", "probe_profiles"]


def score_range(score_type: ScoreType) -> tuple[float, float]:
    """Return the lowest and the highest valid score of this type."""
    return {"probability": (0.0, 1.0), "tanh": (-1.0, 1.0)}.get(score_type, (-MAX_SCORE, MAX_SCORE))


class UnfitError(Exception):
    """Raised when a method cannot be fitted on a group's cohort scores.

    Its text completes "its cohort ...", as `has no variance` does.
    """


@dataclass(frozen=True)
class FitOptions:
    """The settings for fitting a normalization method. Each is the audit's setting of the same name."""

    score_type: ScoreType = "similarity"
    ddof: int = 0
    platt_l2: float = 0.0
    prior_log_odds: float = 0.0
    fit_fmr: float = 1e-3
    alpha: float = 0.5
    max_tmr_loss: float = 0.005


@dataclass(frozen=True)
class GroupScores:
    """A summary of the cohort's impostor and genuine scores within one group.

    `impostor` and `genuine` give the count, mean and spread. `impostors` and `genuines` are whole
    distributions, for `Ranks` to read quantiles from. They are filled only for a method that needs them.
    """

    impostor: Moments = field(default_factory=Moments)
    genuine: Moments = field(default_factory=Moments)
    impostors: Distribution = field(default_factory=Distribution)
    genuines: Distribution = field(default_factory=Distribution)

    def __add__(self, other: GroupScores) -> GroupScores:
        return GroupScores(
            self.impostor + other.impostor,
            self.genuine + other.genuine,
            self.impostors + other.impostors,
            self.genuines + other.genuines,
        )


class Curve(ABC):
    """One group's map from raw scores to normalized ones. Subclasses are frozen dataclasses."""

    kind: ClassVar[str]  # its name in a model file

    @abstractmethod
    def decision(self, scores: Floats) -> Floats:
        """Map raw scores to decision values, on which thresholds are found and applied.

        They never fall as the score rises, are finite for every score up to `limits.MAX_SCORE` in
        size, and depend on a score's value alone, not on its place in the array.
        """

    def output(self, decisions: Floats) -> Floats:
        """Map decision values to the normalized scores that users see, alike for every group."""
        return decisions

    def llr(self, decisions: Floats) -> Floats | None:
        """Map decision values to natural log-likelihood ratios. An uncalibrated curve returns None."""
        return None


@dataclass(frozen=True, kw_only=True)
class FitNotice(Notice):
    """The base of warnings that a method gives while it is fitted.

    `fit_curves` fills in the method and the group.
    """

    blocks_pass = False

    method: str = ""
    whole_cohort: bool = False  # whether the fit was on all groups together

    @abstractmethod
    def remark(self) -> str:
        """Say what was noticed, in words that complete "method M, group G: ..."."""

    def wording(self) -> str:
        subject = f"method {self.method}"
        if self.whole_cohort:
            subject += ", whole cohort"
        elif self.groups:
            subject += f", group {self.groups[0]!r}"
        return f"{subject}: {self.remark()}"


@dataclass(frozen=True)
class FitContext:
    """The other inputs of one group's fit: the settings, the whole cohort's scores and a warning callback."""

    options: FitOptions
    pooled: GroupScores  # the pairs of all groups together
    notify: Callable[[FitNotice], None]


@dataclass(frozen=True)
class GroupMethod:
    """The definition of a normalization method that fits one score curve for each demographic group.

    A pair gets the curve of its gallery sample's group. `fit` makes one group's curve, and `refine`, if
    given, then adjusts all the curves together.

    `needs` says what `fit` reads: `moments` or `distributions` of the cohort's pairs, or `nothing`. For
    `gallery_profiles` and `probe_profiles`, `GroupScores.impostor` holds the moments of the scores of all
    test samples of that role in the group against the cohort's samples of the other role in it.
    """

    name: str
    description: str
    needs: Callable[[FitOptions], Need]
    fit: Callable[[GroupScores, FitContext], Curve]  # raises UnfitError
    # A last step over all the fitted groups at once. The key None is the pooled fallback, if one is used.
    refine: (
        Callable[[Mapping[str | None, Curve], Mapping[str, GroupScores], FitContext], dict[str | None, Curve]]
        | None
    ) = None
    uses_fit_fmr: bool = False


@dataclass(frozen=True)
class Profile:
    """A recipe for the centre and scale by which one sample's scores are normalized.

    `role` is the side of the pair that the sample is on. `kind` says where the two numbers come from:

    - `cohort`: the sample's scores against the cohort's samples of the other role.
    - `group`: the same, but only against the cohort of the sample's group.
    - `top`: the highest of its scores against the cohort.
    - `cluster`: the cluster that it lies in. The scale is 1.
    - `neighbours` and `fair`: the offsets that `csls` and `fair-csls` define. The scale is 1.
    - The kinds in `TAGS` normalize nothing. The centre is the code of a label, which is stored as a
      profile so that it travels with the sample.
    """

    kind: Literal["cohort", "group", "top", "cluster", "neighbours", "fair", "model", "stratum"]
    role: Role

    @property
    def key(self) -> str:
        """The key, such as `gallery_cohort`, of this profile's centres and scales in `Sides.profiles`."""
        return f"{self.role}_{self.kind}"

    @property
    def is_offset(self) -> bool:
        """Whether the profile only shifts scores, by an amount that depends on nothing but the embedding."""
        return self.kind in ("cluster", "neighbours", "fair")


# A sample's group under a deployed model, and its stratum under `adjust_for`.
TAGS: tuple[Literal["model", "stratum"], ...] = ("model", "stratum")


@dataclass(frozen=True)
class DeployedProfile(Profile):
    """A `Profile` that compares a sample with a deployed model's cohort, and not with the audit's."""

    @property
    def key(self) -> str:
        return f"deployed_{super().key}"


@dataclass(frozen=True)
class SampleMethod:
    """The definition of a normalization method that gives each sample its own centre and scale.

    A pair's normalized score is the mean of (score − centre) / scale over `profiles`, which cover its gallery
    sample, its probe or both.
    """

    name: str
    description: str
    profiles: tuple[Profile, ...]
    uses_fit_fmr: bool = False


Method = GroupMethod | SampleMethod
