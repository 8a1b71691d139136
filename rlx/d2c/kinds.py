"""Classes by their `TYPE`, as D2C's `register_*` functions keep them."""

import inspect
from collections.abc import Callable
from typing import Any

from rlx.core.errors import ConfigError, suggest


class Kinds(dict[str, Any]):
    def __init__(self, what: str, reserved: tuple[str, ...] = ()) -> None:
        self._what, self._reserved = what, reserved

    def register(self, cls: Any) -> Any:
        """Gives the class back, so that it also serves as a decorator."""
        name = getattr(cls, "TYPE", None)
        if not isinstance(name, str):
            raise ConfigError(f"{cls.__name__} needs a name, in the class attribute TYPE.")
        if name in self._reserved or self.setdefault(name, cls) is not cls:
            raise ConfigError(f"There is already a {self._what} named {name}. Give {cls.__name__} another TYPE.")
        return cls

    def __missing__(self, name: str) -> Any:
        raise ConfigError(f"There is no {self._what} named {name!r}. {suggest(str(name), self)}")


def call(function: Callable[..., Any], what: str, arguments: dict[str, Any]) -> Any:
    """Arguments that do not fit are the user's mistake."""
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        names = ", ".join(inspect.signature(function).parameters)
        raise ConfigError(f"{what}: {error}. It takes {names}.") from error
    return function(**arguments)
