"""Behaviour cloning, for continuous and for discrete actions."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import choice_loss, cloning_loss, evened
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, Positive, Sizes
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import (
    GaussianActor,
    TanhActor,
    best_choice,
    bounded_log_std,
    gaussian_log_densities,
)
from rlx.nets.choices import ChoiceMask
from rlx.nets.mlp import MLP


@dataclass(frozen=True, kw_only=True)
class BCParams:
    """Behaviour cloning: imitate the logged actions. It needs no rewards."""

    loss: Literal["mse", "likelihood"] = "mse"
    """mse fits a deterministic actor, as CORL does. likelihood fits a Gaussian around it."""
    actor_hidden_sizes: Sizes = (256, 256)
    actor_learning_rate: Positive = 3e-4


def likelihood_loss(mean: Tensor, raw_log_std: Tensor, logged: Tensor, *, even: bool = False) -> Tensor:
    """L = -E[log π(a|s)], for a Gaussian around tanh(mean), with log σ mapped into [-5, 2] by a tanh.

    D2C squashes the Gaussian itself, which sends the target of an action that lies on its bound to infinity.
    Shapes: all [member, action, batch]; result [member].
    """
    log_std = bounded_log_std(raw_log_std)
    each = gaussian_log_densities(logged, mean.tanh(), log_std)
    return -(evened(each, log_std) if even else each).sum(dim=1).mean(dim=1)


@register
class BC(Algorithm):
    name = "bc"
    Params = BCParams
    takes_images = True
    batch_fields = ("observations", "actions")
    acts_with = ("actor",)
    presets = locomotion()

    def __init__(self, params: BCParams, setup: Setup) -> None:
        actor_class, outputs = (TanhActor, 1) if params.loss == "mse" else (GaussianActor, 2)
        sizes = (setup.observation_size, *params.actor_hidden_sizes, outputs * setup.action_size)
        self.actor = actor_class(setup.members, "actor", sizes)
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)

    def _loss(self, observations: Tensor, actions: Tensor, *, even: bool = False) -> Tensor:
        if isinstance(self.actor, GaussianActor):
            return likelihood_loss(*self.actor(observations), actions, even=even)
        return cloning_loss(self.act(observations), actions)

    def update(self, batch: Batch) -> Metrics:
        loss = self._loss(batch.observations, batch.actions, even=True)
        self.actor_optimizer.step(loss)
        return {"actor_loss": loss}

    def held_out_metrics(self, observations: Tensor, actions: Tensor) -> Metrics:
        return {"loss": self._loss(observations, actions)}

    def act(self, observations: Tensor) -> Tensor:
        return (
            self.actor.act(observations)
            if isinstance(self.actor, GaussianActor)
            else self.actor.forward(observations).tanh()
        )


@dataclass(frozen=True, kw_only=True)
class DiscreteBCParams:
    logit_penalty: NonNegative = 0.5
    """β, which keeps the model from being too sure."""
    actor_hidden_sizes: Sizes = (256, 256)
    actor_learning_rate: Positive = 1e-3


@register
class DiscreteBC(Algorithm):
    name = "bc"
    Params = DiscreteBCParams
    discrete = keeps_masks = takes_images = True
    batch_fields = ("observations", "actions")
    acts_with = ("actor",)

    def __init__(self, params: DiscreteBCParams, setup: Setup) -> None:
        self._penalty, self._allowed = setup.members.values(params.logit_penalty), ChoiceMask(setup.units)
        self.actor = MLP(
            setup.members, "actor", (setup.observation_size, *params.actor_hidden_sizes, setup.action_size)
        )
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)

    def update(self, batch: Batch) -> Metrics:
        loss = choice_loss(self.actor.forward(batch.observations), batch.actions, penalty=self._penalty)
        self.actor_optimizer.step(loss)
        return {"actor_loss": loss}

    def act(self, observations: Tensor) -> Tensor:
        return best_choice(self._allowed(self.actor.forward(observations), observations))
