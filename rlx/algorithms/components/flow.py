"""A flow from noise to the logged actions (Lipman et al. 2023), which flow cloning and FQL share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Setup
from rlx.core.settings import Positive, Range, Sizes
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.mlp import MLP

Velocity = Callable[[Tensor, Tensor], Tensor]
"""From points [member, action, batch] and times [member, 1, batch] to the velocity there."""


@dataclass(frozen=True, kw_only=True)
class FlowParams:
    flow_steps: Annotated[int, Range(at_least=1, at_most=1000)] = 10
    """The Euler steps from noise to an action. Each is a pass of the network."""
    flow_hidden_sizes: Sizes = (256, 256, 256)
    flow_learning_rate: Positive = 3e-4


def flow_loss(velocity: Velocity, start: Tensor, logged: Tensor, time: Tensor) -> Tensor:
    """L = E[(v((1 - t) x₀ + t a, t) - (a - x₀))²], a mean over action dimensions too.

    Shapes: start (x₀), logged (a) [member, action, batch]; time (t) [member, 1, batch]; result [member].
    """
    return (velocity(start.lerp(logged, time), time) - (logged - start)).square().mean(dim=(1, 2))


def integrated(velocity: Velocity, start: Tensor, steps: int) -> Tensor:
    """x ← x + v(x, i / n) / n for each i below n, and then clipped to ±1. Shape: [member, action, batch]."""
    point = start
    for step in range(steps):
        point = point + velocity(point, torch.full_like(start[:, :1], step / steps)) / steps
    return point.clamp(-1, 1)


class FlowLearner(Stateful):
    def __init__(self, params: FlowParams, setup: Setup) -> None:
        action, self._steps = setup.action_size, params.flow_steps
        self.noise = {"flow_start": Noise((action,)), "flow_time": Noise((1,), "uniform")}
        sizes = (setup.observation_size + action + 1, *params.flow_hidden_sizes, action)
        self.velocity = MLP(setup.members, "flow", sizes)
        self.optimizer = setup.adam(self.velocity, learning_rate=params.flow_learning_rate)

    def _at(self, observations: Tensor) -> Velocity:
        return lambda points, times: self.velocity.forward(torch.cat([observations, points, times], dim=1))

    def fit(self, batch: Batch) -> Tensor:
        """Take a step, and give the loss."""
        time = (batch.noise["flow_time"] + 1) / 2
        loss = flow_loss(self._at(batch.observations), batch.noise["flow_start"], batch.actions, time)
        self.optimizer.step(loss)
        return loss

    @torch.no_grad()
    def actions(self, observations: Tensor, noise: Tensor) -> Tensor:
        return integrated(self._at(observations), noise, self._steps)
