"""The settings of a policy: limits on an audit's figures."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fairnorm_spark.errors import examples
from fairnorm_spark.vocabulary import VERIFICATION, VOCABULARIES, Vocabulary

BASELINE = "baseline"
DEPLOYED = "deployed"  # the method that a system's `model` is audited as


def typed_rate(value: object) -> object:
    """Parse a rate written as `0.1%`, `1/1000` or `1:1000` into a float. Return any other value unchanged.

    Each of these gives exactly the float that `1e-3` does.
    """
    if isinstance(value, str):
        part, _, whole = re.sub(r"%$", "/100", value.strip()).replace(":", "/").partition("/")
        with suppress(ValueError, ZeroDivisionError):
            return float(Fraction(part.strip()) / Fraction(whole.strip())) if whole else value
    return value


Rate = Annotated[float, BeforeValidator(typed_rate), Field(gt=0, lt=1)]
Ratio = Annotated[float, Field(ge=1, allow_inf_nan=False)]

# The column that each rule limits. A rule on groups has `group` in its name.
RULES = {
    "max_fmr": "fmr",
    "max_fnmr": "fnmr",
    "max_werm": "werm",
    "max_group_fmr": "fmr",
    "max_group_fnmr": "fnmr",
    "max_group_fmr_ratio": "fmr_relative",
    "max_group_fnmr_ratio": "fnmr_relative",
    "max_group_failure_rate": "failure_rate",
}


def applies(key: str, vocabulary: Vocabulary) -> bool:
    """Tell whether a policy's key, such as `max_fmr`, is about a figure that this task measures.

    The key is given by its name in verification. It is false only for a key on the FMR or WERM, in a task
    that measures no false matches.
    """
    return "fmr" in vocabulary.errors or not {"fmr", "werm"} & set(key.split("_"))


class Policy(BaseModel):
    """Limits that one method must keep at one operating point, in every system and protocol."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = None
    """The policy's name in the report."""
    method: str | None = None
    """The method that is judged, by default `deployed` if the system has a `model`, else the baseline."""
    fmr: Rate | None = None
    """The target at which it is judged, by default the fixed threshold or else the first target."""
    fixed_threshold: bool = False
    """Judges at the fixed threshold, which every system must then have."""
    label_free: bool = False
    """Refuses to judge a method that takes a group label, which amounts to a threshold for each group."""
    max_fmr: Rate | None = None
    """The limit on the overall FMR, which needs a fixed threshold."""
    max_fnmr: Rate | None = None
    """The limit on the overall FNMR."""
    max_werm: Ratio | None = None
    """The limit on WERM, for pairs and searches."""
    max_group_fmr: Rate | None = None
    """The limit on each group's FMR."""
    max_group_fnmr: Rate | None = None
    """The limit on each group's FNMR."""
    max_group_fmr_ratio: Ratio | None = None
    """The limit on each group's `fmr_relative`, where 1.25 means 25% worse."""
    max_group_fnmr_ratio: Ratio | None = None
    """The limit on each group's `fnmr_relative`."""
    max_group_failure_rate: Rate | None = None
    """The limit on each group's rate of failures to acquire, for pairs and searches."""
    fpir: Rate | None = None
    """The target at which a search is judged."""
    max_fpir: Rate | None = None
    """The limit on the overall FPIR, which needs a fixed threshold."""
    max_fnir: Rate | None = None
    """The limit on the overall FNIR."""
    max_group_fpir: Rate | None = None
    """The limit on each group's FPIR."""
    max_group_fnir: Rate | None = None
    """The limit on each group's FNIR."""
    max_group_fpir_ratio: Ratio | None = None
    """The limit on each group's `fpir_relative`."""
    max_group_fnir_ratio: Ratio | None = None
    """The limit on each group's `fnir_relative`."""

    min_gallery_subjects: Annotated[int, Field(ge=1)] | None = None
    """The fewest people that a search's gallery may have, since an FPIR holds only for its size."""
    max_rejection_rate: Rate | None = None
    """The limit on the share of all attempts that are rejected."""
    max_group_rejection_rate: Rate | None = None
    """The limit on the share of each group's attempts that are rejected."""
    max_group_rejection_ratio: Ratio | None = None
    """The limit on each group's rejection rate over that of all groups."""

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Policy:
        if not any(map(self.for_task, VOCABULARIES.values())):
            raise ValueError(f"a policy needs at least one limit: {', '.join(RULES)}")
        return self

    def for_task(self, vocabulary: Vocabulary) -> Policy | None:
        """Return a copy of the policy with one task's limits, or None if it sets no limit for that task.

        The limits are moved to verification's keys, so a search's `max_fpir` becomes `max_fmr`.
        """
        values = {
            key: getattr(self, vocabulary.column(key), None) if applies(key, vocabulary) else None
            for key in (*RULES, "fmr")
        }
        if not vocabulary.has_gallery:
            values["min_gallery_subjects"] = None
        policy = self.model_copy(update=values)
        return policy if policy.limits or policy.min_gallery_subjects else None

    def method_for(self, *, has_model: bool) -> str:
        """Name the method to judge: `method` if set, else `deployed` if there is a model, else `baseline`."""
        return self.method or (DEPLOYED if has_model else BASELINE)

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by the name of their rule, such as `max_fmr`."""
        return {rule: limit for rule in RULES if (limit := getattr(self, rule)) is not None}

    @property
    def needs_fixed_threshold(self) -> bool:
        """Whether the policy must be judged at a threshold set in advance, and not at a target FMR."""
        return self.fixed_threshold or self.max_fmr is not None

    def problems(
        self,
        *,
        methods: Sequence[str],
        targets: Sequence[float],
        systems_without_threshold: Sequence[str],
        intervals: bool,
        vocabulary: Vocabulary = VERIFICATION,
    ) -> list[str]:
        """List an error message for each reason why this policy could not be judged in the audit described.

        The audit runs `methods` at the target rates `targets`, with or without confidence `intervals`.
        """
        problems = []
        fmr, max_fmr = vocabulary.column("fmr"), vocabulary.column("max_fmr")
        demand = max_fmr if self.max_fmr is not None else "fixed_threshold"
        if not intervals:
            problems.append("policy: rules are judged by their intervals. Remove `intervals: false`.")
        if self.method not in (None, BASELINE, *methods):
            fix = "Give every system a `model`" if self.method == DEPLOYED else "Add it to `methods`"
            problems.append(f"policy.method: the audit does not run {self.method!r}. {fix}.")
        if self.needs_fixed_threshold and systems_without_threshold:
            why = f", since a fitted one sits on its target {fmr.upper()}" if self.max_fmr is not None else ""
            problems.append(
                f"policy.{demand}: needs a fixed threshold{why}. "
                f"Set `threshold` for {examples(systems_without_threshold)}."
            )
        if self.max_fmr is not None and self.method not in (None, BASELINE, DEPLOYED):
            problems.append(
                f"policy.{max_fmr}: only the baseline and a deployed model have a fixed threshold; that of "
                f"{self.method!r} is fitted. Remove {max_fmr}, or audit its saved `model`."
            )
        if self.label_free and self.method not in (None, BASELINE, DEPLOYED):
            problems.append(
                f"policy.label_free: judges the baseline or a `model`. Audit a saved {self.method!r}."
            )
        if self.fmr is not None and self.needs_fixed_threshold:
            problems.append(
                f"policy.{fmr}: names a fitted threshold, but {demand} needs a fixed one. Remove one."
            )
        elif self.fmr is not None and self.fmr not in targets:
            problems.append(
                f"policy.{fmr}: the audit has no operating point at {self.fmr:g}. Add it to `{fmr}`."
            )
        return problems
