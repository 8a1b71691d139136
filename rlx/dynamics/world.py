"""One step of the learned dynamics, with the user's own reward and done functions where there are any."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rlx.data.ingest.functions import StepFunction
from rlx.data.limits import limit_costs
from rlx.data.units import Units
from rlx.dynamics.ensemble import Ensemble, Prediction
from rlx.dynamics.termination import Rule


class Step(NamedTuple):
    observations: Tensor
    """The next ones, scaled: [member, feature, row]."""
    rewards: Tensor
    """[member, row], in the data's own units."""
    continues: Tensor
    """[member, row]: the chance that the step was not terminal."""
    costs: Tensor | None
    """[member, row], if the data has costs."""


class World:
    """A step is terminal as `done_fn` says, else as the robot's known rule does, else as the model predicts."""

    def __init__(
        self, ensemble: Ensemble, units: Units, functions: Mapping[str, StepFunction], standing: Rule | None = None
    ) -> None:
        self.ensemble, self.units, self._functions, self._standing = ensemble, units, functions, standing

    def step(
        self,
        observations: Tensor,
        actions: Tensor,
        past_actions: Tensor,
        prediction: Prediction,
        elites: Tensor,
        noise: Tensor,
    ) -> Step:
        """Each row follows one model. Shapes: elites [member, row], its number; noise [member, outcome, row]."""
        which = elites[:, None, None].expand(-1, 1, noise.shape[1], -1)
        outcome = self.ensemble.sample(
            prediction.mean.gather(1, which)[:, 0], prediction.std.gather(1, which)[:, 0], noise
        )
        continues = prediction.continues.gather(1, elites[:, None])[:, 0]
        return self.settle(observations, actions, past_actions, outcome, continues)

    def settle(
        self, observations: Tensor, actions: Tensor, past_actions: Tensor, outcome: Tensor, continues: Tensor
    ) -> Step:
        """The step that a model's outcome comes to. Where the observations hold the past actions, those count."""
        ensemble, frames = self.ensemble, self.ensemble.frames
        following, rewards = ensemble.advance(observations, actions, outcome)
        if not (self._functions or self._standing or self.units.cost_rate is not None):
            return Step(following, rewards, continues, None)
        applied = frames.applied(observations, actions)
        steps = {
            "past_a": self._unscaled_actions(frames.previous(observations) if frames.has_previous else past_actions),
            "s": self._unscaled_observations(observations),
            "a": self._unscaled_actions(applied),
            "next_s": self._unscaled_observations(following),
        }
        given = {
            key: rewards.new_tensor(function(steps, lambda _: "a step of the learned model")).view_as(rewards)
            for key, function in self._functions.items()
        }
        if "reward_fn" in given:
            # A member that has diverged keeps its NaN, though the function was spared it.
            rewards = 0 * rewards + given["reward_fn"]
        if "done_fn" in given:
            continues = 1 - given["done_fn"]
        elif self._standing:
            continues = rewards.new_tensor(self._standing(steps["next_s"])).view_as(rewards)
        if self.units.cost_rate is None:
            return Step(following, rewards, continues, None)
        costs = 0 * rewards + rewards.new_tensor(limit_costs(self.units.limits, steps["next_s"])).view_as(rewards)
        if "cost_fn" in given:
            costs += given["cost_fn"]
        elif self.units.cost_sources:
            costs += ensemble.other_costs(observations, applied, frames.readings(following), 1 - continues)
        return Step(following, rewards, continues, costs)

    def _unscaled_observations(self, scaled: Tensor) -> np.ndarray:
        return self.units.observations.unscale(_rows(scaled[:, -self.units.spaces.observation_size :]))

    def _unscaled_actions(self, scaled: Tensor) -> np.ndarray:
        rows = _rows(scaled)
        return self.units.unscale_actions(rows).reshape(len(rows), -1)


def _rows(values: Tensor) -> np.ndarray:
    return values.nan_to_num().mT.flatten(0, 1).cpu().numpy()
