"""A saved policy as deployment sees it: a function of flat rows of numbers."""

from typing import Any

import numpy as np

from rlx.algorithms.base import Algorithm
from rlx.core.spaces import Layout
from rlx.training.run_folder import RunFolder
from rlx.training.saved import load_policy


class FlatPolicy:
    def __init__(self, run: RunFolder, seed: int | None) -> None:
        self.run = run
        self.trained = load_policy(run, seed)
        self.algorithm = self.trained.algorithm
        self.units = run.record.problem.units
        self.spaces = self.units.spaces

    @property
    def remembers(self) -> bool:
        """Whether the algorithm itself keeps something from one step to the next, apart from `data.history`."""
        return self.algorithm.plans or type(self.algorithm).reset is not Algorithm.reset

    def act(self, rows: np.ndarray) -> np.ndarray:
        return self.trained.act(unflatten(self.spaces.layout, rows))


def unflatten(layout: Layout, rows: np.ndarray) -> Any:
    """[row, column] to the observations that `flatten` takes. A discrete part takes its highest column."""
    top: dict[str | int, Any] = {}
    blocks = np.split(rows, np.cumsum([part.size for part in layout])[:-1], axis=1)
    for part, block in zip(layout, blocks, strict=True):
        *parents, last = ("observations", *part.path)
        branch = top
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[last] = part.choices[0] + block.argmax(axis=1) if part.choices else block.reshape(-1, *part.shape)
    return top["observations"]
