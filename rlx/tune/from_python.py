"""Setting apart what a sweep is given from Python, and its file could not hold: arrays and functions."""

import os
from collections.abc import Mapping
from typing import Any

from rlx.config.files import dotted
from rlx.data.ingest import functions
from rlx.jobs.resolving import Inputs


def split_objects(
    spec: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[str | os.PathLike[str] | Mapping[str, Any], dict[str, Any], Inputs]:
    """The spec and the overrides, with names in the objects' places, and the objects."""
    objects: dict[str, Any] = {}
    if isinstance(spec, Mapping) and isinstance(spec.get("config"), Mapping):
        spec = {**spec, "config": _without_objects(spec["config"], objects)}
    keys = _without_objects(overrides, objects)
    inputs = Inputs(objects.pop("data.path", None), objects, None)
    return spec, {key: value for layer in inputs.layers for key, value in dotted(layer)} | keys, inputs


def _without_objects(tree: Mapping[str, Any], objects: dict[str, Any]) -> dict[str, Any]:
    """Moves the tree's objects into `objects`, and takes out of those what the tree names otherwise."""
    keys = {key: value for key, value in tree.items() if not (key == "data" and isinstance(value, Mapping))}
    keys |= {f"data.{key}": value for key, value in ({} if "data" in keys else tree.get("data", {})).items()}
    for key in (f"data.{name}" for name in ("path", *functions.KEYS) if f"data.{name}" in keys):
        objects.pop(key, None)
        if not isinstance(keys[key], str | os.PathLike | None):
            objects[key] = keys.pop(key)
    return keys
