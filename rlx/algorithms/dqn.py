"""Double DQN (Mnih et al. 2015; van Hasselt, Guez and Silver 2016)."""

from dataclasses import dataclass
from typing import Annotated, Literal

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, OnlineMode, Setup
from rlx.algorithms.components.double_q import DoubleQLearner, DoubleQParams
from rlx.algorithms.registry import register
from rlx.core.settings import PerMember, Positive, Range
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import best_choice
from rlx.nets.choices import ChoiceMask


@dataclass(frozen=True, kw_only=True)
class DQNParams(DoubleQParams):
    """DQN: online and off-policy, for discrete actions."""

    final_epsilon: Annotated[PerMember, Range(at_least=0, at_most=1)] = 0.05
    """The chance of a random action falls from 1 to this, in each experience."""
    exploration_share: Annotated[PerMember, Range(above=0, at_most=1)] = 0.1
    """The share of the experience over which it falls."""
    loss: Literal["mse", "huber"] = "mse"
    """The paper's huber suits clipped rewards. With large values, it takes rare terminals for outliers."""
    anneal: bool = False
    """Lower the learning rate to 0 over the run, so that the last policy is not one noisy iterate."""
    critic_learning_rate: Positive = 1e-4


@register
class DQN(Algorithm):
    name = "dqn"
    Params = DQNParams
    discrete = keeps_masks = True
    acts_with = ("learner.critic",)
    online_mode, learns_offline = OnlineMode.OFF_POLICY, False

    def __init__(self, params: DQNParams, setup: Setup) -> None:
        self._final, self._share = (setup.members.values(v) for v in (params.final_epsilon, params.exploration_share))
        self.learner = DoubleQLearner(params, setup, squared=params.loss == "mse", anneal=params.anneal)
        self._allowed = ChoiceMask(setup.units)

    def update(self, batch: Batch) -> Metrics:
        return self.learner.fit(batch, self.learner.critic.forward(batch.observations), self.act)

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        epsilon = 1 + (self._final - 1) * (draws.progress / self._share).clamp(max=1)
        at_random = (draws.noise["chance"] + 1) / 2 < epsilon[:, None]
        return best_choice(self._allowed(draws.noise["random"], observations)).where(
            at_random[:, None], self.act(observations)
        )

    def act(self, observations: Tensor) -> Tensor:
        return best_choice(self._allowed(self.learner.critic.forward(observations), observations))
