"""The settings of a stored audit, as today's fairnorm takes them."""

from typing import Any

from fairnorm_spark.config.policy import DEPLOYED


def replayable_config(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a stored audit's settings, the manifest's `config`, in a form that `audit` accepts again.

    From format 3 on they need no change. Older ones lose the method `deployed`, an empty `fmr` and the null
    keys of protocol overrides.
    """
    config = dict(manifest["config"])
    if manifest["format_version"] >= 3:
        return config
    config["methods"] = [name for name in config["methods"] if name != DEPLOYED]
    config["fmr"] = config["fmr"] or None
    config["systems"] = {
        name: system | {"protocols": {key: _given(override) for key, override in system["protocols"].items()}}
        for name, system in config["systems"].items()
    }
    return config


def _given(override: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys of a protocol's override whose value is None."""
    return {key: value for key, value in override.items() if value is not None}
