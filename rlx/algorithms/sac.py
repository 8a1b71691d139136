"""Soft actor-critic (Haarnoja et al. 2018), with a temperature for each task (Yu et al. 2019)."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import TRANSITION, Algorithm, Metrics, OnlineMode, Setup
from rlx.algorithms.components.soft import SoftLearner, SoftParams
from rlx.algorithms.registry import register
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class SACParams(SoftParams):
    """SAC: online and off-policy, for continuous actions."""


@register
class SAC(Algorithm):
    name = "sac"
    Params = SACParams
    batch_fields = (*TRANSITION, "tasks")
    acts_with = ("learner.actor",)
    online_mode, learns_offline = OnlineMode.OFF_POLICY, False

    def __init__(self, params: SACParams, setup: Setup) -> None:
        self.learner = SoftLearner(params, setup, tasks=setup.tasks)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise

    def update(self, batch: Batch) -> Metrics:
        sac, tasks = self.learner, batch.tasks.long()
        next_value = sac.next_value(batch.next_observations, batch.noise["next"], entropy=True, tasks=tasks)
        metrics = sac.fit_critics(batch, batch.rewards + batch.discounts * next_value)
        return metrics | sac.fit_actor(batch.observations, batch.noise["actor"], tasks=tasks)

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        return self.learner.policy(observations).sample(draws.noise["explore"])[0]

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)
