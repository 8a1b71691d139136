"""Stacks of the latest observations, oldest first. Before an episode has enough, its first is repeated."""

import numpy as np

from rlx.data.dataset import Dataset
from rlx.data.units import Units


def scaled_observations(dataset: Dataset, units: Units, rows: np.ndarray, *, following: bool = False) -> np.ndarray:
    """What the policy sees at these rows or, if `following`, one step later. Shape: [*rows, history * column]."""
    latest = (dataset.next_observations if following else dataset.observations).take(rows, axis=0)
    if units.history == 1:
        return units.observations.scale(latest)
    starts = dataset.episode_starts[np.searchsorted(dataset.episode_starts, rows, side="right") - 1]
    earlier = np.maximum(rows[..., None] + np.arange(1 - units.history, 0) + following, starts[..., None])
    stack = np.concatenate([dataset.observations.take(earlier, axis=0), latest[..., None, :]], axis=-2)
    return units.observations.scale(stack).reshape(*rows.shape, -1)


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
