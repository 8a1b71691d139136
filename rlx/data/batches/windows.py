"""Fields for models of sequences: a row's place in its episode, and windows of steps of any field."""

import functools
import re
from collections.abc import Callable

import numpy as np

from rlx.data.dataset import Dataset

_WINDOW = re.compile(r"(\w+)\[(\d+)\]")


def window(field: str, length: int) -> str:
    """The name, for `batch_fields`, of a field at each row's latest `length` steps. `batch.window` reads it.

    The steps run oldest first, along an axis before the batch's. Near an episode's start there are fewer: they come
    first, the row's own is repeated after them, and the window of the field `present` is 0 there and otherwise 1.
    """
    return f"{field}[{length}]"


class Sequences:
    """Rows are [step, member, batch], as in `Fields`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    @staticmethod
    def has(name: str) -> bool:
        return name in ("returns_to_go", "times") or bool(_WINDOW.fullmatch(name))

    def gather(self, name: str, rows: np.ndarray, field_at: Callable[[str, np.ndarray], np.ndarray]) -> np.ndarray:
        first, last = self._dataset.episode_bounds(rows)
        if name == "returns_to_go":
            return (self._earned[last + 1] - self._earned[rows]).astype(np.float32)
        if name == "times":
            cut_off = ~self._dataset.terminals.take(last)
            return np.where(cut_off, self.longest - 1 - (last - rows), rows - first).astype(np.float32)
        found = _WINDOW.fullmatch(name)
        assert found
        field, length, latest = found[1], int(found[2]), rows[:, :, None]
        steps = np.maximum(rows - length + 1, first)[:, :, None] + np.arange(length)[:, None]
        if field == "present":
            return (steps <= latest).astype(np.float32)
        values = field_at(field, np.minimum(steps, latest).reshape(*rows.shape[:2], -1))
        return values.reshape(*values.shape[:-1], length, -1)

    @functools.cached_property
    def longest(self) -> int:
        return int(np.diff(self._dataset.episode_starts).max())

    @functools.cached_property
    def _earned(self) -> np.ndarray:
        """The sum of all rewards before each row."""
        assert self._dataset.rewards is not None
        return np.concatenate([[0], np.cumsum(self._dataset.rewards, dtype=np.float64)])
