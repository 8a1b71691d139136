"""SB3's `OnPolicyAlgorithm.learn`, a step at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Plugin
from rlx.sb3 import saving
from rlx.sb3.plugins import EWC
from rlx.sb3.relay import Step
from rlx.sb3.strategy import SB3Strategy


class OnPolicy(SB3Strategy):
    """PPO, A2C or a class like them, with its arguments: `OnPolicy(PPO, n_steps=64)`."""

    family = OnPolicyAlgorithm

    def plugin(self, name: str, settings: Any) -> Plugin:
        if name == "replay":
            raise ConfigError(
                f"The plugin replay cannot be used with {self._algorithm.__name__}, which learns only from its own "
                "latest rollout. Use ewc."
            )
        return EWC(settings)

    def _prepare(self) -> None:
        if self.model.n_steps < 1:
            raise ConfigError(f"n_steps must be at least 1, but is {self.model.n_steps}.")

    def _resize_buffers(self, count: int) -> None:
        """An unfinished rollout of another number of environments is dropped."""
        buffer = self.model.rollout_buffer
        if buffer.n_envs != count:
            buffer.n_envs, self._counts["rollout_steps"] = count, 0
            buffer.reset()

    def completes_rollout(self, batch: TransitionBatch) -> bool:
        return self._diverged or self._counts["rollout_steps"] + 1 == self.model.n_steps

    @torch.no_grad()
    def _explore(self) -> np.ndarray:
        policy, space = self.model.policy, self.model.action_space
        observations = torch.as_tensor(self.model._last_obs, device=self._device)
        actions, values, log_probs = policy(observations)
        clipped = chosen = actions.cpu().numpy()
        self._diverged = not np.isfinite(chosen).all()
        if isinstance(space, spaces.Box):
            clipped = policy.unscale_action(chosen) if policy.squash_output else chosen.clip(space.low, space.high)
        self._chosen = {"obs_tensor": observations, "values": values, "log_probs": log_probs}
        self._chosen |= {"actions": chosen, "clipped_actions": clipped}
        return clipped

    def _locals(self) -> dict[str, Any]:
        counts = {"n_steps": self._counts["rollout_steps"], "n_rollout_steps": self.model.n_steps}
        return {**self._chosen, **counts, "rollout_buffer": self.model.rollout_buffer}

    def _learn(self, step: Step) -> None:
        model, buffer, chosen = self.model, self.model.rollout_buffer, self._chosen
        for env, info in enumerate(step.infos):
            if info["TimeLimit.truncated"]:
                step.rewards[env] += self._worth(info["terminal_observation"])
        actions, starts = chosen["actions"].reshape(model.n_envs, -1), model._last_episode_starts
        buffer.add(model._last_obs, actions, step.rewards, starts, chosen["values"], chosen["log_probs"])
        model._last_obs, model._last_episode_starts = step.new_obs, step.dones
        if buffer.full:
            buffer.compute_returns_and_advantage(last_values=self._value(step.new_obs), dones=step.dones)
            try:
                self._end_rollout()
                self._update_progress()
                self._train()
            finally:
                buffer.reset()
                self._counts["rollout_steps"] = 0

    @torch.no_grad()
    def _value(self, observations: np.ndarray) -> Tensor:
        return self.model.policy.predict_values(torch.as_tensor(observations, device=self._device))

    def _worth(self, observation: np.ndarray) -> float:
        """What a time limit cut off. One at a time as in SB3, since a batch would round differently."""
        return float((self.model.gamma * self._value(observation[None])).item())

    def _cut_episodes(self) -> None:
        model, buffer = self.model, self.model.rollout_buffer
        if buffer.pos:
            model.policy.set_training_mode(False)
            for env in np.flatnonzero(~model._last_episode_starts):
                buffer.rewards[buffer.pos - 1, env] += self._worth(model._last_obs[env])

    def _buffer_state(self) -> dict[str, Tensor]:
        model, buffer = self.model, self.model.rollout_buffer
        last = {"_last_obs": model._last_obs, "_last_episode_starts": model._last_episode_starts}
        return saving.buffer_state(buffer, buffer.pos) | saving.pack("last", last)

    def _load_buffer(self, state: Mapping[str, Tensor]) -> None:
        if saving.saved_num_envs(state) == self.model.n_envs:
            saving.load_buffer(self.model.rollout_buffer, state)
            vars(self.model).update({name: value.numpy() for name, value in saving.unpack("last", state).items()})
        else:
            self.model.rollout_buffer.reset()
            self._counts["rollout_steps"] = 0
