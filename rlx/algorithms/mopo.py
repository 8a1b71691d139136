"""MOPO (Yu et al. 2020)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rlx.algorithms.base import RAW_REWARDS, RAW_STATES, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.imagination import Imagination, ImaginationParams
from rlx.algorithms.components.soft import SoftLearner
from rlx.algorithms.registry import register
from rlx.core.errors import ConfigError
from rlx.core.settings import NonNegative
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.dynamics.ensemble import Prediction
from rlx.nets.optimizer import cosine_decay


@dataclass(frozen=True, kw_only=True)
class MOPOParams(ImaginationParams):
    """MOPO: SAC in the learned dynamics, whose rewards are lowered where the models are unsure."""

    penalty: NonNegative = 1.0
    """λ, the reward, in its deviations, lost for each unit of uncertainty."""
    uncertainty: Literal["auto", "largest_std", "largest_distance", "spread"] = "auto"
    """The largest ‖σ‖ among the models, the largest distance of a model's mean from that of all, or the norm of
    their means' deviation. auto is the first for prob dynamics, and the second for mlp, which has no σ."""


def uncertainty(kind: str, mean: Tensor, std: Tensor) -> Tensor:
    """Shapes: mean, std [member, model, outcome, row]; result [member, row]."""
    if kind == "largest_std":
        return std.square().sum(dim=2).amax(dim=1).sqrt()
    squares = (mean - mean.mean(dim=1, keepdim=True))[:, :, :-1].square().sum(dim=2)
    return (squares.amax(dim=1) if kind == "largest_distance" else squares.mean(dim=1)).sqrt()


@register
class MOPO(Algorithm):
    name = "mopo"
    Params = MOPOParams
    acts_with = ("learner.actor",)
    phases = ("d",)
    reward_scaling = "deviation"
    presets = locomotion(
        {**RAW_STATES, **RAW_REWARDS, "train.total_train_steps": 3_000_000},
        {"hp.rollout_length": (5, 5, 5, 5, 5, 5, 5, 1, 1), "hp.penalty": (0.5, 0.5, 2.5, 5, 2.5, 5, 0.5, 2.5, 2.5)},
    )

    def __init__(self, params: MOPOParams, setup: Setup) -> None:
        ensemble = setup.models["d"]
        automatic = "largest_std" if ensemble.probabilistic else "largest_distance"
        self._kind = automatic if params.uncertainty == "auto" else params.uncertainty
        if not (ensemble.probabilistic if self._kind == "largest_std" else ensemble.models > 1):
            raise ConfigError(f"hp.uncertainty={self._kind} would be 0 everywhere with these env.learned settings.")
        self._penalty, self._reward_scale = setup.members.values(params.penalty), setup.reward_scale
        self._actor_decay = cosine_decay(params.actor_decay_steps, setup.total_steps)
        self.learner = SoftLearner(params, setup, max_temperature=1)
        self.imagination = Imagination(params, setup)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise | self.imagination.noise

    def _uncertainty(self, prediction: Prediction) -> Tensor:
        std = torch.cat([prediction.std[:, :, :-1], prediction.std[:, :, -1:] * self._reward_scale], dim=2)
        return uncertainty(self._kind, prediction.mean, std)

    def between_updates(self, step: int) -> None:
        self.imagination.roll_out(step, self.learner.policy, self._uncertainty)

    def update(self, batch: Batch) -> Metrics:
        sac, (batch, unsure) = self.learner, self.imagination.mix(batch)
        next_value = sac.next_value(batch.next_observations, batch.noise["next"], entropy=True)
        metrics = sac.fit_critics(batch, batch.rewards - self._penalty[:, None] * unsure + batch.discounts * next_value)
        metrics |= sac.fit_actor(batch.observations, batch.noise["actor"], self._actor_decay(batch.progress))
        return {**metrics, "uncertainty": unsure.mean(dim=1)}

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)
