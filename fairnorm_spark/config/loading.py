"""Build a validated `Config` from a YAML file, flags or keywords, and report all its errors together."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from fairnorm_spark.config.checks import problems, unknown_methods
from fairnorm_spark.config.policy import Policy
from fairnorm_spark.config.schema import (
    CATALOG,
    About,
    Config,
    Draw,
    Keep,
    Override,
    Protocol,
    System,
    TableRef,
)
from fairnorm_spark.errors import InputError, suggestion
from fairnorm_spark.labels import EVERYONE
from fairnorm_spark.limits import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES
from fairnorm_spark.storage.uris import is_uri, without_credentials

Settings = dict[str, Any]

# At the top level, these stand for the one system or protocol, or are defaults for all of them.
_SECTION_KEYS = {
    "systems": [key for key in System.model_fields if key not in Config.model_fields],
    "protocols": list(Protocol.model_fields),
}
_PATH_KEYS = {*Override.model_fields} - {"skip"}
_PATH_KEYS |= {"out", "scratch", "history", "policy", "exclude", "path", "metadata"}
_KNOWN = [
    key
    for model in (Config, System, Protocol, Draw, Keep, TableRef, Policy, About)
    for key in model.model_fields
]
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_DATE = re.compile(r"\{date(?::([^}]*))?\}")
# Pydantic adds the name of a union's branch to an error's keys.
_UNION_BRANCH = re.compile(r"literal\[|constrained-|function-")


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """A YAML loader that leaves scalars as text, so `no` and `007` stay names. The schema gives types."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> Any:
        """Parse a YAML mapping into its node, and raise `MarkedYAMLError` if it repeats a key."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                problem = f"the key {key.value!r} is repeated"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node

    def construct_document(self, node: Any) -> Any:
        """Build the Python values of a parsed YAML document.

        Raise `MarkedYAMLError` if, with its aliases expanded, it has more than `MAX_CONFIG_VALUES` values.
        """
        # Aliases let a small file stand for a huge or endless one.
        waiting, values = [node], 0
        while waiting:
            current, values = waiting.pop(), values + 1
            if values + len(waiting) > MAX_CONFIG_VALUES:
                problem = f"it has more than {MAX_CONFIG_VALUES:,} values, the limit"
                raise yaml.MarkedYAMLError(problem=problem)
            if isinstance(current, yaml.CollectionNode):
                for item in current.value:
                    waiting += item if isinstance(item, tuple) else [item]  # a mapping holds pairs
        return super().construct_document(node)


def _parse(text: str | bytes, name: str) -> Any:
    """Parse YAML text, and turn any failure into an `InputError` that cites `name`."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{name} is not YAML text. Save it as UTF-8.") from None
    except (ValueError, KeyError, AttributeError):
        raise InputError(f"{name} has a value that does not fit its `!!` tag. Remove the tag.") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.") from None


def read_settings(where: str | Path) -> Settings:
    """Read a YAML config file into a dict of settings, which are not yet validated.

    Each `${NAME}` is filled in from the environment, and relative paths are resolved from the file's folder.
    Raise `InputError` if the file is missing, too large or not a mapping, or if a variable is not set.
    """
    from fairnorm_spark.storage.files import Location  # pyarrow is slow to import

    file = Location.of(where)
    if not file.info().is_file:
        raise InputError(f"There is no config file {file}.")
    if file.info().size > MAX_CONFIG_BYTES:
        raise InputError(f"{file} has more than {MAX_CONFIG_BYTES:,} bytes, the limit for a config.")
    settings = _parse(file.read_bytes(), str(file))
    if not isinstance(settings, dict):
        raise InputError(f"{file} must hold a mapping of settings, such as `systems:` and `protocols:`.")
    unset: set[str] = set()
    settings = _with_variables(settings, unset)
    if unset:
        raise InputError(f"{file} uses environment variables that are not set: {', '.join(sorted(unset))}.")
    return _with_paths(settings, file.parent.root)


def _read_policy(where: str) -> Any:
    """Read a policy file, which holds the policy's keys alone or under `policy:` as a config does."""
    settings = read_settings(where)
    return settings["policy"] if set(settings) == {"policy"} else settings


def _with_variables(value: Any, unset: set[str]) -> Any:
    """Replace each `${NAME}` or `${NAME:-default}` in nested settings from the environment.

    The names of variables that are not set, and have no default, are added to `unset`.
    """

    def filled(variable: re.Match[str]) -> str:
        text = os.environ.get(variable[1], variable[2])
        if text is None:
            unset.add(variable[1])
        return text or variable[2] or ""

    if isinstance(value, dict):
        return {key: _with_variables(item, unset) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_variables(item, unset) for item in value]
    return _VARIABLE.sub(filled, value) if isinstance(value, str) else value


def _with_paths(settings: Mapping[str, Any], base: str) -> Settings:
    """Make each path in the settings absolute from `base`, and replace `{date}` with today's UTC date."""
    today = datetime.now(timezone.utc)

    def absolute(text: str) -> str:
        text = _DATE.sub(lambda date: today.strftime(date[1] or "%Y-%m-%d"), text)
        if text.startswith(CATALOG) or is_uri(text) or not text:
            return text
        path = Path(text).expanduser()
        if is_uri(base) and not path.is_absolute():
            folder, separator, query = base.partition("?")
            return f"{folder}/{text}{separator}{query}"
        return str(base / path)

    def resolved(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key in _SECTION_KEYS:
            return {name: resolved("", entry) for name, entry in value.items()}
        if isinstance(value, dict) and key not in ("columns", "fuse", "spark", "bands", "keep", "about"):
            return _with_paths(value, base)
        is_path = key in _PATH_KEYS and isinstance(value, str | os.PathLike)
        return absolute(os.fspath(value)) if is_path else value

    return {key: resolved(key, value) for key, value in settings.items()}


def assign(settings: Settings, assignment: str) -> None:
    """Apply one `--set KEY=VALUE` to the settings, in place.

    Dots in the key reach into nested mappings. A list, a mapping or a null is parsed as YAML, and any other
    value stays text.
    """
    dotted, equals, text = assignment.partition("=")
    if not equals or not dotted:
        raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
    *parents, last = dotted.split(".", 1) if dotted.startswith("spark.") else dotted.split(".")
    for parent in parents:
        inner = settings.get(parent)
        if parent == "policy" and isinstance(inner, str):
            inner = _read_policy(inner)
        elif parent in _PATH_KEYS and isinstance(inner, str):
            inner = {"path": inner}
        settings[parent] = settings = dict(inner) if isinstance(inner, dict) else {}
    structured = text.lstrip().startswith(("[", "{")) and not _DATE.match(text)
    settings[last] = _parse(text, f"--set {dotted}") if structured or text in ("null", "") else text


def _assign_in_sections(settings: Settings, assignment: str) -> None:
    """Apply a `--set KEY=VALUE`, in place, to each system or protocol that sets that key itself.

    Their own values would otherwise override the one that is assigned at the top level.
    """
    key = re.split(r"[.=]", assignment)[0]
    section = next((section for section, keys in _SECTION_KEYS.items() if key in keys), "")
    if isinstance(entries := settings.get(section), dict):
        settings[section] = entries = dict(entries)
        for name, entry in entries.items():
            if isinstance(entry, dict) and key in entry:
                entries[name] = dict(entry)
                assign(entries[name], assignment)


def resolve(
    file: str | Path | Mapping[str, Any] | None,
    given: Mapping[str, Any],
    assignments: Sequence[str] = (),
    *,
    needs_test_set: bool = True,
    required: Sequence[str] = (),
) -> Config:
    """Merge the settings from all their sources into a validated `Config`.

    `given` flags or keywords override `file`, and the `KEY=VALUE` `assignments` override both. `required`
    names the keys that must be set. Raise one `InputError` that lists every problem found.
    """
    settings = dict(file or {}) if file is None or isinstance(file, Mapping) else read_settings(file)
    given = {key: value for key, value in given.items() if value is not None}
    for section, keys in _SECTION_KEYS.items():
        if isinstance(entries := settings.get(section), dict):
            overriding = {key: given[key] for key in keys if key in given}
            settings[section] = {n: e | overriding if isinstance(e, dict) else e for n, e in entries.items()}
    settings |= given
    for assignment in assignments:
        assign(settings, assignment)
        _assign_in_sections(settings, assignment)
    settings = _with_paths(settings, str(Path.cwd()))
    if isinstance(settings.get("policy"), str):
        settings["policy"] = _read_policy(settings["policy"])

    found = [f"{key}: is required (--{key})." for key in required if not settings.get(key)]
    try:
        config = Config.model_validate(_in_sections(settings))
    except ValidationError as error:
        found += _messages(error, settings)
        methods = settings.get("methods")
        if isinstance(methods, str | list):
            found += unknown_methods("methods", _names(methods))
    else:
        found += problems(config, needs_test_set=needs_test_set)
    if lines := list(dict.fromkeys(found)):
        heading = [f"The settings have {len(lines)} errors:"] if len(lines) > 1 else []
        raise InputError("\n  ".join(heading + lines))
    return config


def _names(value: object) -> list[str]:
    """Turn comma-separated text or a list into a list of trimmed names. Any other value gives []."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else []
    return [str(item).strip() for item in items]


def _in_sections(settings: Settings) -> Settings:
    """Return the settings with top-level system and protocol keys moved into `systems` and `protocols`.

    A key such as `group_by` becomes the default of every entry. If no system or no protocol is listed, one is
    made from those keys.
    """
    settings = dict(settings)
    lone = {"systems": "system", "protocols": "-".join(_names(settings.get("group_by")))[:60] or EVERYONE}
    for section, keys in _SECTION_KEYS.items():
        defaults = {key: settings.pop(key) for key in keys if key in settings}
        entries = settings.get(section) or {lone[section]: {}}
        if isinstance(entries, dict):
            entries = {
                n: defaults | (e or {}) if isinstance(e, dict | None) else e for n, e in entries.items()
            }
        settings[section] = entries
    return settings


def _messages(error: ValidationError, settings: Settings) -> Iterator[str]:
    """Turn each of pydantic's validation errors into a message, under the key as the user wrote it."""
    for problem in error.errors():
        keys = [str(part) for part in problem["loc"] if not _UNION_BRANCH.match(str(part))]
        if keys[0] in _SECTION_KEYS and len(keys) > 2 and (keys[0] not in settings or keys[2] in settings):
            keys = keys[2:]
        where, value = ".".join(keys), problem["input"]
        if problem["type"] == "extra_forbidden":
            yield f"{where}: unknown key.{suggestion(keys[-1], _KNOWN)}"
        else:
            message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
            if isinstance(value, str | int | float):
                message += f", not {without_credentials(str(value))[:60]!r}"
            yield f"{where}: {message[0].lower()}{message[1:]}."
