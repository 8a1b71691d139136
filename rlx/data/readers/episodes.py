"""Joining a format's separate episodes into one log."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.data.chunks import spans
from rlx.data.log import Log, Rows, width_of
from rlx.data.readers.arrays import Columns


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
    terminals: np.ndarray


def join(episodes: Iterable[Episode], scratch: Path, **fields: Any) -> Log:
    """A log of the episodes, kept on disk. `fields` are the rest of the `Log`."""
    columns = Columns(scratch)
    places = []
    for episode in episodes:
        names = ("observations", "next_observations", "actions", "rewards", "terminals")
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
    return Log(**joined, ends=ends, marked_episodes=True, locate=locate, **fields)
