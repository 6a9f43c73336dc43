"""Expand an audit's settings into cases, one for each system under each protocol.

A case knows which methods and target rates its settings and tables allow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.config.schema import DEFAULT_FMR, Config, Override, Protocol, System
from fairnorm_spark.methods.base import FitOptions, GroupMethod, Profile, ScoreType
from fairnorm_spark.methods.registry import BEST, BEST_FOR_SEARCH, BEST_METHODS, METHODS, PAPER_METHODS
from fairnorm_spark.vocabulary import IDENTIFICATION, VOCABULARIES, Vocabulary

_BEST_BY_TASK = {IDENTIFICATION.task: BEST_FOR_SEARCH}


@dataclass(frozen=True)
class Case:
    """The settings for auditing one system (a matcher) under one evaluation protocol.

    `system` and `protocol` already include the system's overrides for that protocol.
    """

    config: Config
    system_name: str
    protocol_name: str
    system: System
    protocol: Protocol

    @classmethod
    def of(cls, config: Config, system_name: str, protocol_name: str) -> Case:
        """Build the case of one system under one protocol, with the system's overrides for it applied."""
        system, protocol = config.systems[system_name], config.protocols[protocol_name]
        override = system.protocols.get(protocol_name, Override())
        given = {key: getattr(override, key) for key in override.model_fields_set}
        system = system.model_copy(update={k: v for k, v in given.items() if k in System.model_fields})
        protocol = protocol.model_copy(update={k: v for k, v in given.items() if k in Protocol.model_fields})
        return cls(config, system_name, protocol_name, system, protocol)

    @property
    def label(self) -> str:
        """The name for messages, such as `system 'a', protocol 'b'`; empty if the audit has one case."""
        parts = []
        if len(self.config.systems) > 1:
            parts.append(f"system {self.system_name!r}")
        if len(self.config.protocols) > 1:
            parts.append(f"protocol {self.protocol_name!r}")
        return ", ".join(parts)

    @property
    def vocabulary(self) -> Vocabulary:
        """The terms, column names and settings of this case's task, such as verification."""
        return VOCABULARIES[self.protocol.task]

    def asks_for(self, setting: str) -> bool:
        """Tell whether an audit setting, such as `explain`, is on and applies to this case's task."""
        return bool(getattr(self.config, setting)) and setting not in self.vocabulary.ignored_settings

    @property
    def targets(self) -> list[float]:
        """The false match rates (FPIRs for a search) at which thresholds are to be found.

        If the user set none, it is the task's default rate, or empty if the system has a fixed threshold. It
        is always empty for a task that has no such rate.
        """
        protocol = self.config.protocols.get(self.threshold_from or "", self.protocol)
        key, default = self.vocabulary.targets_key, self.vocabulary.default_target
        if default is None:
            return []
        given: list[float] | None = getattr(protocol if key in Protocol.model_fields else self.config, key)
        return given or ([] if self.system.threshold is not None else [default])

    @property
    def judged_method(self) -> str:
        """The name of the method that the policy's limits apply to or, with no policy, `baseline`."""
        policy = self.config.policy
        return policy.method_for(has_model=self.system.model is not None) if policy else BASELINE

    @property
    def members(self) -> list[Case]:
        """The cases of the systems whose scores this system fuses; empty if it fuses none."""
        return [Case.of(self.config, name, self.protocol_name) for name in self.system.fuse]

    @property
    def of_embeddings(self) -> bool:
        """Whether the system's input is embeddings, and not precomputed scores."""
        return bool(self.system.embeddings or self.system.cohort_embeddings)

    @property
    def score_type(self) -> ScoreType:
        """The kind of raw score, such as `similarity`. Embeddings scored by `euclidean` give a `distance`."""
        if self.of_embeddings:
            return "distance" if self.system.similarity == "euclidean" else "similarity"
        return self.system.score_type or "similarity"

    @property
    def sign(self) -> float:
        """The factor that makes a higher score mean more alike: −1 for a distance, else 1.

        Inside fairnorm, scores always have that direction.
        """
        return -1.0 if self.score_type == "distance" else 1.0

    @property
    def fit_options(self) -> FitOptions:
        """The settings with which this case's normalization methods are fitted."""
        config = self.config
        return FitOptions(
            score_type=self.score_type,
            ddof=config.ddof,
            platt_l2=config.platt_l2,
            prior_log_odds=config.prior_log_odds,
            fit_fmr=config.fit_fmr or (config.fmr or [DEFAULT_FMR])[0],
            alpha=config.alpha,
            max_tmr_loss=config.max_tmr_loss,
        )

    @property
    def threshold_from(self) -> str | None:
        """The name of the protocol whose thresholds this case reuses, or None if it finds its own."""
        return None if self.config.threshold_from == self.protocol_name else self.config.threshold_from

    @property
    def operating_points(self) -> list[float | None]:
        """The target rates at which errors are measured, such as `[None, 0.001]`.

        A leading None stands for the system's fixed threshold or its model's, if it has either.
        """
        if self.system.threshold is None and self.system.model is None:
            return [*self.targets]
        return [None, *self.targets]

    @property
    def has_cohort_pairs(self) -> bool:
        """Whether the case has scored pairs of cohort samples, on which per-group methods are fitted."""
        if self.system.fuse:
            by_group = all(isinstance(METHODS[method], GroupMethod) for method in self.system.fuse.values())
            return by_group and all(member.has_cohort_pairs for member in self.members)
        return bool(self.system.cohort_embeddings or self.system.cohort_scores or self.protocol.split)

    def profiles_of(self, method_name: str) -> tuple[Profile, ...]:
        """Return the per-sample statistics that a method needs, or () if it needs none.

        Each `Profile` describes a statistic of one gallery or probe sample's scores against the cohort.
        """
        method = METHODS[method_name]
        if not isinstance(method, GroupMethod):
            return method.profiles
        needs = method.needs(self.fit_options)
        sides = {"gallery_profiles": Profile("group", "gallery"), "probe_profiles": Profile("group", "probe")}
        return (sides[needs],) if needs in sides else ()

    def lacks(self, method_name: str) -> str | None:
        """Name the input that a method needs and this case does not have, or return None if it can run."""
        method, profiles = METHODS[method_name], self.profiles_of(method_name)
        if self.system.score_cutoff is not None and method_name != BASELINE:
            return "the scores beyond score_cutoff"
        if "fmr" not in self.vocabulary.errors and method_name != BASELINE:
            return "impostor pairs to find its threshold on"
        if self.system.transaction_by and profiles:
            return "each try's own score, which transaction_by does not keep"
        if isinstance(method, GroupMethod) and not profiles:
            if method.needs(self.fit_options) == "nothing" or self.has_cohort_pairs:
                return None
            return "cohort_embeddings" if self.of_embeddings else "cohort_scores"
        if self.of_embeddings:
            return None if self.system.cohort_embeddings or self.protocol.split else "cohort_embeddings"
        if any(profile.is_offset for profile in profiles):
            return "embeddings and cohort_embeddings"
        tables = [f"{profile.role}_cohort_scores" for profile in profiles]
        return " and ".join(table for table in tables if not getattr(self.system, table)) or None

    @property
    def methods(self) -> list[str]:
        """The names of the normalization methods to run, with `baseline` first.

        The default list and `best` expand to those of their methods that this case has the inputs for.
        """
        allowed = [name for name in self._optional_methods if not self.lacks(name)]
        names = [BASELINE]
        for asked in [BEST] if self.config.methods is None else self.config.methods:
            names += allowed if asked == BEST else [asked]
        return list(dict.fromkeys(names))

    @property
    def _optional_methods(self) -> Sequence[str]:
        """The methods that run only if this case has their inputs, and are otherwise skipped with no error.

        They are the paper's if `methods` is not set, those that `best` stands for if it is listed, or none.
        """
        if "fmr" not in self.vocabulary.errors:
            return ()
        if self.config.methods is None:
            return PAPER_METHODS
        return _BEST_BY_TASK.get(self.protocol.task, BEST_METHODS) if BEST in self.config.methods else ()

    @property
    def skipped_methods(self) -> dict[str, str]:
        """The default or `best` methods that lack an input, each with a reason like `needs cohort_scores`."""
        return {name: f"needs {table}" for name in self._optional_methods if (table := self.lacks(name))}


def cases(config: Config) -> list[Case]:
    """Return a `Case` for each combination of a system and a protocol, except those marked `skip`."""
    return [
        Case.of(config, system_name, protocol_name)
        for system_name, system in config.systems.items()
        for protocol_name in config.protocols
        if not system.protocols.get(protocol_name, Override()).skip
    ]
