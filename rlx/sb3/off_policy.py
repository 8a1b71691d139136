"""SB3's `OffPolicyAlgorithm.learn`, a step at a time."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import should_collect_more_steps
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Plugin
from rlx.sb3 import replay_buffers, saving
from rlx.sb3.plugins import Replay
from rlx.sb3.relay import Step
from rlx.sb3.strategy import SB3Strategy

log = logging.getLogger("rlx")


class OffPolicy(SB3Strategy):
    """SAC, TD3, DDPG, DQN or a class like them, with its arguments: `OffPolicy(SAC, batch_size=128)`."""

    family = OffPolicyAlgorithm

    def plugin(self, name: str, settings: Any) -> Plugin:
        if name == "ewc":
            raise ConfigError(
                f"The plugin ewc cannot be used with Stable-Baselines3's {self._algorithm.__name__}, only with its "
                "on-policy agents. Use replay."
            )
        return Replay(settings)

    def _prepare(self) -> None:
        model, stages = self.model, [stage for stage in self._context.experiences if stage.trains]
        start = 0 if model.replay_buffer.size() else model.num_timesteps
        self._counts |= {"rollout_episodes": 0, "buffer_start": start}
        if min(model.train_freq.frequency, model.batch_size) < 1 or model.gradient_steps == 0:
            raise ConfigError("train_freq and batch_size must be at least 1, and gradient_steps must not be 0.")
        if model.train_freq.unit == TrainFrequencyUnit.EPISODE and any(stage.num_envs > 1 for stage in stages):
            raise ConfigError("A train_freq in episodes needs online.num_envs=1.")
        budgets = [stage.budget.value for stage in stages if stage.budget.unit == "steps"]
        waiting = model.learning_starts - (model.num_timesteps - start)
        if budgets and len(budgets) == len(stages) and sum(budgets) <= waiting:
            raise ConfigError(
                f"The budget of {sum(budgets):,} steps ends within learning_starts, which is "
                f"{model.learning_starts:,}, so nothing would be learned. Raise the budget, or lower learning_starts."
            )
        if budgets and min(budgets) <= waiting:
            log.warning(
                f"A budget of {min(budgets):,} steps ends within learning_starts, so nothing may be learned in it."
            )

    def _resize_buffers(self, count: int) -> None:
        model = self.model
        replay_buffers.regroup(model.replay_buffer, count, model.buffer_size)
        if model.action_noise and getattr(model.action_noise, "n_envs", 1) != count:
            single = getattr(model.action_noise, "base_noise", model.action_noise)
            model.action_noise = VectorizedActionNoise(single, count) if count > 1 else single

    def completes_rollout(self, batch: TransitionBatch) -> bool:
        steps, episodes = self._counts["rollout_steps"] + 1, self._counts["rollout_episodes"] + int(batch.done.sum())
        return self._diverged or not should_collect_more_steps(self.model.train_freq, steps, episodes)

    def _explore(self) -> np.ndarray:
        model = self.model
        actions, scaled = model._sample_action(model.learning_starts, model.action_noise, model.n_envs)
        self._chosen = {"actions": actions, "buffer_actions": scaled}
        return actions

    def _locals(self) -> dict[str, Any]:
        own = ("replay_buffer", "train_freq", "action_noise", "learning_starts")
        return {
            **self._chosen,
            **{name: getattr(self.model, name) for name in own},
            "num_collected_steps": self._counts["rollout_steps"] + 1,
            "num_collected_episodes": self._counts["rollout_episodes"],
        }

    def _learn(self, step: Step) -> None:
        model, counts, ended = self.model, self._counts, np.flatnonzero(step.dones)
        model._store_transition(model.replay_buffer, self._chosen["buffer_actions"], *step)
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
            self._end_rollout()
            if model.num_timesteps - counts["buffer_start"] > model.learning_starts:
                self._train(batch_size=model.batch_size, gradient_steps=updates)

    def _cut_episodes(self) -> None:
        replay_buffers.cut(self.model.replay_buffer)
        if self.model.action_noise:
            self.model.action_noise.reset()

    def reset_buffer(self) -> None:
        """Updates then wait for `learning_starts` new steps, which the policy takes."""
        self.model.replay_buffer.reset()
        self._counts["buffer_start"] = self.model.num_timesteps

    def _buffer_state(self) -> dict[str, Tensor]:
        buffer = self.model.replay_buffer
        # With optimize_memory_usage, the last next observation is in the row after.
        return saving.buffer_state(buffer, buffer.size() + buffer.optimize_memory_usage)

    def _load_buffer(self, state: Mapping[str, Tensor]) -> None:
        model, buffer = self.model, self.model.replay_buffer
        buffer.reset()
        replay_buffers.regroup(buffer, saving.saved_num_envs(state), model.buffer_size)
        saving.load_buffer(buffer, state)
        replay_buffers.regroup(buffer, model.n_envs, model.buffer_size)
