"""Batch-constrained Q-learning for discrete actions (Fujimoto et al. 2019)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.components.double_q import DoubleQLearner, DoubleQParams
from rlx.algorithms.components.losses import choice_loss
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, PerMember, Positive, Range, Sizes
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import best_choice
from rlx.nets.choices import ChoiceMask
from rlx.nets.mlp import MLP


@dataclass(frozen=True, kw_only=True)
class BCQParams(DoubleQParams):
    """BCQ: Q-learning among the choices that the data makes likely enough."""

    threshold: Annotated[PerMember, Range(at_least=0, below=1)] = 0.3
    """A choice is allowed if it is more than this share as likely as the likeliest. At 0, all are."""
    logit_penalty: NonNegative = 0.01
    """β, which keeps the behaviour model from being too sure. At d3rlpy's 0.5, the rarer of two choices
    keeps nearly half the likelihood of the other even if it was never logged, so nothing is ruled out."""
    actor_hidden_sizes: Sizes = (256, 256)
    """The behaviour model's."""
    actor_learning_rate: Positive = 6.25e-5


def best_allowed(q: Tensor, logits: Tensor, *, threshold: Tensor) -> Tensor:
    """The best choice among those with b(a|s) / max b(·|s) above the threshold.

    Shapes: q, logits [member, choice, batch]; threshold [member]; result [member, 1, batch].
    """
    allowed = logits - logits.amax(dim=1, keepdim=True) > threshold.log()[:, None, None]
    return best_choice(q.where(allowed, -torch.inf))


@register
class BCQ(Algorithm):
    name = "bcq"
    Params = BCQParams
    discrete = keeps_masks = True
    acts_with = ("behaviour", "learner.critic")

    def __init__(self, params: BCQParams, setup: Setup) -> None:
        members = setup.members
        self._threshold, self._penalty = members.values(params.threshold), members.values(params.logit_penalty)
        self.learner, self._allowed = DoubleQLearner(params, setup), ChoiceMask(setup.units)
        self.behaviour = MLP(
            members, "behaviour", (setup.observation_size, *params.actor_hidden_sizes, setup.action_size)
        )
        self.behaviour_optimizer = setup.adam(self.behaviour, learning_rate=params.actor_learning_rate)

    def update(self, batch: Batch) -> Metrics:
        metrics = self.learner.fit(batch, self.learner.critic.forward(batch.observations), self.act)
        loss = choice_loss(self.behaviour.forward(batch.observations), batch.actions, penalty=self._penalty)
        self.behaviour_optimizer.step(loss)
        return {**metrics, "actor_loss": loss}

    def act(self, observations: Tensor) -> Tensor:
        q, logits = self.learner.critic.forward(observations), self.behaviour.forward(observations)
        return best_allowed(q, self._allowed(logits, observations), threshold=self._threshold)
