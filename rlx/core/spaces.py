"""Observations and actions: their spaces, the order in which observations are flattened, and what a policy is."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from rlx.core.errors import DataError


@dataclass(frozen=True)
class Part:
    """One array inside an observation."""

    path: tuple[str | int, ...]
    """The keys and positions that lead to it; empty when it is the whole observation."""
    shape: tuple[int, ...]
    choices: tuple[int, int] | None = None
    """The first value and the count of a discrete part, which becomes one-hot columns."""

    @property
    def size(self) -> int:
        return self.choices[1] if self.choices else math.prod(self.shape)

    @property
    def label(self) -> str:
        return ".".join(map(str, self.path)) or "observations"


Layout = tuple[Part, ...]


@dataclass(frozen=True, kw_only=True)
class Spaces:
    layout: Layout
    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]
    action_values: tuple[float, ...] | None = None
    """The choices, in rising order, if actions are discrete."""
    action_levels: tuple[tuple[float, ...], ...] = field(default=(), compare=False)
    """If some actions are staged: each action's settings in rising order, and none for an amount."""
    mask: tuple[int, ...] = field(default=(), compare=False)
    """If some choices are at times forbidden: for each choice, the observation that is 1 where it is allowed."""

    @property
    def discrete(self) -> bool:
        return self.action_values is not None

    @property
    def whole_actions(self) -> bool:
        """Whether every action is a choice among whole numbers, which a policy gives as integers."""
        return all(self.whole_columns)

    @property
    def whole_columns(self) -> list[bool]:
        """For each action column, whether it takes whole numbers only."""
        columns = self.action_levels or [self.action_values or ()] * len(self.action_names)
        return [bool(levels) and all(level % 1 == 0 for level in levels) for levels in columns]

    @property
    def observation_size(self) -> int:
        return len(self.observation_names)

    @property
    def action_size(self) -> int:
        """The number of action columns, or of choices if actions are discrete."""
        return len(self.action_values or self.action_names)


def plain_layout(size: int) -> Layout:
    return (Part((), (size,)),)


def numbered(label: str, size: int) -> tuple[str, ...]:
    return tuple(f"{label}[{index}]" for index in range(size))


def column_names(layout: Layout) -> tuple[str, ...]:
    return tuple(name for part in layout for name in numbered(part.label, part.size))


def layout_of(space: Any) -> Layout:
    """The layout of a Gymnasium observation space. Dictionaries go in the order of their sorted keys."""
    return tuple(_parts(space, ()))


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, item in enumerate(space.spaces):
            yield from _parts(item, (*path, position))
    elif isinstance(space, spaces.Discrete):
        yield Part(path, (), (int(space.start), int(space.n)))
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        yield vector_part(path, space.shape, space.dtype)
    else:
        raise DataError(
            f"{Part(path, ()).label} is a {type(space).__name__} space, which rlx cannot turn into "
            "numbers. Leave it out of the observation, or encode it as a vector."
        )


def vector_part(path: tuple[str | int, ...], shape: Sequence[int], dtype: Any) -> Part:
    """The part for an array of this shape in each step. Images are refused."""
    part = Part(path, tuple(int(size) for size in shape))
    if len(shape) >= 3 or (len(shape) == 2 and np.dtype(dtype) == np.uint8):
        raise DataError(
            f"{part.label} holds images (shape {part.shape}), and rlx's networks take only vectors. "
            "Encode each image as a vector of features, and save those as the observations."
        )
    return part


def as_numbers(values: Any, label: str) -> np.ndarray:
    """The values in float64, with NaN for any that is masked."""
    if type(values) is np.ndarray and values.dtype.kind == "f":  # rollouts come here for each step of each episode
        return np.asarray(values, dtype=np.float64)
    try:
        if isinstance(values, list | tuple) and any(isinstance(item, np.ma.MaskedArray) for item in values):
            values = np.ma.stack(values)
        array = np.asanyarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"{array.dtype} is not a type of real number")
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        return np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"The observation has no numbers for {label}, or rows of unequal length: {error}") from error


def flatten(layout: Layout, observations: Any) -> np.ndarray:
    """One observation as [column], or several as [row, column], in float64."""
    blocks = []
    for part in layout:
        value = observations
        try:
            for key in part.path:
                value = value[key]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DataError(f"The observation has no numbers for {part.label}.") from error
        array = as_numbers(value, part.label)
        rows = array.shape[: array.ndim - len(part.shape)]
        if len(rows) > 1 or array.shape != (*rows, *part.shape):
            raise DataError(f"{part.label} has shape {array.shape}, but each row must have shape {part.shape}.")
        if part.choices:
            first, count = part.choices
            blocks.append((array[..., None] == np.arange(first, first + count)).astype(np.float64))
        else:
            blocks.append(array.reshape(*rows, part.size))
        if len(blocks) > 1 and blocks[-1].shape[:-1] != blocks[0].shape[:-1]:
            raise DataError(f"{layout[0].label} and {part.label} must have the same number of rows.")
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)


def unflatten(layout: Layout, rows: np.ndarray) -> Any:
    """[row, column] to the observations that `flatten` takes. A discrete part takes its highest column."""
    blocks = dict(zip(layout, np.split(rows, np.cumsum([part.size for part in layout])[:-1], axis=1), strict=True))

    def array(part: Part) -> np.ndarray:
        if part.choices:
            return blocks[part].argmax(axis=1) + part.choices[0]
        return blocks[part].reshape(len(rows), *part.shape)

    return nest(layout, array, dict, tuple)


def nest(layout: Layout, leaf: Callable[[Part], Any], as_dict: Any, as_tuple: Any, depth: int = 0) -> Any:
    """The dictionaries and tuples that the layout's paths describe, with `leaf(part)` at the end of each."""
    if len(layout[0].path) == depth:
        return leaf(layout[0])
    groups = itertools.groupby(layout, key=lambda part: part.path[depth])
    items = {key: nest(tuple(parts), leaf, as_dict, as_tuple, depth + 1) for key, parts in groups}
    return as_tuple(items.values()) if isinstance(layout[0].path[depth], int) else as_dict(items)


def action_values_of(space: Any) -> tuple[float, ...] | None:
    """The choices of a discrete Gymnasium action space, or None for a continuous one."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return tuple(float(int(space.start) + offset) for offset in range(int(space.n)))
    if isinstance(space, spaces.Box):
        return None
    raise DataError(f"The actions are a {type(space).__name__} space. rlx takes Box and Discrete actions.")


def action_levels_of(space: Any) -> tuple[tuple[float, ...], ...]:
    """Each action's settings in a MultiDiscrete space, whose actions are staged. Other spaces have none."""
    from gymnasium import spaces

    if not isinstance(space, spaces.MultiDiscrete):
        return ()
    if space.nvec.ndim != 1:
        raise DataError(f"The MultiDiscrete actions have shape {space.shape}. Wrap the environment to take a vector.")
    return tuple(tuple(map(float, range(first, first + n))) for first, n in zip(space.start, space.nvec, strict=True))


class Policy(Protocol):
    def act(self, observations: Any, *, previous_actions: Any = None) -> np.ndarray:
        """Actions for one observation or for many rows of them, all in the data's own units."""
        ...

    def unfamiliar(self, observations: Any) -> np.ndarray:
        """A bool for each row: it is unlike all of the log."""
        ...

    def reset(self) -> None:
        """Forget the episode so far. Call it before each episode."""
        ...
