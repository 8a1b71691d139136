"""The limits on a plant's readings. A step costs 1 if its next observation lies outside any of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError, suggest


@dataclass(frozen=True, kw_only=True)
class Limit:
    column: int
    name: str
    low: float | None
    high: float | None

    @property
    def sides(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def broken(self, observations: np.ndarray) -> np.ndarray:
        """[..., column] to a bool for each row. The limit is rounded as the readings were, so one on it is inside."""
        readings = observations[..., self.column]
        low, high = np.array(self.sides, dtype=np.result_type(readings, np.float32))
        return (readings < low) | (readings > high)

    def __str__(self) -> str:
        sides = (("at least", self.low), ("at most", self.high))
        return f"{self.name} {' and '.join(f'{word} {side:g}' for word, side in sides if side is not None)}"


def limit_costs(limits: Sequence[Limit], next_observations: np.ndarray) -> np.ndarray:
    """[..., column], in the data's units, to each step's cost."""
    broken = np.zeros(next_observations.shape[:-1], dtype=bool)
    for limit in limits:
        broken |= limit.broken(next_observations)
    return broken.astype(np.float32)


def read_limits(given: Mapping[str, Any], names: Sequence[str]) -> tuple[Limit, ...]:
    """`data.limits`, for observations with these names. Limits that name one column twice are joined."""
    found: dict[int, Limit] = {}
    for label, value in _entries(given, ""):
        column, (low, high) = _column(label, names), _sides(label, value)
        if column in found:
            low, high = max(low, found[column].sides[0]), min(high, found[column].sides[1])
        if low >= high:
            raise ConfigError(
                f"data.limits contradict each other: {names[column]} cannot be both above {low:g} and below {high:g}. "
                "A limit is [low, high]."
            )
        ends = [side if math.isfinite(side) else None for side in (low, high)]
        found[column] = Limit(column=column, name=names[column], low=ends[0], high=ends[1])
    return tuple(found[column] for column in sorted(found))


def _entries(given: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """The config reads the dots in a tag such as TI101.PV as nesting."""
    for key, value in given.items():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _column(label: str, names: Sequence[str]) -> int:
    alike = [place for place, name in enumerate(names) if name.casefold() == label.strip().casefold()]
    if label in names or len(alike) == 1:
        return names.index(label) if label in names else alike[0]
    if label.removeprefix("-").isdecimal() and -len(names) <= int(label) < len(names):
        return int(label) % len(names)
    raise ConfigError(
        f"data.limits names {label}, which is not one of the observations. {suggest(label, names)} "
        f"Give a name, or a position from 0 to {len(names) - 1}."
    )


def _sides(label: str, value: Any) -> tuple[float, float]:
    pair = isinstance(value, list | tuple) and len(value) == 2
    if pair and all(side is None or (type(side) in (int, float) and not math.isnan(side)) for side in value):
        low, high = -math.inf if value[0] is None else value[0], math.inf if value[1] is None else value[1]
        if math.isfinite(low) or math.isfinite(high):
            return float(low), float(high)
    raise ConfigError(f"In data.limits, {label} must be [low, high], with null for one open side, but is {value}.")
