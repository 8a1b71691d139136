"""Conservative Q-learning (Kumar et al. 2020), for continuous and for discrete actions."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.components.conservative import PRESETS, ConservativeLearner, ConservativeParams
from rlx.algorithms.components.double_q import DoubleQLearner, DoubleQParams
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import best_choice
from rlx.nets.choices import ChoiceMask


@dataclass(frozen=True, kw_only=True)
class CQLParams(ConservativeParams):
    """Conservative Q-learning: push down the values of actions that the data does not hold."""


@register
class CQL(Algorithm):
    name = "cql"
    Params = CQLParams
    acts_with = ("learner.actor",)
    reward_scaling = "deviation"
    presets = PRESETS

    def __init__(self, params: CQLParams, setup: Setup) -> None:
        self.learner = ConservativeLearner(params, setup)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch)

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)


@dataclass(frozen=True, kw_only=True)
class DiscreteCQLParams(DoubleQParams):
    conservative_weight: NonNegative = 1.0
    """α, on the gap between the values of all choices and of the logged one."""


def discrete_gap(q: Tensor, choices: Tensor) -> Tensor:
    """E[logsumexp over all choices of Q(s, ·) - Q(s, a)].

    Shapes: q [member, choice, batch]; choices [member, 1, batch]; result [member].
    """
    return (q.logsumexp(dim=1) - q.gather(1, choices).squeeze(1)).mean(dim=1)


@register
class DiscreteCQL(Algorithm):
    name = "cql"
    Params = DiscreteCQLParams
    discrete = keeps_masks = True
    acts_with = ("learner.critic",)
    reward_scaling = "deviation"

    def __init__(self, params: DiscreteCQLParams, setup: Setup) -> None:
        self._weight, self._allowed = setup.members.values(params.conservative_weight), ChoiceMask(setup.units)
        self.learner = DoubleQLearner(params, setup)

    def update(self, batch: Batch) -> Metrics:
        q = self.learner.critic.forward(batch.observations)
        gap = discrete_gap(q, batch.actions)
        return {**self.learner.fit(batch, q, self.act, self._weight * gap), "gap": gap}

    def act(self, observations: Tensor) -> Tensor:
        return best_choice(self._allowed(self.learner.critic.forward(observations), observations))
