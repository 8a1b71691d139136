"""A sweep's search space, and the settings that grid and random search draw from it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.config.files import check_key, check_size
from rlx.config.loading import applies_to
from rlx.config.values import checked
from rlx.core.errors import ConfigError, suggest
from rlx.core.records import digest
from rlx.core.settings import MAX_INTEGER
from rlx.core.streams import stream

MAX_SETTINGS = 10_000
_KINDS = ("grid", "choice", "uniform", "loguniform", "randint")


@dataclass(frozen=True)
class Dimension:
    kind: str
    values: tuple[Any, ...]
    """The options of a grid or a choice; otherwise low and high. As in Tune, randint leaves out high."""

    def draw(self, generator: np.random.Generator) -> Any:
        match self.kind:
            case "uniform":
                return float(generator.uniform(*self.values))
            case "loguniform":
                return float(np.exp(generator.uniform(*np.log(self.values))))
            case "randint":
                return int(generator.integers(*self.values))
        return self.values[generator.integers(len(self.values))]

    def extremes(self) -> tuple[Any, ...]:
        """Values that, if they are all valid, make every draw valid."""
        if self.kind == "randint":
            return self.values[0], self.values[1] - 1
        if self.kind in ("uniform", "loguniform"):
            low, high = self.values
            return math.nextafter(low, high), math.nextafter(high, low)
        return self.values


def read_space(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Dimension]:
    if not prefix:
        check_size("The space", tree)
    space: dict[str, Dimension] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        check_key(key, len(space) + 1)
        if not isinstance(value, Mapping) or not value:
            raise ConfigError(
                f"In the space, {key} must say how it varies, as in {{grid: [0.7, 0.9]}}. "
                f"The ways are {', '.join(_KINDS)}; a fixed value goes under config."
            )
        if all(isinstance(item, Mapping) for item in value.values()) or len(value) > 1:
            if any(kind in _KINDS for kind in value):
                raise ConfigError(f"In the space, {key} must have exactly one of {', '.join(_KINDS)}, with a list.")
            space.update(read_space(value, f"{key}."))
        else:
            space[key] = _dimension(key, *next(iter(value.items())))
    return space


def _dimension(key: str, kind: str, values: Any) -> Dimension:
    if kind not in _KINDS:
        raise ConfigError(f"Unknown key {key}.{kind} in the space. {suggest(str(kind), _KINDS)}")
    if not isinstance(values, list | tuple) or not values:
        raise ConfigError(f"In the space, {key}.{kind} must be a list with something in it.")
    if kind in ("grid", "choice"):
        return Dimension(kind, tuple(values))
    low, high = checked(f"{key}.{kind}", tuple[int, int] if kind == "randint" else tuple[float, float], values)
    if low >= high or (kind == "loguniform" and low <= 0):
        positive = ", both above 0" if kind == "loguniform" else ""
        raise ConfigError(f"In the space, {key}.{kind} must be [low, high]{positive}, but is {values}.")
    return Dimension(kind, (low, high))


def grid_points(space: Mapping[str, Dimension], samples: int) -> Iterator[dict[str, Any]]:
    grids = {key: dimension.values for key, dimension in space.items() if dimension.kind == "grid"}
    if (count := samples * math.prod(map(len, grids.values()))) > MAX_SETTINGS:
        shown = f"{count:,}" if count <= MAX_INTEGER else f"over {MAX_INTEGER:,}"
        raise ConfigError(f"This sweep has {shown} settings, and the limit is {MAX_SETTINGS:,}.")
    for values in itertools.product(*grids.values()):
        yield dict(zip(grids, values, strict=True))


def place_of(point: Mapping[str, Any], algorithm: str) -> str:
    """A grid point's name. Points that differ only in another algorithm's keys have the same one."""
    name = point.get("model.model_name", algorithm)
    return digest({key: value for key, value in point.items() if applies_to(key, name)})


def draw_settings(space: Mapping[str, Dimension], samples: int, seed: int, algorithm: str) -> list[dict[str, Any]]:
    """Each grid point with `samples` draws of the other keys, without repeats.

    A draw depends only on the seed, its key, its grid point and its sample's number. So a sweep that
    gains samples or grid values keeps the settings it had. `algorithm` is for a space that names none.
    """
    settings = {}
    for point, sample in itertools.product(grid_points(space, samples), range(samples)):
        # Every dataset gets the same draws, so that settings can be compared across them.
        place = place_of({key: value for key, value in point.items() if key != "data.path"}, algorithm)
        drawn = {
            key: point[key] if key in point else dimension.draw(stream(seed, f"{place}/{key}", sample))
            for key, dimension in space.items()
        }
        setting = {k: v for k, v in drawn.items() if applies_to(k, drawn.get("model.model_name", algorithm))}
        settings[digest(setting)] = setting
    return list(settings.values())
