"""Arrays that are read a slice at a time, observations made of several of them, and episodes joined into a log."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout, Part, flatten, vector_part
from rlx.data.chunks import Spool, spans
from rlx.data.dataset import check_size
from rlx.data.frames import FrameWriter, LoggedFrames
from rlx.data.readers.log import Log, Rows, width_of

Tree = Any
"""Rows, or dictionaries and tuples that end in rows."""


def flags(name: str, values: Any) -> np.ndarray:
    """Booleans, from an array that may hold them as 0 and 1."""
    values = np.asarray(values).reshape(-1)
    wrong = np.flatnonzero((values != 0) & (values != 1))
    if len(wrong):
        raise DataError(f"{name} is {values[wrong[0]]} in row {wrong[0]}, and an end flag must be 0 or 1.")
    return values.astype(bool)


def leaves(tree: Tree, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Rows]]:
    """Each array and its path, in the order of `layout_of`."""
    if isinstance(tree, Mapping):
        for key in sorted(tree):
            yield from leaves(tree[key], (*path, key))
    elif isinstance(tree, tuple):
        for position, item in enumerate(tree):
            yield from leaves(item, (*path, position))
    else:
        yield path, tree


def map_tree(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, Mapping):
        return {key: map_tree(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, item) for item in tree)
    return function(tree)


def vector_layout(arrays: Mapping[tuple[str | int, ...], Rows]) -> Layout:
    return tuple(
        vector_part(path, rows.shape[1:] or (() if path else (1,)), rows.dtype) for path, rows in arrays.items()
    )


class Flattened:
    """Observations as [row, column], in float32 where that holds them exactly."""

    def __init__(self, tree: Tree, layout: Layout | None = None) -> None:
        """Arrays that are not in a given `layout`, such as images, are passed over."""
        arrays = dict(leaves(tree))
        if not arrays:
            raise DataError("The observations hold no arrays.")
        for path, array in arrays.items():
            is_used = layout is None or any(part.path == path for part in layout)
            if (is_used and array.dtype.kind not in "biuf") or not array.shape:
                raise DataError(
                    f"{Part(path, ()).label} must hold numbers for each step, "
                    f"but has type {array.dtype} and shape {array.shape}."
                )
        lengths = {Part(path, ()).label: array.shape[0] for path, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{label} {length:,}" for label, length in lengths.items())
            raise DataError(f"The parts of the observations need the same rows, but their lengths differ: {listed}.")
        self.layout = vector_layout(arrays) if layout is None else layout
        self.shape = (max(lengths.values()), sum(part.size for part in self.layout))
        check_size(rows=self.shape[0], columns=self.shape[1])
        if missing := [part.label for part in self.layout if part.path not in arrays]:
            raise DataError(f"Some observations have no {missing[0]}. Every one needs the same parts.")
        self.dtype = np.result_type(np.float32, *(arrays[part.path].dtype for part in self.layout if not part.choices))
        self._arrays = [arrays[part.path] for part in self.layout]

    def __getitem__(self, span: slice) -> np.ndarray:
        if not self.layout:
            return np.empty((len(range(self.shape[0])[span]), 0), self.dtype)
        blocks = []
        for part, array in zip(self.layout, self._arrays, strict=True):
            rows = np.asarray(array[span])
            if width_of(rows) != math.prod(part.shape):
                raise DataError(f"{part.label} has rows of shape {rows.shape[1:]}, but must have shape {part.shape}.")
            if part.choices:
                choices = flatten((Part((), (), part.choices),), rows.reshape(-1))
                if len(wrong := rows.reshape(-1)[~choices.any(axis=1)]):
                    raise DataError(f"{part.label} is {wrong[0]}, which is outside its declared Discrete space.")
                rows = choices
            blocks.append(rows.reshape(len(rows), part.size).astype(self.dtype, copy=False))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


class Picked:
    """Some rows of an array, in a given order. Unless it is a NumPy array, they should lie close together."""

    def __init__(self, array: Rows, rows: np.ndarray) -> None:
        self._array, self._rows = array, rows
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype

    def __getitem__(self, span: slice) -> np.ndarray:
        rows = self._rows[span]
        if isinstance(self._array, np.ndarray):
            return self._array[rows]
        first, stop = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
        return self._array[first:stop][rows - first]


class Columns:
    """Named arrays of [row, column] that grow on disk. Each has the narrowest type that holds all it was given."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._spools: dict[str, Spool] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        if rows.dtype.kind not in "biuf":
            raise DataError(f"{name} must hold numbers, but has type {rows.dtype}.")
        spool = self._spools.get(name)
        check_size(rows=len(rows) + (spool.shape[0] if spool else 0), columns=width_of(rows))
        if spool and spool.shape[1] != width_of(rows):
            raise DataError(
                f"{name} is {spool.shape[1]} wide up to row {spool.shape[0]}, and then {width_of(rows)} wide."
            )
        if spool is None or not np.can_cast(rows.dtype, spool.dtype):
            dtype = np.result_type(rows.dtype, spool.dtype if spool else bool)
            self._spools[name] = Spool(self._scratch / f"{name}.{dtype.name}", dtype)
            if spool:
                earlier = spool.finish()
                for span in spans(len(earlier), width_of(earlier)):
                    self._spools[name].append(earlier[span])
        self._spools[name].append(rows.reshape(len(rows), width_of(rows)))

    def finish(self) -> dict[str, np.ndarray]:
        arrays = {name: spool.finish() for name, spool in self._spools.items()}
        if not arrays:
            raise DataError("The data has no rows.")
        return arrays


@dataclass(frozen=True, kw_only=True)
class Episode:
    number: int
    """Its number in the file."""
    first_step: int = 0
    """Where it starts in the file's episode, if that was cut into several."""
    observations: Rows
    next_observations: Rows | None = None
    actions: Rows
    rewards: Rows | None
    costs: Rows | None = None
    terminals: np.ndarray
    frames: np.ndarray | None = None
    """The numbers of each step's frame and, if there are next observations, of theirs: [step, 1 or 2]."""


def join(episodes: Iterable[Episode], scratch: Path, writer: FrameWriter | None = None, **fields: Any) -> Log:
    """A log of the episodes, kept on disk. `writer` holds their frames, and `fields` are the rest of the `Log`."""
    columns = Columns(scratch)
    places = []
    for episode in episodes:
        names = ("observations", "next_observations", "actions", "rewards", "costs", "terminals", "frames")
        arrays = {name: getattr(episode, name) for name in names if getattr(episode, name) is not None}
        steps = episode.actions.shape[0]
        for name, array in arrays.items():
            if array.shape[0] != steps:
                raise DataError(
                    f"Episode {episode.number} has {steps:,} actions but {array.shape[0]:,} {name}. "
                    "It needs one of each for every step."
                )
            for span in spans(steps, width_of(array)):
                columns.append(name, np.asarray(array[span]))
        if steps:
            places.append((steps, episode.number, episode.first_step))
    joined: dict[str, Any] = columns.finish()
    lengths, numbers, first_steps = np.array(places).T
    stops = np.cumsum(lengths)
    ends = np.zeros(stops[-1], dtype=bool)
    ends[stops - 1] = True

    def locate(row: int) -> str:
        at = int(np.searchsorted(stops, row, side="right"))
        return f"row {row} (episode {numbers[at]}, step {row - stops[at] + lengths[at] + first_steps[at]})"

    joined["terminals"] = joined["terminals"][:, 0]
    if writer:
        joined["frames"] = LoggedFrames(writer, *joined["frames"].T)
    return Log(**joined, ends=ends, marked_episodes=True, locate=locate, **fields)
