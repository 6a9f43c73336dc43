"""Each system under each protocol, the methods that its tables allow, and the checks across settings."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairnorm_spark.config.policy import DEPLOYED, FIGURES
from fairnorm_spark.config.schema import (
    DEFAULT_FMR,
    DEFAULT_FPIR,
    Config,
    Draw,
    Override,
    Protocol,
    System,
    SystemTables,
)
from fairnorm_spark.errors import examples
from fairnorm_spark.limits import MAX_CASES
from fairnorm_spark.methods.base import FitOptions, GroupMethod, Profile, ScoreType
from fairnorm_spark.methods.registry import BEST, BEST_FOR_SEARCH, BEST_METHODS, METHODS, PAPER_METHODS
from fairnorm_spark.tasks import IDENTIFICATION, TASKS, VERIFICATION, Task


@dataclass(frozen=True)
class Case:
    """One system under one protocol, with its overrides applied."""

    config: Config
    system_name: str
    protocol_name: str
    system: System
    protocol: Protocol

    @classmethod
    def of(cls, config: Config, system_name: str, protocol_name: str) -> Case:
        system, protocol = config.systems[system_name], config.protocols[protocol_name]
        override = system.protocols.get(protocol_name, Override())
        given = {key: getattr(override, key) for key in override.model_fields_set}
        system = system.model_copy(update={k: v for k, v in given.items() if k in System.model_fields})
        protocol = protocol.model_copy(update={k: v for k, v in given.items() if k in Protocol.model_fields})
        return cls(config, system_name, protocol_name, system, protocol)

    @property
    def label(self) -> str:
        """The name of this case in messages; empty if the audit has no other."""
        parts = [f"system {self.system_name!r}"] if len(self.config.systems) > 1 else []
        return ", ".join(parts + [f"protocol {self.protocol_name!r}"] * (len(self.config.protocols) > 1))

    @property
    def task(self) -> Task:
        return TASKS[self.protocol.task]

    @property
    def is_search(self) -> bool:
        return self.task is IDENTIFICATION

    @property
    def targets(self) -> list[float]:
        """The target FMRs, or FPIRs. A fixed threshold replaces the default one."""
        source = self.config.protocols.get(self.threshold_from or "", self.protocol)
        given, default = (source.fpir, DEFAULT_FPIR) if self.is_search else (self.config.fmr, DEFAULT_FMR)
        return given or ([] if self.system.threshold is not None else [default])

    @property
    def members(self) -> list[Case]:
        """The cases of the systems that this one fuses."""
        return [Case.of(self.config, name, self.protocol_name) for name in self.system.fuse]

    @property
    def of_embeddings(self) -> bool:
        return bool(self.system.embeddings or self.system.cohort_embeddings)

    @property
    def score_type(self) -> ScoreType:
        if self.of_embeddings:
            return "distance" if self.system.similarity == "euclidean" else "similarity"
        return self.system.score_type or "similarity"

    @property
    def sign(self) -> float:
        return -1.0 if self.score_type == "distance" else 1.0

    @property
    def fit_options(self) -> FitOptions:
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
        """The protocol whose thresholds this case takes, unless it finds its own."""
        return None if self.config.threshold_from == self.protocol_name else self.config.threshold_from

    @property
    def operating_points(self) -> list[float | None]:
        """The target FMRs, after None if a threshold is given."""
        given = self.system.threshold is not None or self.system.model is not None
        return [*[None] * given, *self.targets]

    @property
    def has_cohort_pairs(self) -> bool:
        if self.system.fuse:
            by_group = all(isinstance(METHODS[method], GroupMethod) for method in self.system.fuse.values())
            return by_group and all(member.has_cohort_pairs for member in self.members)
        return bool(self.system.cohort_embeddings or self.system.cohort_scores or self.protocol.split)

    def profiles_of(self, method_name: str) -> tuple[Profile, ...]:
        method = METHODS[method_name]
        if not isinstance(method, GroupMethod):
            return method.profiles
        needs = method.needs(self.fit_options)
        sides = {"gallery_profiles": Profile("group", "gallery"), "probe_profiles": Profile("group", "probe")}
        return (sides[needs],) if needs in sides else ()

    def lacks(self, method_name: str) -> str | None:
        """Name the table that a method needs and this case does not have, or return None."""
        method, profiles = METHODS[method_name], self.profiles_of(method_name)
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
        allowed = [name for name in self._optional_methods if not self.lacks(name)]
        asked = [BEST] if self.config.methods is None else self.config.methods
        return list(
            dict.fromkeys(
                ["baseline", *(own for name in asked for own in (allowed if name == BEST else [name]))]
            )
        )

    @property
    def _optional_methods(self) -> Sequence[str]:
        """The methods that run if the tables allow them: the default ones, or those of `best`."""
        asked = self.config.methods
        best = BEST_FOR_SEARCH if self.is_search else BEST_METHODS
        return PAPER_METHODS if asked is None else best if BEST in asked else ()

    @property
    def skipped_methods(self) -> dict[str, str]:
        return {name: f"needs {table}" for name in self._optional_methods if (table := self.lacks(name))}


def cases(config: Config) -> list[Case]:
    return [
        Case.of(config, system_name, protocol_name)
        for system_name, system in config.systems.items()
        for protocol_name in config.protocols
        if not system.protocols.get(protocol_name, Override()).skip
    ]


def suggestion(word: str, known: list[str]) -> str:
    lowered = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), lowered, 1)
    return f" Did you mean {lowered[close[0]]!r}?" if close else ""


def unknown_methods(where: str, names: list[str]) -> Iterator[str]:
    for name in names:
        if name not in METHODS and (name, where) != (BEST, "methods"):
            hint = suggestion(name, list(METHODS)) or f" The methods are {', '.join(METHODS)}."
            yield f"{where}: there is no method {name!r}.{hint}"


def problems(config: Config, *, needs_test_set: bool = True) -> list[str]:
    """List what is wrong with settings that are each valid alone."""
    if len(config.systems) * len(config.protocols) > MAX_CASES:
        return [f"systems × protocols is more than {MAX_CASES:,}, the limit."]
    found = [*unknown_methods("methods", config.methods or []), *_unknown_names(config)]
    if found:
        return found
    all_cases = cases(config)
    if not all_cases:
        found.append("systems: every system skips every protocol.")
    for case in all_cases:
        where = f"{case.label}: " if case.label else ""
        found += [where + problem for problem in _case_problems(case, needs_test_set)]
    found += [
        *_problems_between(config, all_cases),
        *_unused_bands(config),
        *_unused_by_task(config, all_cases),
    ]
    if config.recommend and not config.intervals:
        found.append("recommend: gains are judged by their intervals. Remove `intervals: false`.")
    for task in TASKS.values() if config.policy and all_cases else ():
        found += _policy_problems(config, task, [case for case in all_cases if case.task is task])
    return list(dict.fromkeys(found))


def _policy_problems(config: Config, task: Task, own: list[Case]) -> list[str]:
    assert config.policy
    if not own:
        other = next(other for other in TASKS.values() if other is not task)
        return [
            f"policy.{task.term(key)}: no protocol has `task: {task.name}`. Did you mean {other.term(key)}?"
            for key in (*FIGURES, "fmr")
            if key != "max_werm" and getattr(config.policy, task.term(key)) is not None
        ]
    if not (policy := config.policy.for_task(task)):
        return []
    deployed = [DEPLOYED] * all(case.system.model is not None for case in own)
    unfixed = list(dict.fromkeys(case.system_name for case in own if case.system.threshold is None))
    return policy.problems(
        methods=[name for name in METHODS if all(name in case.methods for case in own)] + deployed,
        targets=[target for target in own[0].targets if all(target in case.targets for case in own)],
        systems_without_threshold=[] if policy.method == DEPLOYED else unfixed,
        intervals=config.intervals,
        task=task,
    )


def _unknown_names(config: Config) -> Iterator[str]:
    plain = [name for name, system in config.systems.items() if not system.fuse]
    pair_lists: dict[str, Protocol | Override] = {f"protocols.{n}": p for n, p in config.protocols.items()}
    for name, system in config.systems.items():
        for protocol, override in system.protocols.items():
            pair_lists[f"systems.{name}.protocols.{protocol}"] = override
            if protocol not in config.protocols:
                hint = suggestion(protocol, list(config.protocols))
                yield f"systems.{name}.protocols: there is no protocol {protocol!r}.{hint}"
        yield from unknown_methods(f"systems.{name}.fuse", list(system.fuse.values()))
        if invalid := [member for member in system.fuse if member not in plain]:
            yield f"systems.{name}.fuse: {examples(invalid)} must be among the systems that fuse none."
    for key, kind, known in (
        ("threshold_from", "protocol", list(config.protocols)),
        ("reference_system", "system", list(config.systems)),
    ):
        if (wanted := getattr(config, key)) is not None and wanted not in known:
            hint = suggestion(wanted, known) or f" The {kind}s are {examples(known)}."
            yield f"{key}: there is no {kind} {wanted!r}.{hint}"
    for where, holder in pair_lists.items():
        for draw in (holder.pairs, holder.cohort_pairs):
            if isinstance(draw, Draw) and draw.system and draw.system not in plain:
                hint = suggestion(draw.system, plain)
                yield f"{where}: there is no system {draw.system!r} to rank pairs.{hint}"


def _problems_between(config: Config, all_cases: list[Case]) -> Iterator[str]:
    """Find what keeps a case from taking another's thresholds, or from being compared with another."""
    known = {(case.system_name, case.protocol_name): case for case in all_cases}
    if config.reference_system and len(config.systems) < 2:
        yield "reference_system: there is no other system to compare with it."
    for (system, protocol), case in known.items():
        if case.threshold_from:
            if not (source := known.get((system, case.threshold_from))):
                yield f"threshold_from: system {system!r} skips the protocol {case.threshold_from!r}."
            elif source.task is not case.task:
                yield (
                    f"threshold_from: {case.threshold_from!r} and {protocol!r} have different tasks. To try "
                    "one task's threshold on the other, give it as the system's `threshold`."
                )
            elif case.is_search and case.protocol.fpir and case.protocol.fpir != source.targets:
                yield f"protocols.{protocol}.fpir: threshold_from gives it the targets of its source."
            elif lacking := _audited(case) - _audited(source):
                yield (
                    f"threshold_from: {examples(sorted(lacking))} must run under {case.threshold_from!r} "
                    f"too, to serve {protocol!r}. Give the first a cohort, or set `methods`."
                )
        reference = known.get((config.reference_system or "", protocol))
        if reference and not case.is_search and not {*case.operating_points} & {*reference.operating_points}:
            yield f"reference_system: it shares no operating point with system {system!r}. Set `fmr`."


def _unused_bands(config: Config) -> Iterator[str]:
    """Name each banded attribute that no protocol uses, since that is most likely a slip."""
    used = {name for protocol in config.protocols.values() for name in protocol.attributes}
    for name in {name: None for protocol in config.protocols.values() for name in protocol.bands}:
        if name not in used:
            yield f"bands.{name}: it is not in group_by, keep or adjust_for.{suggestion(name, [*used])}"


def _unused_by_task(config: Config, all_cases: list[Case]) -> Iterator[str]:
    """Name each setting of a task that no protocol has."""
    tasks = {case.task for case in all_cases}
    if tasks == {VERIFICATION}:
        given = {key for protocol in config.protocols.values() for key in protocol.model_fields_set}
        yield from (
            f"{key} needs `task: identification`." for key in ("fpir", "rank", "non_mated") if key in given
        )
    if tasks == {IDENTIFICATION}:
        yield from (
            f"{key} is for verification, and every protocol is a search." for key in only_for_pairs(config)
        )
        if config.fmr:
            yield "fmr is for verification. A search's targets are fpir, and its methods take fit_fmr."


def only_for_pairs(config: Config) -> list[str]:
    """Name the settings in use that do nothing for a search."""
    return [
        key for key in ("explain", "recommend", "reference_system", "write_scores") if getattr(config, key)
    ]


def _audited(case: Case) -> set[str]:
    return {*case.methods, *[DEPLOYED] * (case.system.model is not None)}


def _protocol_problems(case: Case) -> Iterator[str]:
    protocol = case.protocol
    if case.is_search:
        refused = {
            "pairs cannot be used in a search, where each probe meets the whole gallery.": protocol.pairs,
            "group_side cannot be used in a search, which has its probe's group.": protocol.group_side
            != "both",
            "adjust_for cannot be used in a search.": protocol.adjust_for,
            "a fused system cannot be searched. Write its scores, and audit those.": case.system.fuse,
            "repeats cannot be used in a search.": any(draw.repeats > 1 for draw in protocol.draws),
        }
        yield from (problem for problem, applies in refused.items() if applies)
    if protocol.group_side != "both":
        if not protocol.group_by:
            yield "group_side needs group_by."
        if any(draw.system for draw in protocol.draws):
            yield "group_side cannot be used with pairs that another system ranks."
    if twice := [name for name in protocol.adjust_for if name in protocol.group_by]:
        yield f"adjust_for: {examples(twice)} makes the groups, so no stratum would hold two of them."
    if protocol.adjust_for and case.system.fuse:
        yield "adjust_for cannot be used with a fused system. Write its scores, and audit those."


def _case_problems(case: Case, needs_test_set: bool) -> Iterator[str]:
    system, protocol = case.system, case.protocol
    yield from _protocol_problems(case)
    given = [key for key in ("embeddings", "scores", "fuse") if getattr(system, key)]
    if needs_test_set and len(given) != 1:
        instead = f", not {' and '.join(given)}" if given else ""
        yield f"give exactly one of embeddings, scores and fuse{instead}."
        return
    of_scores = ("scores", "gallery_cohort_scores", "probe_cohort_scores")
    if case.of_embeddings:
        yield from (f"{key} cannot be used with embeddings." for key in of_scores if getattr(system, key))
        if system.score_type not in (None, case.score_type):
            yield "score_type is for tables of scores. For embeddings, set similarity."
    else:
        per_subject = ("enrolment", "max_samples")
        yield from (f"{key} needs embeddings." for key in per_subject if getattr(protocol, key))
        if system.similarity != "cosine":
            yield "similarity is for embeddings. For a table of scores, set score_type."
        if system.pool_by:
            yield "pool_by merges embeddings, and this system has none. Set it only on those that do."
    if system.samples and not (system.scores or system.cohort_scores):
        yield "samples describes the ids of a table of scores, and there is none."
    if protocol.split and (system.cohort_embeddings or system.cohort_scores):
        yield "split makes a cohort from the test table, but a cohort is given too. Remove one."
    if protocol.cohort_pairs and not case.has_cohort_pairs:
        yield "cohort_pairs needs a cohort: cohort_embeddings, cohort_scores or split."
    if system.fuse:
        if len(system.fuse) < 2 or any(getattr(system, key) for key in SystemTables.model_fields):
            yield "fuse takes two or more systems, each with its method, and no tables of its own."
        for member, method in zip(case.members, system.fuse.values(), strict=True):
            if table := member.lacks(method):
                yield f"fusing {member.system_name!r} by {method} needs its {table}."
    lacking: dict[str, list[str]] = {}
    for name in case.methods:
        if table := case.lacks(name):
            lacking.setdefault(table, []).append(name)
    for table, names in lacking.items():
        flags = " and ".join("--" + name.replace("_", "-") for name in table.split(" and "))
        yield f"{', '.join(names)} need{'s' * (len(names) == 1)} {table} ({flags})."
