"""The settings that name the user's own code, and the paths of that code and of datasets."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlx.config.tree import Config
from rlx.core.imports import is_copies_folder, load_module, name_function, name_source
from rlx.data.ingest import functions

DATA_FUNCTIONS = ("data.reward_fn", "data.done_fn", "data.cost_fn")
_REFERENCES = (
    *DATA_FUNCTIONS, "env.external.env_name", "env.external.wrappers", "online.experiences", "online.tasks",
    "online.plugins", "model.network", "model.encoder", "hp.algorithm", "hp.arguments",
)  # fmt: skip
"""The settings that may hold `file.py:name` or `module:name`, at any depth."""


def references(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each `source:name` among the settings, with its key."""
    for key in _REFERENCES:
        yield from ((key, text) for text in _texts(settings.get(key)) if ":" in text and "://" not in text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def name_references(given: Mapping[str, Any]) -> None:
    """Trust the code that the user's own settings name."""
    for _, reference in references(given):
        name_function(reference)


def import_named(sources: tuple[str, ...]) -> tuple[str, ...]:
    """Trust and load the user's own `imports`, and return the modules among them. A run's copies are only trusted."""
    for source in sources:
        name_source(source)
    modules = tuple(source for source in sources if not is_copies_folder(source))
    for source in modules:
        load_module(source, "imports")
    return modules


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """A copy with `change` applied to each path of a dataset or of the user's code."""

    def code(name: str) -> str:
        return change(name) if name.endswith(".py") else name

    def function(name: Any) -> Any:
        module, _, attribute = name.rpartition(":") if isinstance(name, str) else ("", "", "")
        return f"{code(module)}:{attribute}" if module else name

    data = config.data
    changes: dict[str, Any] = {
        "imports": tuple(map(code, config.imports)),
        "data.path": data.path and change(data.path),
        "data.mix": tuple(map(change, data.mix)),
        "model.network": function(config.model.network),
        "model.encoder": function(config.model.encoder),
        "online.tasks": function(config.online.tasks),
        "online.plugins": tuple(map(function, config.online.plugins)),
    }
    for key in functions.KEYS:
        changes[f"data.{key}"] = function(getattr(data, key))
    return config.replace(changes)


def with_absolute_paths(config: Config) -> Config:
    """A config that means the same in a trial, and when it is read again from the run's folder."""

    def absolute(name: str) -> str:
        path = Path(name).expanduser()
        return str(path.absolute()) if os.path.lexists(path) else name

    return with_paths(config, absolute)
