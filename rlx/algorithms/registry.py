"""Algorithms by name."""

import dataclasses
import re
from collections.abc import Callable
from typing import TypeVar

from rlx.algorithms.base import Algorithm, OnlineMode
from rlx.core.errors import ConfigError, suggest

A = TypeVar("A", bound=type[Algorithm])

_FORMS: dict[str, dict[bool, type[Algorithm]]] = {}
"""For each name, its class for continuous (False) and for discrete (True) actions."""

_NEAREST = {"bear": "doge", "more": "mopo", "saber": "td3_bc"}
"""Algorithms that D2C names without having them, and the choice that comes closest to each."""


def register(algorithm: A) -> A:
    """A class decorator. It gives the algorithm its config block, RLlib class, checkpoints and tests."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", algorithm.name) or not dataclasses.is_dataclass(algorithm.Params):
        raise ConfigError(f"{algorithm.__name__} needs a lower-case `name`, and a dataclass as its `Params`.")
    if algorithm.act is Algorithm.act and not algorithm.takes_cues():
        raise ConfigError(f"{algorithm.__name__} needs an `act` or an `act_on`.")
    forms = _FORMS.get(algorithm.name, {})
    taken = forms.get(algorithm.discrete)
    if taken and (taken.__module__, taken.__qualname__) != (algorithm.__module__, algorithm.__qualname__):
        raise ConfigError(f"The name {algorithm.name} is taken by {taken.__module__}. Choose another.")
    _FORMS[algorithm.name] = {**forms, algorithm.discrete: algorithm}
    return algorithm


def home_of(name: str) -> str | None:
    """The module that defines an algorithm, or None if none has the name."""
    return main_form(name).__module__ if name in _FORMS else None


def forget(name: str) -> None:
    _FORMS.pop(name, None)


def snapshot() -> Callable[[], None]:
    """A function that puts the registry back as it is now."""
    before = dict(_FORMS)

    def restore() -> None:
        _FORMS.clear()
        _FORMS.update(before)

    return restore


def names() -> list[str]:
    """The algorithms that a user can choose, which leaves out the stand-in for a strategy object."""
    return sorted(name for name in _FORMS if main_form(name).online_mode != OnlineMode.USER_STRATEGY)


def refuse_absent(name: str) -> None:
    if name not in _FORMS and (nearest := _NEAREST.get(name.lower())):
        raise ConfigError(f"D2C names {name.upper()}, but neither it nor rlx has it. The nearest choice is {nearest}.")


def require(name: str) -> None:
    if name not in names():
        refuse_absent(name)
        raise ConfigError(
            f"There is no algorithm {name!r}. {suggest(name, names())} The algorithms are {', '.join(names())}; "
            "list the module of your own under `imports`."
        )


def forms(name: str) -> dict[bool, type[Algorithm]]:
    if name not in _FORMS:
        require(name)
    return _FORMS[name]


def main_form(name: str) -> type[Algorithm]:
    """The continuous form, if there is one."""
    return forms(name)[min(forms(name))]


def algorithm_class(name: str, *, discrete: bool) -> type[Algorithm]:
    """The form of an algorithm that takes the data's kind of actions."""
    if discrete not in forms(name):
        offline = main_form(name).learns_offline
        fitting = [form for other in names() if (form := _FORMS[other].get(discrete))]
        able = [form.name for form in fitting if (form.learns_offline if offline else form.online_mode)]
        kind, source = "discrete" if discrete else "continuous", "data" if offline else "environment"
        others = f"These can: {', '.join(able)}." if able else "No registered algorithm can."
        raise ConfigError(f"The {source}'s actions are {kind}, which {name} cannot take. {others}")
    return _FORMS[name][discrete]
