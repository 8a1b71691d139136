"""Double DQN, which the discrete forms of CQL and BCQ share. The defaults are d3rlpy's."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rlx.algorithms.base import Metrics, Setup
from rlx.algorithms.components.losses import critic_loss, huber_loss
from rlx.core.settings import Count, Positive, Sizes
from rlx.core.state import Stateful
from rlx.data.batches.sampling import Batch
from rlx.nets.mlp import MLP


@dataclass(frozen=True, kw_only=True)
class DoubleQParams:
    target_update_interval: Count | None = None
    """Copy the target whole, once in this many updates. By default it follows at train.update_rate,
    which suits short runs too; d3rlpy copies every 8,000."""
    critic_hidden_sizes: Sizes = (256, 256)
    critic_learning_rate: Positive = 6.25e-5


class DoubleQLearner(Stateful):
    def __init__(self, params: DoubleQParams, setup: Setup, *, squared: bool = False, anneal: bool = False) -> None:
        """The loss is Huber's, unless it is `squared`."""
        self._squared, self._anneal = squared, anneal
        self._interval, self._target_rate = params.target_update_interval, setup.target_rate
        self.critic = MLP(
            setup.members, "critic", (setup.observation_size, *params.critic_hidden_sizes, setup.action_size)
        )
        self.target_critic = self.critic.target()
        self.optimizer = setup.adam(self.critic, learning_rate=params.critic_learning_rate)

    def fit(
        self, batch: Batch, q: Tensor, choose: Callable[[Tensor], Tensor], extra_loss: Tensor | float = 0
    ) -> Metrics:
        """`q` is the critic at the batch's observations. `choose` picks the next action, and the target values it."""
        with torch.no_grad():
            next_q = self.target_critic.forward(batch.next_observations).gather(1, choose(batch.next_observations))
        target = batch.rewards + batch.discounts * next_q.squeeze(1)
        taken = q.gather(1, batch.actions)
        loss = (critic_loss(taken, target) if self._squared else huber_loss(taken.squeeze(1), target)) + extra_loss
        self.optimizer.step(loss, rate_scale=(1 - batch.progress).clamp(min=0) if self._anneal else None)
        if self._interval is None:
            self.target_critic.track(self.critic, self._target_rate)
        elif batch.every(self._interval):
            self.target_critic.flat.copy_(self.critic.flat)
        return {"critic_loss": loss, "q_target": target.mean(dim=1)}
