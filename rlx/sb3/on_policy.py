"""SB3's `OnPolicyAlgorithm.learn`, a step at a time."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Context
from rlx.sb3 import saving
from rlx.sb3.strategy import SB3Strategy


class OnPolicy(SB3Strategy):
    """PPO, A2C or a class like them, with its arguments: `OnPolicy(PPO, n_steps=64)`."""

    family = OnPolicyAlgorithm

    def build(self, context: Context) -> None:
        super().build(context)
        if self.model.n_steps < 1:
            raise ConfigError(f"n_steps must be at least 1, but is {self.model.n_steps}.")

    def completes_rollout(self, batch: TransitionBatch) -> bool:
        return self._diverged or self._counts["rollout_steps"] + 1 == self.model.n_steps

    @torch.no_grad()
    def _explore(self, observations: np.ndarray) -> np.ndarray:
        policy, space = self.model.policy, self.model.action_space
        if policy.training:
            policy.set_training_mode(False)
        self._redraw_noise(policy)
        actions, self._values, self._log_probs = policy(torch.as_tensor(observations, device=self._device))
        self._actions = chosen = actions.cpu().numpy()
        if not isinstance(space, spaces.Box):
            return chosen
        return policy.unscale_action(chosen) if policy.squash_output else chosen.clip(space.low, space.high)

    def _learn(self, batch: TransitionBatch, rewards: np.ndarray) -> None:
        model, buffer = self.model, self.model.rollout_buffer
        model._last_obs, model._last_episode_starts = batch.next_observations, batch.done
        self._bootstrap(rewards, batch.truncated & ~batch.terminated)
        actions = self._actions.reshape(model.n_envs, -1)
        buffer.add(batch.observations, actions, rewards, batch.first, self._values, self._log_probs)
        if buffer.full:
            # Where an episode has ended, SB3 values the next one's first observation, and multiplies that by 0.
            buffer.compute_returns_and_advantage(last_values=self._value(batch.next_observations), dones=batch.done)
            self._update_progress()
            try:
                model.train()
            finally:
                buffer.reset()
                self._counts["rollout_steps"] = 0

    @torch.no_grad()
    def _value(self, observations: np.ndarray) -> Tensor:
        return self.model.policy.predict_values(torch.as_tensor(observations, device=self._device))

    def _bootstrap(self, rewards: np.ndarray, cut: np.ndarray) -> None:
        """One at a time as in SB3, since a batch would round differently."""
        for env in np.flatnonzero(cut):
            rewards[env] += (self.model.gamma * self._value(self.model._last_obs[env][None])).item()

    def _cut_episodes(self) -> None:
        model, buffer = self.model, self.model.rollout_buffer
        if buffer.pos:
            model.policy.set_training_mode(False)
            self._bootstrap(buffer.rewards[buffer.pos - 1], ~model._last_episode_starts)

    def state(self) -> dict[str, Tensor]:
        model, buffer = self.model, self.model.rollout_buffer
        last = {"_last_obs": model._last_obs, "_last_episode_starts": model._last_episode_starts}
        return super().state() | saving.buffer_state(buffer, buffer.pos) | saving.pack("last", last)

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        super().load_state(state)
        saving.load_buffer(self.model.rollout_buffer, state)
        vars(self.model).update({name: value.numpy() for name, value in saving.unpack("last", state).items()})
