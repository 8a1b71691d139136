"""Policy-guided offline RL (Xu et al. 2022)."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from rlx.algorithms.base import RAW_STATES, TRANSITION, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import (
    expectile_loss,
    exponential_weights,
    normalised_value,
    weighted_likelihood_loss,
)
from rlx.algorithms.registry import register
from rlx.core.settings import Count, NonNegative, PerMember, Positive, Range, Sizes
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import LogStd, gaussian_log_density
from rlx.nets.critics import Values
from rlx.nets.mlp import MLP
from rlx.nets.optimizer import cosine_decay

_ANTMAZE = {
    **RAW_STATES,
    "data.reward_scaling": "minus_one",
    "hp": {"expectile": 0.9, "alpha": 10, "value_layer_norm": False},
}


@dataclass(frozen=True, kw_only=True)
class PORParams:
    """POR: a guide proposes a better next state, and an executor finds the action that reaches it."""

    guide: Literal["weighted", "gradient"] = "weighted"
    """weighted clones the better logged next states; gradient climbs V while staying likely under the data."""
    expectile: Annotated[PerMember, Range(above=0, below=1)] = 0.5
    """τ, of V."""
    alpha: NonNegative = 3.0
    """α: how strongly the guide favours value."""
    value_layer_norm: bool = True
    decay_steps: Count | None = 1_000_000
    """Both policies' rates fall to 0 on a cosine over this many updates, or over the run if that is longer."""
    value_hidden_sizes: Sizes = (256, 256)
    guide_hidden_sizes: Sizes = (256, 256)
    actor_hidden_sizes: Sizes = (1024, 1024)
    """The executor's."""
    value_learning_rate: Positive = 1e-4
    guide_learning_rate: Positive = 1e-3
    actor_learning_rate: Positive = 1e-3


def value_loss(target: Tensor, values: Tensor, *, expectile: Tensor) -> Tensor:
    """The mean over the twins of the expectile loss against y = r + γ V̄(s').

    Shapes: target [member, batch]; values [member, copy, batch]; expectile and result [member].
    """
    return expectile_loss(target[:, None].expand_as(values).flatten(1), values.flatten(1), expectile=expectile)


def gradient_guide_loss(value: Tensor, behaviour_log_density: Tensor, *, alpha: Tensor) -> Tensor:
    """L = -α E[V(ŝ)] / sg(E|V(ŝ)|) - E[log g_b(ŝ|s)].

    Shapes: value, behaviour_log_density [member, batch]; alpha and result [member].
    """
    return -alpha * normalised_value(value) - behaviour_log_density.mean(dim=1)


class _Gaussian(Stateful):
    """A plain Gaussian with no tanh, and its optimiser."""

    def __init__(self, setup: Setup, name: str, sizes: tuple[int, ...], learning_rate: PerMember) -> None:
        self.mean, self.log_std = MLP(setup.members, name, sizes), LogStd(setup.members, sizes[-1], limits=(-5, 2))
        self.optimizer = setup.adam(self.mean, self.log_std, learning_rate=learning_rate)

    def log_density(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        return gaussian_log_density(outputs, self.mean.forward(inputs), self.log_std())


@register
class POR(Algorithm):
    name = "por"
    Params = PORParams
    batch_fields = (*TRANSITION, "successors")
    acts_with = ("guide.mean", "executor.mean")
    reward_scaling = "step_return_range"
    presets = {
        **locomotion(
            RAW_STATES,
            {
                "hp.guide": 3 * ("weighted",) + 3 * ("gradient",) + 3 * ("weighted",),
                "hp.expectile": (0.5, 0.5, 0.5, 0.7, 0.7, 0.7, 0.5, 0.5, 0.5),
                "hp.alpha": (3, 3, 3, 50, 50, 5, 3, 3, 3),
                "hp.value_layer_norm": (True, True, True, False, False, True, True, True, True),
            },
        ),
        "antmaze": {**_ANTMAZE, "hp.learning_rate": 1e-4},
        "antmaze-umaze": _ANTMAZE,
    }

    def __init__(self, params: PORParams, setup: Setup) -> None:
        members, state = setup.members, setup.observation_size
        self._setup, self._decay = setup, cosine_decay(params.decay_steps, setup.total_steps)
        self._expectile, self._alpha = members.values(params.expectile), members.values(params.alpha)
        self._max_weight = members.values(100)

        sizes = (state, *params.value_hidden_sizes, 1)
        self.values = Values(
            members, "value", sizes, copies=2, layer_norm="before" if params.value_layer_norm else None
        )
        self.target_values = self.values.target()
        self.value_optimizer = setup.adam(self.values, learning_rate=params.value_learning_rate)
        guide = ((state, *params.guide_hidden_sizes, state), params.guide_learning_rate)
        self.guide = _Gaussian(setup, "guide", *guide)
        # The authors fit this one beforehand. Here it learns alongside, so that a run is one phase.
        self.behaviour = _Gaussian(setup, "behaviour", *guide) if params.guide == "gradient" else None
        sizes = (2 * state, *params.actor_hidden_sizes, setup.action_size)
        self.executor = _Gaussian(setup, "executor", sizes, params.actor_learning_rate)

    def noise(self) -> dict[str, Noise]:
        return {"guide": Noise((self._setup.observation_size,))} if self.behaviour else {}

    def update(self, batch: Batch) -> Metrics:
        target = batch.rewards + batch.discounts * self.target_values(batch.next_observations).amin(dim=1)
        values = self.values(batch.observations)
        v_loss = value_loss(target, values, expectile=self._expectile)
        self.value_optimizer.step(v_loss)
        self.target_values.track(self.values, self._setup.target_rate)

        decay = self._decay(batch.progress)
        guide_loss = (
            self._gradient_loss(batch, self.behaviour) if self.behaviour else self._weighted_loss(batch, target)
        )
        self.guide.optimizer.step(guide_loss, rate_scale=decay)

        inputs = torch.cat([batch.observations, batch.successors], dim=1)
        actor_loss = -self.executor.log_density(inputs, batch.actions).mean(dim=1)
        self.executor.optimizer.step(actor_loss, rate_scale=decay)
        return {
            "value_loss": v_loss,
            "guide_loss": guide_loss,
            "actor_loss": actor_loss,
            "value": values.mean(dim=(1, 2)),
        }

    def _weighted_loss(self, batch: Batch, target: Tensor) -> Tensor:
        with torch.no_grad():
            advantage = target - self.values(batch.observations).amin(dim=1)
        weights = exponential_weights(advantage, inverse_temperature=self._alpha, limit=self._max_weight)
        return weighted_likelihood_loss(self.guide.log_density(batch.observations, batch.successors), weights)

    def _gradient_loss(self, batch: Batch, behaviour: _Gaussian) -> Tensor:
        behaviour.optimizer.step(-behaviour.log_density(batch.observations, batch.successors).mean(dim=1))
        proposed = self.guide.mean.forward(batch.observations) + self.guide.log_std().exp() * batch.noise["guide"]
        value = self.values(proposed).min(dim=1).values
        return gradient_guide_loss(value, behaviour.log_density(batch.observations, proposed), alpha=self._alpha)

    def act(self, observations: Tensor) -> Tensor:
        goal = self.guide.mean.forward(observations)
        return self.executor.mean.forward(torch.cat([observations, goal], dim=1)).clamp(-1, 1)
