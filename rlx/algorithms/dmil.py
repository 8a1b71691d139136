"""DMIL (Zhang et al. 2022): imitation from few demonstrations, with a model's rollouts weighed by a discriminator."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import evened
from rlx.algorithms.registry import register
from rlx.core.settings import Count, Positive, Range, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import GaussianActor, bounded_log_std, gaussian_log_densities
from rlx.nets.critics import Value

_CHUNK = 20_000


@dataclass(frozen=True, kw_only=True)
class DMILParams:
    """DMIL: clone a few demonstrations, and rollouts of a model that resemble them. It needs no rewards."""

    actor_weight: Positive = 10.0
    """α of the policy: the weight of the demonstrations. Below 10, one that looks made up is pushed away."""
    model_weight: Positive = 10.0
    """α of the model."""
    model_steps: Annotated[int, Range(at_least=0)] = 1000
    """The first updates, which come before any rollout."""
    clone_first: bool = True
    """In those, the policy clones the data, so that the first rollouts are not a random policy's."""
    rollout_freq: Count = 1000
    """Updates between rollouts."""
    rollout_size: Count | None = None
    """Rows that each rollout replaces. By default a tenth of the buffer, which is as large as the data."""
    actor_hidden_sizes: Sizes = (256, 256)
    model_hidden_sizes: Sizes = (256, 256)
    discriminator_hidden_sizes: Sizes = (512, 512)
    actor_learning_rate: Positive = 3e-4
    model_learning_rate: Positive = 1e-4
    discriminator_learning_rate: Positive = 1e-4


def discriminator_loss(real: Tensor, made: Tensor) -> Tensor:
    """L = E_D[-log c] + E_B[-log(1 - c)].

    Shapes: both [member, batch], the chance c that a row is a demonstration.
    """
    return -real.log().mean(dim=1) - (1 - made).log().mean(dim=1)


def guided_loss(log_density: Tensor, chance: Tensor, *, alpha: Tensor) -> Tensor:
    """L = E_D[-(α - 1/c) log p] + E_B[-log p / (1 - c)], with c detached.

    Shapes: log_density, chance (c) [member, 2 * batch], the demonstrations first; alpha [member].
    """
    real, made = chance.detach().chunk(2, dim=1)
    weights = torch.cat([alpha[:, None] - 1 / real, 1 / (1 - made)], dim=1)
    return -2 * (weights * log_density).mean(dim=1)


@register
class DMIL(Algorithm):
    name = "dmil"
    Params = DMILParams
    batch_fields = ("observations", "actions", "successors", "successor_known")
    acts_with = ("actor",)
    presets = locomotion()

    def __init__(self, params: DMILParams, setup: Setup) -> None:
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._params, self._setup = params, setup
        self._actor_weight, self._model_weight = (
            members.values(params.actor_weight),
            members.values(params.model_weight),
        )
        # A run shorter than the model's head start would end with a policy that had never been trained.
        self._model_steps = min(params.model_steps, setup.total_steps // 2)

        pair = observation + action
        self.actor = GaussianActor(members, "actor", (observation, *params.actor_hidden_sizes, 2 * action))
        self.model = GaussianActor(members, "model", (pair, *params.model_hidden_sizes, 2 * observation))
        self.discriminator = Value(members, "discriminator", (2 * pair, *params.discriminator_hidden_sizes, 1))
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)
        self.model_optimizer = setup.adam(self.model, learning_rate=params.model_learning_rate)
        self.discriminator_optimizer = setup.adam(self.discriminator, learning_rate=params.discriminator_learning_rate)
        widths = {"observations": observation, "actions": action, "successors": observation}
        self.buffer = setup.buffer(setup.data_size, widths)

    def noise(self) -> dict[str, Noise]:
        return {"made": Noise((), "uniform")}

    def _predict(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw_log_std = self.model(torch.cat([observations, actions], dim=1))
        return mean, bounded_log_std(raw_log_std)

    def _of_actor(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """log π for each action, and the same evened for training. The Gaussian lies around tanh(mean)."""
        mean, raw_log_std = self.actor(observations)
        log_std = bounded_log_std(raw_log_std)
        each = gaussian_log_densities(actions, mean.tanh(), log_std)
        return each, evened(each, log_std)

    @torch.no_grad()
    def between_updates(self, step: int) -> None:
        since, capacity = step - self._model_steps, self.buffer.capacity
        if since < 0 or since % self._params.rollout_freq:
            return
        size = min(capacity, self._params.rollout_size or max(1, capacity // 10)) if since else capacity
        for first in range(0, size, _CHUNK):
            pairs = self._setup.data().transitions.draw(
                self._setup.members, f"rollout/{first}", step, min(_CHUNK, size - first), ("observations", "actions")
            )
            observations, _ = self._predict(pairs.observations, pairs.actions)
            actions = self.act(observations)
            successors, _ = self._predict(observations, actions)
            self.buffer.add({"observations": observations, "actions": actions, "successors": successors})

    def update(self, batch: Batch) -> Metrics:
        if batch.before(self._model_steps):
            of_model = gaussian_log_densities(batch.successors, *self._predict(batch.observations, batch.actions))
            model_loss = -(of_model.mean(dim=1) * batch.successor_known).mean(dim=1)
            self.model_optimizer.step(model_loss)
            if self._params.clone_first:
                self.actor_optimizer.step(-self._of_actor(batch.observations, batch.actions)[1].mean(dim=(1, 2)))
            return {"model_loss": model_loss}

        made = self.buffer.sample(batch.noise["made"])
        observations, actions, successors = (torch.cat([getattr(batch, name), made[name]], dim=2) for name in made)
        known = torch.cat([batch.successor_known, torch.ones_like(batch.successor_known)], dim=1)
        of_actor, for_training = self._of_actor(observations, actions)
        of_model = gaussian_log_densities(successors, *self._predict(observations, actions)) * known[:, None]
        seen = torch.cat([observations, actions, of_actor, of_model], dim=1).detach()

        loss = discriminator_loss(*self._chance(seen).chunk(2, dim=1))
        self.discriminator_optimizer.step(loss)
        with torch.no_grad():
            chance = self._chance(seen)
        actor_loss = guided_loss(for_training.mean(dim=1), chance, alpha=self._actor_weight)
        self.actor_optimizer.step(actor_loss)
        model_loss = guided_loss(of_model.mean(dim=1), chance, alpha=self._model_weight)
        self.model_optimizer.step(model_loss)
        return {"actor_loss": actor_loss, "model_loss": model_loss, "discriminator_loss": loss}

    def _chance(self, seen: Tensor) -> Tensor:
        return self.discriminator(seen).sigmoid().clamp(0.1, 0.9)

    def act(self, observations: Tensor) -> Tensor:
        return self.actor.act(observations)
