"""The cost of each step in an environment, from the same sources as the log's costs."""

from typing import Any

import gymnasium
import numpy as np

from rlx.data.ingest.functions import StepFunction
from rlx.data.limits import limit_costs
from rlx.data.units import Units
from rlx.evaluation.scoring import COST


class WithCosts(gymnasium.Wrapper):
    """For an environment with flat observations. What the log had as logged costs is here `info["cost"]`."""

    def __init__(self, env: Any, units: Units, cost_fn: StepFunction | None) -> None:
        super().__init__(env)
        self._units, self._cost_fn = units, cost_fn
        self._steps: dict[str, np.ndarray] = {}

    def _columns(self, observation: np.ndarray) -> np.ndarray:
        """One row, without any pixels."""
        return np.array(observation[: self._units.spaces.observation_size], ndmin=2)

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._steps = {"next_s": self._columns(observation)}
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        applied, last, sources = np.array(action, ndmin=2), self._steps, self._units.cost_sources
        following = self._columns(observation)
        self._steps = {"past_a": last.get("a", applied), "s": last["next_s"], "a": applied, "next_s": following}
        cost = float(limit_costs(self._units.limits, following)[0])
        if "logged" in sources:
            cost += float(info.get("cost", np.nan))
        if "cost_fn" in sources:
            cost += float(self._cost_fn(self._steps, lambda _: "a step of a rollout")[0]) if self._cost_fn else np.nan
        return observation, reward, terminated, truncated, {**info, COST: cost}
