"""SAC's networks and steps (Haarnoja et al. 2018), for the algorithms that are SAC on other batches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlx.algorithms.base import Metrics, Setup
from rlx.algorithms.components.losses import critic_loss, soft_actor_loss, temperature_loss
from rlx.core.settings import Copies, Positive, Sizes
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import GaussianActor, SquashedGaussian
from rlx.nets.critics import Critics
from rlx.nets.weights import Scalars


@dataclass(frozen=True, kw_only=True)
class SoftParams:
    critics: Copies = 2
    actor_hidden_sizes: Sizes = (256, 256)
    critic_hidden_sizes: Sizes = (256, 256)
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4
    temperature_learning_rate: Positive = 3e-4


class SoftLearner(Stateful):
    def __init__(
        self,
        params: SoftParams,
        setup: Setup,
        *,
        max_temperature: float | None = None,
        fixed_temperature: float | None = None,
        tasks: int = 1,
    ) -> None:
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._setup = setup
        self._temperatures = (fixed_temperature, fixed_temperature) if fixed_temperature else (0, max_temperature)
        self.noise = dict.fromkeys(("actor", "next"), Noise((action,)))

        self.actor = GaussianActor(members, "actor", (observation, *params.actor_hidden_sizes, 2 * action))
        sizes = (observation + action, *params.critic_hidden_sizes, 1)
        self.critics = Critics(members, "critics", sizes, copies=params.critics)
        self._fixed_critics = self.critics.first(params.critics)
        self.target_critics = self.critics.target()
        self.log_temperature = Scalars(members, *[0] * tasks)
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)
        self.temperature_optimizer = setup.adam(self.log_temperature, learning_rate=params.temperature_learning_rate)

    def policy(self, observations: Tensor) -> SquashedGaussian:
        mean, log_std = self.actor(observations)
        return SquashedGaussian(mean, log_std.clamp(-5, 2))

    def _log_temperature(self, tasks: Tensor | None) -> Tensor:
        """Each row's, by its task. Shape: [member, batch or 1]."""
        parts = self.log_temperature.parts
        return parts[0] if tasks is None or len(parts) == 1 else torch.cat(parts, dim=1).gather(1, tasks)

    def _temperature(self, tasks: Tensor | None) -> Tensor:
        return self._log_temperature(tasks).detach().exp().clamp(*self._temperatures)

    @torch.no_grad()
    def next_value(self, observations: Tensor, noise: Tensor, *, entropy: bool, tasks: Tensor | None = None) -> Tensor:
        """min Q̄(s', a'), with a' ~ π(s'), less α log π(a'|s') if `entropy`. Shape: [member, batch]."""
        actions, log_density = self.policy(observations).sample(noise)
        q = self.target_critics(observations, actions).amin(dim=1)
        return q - self._temperature(tasks) * log_density if entropy else q

    def fit_critics(self, batch: Batch, target: Tensor) -> Metrics:
        loss = critic_loss(self.critics(batch.observations, batch.actions), target)
        self.critic_optimizer.step(loss)
        return {"critic_loss": loss, "q_target": target.mean(dim=1)}

    def fit_actor(
        self, observations: Tensor, noise: Tensor, rate_scale: Tensor | None = None, tasks: Tensor | None = None
    ) -> Metrics:
        """Step the actor, then α, then the target critics."""
        chosen, log_density = self.policy(observations).sample(noise)
        temperature = self._temperature(tasks)
        q = self._fixed_critics(observations, chosen).min(dim=1).values
        loss = soft_actor_loss(q, log_density, temperature=temperature)
        self.actor_optimizer.step(loss, rate_scale=rate_scale)
        self.temperature_optimizer.step(
            temperature_loss(self._log_temperature(tasks), log_density, action_size=self._setup.action_size)
        )
        self.target_critics.track(self.critics, self._setup.target_rate)
        return {"actor_loss": loss, "temperature": temperature.mean(dim=1)}
