"""Advantage-weighted actor-critic (Nair et al. 2020), as in CORL."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, OnlineMode, Setup, locomotion
from rlx.algorithms.components.losses import critic_loss, exponential_weights, weighted_likelihood_loss
from rlx.algorithms.registry import register
from rlx.core.settings import Copies, Positive, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import LogStd, gaussian_log_density
from rlx.nets.critics import Critics
from rlx.nets.mlp import MLP


@dataclass(frozen=True, kw_only=True)
class AWACParams:
    """AWAC: clone the logged actions, weighted by how much better they are than the policy's own."""

    inverse_temperature: Positive = 3.0
    """1/λ. Larger values favour high-advantage actions."""
    max_weight: Positive = 100.0
    critics: Copies = 2
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4


@register
class AWAC(Algorithm):
    name = "awac"
    Params = AWACParams
    acts_with = ("actor",)
    online_mode = OnlineMode.OFF_POLICY
    presets = {**locomotion(), "antmaze": {"hp.inverse_temperature": 10}}

    def __init__(self, params: AWACParams, setup: Setup) -> None:
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._setup = setup
        self._inverse_temperature = members.values(params.inverse_temperature)
        self._max_weight = members.values(params.max_weight)

        self.actor = MLP(members, "actor", (observation, *params.actor_hidden_sizes, action))
        self.log_std = LogStd(members, action, limits=(-20, 2))
        sizes = (observation + action, *params.critic_hidden_sizes, 1)
        self.critics = Critics(members, "critics", sizes, copies=params.critics)
        self.target_critics = self.critics.target()
        self.actor_optimizer = setup.adam(self.actor, self.log_std, learning_rate=params.actor_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)

    def noise(self) -> dict[str, Noise]:
        return dict.fromkeys(("next", "baseline"), Noise((self._setup.action_size,)))

    def _sample(self, mean: Tensor, noise: Tensor) -> Tensor:
        return (mean + self.log_std().exp() * noise).clamp(-1, 1)

    def update(self, batch: Batch) -> Metrics:
        observations = batch.observations
        with torch.no_grad():
            next_actions = self._sample(self.actor.forward(batch.next_observations), batch.noise["next"])
            next_q = self.target_critics(batch.next_observations, next_actions).amin(dim=1)
        target = batch.rewards + batch.discounts * next_q
        q_loss = critic_loss(self.critics(observations, batch.actions), target)
        self.critic_optimizer.step(q_loss)

        mean = self.actor.forward(observations)
        with torch.no_grad():
            baseline = self.critics(observations, self._sample(mean, batch.noise["baseline"])).amin(dim=1)
            advantage = self.critics(observations, batch.actions).amin(dim=1) - baseline
        weights = exponential_weights(advantage, inverse_temperature=self._inverse_temperature, limit=self._max_weight)
        actor_loss = weighted_likelihood_loss(gaussian_log_density(batch.actions, mean, self.log_std()), weights)
        self.actor_optimizer.step(actor_loss)
        self.target_critics.track(self.critics, self._setup.target_rate)
        return {"critic_loss": q_loss, "actor_loss": actor_loss, "q_target": target.mean(dim=1)}

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        return self._sample(self.actor.forward(observations), draws.noise["explore"])

    def act(self, observations: Tensor) -> Tensor:
        return self.actor.forward(observations).clamp(-1, 1)
