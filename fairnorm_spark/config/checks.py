"""Find conflicts between settings that are each valid alone, and word them as error messages."""

from __future__ import annotations

from collections.abc import Iterator

from fairnorm_spark.config.cases import Case, cases
from fairnorm_spark.config.policy import DEPLOYED, RULES, applies
from fairnorm_spark.config.schema import Config, Draw, Override, Protocol, SystemTables
from fairnorm_spark.errors import examples, suggestion
from fairnorm_spark.limits import MAX_CASES
from fairnorm_spark.methods.registry import BEST, METHODS
from fairnorm_spark.vocabulary import VOCABULARIES, Vocabulary


def unknown_methods(where: str, names: list[str]) -> Iterator[str]:
    """Yield an error message for each name that is not a method. `where` is the key that lists them."""
    for name in names:
        if name not in METHODS and (name, where) != (BEST, "methods"):
            hint = suggestion(name, list(METHODS)) or f" The methods are {', '.join(METHODS)}."
            yield f"{where}: there is no method {name!r}.{hint}"


def problems(config: Config, *, needs_test_set: bool = True) -> list[str]:
    """List an error message for each conflict between a config's settings, or name that refers to nothing."""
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
    if config.period and config.period_by:
        found.append("period dates the whole run, and period_by each row. Remove one.")
    if config.every != Config.model_fields["every"].default and not config.period_by:
        found.append("every needs period_by, the column that holds the dates.")
    if config.recommend and not config.intervals:
        found.append("recommend: gains are judged by their intervals. Remove `intervals: false`.")
    for vocabulary in VOCABULARIES.values() if config.policy and all_cases else ():
        found += _policy_problems(config, vocabulary, all_cases)
    return list(dict.fromkeys(found))


def _policy_problems(config: Config, vocabulary: Vocabulary, all_cases: list[Case]) -> list[str]:
    """List the reasons why the policy's rules for one task could not be judged under this config."""
    assert config.policy
    of_task = [case for case in all_cases if case.vocabulary is vocabulary]
    if not of_task:
        problems = []
        for key in (*RULES, "fmr"):
            name, usable = (
                vocabulary.column(key),
                [case.vocabulary.column(key) for case in all_cases if applies(key, case.vocabulary)],
            )
            if (
                applies(key, vocabulary)
                and name not in usable
                and getattr(config.policy, name, None) is not None
            ):
                hint = f" Did you mean {usable[0]}?" if usable and hasattr(config.policy, usable[0]) else ""
                problems.append(f"policy.{name}: no protocol has `task: {vocabulary.task}`.{hint}")
        if vocabulary.has_gallery and config.policy.min_gallery_subjects:
            problems.append(f"policy.min_gallery_subjects: no protocol has `task: {vocabulary.task}`.")
        return problems
    if not (policy := config.policy.for_task(vocabulary)):
        return []
    unfixed = [case for case in of_task if case.system.threshold is None and case.judged_method != DEPLOYED]
    return policy.problems(
        methods=sorted(set.intersection(*map(_audited, of_task))),
        targets=[rate for rate in of_task[0].targets if all(rate in case.targets for case in of_task)],
        systems_without_threshold=list(dict.fromkeys(case.system_name for case in unfixed)),
        intervals=config.intervals,
        vocabulary=vocabulary,
    )


def _unknown_names(config: Config) -> Iterator[str]:
    """Yield an error message for each reference to a system, protocol or method that does not exist."""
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
    """Yield an error message for each misuse of `threshold_from` or `reference_system`.

    These make one case take another's thresholds, or be compared with another.
    """
    known = {(case.system_name, case.protocol_name): case for case in all_cases}
    if config.reference_system and len(config.systems) < 2:
        yield "reference_system: there is no other system to compare with it."
    for (system, protocol), case in known.items():
        if case.threshold_from:
            if not (source := known.get((system, case.threshold_from))):
                yield f"threshold_from: system {system!r} skips the protocol {case.threshold_from!r}."
            elif source.vocabulary is not case.vocabulary:
                yield (
                    f"threshold_from: {case.threshold_from!r} and {protocol!r} have different tasks. To try "
                    "one task's threshold on the other, give it as the system's `threshold`."
                )
            elif (
                "fpir" in case.vocabulary.own_settings
                and case.protocol.fpir
                and case.protocol.fpir != source.targets
            ):
                yield f"protocols.{protocol}.fpir: threshold_from gives it the targets of its source."
            elif lacking := _audited(case) - _audited(source):
                yield (
                    f"threshold_from: {examples(sorted(lacking))} must run under {case.threshold_from!r} "
                    f"too, to serve {protocol!r}. Give the first a cohort, or set `methods`."
                )
        reference = known.get((config.reference_system or "", protocol))
        is_compared = reference and case.asks_for("reference_system")
        if reference and is_compared and not {*case.operating_points} & {*reference.operating_points}:
            yield f"reference_system: it shares no operating point with system {system!r}. Set `fmr`."


def _unused_bands(config: Config) -> Iterator[str]:
    """Yield an error message for each attribute in `bands` that no protocol uses, most likely by mistake."""
    used = {name for protocol in config.protocols.values() for name in protocol.attributes}
    for name in {name: None for protocol in config.protocols.values() for name in protocol.bands}:
        if name not in used:
            yield f"bands.{name}: it is not in group_by, keep or adjust_for.{suggestion(name, [*used])}"


def _unused_by_task(config: Config, all_cases: list[Case]) -> Iterator[str]:
    """Yield an error message for each setting that belongs to a task which no protocol runs.

    An example is `fmr` in an audit that has only searches.
    """
    in_use = {case.vocabulary for case in all_cases}
    given = {
        key
        for protocol in config.protocols.values()
        for key, field in Protocol.model_fields.items()
        if getattr(protocol, key) != field.default
    }
    for vocabulary in VOCABULARIES.values():
        if in_use and vocabulary not in in_use:
            yield from (
                f"{key} needs `task: {vocabulary.task}`." for key in vocabulary.own_settings if key in given
            )
    if not in_use:
        return
    for key in sorted(set.intersection(*({*vocabulary.ignored_settings} for vocabulary in in_use))):
        if getattr(config, key):
            yield f"{key} is for verification, and no protocol has that task."
    targets_keys = {vocabulary.targets_key for vocabulary in in_use if vocabulary.default_target}
    if config.fmr and "fmr" not in targets_keys:
        yield "fmr is for verification. A search's targets are fpir, and its methods take fit_fmr."


def _audited(case: Case) -> set[str]:
    """Return the names of the methods that a case will have results for, and `deployed` if it has a model."""
    return {*case.methods} if case.system.model is None else {*case.methods, DEPLOYED}


def _protocol_problems(case: Case) -> Iterator[str]:
    """Yield an error message for each protocol setting that the case's task or other settings rule out."""
    protocol = case.protocol
    in_use = {
        "pairs": protocol.pairs,
        "group_side": protocol.group_side != "both",
        "adjust_for": protocol.adjust_for,
        "repeats": any(draw.repeats > 1 for draw in protocol.draws),
        "split": protocol.split,
        "fuse": case.system.fuse,
        "embeddings": case.of_embeddings,
        "period_by": case.config.period_by,
        "no_threshold": case.system.threshold is None and case.system.model is None,
    }
    yield from (problem for key, problem in case.vocabulary.refused_settings.items() if in_use[key])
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
    """Yield an error message for each conflict among one case's tables, settings and methods."""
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
        for key in ("score_cutoff", "transaction_by"):
            if getattr(system, key) is not None:
                yield f"{key} is for tables of scores, and this system has embeddings."
    else:
        per_subject = ("enrolment", "max_samples")
        yield from (f"{key} needs embeddings." for key in per_subject if getattr(protocol, key))
        if system.similarity != "cosine":
            yield "similarity is for embeddings. For a table of scores, set score_type."
        if system.pool_by:
            yield "pool_by merges embeddings, and this system has none. Set it only on those that do."
    if system.samples and not (system.scores or system.cohort_scores or case.of_embeddings):
        yield "samples describes the ids of a table of scores or embeddings, and there is none."
    if case.config.period_by and (case.of_embeddings or system.fuse):
        yield "period_by splits a table of scores. For other tables, audit each period with its `period`."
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
        keys = table.split(" and ")
        flags = " and ".join("--" + key.replace("_", "-") for key in keys)
        where = f" ({flags})" if set(keys) <= set(SystemTables.model_fields) else ""
        yield f"{', '.join(names)} {'needs' if len(names) == 1 else 'need'} {table}{where}."
    yield from _cutoff_problems(case)


def _cutoff_problems(case: Case) -> Iterator[str]:
    """Yield an error message if `score_cutoff` conflicts with the fixed threshold or with drawn pairs."""
    threshold, cutoff = case.system.threshold, case.system.score_cutoff
    if cutoff is None:
        return
    if threshold is not None and case.sign * threshold < case.sign * cutoff:
        yield (
            f"the threshold {threshold:g} lies beyond score_cutoff, {cutoff:g}, where the matcher reports "
            "no scores. Choose a stricter threshold, or have it report more."
        )
    if case.protocol.draws:
        yield "score_cutoff cannot be used with drawn pairs."
