"""SB3's `OffPolicyAlgorithm.learn`, a step at a time."""

import logging
from collections.abc import Mapping

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import should_collect_more_steps
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Context
from rlx.sb3 import saving
from rlx.sb3.strategy import SB3Strategy

log = logging.getLogger("rlx")


class OffPolicy(SB3Strategy):
    """SAC, TD3, DDPG, DQN or a class like them, with its arguments: `OffPolicy(SAC, batch_size=128)`."""

    family = OffPolicyAlgorithm

    def build(self, context: Context) -> None:
        super().build(context)
        model = self.model
        self._counts |= {"rollout_episodes": 0, "buffer_start": 0}
        if min(model.train_freq.frequency, model.batch_size) < 1 or model.gradient_steps == 0:
            raise ConfigError("train_freq and batch_size must be at least 1, and gradient_steps must not be 0.")
        if model.train_freq.unit == TrainFrequencyUnit.EPISODE and context.num_envs > 1:
            raise ConfigError("A train_freq in episodes needs online.num_envs=1.")
        budgets = [experience.budget.value for experience in context.experiences if experience.budget.unit == "steps"]
        if budgets and min(budgets) <= model.learning_starts:
            log.warning(
                f"A budget of {min(budgets):,} steps ends within learning_starts, so nothing may be learned in it."
            )

    def completes_rollout(self, batch: TransitionBatch) -> bool:
        steps, episodes = self._counts["rollout_steps"] + 1, self._counts["rollout_episodes"] + int(batch.done.sum())
        return self._diverged or not should_collect_more_steps(self.model.train_freq, steps, episodes)

    def _explore(self, observations: np.ndarray) -> np.ndarray:
        model = self.model
        model._last_obs = observations
        self._redraw_noise(model.actor if model.use_sde else None)
        actions, self._scaled = model._sample_action(model.learning_starts, model.action_noise, model.n_envs)
        return actions

    def _learn(self, batch: TransitionBatch, rewards: np.ndarray) -> None:
        model, counts, ended = self.model, self._counts, np.flatnonzero(batch.done)
        infos = [{"TimeLimit.truncated": cut} for cut in batch.truncated & ~batch.terminated]
        model._store_transition(model.replay_buffer, self._scaled, batch.next_observations, rewards, batch.done, infos)
        self._update_progress()
        model._on_step()
        counts["rollout_episodes"] += len(ended)
        model._episode_num += len(ended)
        if isinstance(model.action_noise, VectorizedActionNoise):
            model.action_noise.reset(ended)
        elif model.action_noise and len(ended):
            model.action_noise.reset()

        if not should_collect_more_steps(model.train_freq, counts["rollout_steps"], counts["rollout_episodes"]):
            updates = model.gradient_steps if model.gradient_steps > 0 else counts["rollout_steps"] * model.n_envs
            counts.update(rollout_steps=0, rollout_episodes=0)
            if model.num_timesteps - counts["buffer_start"] > model.learning_starts:
                model.train(batch_size=model.batch_size, gradient_steps=updates)

    def _cut_episodes(self) -> None:
        """N-step returns and `optimize_memory_usage` take each row to follow the one before."""
        buffer = self.model.replay_buffer
        if buffer.size():
            if buffer.handle_timeout_termination:
                buffer.timeouts[buffer.pos - 1, buffer.dones[buffer.pos - 1] == 0] = 1
            buffer.dones[buffer.pos - 1] = 1
        if self.model.action_noise:
            self.model.action_noise.reset()

    def reset_buffer(self) -> None:
        """Updates then wait for `learning_starts` new steps, which the policy takes."""
        self.model.replay_buffer.reset()
        self._counts["buffer_start"] = self.model.num_timesteps

    def state(self) -> dict[str, Tensor]:
        buffer = self.model.replay_buffer
        # With optimize_memory_usage, the last next observation is in the row after.
        return super().state() | saving.buffer_state(buffer, buffer.size() + buffer.optimize_memory_usage)

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        super().load_state(state)
        saving.load_buffer(self.model.replay_buffer, state)
