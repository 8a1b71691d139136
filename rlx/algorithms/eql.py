"""Exponential Q-learning (Xu et al. 2023), as in the authors' code."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from rlx.algorithms.base import RAW_STATES, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.in_sample import InSampleLearner, InSampleParams
from rlx.algorithms.components.losses import exponential_weights
from rlx.algorithms.registry import register
from rlx.core.settings import Positive
from rlx.data.batches.sampling import Batch
from rlx.nets.initializers import orthogonal

_ANTMAZE = {**RAW_STATES, "data.reward_scaling": "minus_one", "hp.learning_rate": 2e-4}


@dataclass(frozen=True, kw_only=True)
class EQLParams(InSampleParams):
    """Exponential Q-learning: V is a soft maximum of Q over the logged actions."""

    alpha: Positive = 2.0
    """α, in units of value. The smaller it is, the harder that maximum."""


def value_loss(q: Tensor, v: Tensor, *, alpha: Tensor) -> Tensor:
    """L = E[exp(z - m) + exp(-m) V(s)/α],   z = min((Q(s, a) - V(s))/α, 5).

    m = sg(max(the member's largest z, -1)) only guards against overflow.
    Shapes: q, v [member, batch]; alpha and result [member].
    """
    alpha = alpha[:, None]
    z = ((q.detach() - v) / alpha).clamp(max=5)
    m = z.detach().amax(dim=1, keepdim=True).clamp(min=-1)
    return ((z - m).exp() + (-m).exp() * v / alpha).mean(dim=1)


@register
class EQL(Algorithm):
    name = "eql"
    Params = EQLParams
    acts_with = ("learner.actor",)
    reward_scaling = "step_return_range"
    presets = {
        **locomotion(RAW_STATES),
        "antmaze": {**_ANTMAZE, "hp.alpha": 0.5},
        "antmaze-umaze-diverse": {**_ANTMAZE, "hp.alpha": 5},
    }

    def __init__(self, params: EQLParams, setup: Setup) -> None:
        alpha, limit = setup.members.values(params.alpha), setup.members.values(params.max_weight)
        self._value_loss = partial(value_loss, alpha=alpha)
        # The code's weights are exp(10 u/α), which the published α go with. The paper has no factor of 10.
        self._weigh = partial(exponential_weights, inverse_temperature=10 / alpha, limit=limit)
        self.learner = InSampleLearner(params, setup, initializer=orthogonal(), layer_norm="before")

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch, self._value_loss, self._weigh)

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
