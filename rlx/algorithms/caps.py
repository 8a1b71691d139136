"""CAPS (Chemingui et al. 2025): IQL on the rewards, IQL on minus the costs, and a switch between the two."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from torch import Tensor

from rlx.algorithms.base import TRANSITION, Algorithm, Metrics, Setup
from rlx.algorithms.components.in_sample import InSampleLearner, InSampleParams
from rlx.algorithms.components.losses import expectile_loss, exponential_weights
from rlx.algorithms.registry import register
from rlx.core.errors import ConfigError
from rlx.core.settings import NonNegative, PerMember, Range
from rlx.data.batches.sampling import Batch
from rlx.data.dataset import Dataset

_FEWEST_COSTS = 20


@dataclass(frozen=True, kw_only=True)
class CAPSParams(InSampleParams):
    """CAPS: take IQL's action where its cost is allowed, and otherwise the action of an IQL that shuns costs."""

    expectile: Annotated[PerMember, Range(above=0, below=1)] = 0.7
    """τ, of both learners."""
    inverse_temperature: NonNegative = 3.0
    """β, of both learners."""


def affordable(earning: Tensor, careful: Tensor, *, rate: float, discount: Tensor) -> Tensor:
    """Whether Q_c(s, a_r) ≤ max(rate + γ Q_c(s, a_c), Q_c(s, a_c)).

    If that holds at every step, the mean cost of a step is at most the rate, or what the careful policy cannot avoid.
    The paper's budget for an episode needs the cost so far as an input, and a plant's run has no end.
    Shapes: earning and careful, the two actions' cost values, and the result [member, row]; discount [member].
    """
    return earning <= (rate + discount[:, None] * careful).maximum(careful)


@register
class CAPS(Algorithm):
    name = "caps"
    Params = CAPSParams
    batch_fields = (*TRANSITION, "costs")
    acts_with = ("earning.actor", "careful.actor", "careful.critics")
    keeps_costs = True
    reward_scaling = "step_return_range"

    def __init__(self, params: CAPSParams, setup: Setup) -> None:
        assert setup.units and setup.max_cost_rate is not None
        values, self._discount = setup.members.values, setup.discount
        self._cost_scale = 1 / setup.units.usual_cost
        self._rate = setup.max_cost_rate * self._cost_scale
        self._value_loss = partial(expectile_loss, expectile=values(params.expectile))
        self._weigh = partial(
            exponential_weights, inverse_temperature=values(params.inverse_temperature), limit=values(params.max_weight)
        )
        self.earning = InSampleLearner(params, setup)
        self.careful = InSampleLearner(params, setup, prefix="careful/")

    @classmethod
    def check_data(cls, dataset: Dataset) -> None:
        assert dataset.costs is not None
        if (count := np.count_nonzero(dataset.costs)) < _FEWEST_COSTS:
            raise ConfigError(
                f"caps learns a limit from the steps that break it, and only {count} of the log's steps have a cost. "
                "Use svg, which learns where the readings go, or tighten data.limits."
            )

    def update(self, batch: Batch) -> Metrics:
        costly = Batch(**{**vars(batch), "rewards": -self._cost_scale * batch.costs})
        for_costs = self.careful.update(costly, self._value_loss, self._weigh)
        metrics = self.earning.update(batch, self._value_loss, self._weigh)
        return metrics | {f"cost_{name}": value for name, value in for_costs.items()}

    def act(self, observations: Tensor) -> Tensor:
        earning, careful = self.earning.actor(observations), self.careful.actor(observations)
        costs = [-self.careful.critics(observations, actions).mean(dim=1) for actions in (earning, careful)]
        return earning.where(affordable(*costs, rate=self._rate, discount=self._discount)[:, None], careful)
