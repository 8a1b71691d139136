"""Stacks of the latest observations, oldest first. Before an episode has enough, its first is repeated."""

import numpy as np

from rlx.data.dataset import Dataset
from rlx.data.units import Units


def previous_rows(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The row before each. An episode's first stands in for its own, since the log has no action before it."""
    return np.maximum(rows - 1, dataset.episode_bounds(rows)[0])


def scaled_observations(dataset: Dataset, units: Units, rows: np.ndarray, *, following: bool = False) -> np.ndarray:
    """What the policy sees at these rows or, if `following`, one step later. Shape: [*rows, history * frame]."""
    latest = (dataset.next_observations if following else dataset.observations).take(rows, axis=0)
    if units.history == 1 and not units.previous_actions:
        return units.observations.scale(latest)
    steps = rows[..., None] + np.arange(1 - units.history, 1) + following
    starts = dataset.episode_bounds(rows)[0][..., None]
    earlier = dataset.observations.take(np.maximum(steps[..., :-1], starts), axis=0)
    frames = units.observations.scale(np.concatenate([earlier, latest[..., None, :]], axis=-2))
    if units.previous_actions:
        previous = dataset.actions.take(np.maximum(steps - 1, starts), axis=0)
        frames = np.concatenate([units.scale_actions(previous), frames], axis=-1)
    return frames.reshape(*rows.shape, -1)


class History:
    """The same stack, kept while a policy acts."""

    def __init__(self, length: int) -> None:
        self._length = length
        self.stack: np.ndarray | None = None

    def push(self, observations: np.ndarray) -> np.ndarray:
        """[..., column] to [..., history * column]."""
        if self._length == 1:
            return observations
        if self.stack is None:
            self.stack = np.tile(observations, self._length)
        else:
            self.stack = np.concatenate([self.stack[..., observations.shape[-1] :], observations], axis=-1)
        return self.stack
