"""EDAC, and SAC-N (An et al. 2021)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import RAW_STATES, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import critic_loss, soft_actor_loss, temperature_loss
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, Positive, Range, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import GaussianActor, SquashedGaussian
from rlx.nets.critics import Critics
from rlx.nets.initializers import small_output
from rlx.nets.weights import Scalars

_PAPER = {**RAW_STATES, "train.total_train_steps": 3_000_000}
_SAC_N = locomotion({**_PAPER, "hp.eta": 0}, {"hp.critics": (10, 10, 10, 500, 200, 200, 20, 20, 20)})


@dataclass(frozen=True, kw_only=True)
class EDACParams:
    """EDAC: SAC against the least of many critics, kept diverse. With eta at 0 it is SAC-N."""

    critics: Annotated[int, Range(at_least=2, at_most=1000)] = 10
    """N. More critics are more pessimistic away from the data."""
    eta: NonNegative = 1.0
    """η, the weight of the penalty on critics whose slopes agree. With one action dimension it has no gradient."""
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4
    temperature_learning_rate: Positive = 3e-4


def diversity_loss(slopes: Tensor) -> Tensor:
    """L = E[Σ over i ≠ j of ĝᵢ·ĝⱼ] / (N - 1), where ĝᵢ is ∇ₐQᵢ(s, a) over its norm.

    Shape: slopes [member, critic, action, batch].
    """
    unit = slopes / (torch.linalg.vector_norm(slopes, dim=2, keepdim=True) + 1e-10)
    pairs = unit.sum(dim=1).square().sum(dim=1) - unit.square().sum(dim=(1, 2))  # ‖Σĝ‖² less the terms i = j
    return pairs.mean(dim=1) / (slopes.shape[1] - 1)


@register
class EDAC(Algorithm):
    name = "edac"
    Params = EDACParams
    acts_with = ("actor",)
    presets = {
        **locomotion(
            _PAPER, {"hp.critics": (10, 10, 10, 50, 50, 50, 10, 10, 10), "hp.eta": (1, 1, 5, 1, 1, 1, 1, 1, 5)}
        ),
        **{f"sac-n-{name}": settings for name, settings in _SAC_N.items()},
    }

    def __init__(self, params: EDACParams, setup: Setup) -> None:
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._setup, self._eta = setup, members.values(params.eta)
        # With one action the penalty's gradient is 0, but its rounding error is large wherever a slope is near 0.
        self._diversify = bool(self._eta.any()) and action > 1

        sizes = (observation, *params.actor_hidden_sizes, 2 * action)
        self.actor = GaussianActor(members, "actor", sizes, start=small_output(1e-3))
        sizes = (observation + action, *params.critic_hidden_sizes, 1)
        self.critics = Critics(members, "critics", sizes, copies=params.critics, start=small_output(3e-3))
        self.target_critics = self.critics.target()
        self.log_temperature = Scalars(members, 0)
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)
        self.temperature_optimizer = setup.adam(self.log_temperature, learning_rate=params.temperature_learning_rate)

    def noise(self) -> dict[str, Noise]:
        return dict.fromkeys(("actor", "next"), Noise((self._setup.action_size,)))

    def _policy(self, observations: Tensor) -> SquashedGaussian:
        mean, log_std = self.actor(observations)
        return SquashedGaussian(mean, log_std.clamp(-5, 2))

    def update(self, batch: Batch) -> Metrics:
        chosen, log_density = self._policy(batch.observations).sample(batch.noise["actor"])
        loss = temperature_loss(self.log_temperature[0], log_density, action_size=self._setup.action_size)
        self.temperature_optimizer.step(loss)
        temperature = self.log_temperature[0].detach().exp()

        q = self.critics(batch.observations, chosen).min(dim=1).values
        actor_loss = soft_actor_loss(q, log_density, temperature=temperature)
        self.actor_optimizer.step(actor_loss)

        with torch.no_grad():
            next_actions, next_log_density = self._policy(batch.next_observations).sample(batch.noise["next"])
            next_q = self.target_critics(batch.next_observations, next_actions).amin(dim=1)
        target = batch.rewards + batch.discounts * (next_q - temperature[:, None] * next_log_density)
        if self._diversify:
            q, slopes = self.critics.with_slopes(batch.observations, batch.actions)
            q_loss = critic_loss(q, target) + self._eta * diversity_loss(slopes)
        else:
            q_loss = critic_loss(self.critics(batch.observations, batch.actions), target)
        self.critic_optimizer.step(q_loss)
        self.target_critics.track(self.critics, self._setup.target_rate)
        return {
            "critic_loss": q_loss,
            "actor_loss": actor_loss,
            "temperature": temperature,
            "q_target": target.mean(dim=1),
        }

    def act(self, observations: Tensor) -> Tensor:
        return self.actor.act(observations)
