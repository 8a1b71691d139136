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

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """An image's height, width and channels. A grey one may be logged without its last axis."""
        return self.shape[0], self.shape[1], math.prod(self.shape[2:])


Layout = tuple[Part, ...]
_MAX_CHANNELS = 16


@dataclass(frozen=True, kw_only=True)
class Spaces:
    layout: Layout
    """The parts that become named columns. Images are not among them."""
    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]
    action_values: tuple[float, ...] | None = None
    """The choices, in rising order, if actions are discrete."""
    action_levels: tuple[tuple[float, ...], ...] = field(default=(), compare=False)
    """If some actions are staged: each action's settings in rising order, and none for an amount."""
    mask: tuple[int, ...] = field(default=(), compare=False)
    """If some choices are at times forbidden: for each choice, the observation that is 1 where it is allowed."""
    images: Layout = ()
    """The parts that are images, in uint8. In a flat row, their pixels follow the named columns."""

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
    def pixel_size(self) -> int:
        return size_of(self.images)

    @property
    def image_inputs(self) -> dict[str, Part]:
        """The images under their names in an exported model, which are their labels unless those are taken."""
        taken = ("actions", "unfamiliar", "previous_actions", *(["observations"] if self.observation_size else []))
        return {f"{part.label}.image" if part.label in taken else part.label: part for part in self.images}

    @property
    def action_size(self) -> int:
        """The number of action columns, or of choices if actions are discrete."""
        return len(self.action_values or self.action_names)


def plain_layout(size: int) -> Layout:
    return (Part((), (size,)),) if size else ()


def size_of(layout: Layout) -> int:
    return sum(part.size for part in layout)


def refuse_images(spaces: Spaces, what: str, way_out: str = "") -> None:
    """For all that works on named columns alone."""
    if spaces.images:
        labels = ", ".join(part.label for part in spaces.images)
        raise DataError(f"{what} cannot use images, and the observations hold some ({labels}). {way_out}".strip())


def numbered(label: str, size: int) -> tuple[str, ...]:
    return tuple(f"{label}[{index}]" for index in range(size))


def column_names(layout: Layout) -> tuple[str, ...]:
    return tuple(name for part in layout for name in numbered(part.label, part.size))


def layout_of(space: Any) -> Layout:
    """The layout of a Gymnasium observation space. Dictionaries go in the order of their sorted keys.

    Images are refused. `columns_and_images` takes them.
    """
    return tuple(_part(path, leaf) for path, leaf in _leaves(space, ()))


def columns_and_images(space: Any) -> tuple[Layout, dict[tuple[str | int, ...], tuple[tuple[int, ...], Any]]]:
    """The layout of a space without its images, and the shape and type of each of those."""
    leaves = dict(_leaves(space, ()))
    images = {path: (leaf.shape, leaf.dtype) for path, leaf in leaves.items() if is_image(leaf.shape or (), leaf.dtype)}
    return tuple(_part(path, leaf) for path, leaf in leaves.items() if path not in images), images


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, item in enumerate(space.spaces):
            yield from _leaves(item, (*path, position))
    else:
        yield path, space


def _part(path: tuple[str | int, ...], space: Any) -> Part:
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return Part(path, (), (int(space.start), int(space.n)))
    if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        return vector_part(path, space.shape, space.dtype)
    raise DataError(
        f"{Part(path, ()).label} is a {type(space).__name__} space, which rlx cannot turn into "
        "numbers. Leave it out of the observation, or encode it as a vector."
    )


def is_image(shape: Sequence[int], dtype: Any) -> bool:
    """Whether an array of this shape in each step is too much like an image to become columns."""
    return len(shape) >= 3 or (len(shape) == 2 and np.dtype(dtype) == np.uint8)


def image_part(path: tuple[str | int, ...], shape: Sequence[int], dtype: Any) -> Part:
    """The part for an image, which must be uint8 of [height, width, channel] or [height, width]."""
    part = Part(path, tuple(int(size) for size in shape))
    if np.dtype(dtype) != np.uint8:
        fault = f"have type {np.dtype(dtype)}. Save them as uint8, from 0 to 255"
    elif len(shape) > 3:
        fault = "have too many axes. Save one image for each step, which data.history can stack"
    elif not 0 < part.image_shape[2] <= min(*shape[:2], _MAX_CHANNELS):
        fault = f"are not [height, width, channel], with at most {_MAX_CHANNELS} channels. Move the channels last"
    else:
        return part
    raise DataError(f"The images of {part.label} (shape {part.shape}) {fault}, or leave them out.")


def vector_part(path: tuple[str | int, ...], shape: Sequence[int], dtype: Any) -> Part:
    """The part for an array of this shape in each step. Images are refused."""
    part = Part(path, tuple(int(size) for size in shape))
    if is_image(shape, dtype):
        raise DataError(
            f"{part.label} holds images (shape {part.shape}), and only vectors are taken here. "
            "docs/images.md lists the formats and the commands that take images."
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


def as_pixels(values: Any, label: str) -> np.ndarray:
    """An image in float64. One of fractions may be on another scale, so only whole numbers are taken."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"The images of {label} differ in size.") from error
    whole = array.dtype == np.uint8 or (array.dtype.kind in "iu" and ((array >= 0) & (array <= 255)).all())
    if not whole or np.ma.is_masked(values):
        raise DataError(
            f"{label} must be an image as it was logged: uint8, from 0 to 255, and not masked. This is {array.dtype}."
        )
    return array.astype(np.float64)


def flatten(layout: Layout, observations: Any, images: Layout = ()) -> np.ndarray:
    """One observation as [column], or several as [row, column], in float64. The pixels of `images` come last."""
    blocks, layout = [], (*layout, *images)
    for part in layout:
        value = observations
        try:
            for key in part.path:
                value = value[key]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DataError(f"The observation has no numbers for {part.label}.") from error
        array = (as_pixels if part in images else as_numbers)(value, part.label)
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
    def act(self, observations: Any, *, previous_actions: Any = None, reward: Any = None) -> np.ndarray:
        """Actions for one observation or for many rows of them, all in the data's own units."""
        ...

    def unfamiliar(self, observations: Any) -> np.ndarray:
        """A bool for each row: it is unlike all of the log."""
        ...

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. Call it before each episode. A `seed` sets the noise of a policy that has any."""
        ...
