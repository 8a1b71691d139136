"""Fitting the value of a fixed policy by repeated backups. The `q` phase and FQE share it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.data.batches.sampling import Batch
from rlx.data.dataset import Dataset
from rlx.nets.critics import Critics
from rlx.nets.inputs import Standardiser, action_features
from rlx.nets.optimizer import Adam

FIELDS = ("observations", "actions", "rewards", "next_observations", "discounts")
_E_FOLDINGS = 10
"""By default, a fit makes enough backups for its starting error to fall by e this many times."""


def backup_interval(steps: int, discount: float) -> int:
    """Updates between target copies. A fixed 100 would leave 13% of the value out of 20,000 updates at γ = 0.99."""
    return max(1, min(100, math.floor(steps * max(1 - discount, 1e-3) / _E_FOLDINGS)))


def sample_fields(discount: float) -> tuple[str, ...]:
    """What `ScaledQ.calibrate` reads."""
    return ("observations", "endless_returns" if discount < 1 else "returns")


class ScaledQ(Stateful):
    """Critics whose outputs are standardised by the data's returns, so that one learning rate suits any rewards."""

    def __init__(
        self, members: Members, observation_size: int, action_size: int, hidden_sizes: Sequence[int], critics: int
    ) -> None:
        self._action_size = action_size
        self.critics = Critics(members, "fitted_q", (observation_size + action_size, *hidden_sizes, 1), copies=critics)
        self.inputs = Standardiser(observation_size, members.device)
        self.levels = torch.tensor([0.0, 1.0, -1e30, 1e30], device=members.device).repeat(len(members), 1)
        """The values' centre and spread, and the least and most that any policy could earn."""

    def calibrate(self, member: int, sample: Batch, discount: float, dataset: Dataset) -> None:
        self.inputs.fit(sample.observations)
        returns = getattr(sample, sample_fields(discount)[-1])
        spread = max(float(returns.std(correction=0)), float(returns.abs().mean()) / 10) or 1.0
        rewards = (*dataset.reward_range, 0.0) if dataset.terminals.any() else dataset.reward_range
        low, high = (min(rewards) / (1 - discount), max(rewards) / (1 - discount)) if discount < 1 else (-1e30, 1e30)
        self.levels[member] = torch.tensor([float(returns.mean()), spread, low, high])

    def __call__(self, observations: Tensor, actions: Tensor, critics: Critics | None = None) -> Tensor:
        """Shape: [member, critic, batch]."""
        standard = (critics or self.critics)(self.inputs(observations), action_features(actions, self._action_size))
        return standard * self.levels[:, 1, None, None] + self.levels[:, 0, None, None]

    def possible(self, values: Tensor) -> Tensor:
        return values.clamp(self.levels[:, 2, None, None], self.levels[:, 3, None, None])


def backup_loss(q: Tensor, next_q: Tensor, batch: Batch, weights: Tensor) -> Tensor:
    """L = Σᵢ E[w (Qᵢ(s, a) - r - γ(1 - d) Q̄ᵢ(s', a'))²].

    Each critic backs up from its own target, since the least of several would bias the value down.
    Shapes: q, next_q [member, critic, batch]; weights [member, batch or 1].
    """
    target = batch.rewards[:, None] + batch.discounts[:, None] * next_q.detach()
    return (weights[:, None] * (q - target).square()).mean(dim=2).sum(dim=1)


class Backups(Stateful):
    def __init__(self, q: ScaledQ, learning_rate: Tensor, intervals: Sequence[int], update_rate: float = 1) -> None:
        """`intervals` has each member's number of updates between moves of its target."""
        self._q, self._intervals, self._update_rate = q, intervals, update_rate
        self.target = q.critics.target()
        self.optimizer = Adam(q.critics, learning_rate=learning_rate, weight_decay=torch.zeros_like(learning_rate))

    def step(self, batch: Batch, next_actions: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """One update. The loss is in units of the values' variance."""
        q = self._q
        next_q = q.possible(q(batch.next_observations, next_actions, self.target))
        loss = backup_loss(q(batch.observations, batch.actions), next_q, batch, weights / q.levels[:, 1, None] ** 2)
        # The rate falls over the second half, so that the estimate is not one noisy iterate.
        self.optimizer.step(loss, rate_scale=(2 - 2 * batch.progress).clamp(max=1))
        for member, interval in enumerate(self._intervals):
            if batch.every(interval):
                self.target.flat[member].lerp_(q.critics.flat[member], self._update_rate)
        return loss
