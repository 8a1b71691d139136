"""The learned dynamics as a Gymnasium vector environment, in the data's own units."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from rlx.core.errors import DataError
from rlx.data.batches.transitions import Transitions
from rlx.dynamics.world import World


class LearnedEnv(VectorEnv):
    """Episodes begin where the data's do, or at `options["observations"]`. Each step samples a random elite.

    An episode that ends is reset in the same step, and its last observation is in `info["final_obs"]`.
    `info["disagreement"]` is the elites', as a multiple of what 90% of the data stays below. Where the run has them,
    `info` also has each step's `cost`, and the `previous_actions` that go with the observations.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, world: World, data: Transitions, num_envs: int, max_episode_steps: int) -> None:
        self._world, self._data, self._units = world, data, world.units
        self._starts = data.start_rows(data.dataset.episodes)
        self.num_envs, self.max_episode_steps = num_envs, max_episode_steps
        spaces = self._units.spaces
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (spaces.observation_size,), np.float64)
        self.single_action_space = _action_space(world)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._steps = np.zeros(num_envs, dtype=np.int64)
        self._observations: Tensor | None = None
        self._past: Tensor | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._steps[:] = 0
        self._observations = self._fresh()
        if options and "observations" in options:
            given = self._rows("observations", options["observations"], self._units.spaces.observation_size)
            frames = self._units.observations.scale(given)
            if first := self._units.first_action:
                frames = np.hstack([np.tile(self._units.scale_actions(np.array(first)), (len(given), 1)), frames])
            self._observations = self._tensor(np.tile(frames, self._units.history))
        return self._unscaled(self._observations), self._with_previous({})

    def _with_previous(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | {"previous_actions": self._previous()} if self._units.previous_actions else info

    def _previous(self) -> np.ndarray:
        assert self._observations is not None
        return self._units.unscale_actions(self._world.ensemble.frames.previous(self._observations)[0].T.cpu().numpy())

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        if self._observations is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        spaces, ensemble, random = self._units.spaces, self._world.ensemble, self.np_random
        given = self._rows("actions", actions, len(spaces.action_names))
        if spaces.action_values and not np.isin(given, spaces.action_values).all():
            raise DataError(f"Each action must be one of {list(spaces.action_values)}.")
        units = self._units
        scaled = self._tensor(
            units.scale_moves(given, self._previous()) if units.max_move else units.scale_actions(given)
        )
        past = scaled if self._past is None else scaled.where(self._tensor(self._steps[:, None] == 0), self._past)
        prediction = ensemble.predict(self._observations, scaled)
        elites = self._tensor(random.integers(ensemble.elites, size=(self.num_envs, 1)))[0]
        noise = self._tensor(random.standard_normal((self.num_envs, spaces.observation_size + 1), dtype=np.float32))
        step = self._world.step(self._observations, scaled, past, prediction, elites, noise)

        self._steps += 1
        terminated = random.random(self.num_envs) >= step.continues[0].cpu().numpy()
        truncated = self._steps >= self.max_episode_steps
        ended = terminated | truncated
        info = {"disagreement": (prediction.disagreement() / ensemble.usual_disagreement)[0].cpu().numpy()}
        if step.costs is not None:
            info["cost"] = step.costs[0].double().cpu().numpy()
        self._observations, self._past = step.observations, scaled
        if ended.any():
            info |= {"final_obs": self._unscaled(step.observations), "_final_obs": ended}
            self._observations = self._fresh().where(self._tensor(ended[:, None]), step.observations)
            self._steps[ended] = 0
        return (
            self._unscaled(self._observations),
            step.rewards[0].double().cpu().numpy(),
            terminated,
            truncated,
            self._with_previous(info),
        )

    def _fresh(self) -> Tensor:
        return self._data.at(self.np_random.choice(self._starts, (1, self.num_envs)), ["observations"]).observations

    def _rows(self, name: str, values: Any, width: int) -> np.ndarray:
        array = np.asarray(values, dtype=np.float64)
        if array.shape != (self.num_envs, width) and (width > 1 or array.shape != (self.num_envs,)):
            raise DataError(f"The {name} have shape {array.shape}, but must have {(self.num_envs, width)}.")
        if not np.isfinite(array).all():
            raise DataError(f"The {name} must be finite.")
        return array.reshape(self.num_envs, width)

    def _tensor(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self._world.ensemble.ends.device).T[None]

    def _unscaled(self, observations: Tensor) -> np.ndarray:
        latest = observations[0, -self._units.spaces.observation_size :]
        return self._units.observations.unscale(latest.T.cpu().numpy())


def _action_space(world: World) -> gymnasium.Space:
    units, values = world.units, world.units.spaces.action_values
    if values is None:
        return gymnasium.spaces.Box(np.array(units.action_low), np.array(units.action_high), dtype=np.float64)
    if values != tuple(range(int(values[0]), int(values[0]) + len(values))):
        raise DataError(f"Gymnasium's discrete actions are whole numbers in a row, but the data's are {list(values)}.")
    return gymnasium.spaces.Discrete(len(values), start=int(values[0]))
