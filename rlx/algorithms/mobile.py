"""MOBILE (Sun et al. 2023)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import RAW_STATES, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.imagination import Imagination, ImaginationParams
from rlx.algorithms.components.soft import SoftLearner
from rlx.algorithms.registry import register
from rlx.core.errors import ConfigError
from rlx.core.settings import NonNegative, Range, Rate
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.optimizer import cosine_decay


@dataclass(frozen=True, kw_only=True)
class MOBILEParams(ImaginationParams):
    """MOBILE: SAC in the learned dynamics, whose targets are lowered where the models disagree about them."""

    penalty: NonNegative = 1.0
    """β, the weight of that disagreement."""
    penalty_samples: Annotated[int, Range(at_least=1, at_most=1000)] = 10
    """Next states drawn from each elite."""
    floor_at_zero: bool = False
    """Raise negative targets to 0, as the authors do. That is wrong wherever values can be negative."""
    fixed_temperature: Rate | None = None
    """The weight of the actor's entropy. By default it is learned."""


def inconsistency(next_values: Tensor) -> Tensor:
    """U: the deviation, across elites, of each one's mean next value.

    Shapes: next_values [member, elite, sample, row]; result [member, row].
    """
    return next_values.mean(dim=2).std(dim=1)


@register
class MOBILE(Algorithm):
    name = "mobile"
    Params = MOBILEParams
    acts_with = ("learner.actor",)
    phases = ("d",)
    presets = locomotion(
        {**RAW_STATES, "train.total_train_steps": 3_000_000, "hp.floor_at_zero": True},
        {
            "hp.rollout_length": (5, 5, 5, 5, 5, 5, 5, 1, 1),
            "hp.penalty": (0.5, 0.1, 1, 1.5, 0.1, 1.5, 0.5, 0.5, 1.5),
            "hp.real_share": (0.05, 0.05, 0.5, *[0.05] * 6),
            "hp.fixed_temperature": (None, None, None, 0.2, 0.2, *[None] * 4),
        },
    )

    def __init__(self, params: MOBILEParams, setup: Setup) -> None:
        self._params, self._setup, self._ensemble = params, setup, setup.models["d"]
        if self._ensemble.elites < 2:
            raise ConfigError("mobile's penalty is the elites' disagreement, so env.learned needs at least two.")
        self._penalty = setup.members.values(params.penalty)
        self._actor_decay = cosine_decay(params.actor_decay_steps, setup.total_steps)
        self.learner = SoftLearner(params, setup, max_temperature=1, fixed_temperature=params.fixed_temperature)
        self.imagination = Imagination(params, setup)

    def noise(self) -> dict[str, Noise]:
        draws, outcomes = (self._ensemble.elites, self._params.penalty_samples), self._ensemble.limits.shape[2]
        penalty = {"outcomes": Noise((*draws, outcomes)), "their_actions": Noise((self._setup.action_size, *draws))}
        return self.learner.noise | self.imagination.noise | penalty

    def between_updates(self, step: int) -> None:
        self.imagination.roll_out(step, self.learner.policy)

    def _uncertainty(self, batch: Batch) -> Tensor:
        """Each row's uncertainty, which is 0 on the data's own rows."""
        real = batch.logged
        if real == batch.rewards.shape[1]:
            return torch.zeros_like(batch.rewards)
        observations, actions = batch.observations[..., real:], batch.actions[..., real:]
        mean, std, _ = self._ensemble.predict(observations, actions)
        outcomes = self._ensemble.sample(mean[:, :, None], std[:, :, None], batch.noise["outcomes"][..., real:])
        observations, actions = (
            part[:, None, None].expand(*outcomes.shape[:3], -1, -1) for part in (observations, actions)
        )
        following, _ = self._ensemble.advance(observations, actions, outcomes)
        noise = batch.noise["their_actions"][..., real:]
        values = self.learner.next_value(following.movedim(3, 1).flatten(2), noise.flatten(2), entropy=False)
        return torch.nn.functional.pad(inconsistency(values.unflatten(1, noise.shape[2:])), (real, 0))

    def update(self, batch: Batch) -> Metrics:
        sac, (batch, _) = self.learner, self.imagination.mix(batch)
        unsure = self._uncertainty(batch)
        next_value = sac.next_value(batch.next_observations, batch.noise["next"], entropy=False)
        target = batch.rewards - self._penalty[:, None] * unsure + batch.discounts * next_value
        metrics = sac.fit_critics(batch, target.clamp(min=0) if self._params.floor_at_zero else target)
        metrics |= sac.fit_actor(batch.observations, batch.noise["actor"], self._actor_decay(batch.progress))
        return {**metrics, "uncertainty": unsure.mean(dim=1)}

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)
