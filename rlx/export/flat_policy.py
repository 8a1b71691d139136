"""A saved policy as deployment sees it: a function of flat rows of numbers."""

import numpy as np

from rlx.algorithms.base import Algorithm
from rlx.core.spaces import unflatten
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
