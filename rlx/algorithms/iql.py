"""Implicit Q-learning (Kostrikov, Nair and Levine 2021)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, OnlineMode, Setup, locomotion
from rlx.algorithms.components.in_sample import InSampleLearner, InSampleParams
from rlx.algorithms.components.losses import expectile_loss, exponential_weights
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, PerMember, Range
from rlx.data.batches.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class IQLParams(InSampleParams):
    """Implicit Q-learning: clone the logged actions, weighted toward the better ones."""

    expectile: Annotated[PerMember, Range(above=0, below=1)] = 0.7
    """τ. At 0.5, V is the mean of Q over the data's actions; near 1, their maximum."""
    inverse_temperature: NonNegative = 3.0
    """β. At 0 the actor clones the data; larger values favour high-advantage actions."""


@register
class IQL(Algorithm):
    name = "iql"
    Params = IQLParams
    takes_images = True
    acts_with = ("learner.actor",)
    online_mode = OnlineMode.OFF_POLICY
    reward_scaling = "step_return_range"
    presets = {
        **locomotion(),
        "antmaze": {"hp.expectile": 0.9, "hp.inverse_temperature": 10, "data.reward_scaling": "minus_one"},
    }

    def __init__(self, params: IQLParams, setup: Setup) -> None:
        values = setup.members.values
        self._value_loss = partial(expectile_loss, expectile=values(params.expectile))
        self._weigh = partial(
            exponential_weights, inverse_temperature=values(params.inverse_temperature), limit=values(params.max_weight)
        )
        self.learner = InSampleLearner(params, setup)

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch, self._value_loss, self._weigh)

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        return self.act(observations) + self.learner.log_std().exp() * draws.noise["explore"]

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
