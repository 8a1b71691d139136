"""Checking one value against its key's type and range."""

import functools
import itertools
import math
import os
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from rlx.config.files import MAX_VALUES, Text, check_size, parsed
from rlx.core.errors import ConfigError
from rlx.core.records import parse
from rlx.core.settings import MAX_INTEGER, MaxLength, PerMember, Range
from rlx.envs.timestep import Timestep

T = TypeVar("T")
_INTEGERS = (Range(at_least=-MAX_INTEGER), Range(at_most=MAX_INTEGER))
_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


def checked(key: str, hint: Any, value: Any) -> Any:
    """The value in the key's type. `key` is as the user wrote it."""
    value = list(itertools.islice(value, MAX_VALUES)) if isinstance(value, Iterator) else value
    check_size(key, value)
    options = list(_options(hint))
    takes_bools = any(option is bool or typing.get_origin(option) is dict for option in options)
    for candidate in _readings(key, plain_value(value), options):
        if _has_bool(candidate) and not takes_bools:
            continue
        try:
            result = parse(hint, candidate)
        except ValueError:
            continue
        _check_limits(key, hint, result, _cut(str(value)))
        return result
    kinds = " or ".join(dict.fromkeys(map(_describe, options)))
    raise ConfigError(f"{key} must be {kinds}, but is {_cut(repr(value))}.")


def _check_limits(key: str, hint: Any, value: Any, shown: str) -> None:
    for max_length in _annotations(hint, MaxLength):
        if isinstance(value, tuple) and len(value) > max_length.entries:
            raise ConfigError(f"{key} has {len(value):,} entries, and the limit is {max_length.entries:,}.")
    ranges = list(_annotations(hint, Range))
    for number in _numbers(value):
        if isinstance(number, float) and not math.isfinite(number):
            raise ConfigError(f"{key} must be finite, but is {shown}.")
        for limits in [*ranges, *_INTEGERS] if isinstance(number, int) else ranges:
            if number not in limits:
                raise ConfigError(f"{key} is {shown}, which is out of range: it must be {limits}.")


def _cut(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


@functools.cache
def is_per_member(hint: Any) -> bool:
    return set(_options(hint)) == set(typing.get_args(PerMember))


def plain_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Timestep):
        return str(value)
    if isinstance(value, dict):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [plain_value(item) for item in value] if isinstance(value, list | tuple | range) else value


def _readings(key: str, value: Any, options: list[Any]) -> Iterator[Any]:
    """What the user may have meant, likeliest first."""
    meant = parsed(value, key)
    is_list = any(typing.get_origin(option) is tuple for option in options)
    if isinstance(value, Text) and meant is not None and set(options) <= {str, type(None)}:
        meant = str(value)
    yield meant
    if isinstance(meant, int | float) and not isinstance(value, bool):
        yield str(value)  # a name made of digits
    if is_list and isinstance(meant, int | float):
        yield [meant]
    if is_list and isinstance(meant, str):
        # YAML cannot read [*_temp, *_flow], where each star starts an alias.
        inner = meant[1:-1] if meant.startswith("[") and meant.endswith("]") else meant
        check_size(key, items := inner.split(",") if isinstance(value, Text) else [])
        yield [parsed(Text(item.strip()), key) for item in items] or [meant]
    if isinstance(value, Text):
        yield str(value)


def _options(hint: Any) -> Iterator[Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        yield from _options(arguments[0])
    elif origin in (types.UnionType, typing.Union):
        for argument in arguments:
            yield from _options(argument)
    else:
        yield hint


def _annotations(hint: Any, cls: type[T]) -> Iterator[T]:
    for argument in typing.get_args(hint):
        yield from [argument] if isinstance(argument, cls) else _annotations(argument, cls)


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, tuple):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int | float):
        yield value


def _has_bool(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, list | tuple) and any(map(_has_bool, value)))


def _describe(option: Any) -> str:
    origin, arguments = typing.get_origin(option), typing.get_args(option)
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin is tuple:
        if arguments[-1] is not Ellipsis:
            return f"a list of {len(arguments)}"
        kinds: dict[Any, str] = {int: "a list of whole numbers", float: "a list of numbers"}
        if typing.get_origin(arguments[0]) is Literal:
            return f"a list with any of {', '.join(typing.get_args(arguments[0]))}"
        return kinds.get(arguments[0], "a list")
    return "a mapping" if origin is dict else _NAMES.get(option, str(option))
