"""Environments and wrappers that are passed as Python objects. A config holds a name in place of each."""

import contextlib
import functools
import inspect
import re
from typing import Any

from rlx.core.errors import ConfigError
from rlx.core.imports import at_scope_end
from rlx.core.records import digest

PREFIX = "python/"
objects: dict[str, Any] = {}
"""By name, for as long as the call that was given them lasts."""


def name_of(thing: Any) -> str:
    """Keep a factory, an instance or a wrapper under a name that changes when what it is made of does."""
    inner = thing.func if isinstance(thing, functools.partial) else thing
    label = getattr(inner, "__name__", None) or type(getattr(inner, "unwrapped", inner)).__name__
    name = f"{PREFIX}{re.sub(r'[^A-Za-z0-9_]', '', label)}-{digest(_described(thing))[:8]}"
    objects[name] = thing
    at_scope_end(lambda: objects.pop(name, None))
    return name


def _described(thing: Any, depth: int = 0) -> Any:
    """What is the same in every process. Numbers and text count, so a loop's variable tells its factories apart."""
    if isinstance(thing, int | float | str | None):
        return thing
    if depth > 4:
        return None
    if isinstance(thing, dict | list | tuple):
        items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        return [[str(key), _described(item, depth + 1)] for key, item in items] if len(thing) < 100 else None
    if isinstance(thing, functools.partial):
        return _described([thing.func, thing.args, thing.keywords], depth)
    if inspect.isfunction(thing):
        used, code = inspect.getclosurevars(thing), thing.__code__
        scalars = {key: value for key, value in used.globals.items() if isinstance(value, int | float | str)}
        cells = {key: value for key, value in used.nonlocals.items() if isinstance(value, int | float | str | tuple)}
        return _described(
            [thing.__qualname__, code.co_names, code.co_consts, thing.__defaults__, cells, scalars], depth
        )
    if is_instance(thing) and thing.spec:
        return _described([thing.spec.id, thing.spec.kwargs], depth)
    return getattr(thing, "__qualname__", type(thing).__qualname__)


def is_instance(thing: Any) -> bool:
    import gymnasium

    return isinstance(thing, gymnasium.Env)


def find(name: str) -> Any:
    with contextlib.suppress(KeyError):
        return objects[name]
    raise ConfigError(
        f"{name} stands for an object that was passed from Python, which rlx cannot make again. Pass it as "
        "rlx.evaluate(run, env=...), or name a factory with --env.external.env_name=file.py:function."
    )


def is_single(name: str) -> bool:
    """Whether this is an instance. It is never copied, since a copy may lack its changes, or drive the same plant."""
    return name in objects and is_instance(objects[name])
