"""Proximal policy optimisation (Schulman et al. 2017), for continuous and for discrete actions."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, OnlineMode, Setup
from rlx.algorithms.registry import register
from rlx.core.settings import Count, NonNegative, PerMember, Positive, Range, Sizes
from rlx.core.state import Stateful
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import LogStd, best_choice, gaussian_log_density
from rlx.nets.critics import Value
from rlx.nets.initializers import orthogonal
from rlx.nets.mlp import MLP

_A2C = {"rollout_length": 5, "epochs": 1, "gae_lambda": 1, "normalize_advantages": False, "learning_rate": 7e-4}
"""With one pass over one batch, the ratio is 1 and nothing is clipped (Huang et al. 2022)."""
PRESETS = {"a2c": {"hp": _A2C, "train.batch_size": 65_536}}


@dataclass(frozen=True, kw_only=True)
class PPOParams:
    """PPO: online and on-policy. Its preset a2c is A2C."""

    rollout_length: Annotated[int, Range(at_least=1, at_most=1_000_000)] = 2048
    """Steps of each environment between rounds of learning."""
    epochs: Count = 10
    """Passes over each rollout, in batches of about train.batch_size."""
    clip_range: Positive = 0.2
    """ε. A step that has moved the policy's odds further than this gives no gradient."""
    gae_lambda: Annotated[PerMember, Range(at_least=0, at_most=1)] = 0.95
    normalize_advantages: bool = True
    entropy_weight: NonNegative = 0.0
    max_gradient_norm: Positive = 0.5
    """For the actor and for V, each by itself."""
    actor_hidden_sizes: Sizes = (64, 64)
    value_hidden_sizes: Sizes = (64, 64)
    actor_learning_rate: Positive = 3e-4
    value_learning_rate: Positive = 3e-4


def advantages(errors: Tensor, goes_on: Tensor, *, decay: Tensor) -> Tensor:
    """Aₜ = δₜ + γλ Aₜ₊₁, within an episode (Schulman et al. 2016).

    Shapes: errors (δ), goes_on and result [member, step, environment]; decay (γλ) [member].
    """
    found, later = torch.empty_like(errors), torch.zeros_like(errors[:, 0])
    for step in reversed(range(errors.shape[1])):
        found[:, step] = later = errors[:, step] + decay[:, None] * goes_on[:, step] * later
    return found


def clipped_loss(log_ratio: Tensor, advantage: Tensor, *, clip_range: Tensor) -> Tensor:
    """L = -E[min(ρA, clip(ρ, 1 - ε, 1 + ε) A)].

    Shapes: log_ratio (log ρ), advantage [member, batch]; clip_range (ε) [member].
    """
    ratio, limit = log_ratio.exp(), clip_range[:, None]
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - limit, 1 + limit) * advantage).mean(dim=1)


class PPOLearner(Stateful):
    def __init__(self, params: PPOParams, setup: Setup, *, discrete: bool) -> None:
        members, values = setup.members, setup.members.values
        self._normalize, self._discount = params.normalize_advantages, setup.discount
        self._decay, self._clip_range = setup.discount * values(params.gae_lambda), values(params.clip_range)
        self._entropy_weight = values(params.entropy_weight)
        sizes = (setup.observation_size, *params.actor_hidden_sizes, setup.action_size)
        self.actor = MLP(members, "actor", sizes, start=orthogonal(0.01), activation="tanh")
        self.log_std = None if discrete else LogStd(members, setup.action_size, limits=(-20, 2))
        sizes = (setup.observation_size, *params.value_hidden_sizes, 1)
        self.value = Value(members, "value", sizes, start=orthogonal(1), activation="tanh")
        acting = [self.actor, self.log_std] if self.log_std else [self.actor]
        norm = params.max_gradient_norm
        self.actor_optimizer = setup.adam(*acting, learning_rate=params.actor_learning_rate, max_norm=norm)
        self.value_optimizer = setup.adam(self.value, learning_rate=params.value_learning_rate, max_norm=norm)

    def _judge(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """log π(a|s), and the entropy up to a constant."""
        outputs = self.actor.forward(observations)
        if self.log_std:
            return gaussian_log_density(actions, outputs, self.log_std()), self.log_std().sum(dim=1)
        logs = outputs.log_softmax(dim=1)
        return logs.gather(1, actions)[:, 0], -(logs.exp() * logs).sum(dim=1)

    @torch.no_grad()
    def examples(self, steps: Batch) -> dict[str, Tensor]:
        """A rollout, whose fields end in [step, environment], as the rows that `update` reads."""
        observations, actions, shape = steps.observations.flatten(2), steps.actions.flatten(2), steps.rewards.shape
        value, next_value = (
            self.value(part.flatten(2)).view(shape) for part in (observations, steps.next_observations)
        )
        errors = steps.rewards + self._discount[:, None, None] * steps.continues * next_value - value
        advantage = advantages(errors, steps.goes_on, decay=self._decay)
        return {
            "observations": observations,
            "actions": actions,
            "advantages": advantage.flatten(1),
            "returns": (advantage + value).flatten(1),
            "log_densities": self._judge(observations, actions)[0],
        }

    def update(self, batch: Batch) -> Metrics:
        advantage = batch.advantages
        if self._normalize and advantage.shape[1] > 1:
            advantage = (advantage - advantage.mean(dim=1, keepdim=True)) / (advantage.std(dim=1, keepdim=True) + 1e-8)
        log_density, entropy = self._judge(batch.observations, batch.actions)
        loss = clipped_loss(log_density - batch.log_densities, advantage, clip_range=self._clip_range)
        self.actor_optimizer.step(loss - self._entropy_weight * entropy.mean(dim=1))
        value_loss = (self.value(batch.observations) - batch.returns).square().mean(dim=1)
        self.value_optimizer.step(value_loss)
        return {"actor_loss": loss, "value_loss": value_loss, "entropy": entropy.mean(dim=1)}


@register
class PPO(Algorithm):
    name = "ppo"
    Params = PPOParams
    acts_with = ("learner.actor",)
    online_mode, learns_offline = OnlineMode.ON_POLICY, False
    presets = PRESETS

    def __init__(self, params: PPOParams, setup: Setup) -> None:
        self.learner = PPOLearner(params, setup, discrete=False)

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch)

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        assert self.learner.log_std
        return self.learner.actor.forward(observations) + self.learner.log_std().exp() * draws.noise["explore"]

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.forward(observations).clamp(-1, 1)


@register
class DiscretePPO(Algorithm):
    name = "ppo"
    Params = PPOParams
    discrete = True
    acts_with = ("learner.actor",)
    online_mode, learns_offline = OnlineMode.ON_POLICY, False
    presets = PRESETS

    def __init__(self, params: PPOParams, setup: Setup) -> None:
        self.learner = PPOLearner(params, setup, discrete=True)

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch)

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        """Adding Gumbel noise to the logits makes their maximum a draw from the policy."""
        gumbel = -(-((draws.noise["random"] + 1) / 2).log()).log()
        return best_choice(self.learner.actor.forward(observations) + gumbel)

    def act(self, observations: Tensor) -> Tensor:
        return best_choice(self.learner.actor.forward(observations))
