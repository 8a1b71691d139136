"""Sparse Q-learning (Xu et al. 2023), as in the authors' code."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from rlx.algorithms.base import RAW_STATES, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.in_sample import InSampleLearner, InSampleParams
from rlx.algorithms.registry import register
from rlx.core.settings import Positive
from rlx.data.batches.sampling import Batch
from rlx.nets.initializers import orthogonal

_ANTMAZE = {**RAW_STATES, "data.reward_scaling": "minus_one", "hp.learning_rate": 2e-4}


@dataclass(frozen=True, kw_only=True)
class SQLParams(InSampleParams):
    """Sparse Q-learning: clone only the logged actions that are better than their state's value."""

    alpha: Positive = 1.0
    """α, in units of value. The smaller it is, the nearer V comes to the best logged action's Q."""


def value_loss(q: Tensor, v: Tensor, *, alpha: Tensor) -> Tensor:
    """L = E[max(1 + u/(2α), 0)² + V(s)/α],   u = Q(s, a) - V(s).

    Shapes: q, v [member, batch]; alpha and result [member].
    """
    alpha = alpha[:, None]
    return ((1 + (q.detach() - v) / (2 * alpha)).relu().square() + v / alpha).mean(dim=1)


def actor_weights(advantage: Tensor, *, limit: Tensor) -> Tensor:
    """w = clip(u, 0, limit). These are the code's weights, which the published α go with, and not the paper's."""
    return advantage.relu().minimum(limit[:, None])


@register
class SQL(Algorithm):
    name = "sql"
    Params = SQLParams
    acts_with = ("learner.actor",)
    reward_scaling = "step_return_range"
    presets = {
        **locomotion(RAW_STATES),
        "antmaze": {**_ANTMAZE, "hp.alpha": 0.1},
        "antmaze-umaze-diverse": {**_ANTMAZE, "hp.alpha": 3},
    }

    def __init__(self, params: SQLParams, setup: Setup) -> None:
        self._value_loss = partial(value_loss, alpha=setup.members.values(params.alpha))
        self._weigh = partial(actor_weights, limit=setup.members.values(params.max_weight))
        self.learner = InSampleLearner(params, setup, initializer=orthogonal(), layer_norm="before")

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch, self._value_loss, self._weigh)

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
