"""Behaviour cloning by flow matching (Lipman et al. 2023), and the best of several draws (Park et al. 2025's IFQL)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import TRANSITION, Algorithm, Cues, Metrics, Setup
from rlx.algorithms.components.flow import FlowLearner, FlowParams
from rlx.algorithms.components.losses import critic_loss, expectile_loss
from rlx.algorithms.registry import register
from rlx.core.settings import PerMember, Positive, Range, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.critics import Critics, Value


@dataclass(frozen=True, kw_only=True)
class FlowBCParams(FlowParams):
    """Flow cloning: draw actions as the log did, keeping each of its modes. With one candidate it needs no rewards."""

    candidates: Annotated[int, Range(at_least=1, at_most=1024)] = 1
    """Above 1, it draws so many actions, and takes the one that IQL's critics value most. The paper has 32."""
    expectile: Annotated[PerMember, Range(above=0, below=1)] = 0.9
    """τ. At 0.5, V is the mean of Q over the data's actions; near 1, their maximum."""
    critic_hidden_sizes: Sizes = (256, 256)
    """Of V too."""
    critic_learning_rate: Positive = 3e-4


def best_of(actions: Tensor, q: Tensor) -> Tensor:
    """The candidate whose least critic is highest.

    Shapes: actions [member, action, candidate, row]; q [member, critic, candidate, row]; result [member, action, row].
    """
    best = q.amin(dim=1, keepdim=True).argmax(dim=2, keepdim=True)
    return actions.gather(2, best.expand(-1, actions.shape[1], -1, -1))[:, :, 0]


@register
class FlowBC(Algorithm):
    name = "flow_bc"
    Params = FlowBCParams
    batch_fields: tuple[str, ...] = ("observations", "actions")
    acts_with = ("flow.velocity", "critics")
    reward_scaling = "deviation"

    @classmethod
    def needs_rewards(cls, params: FlowBCParams) -> bool:
        return params.candidates > 1

    def __init__(self, params: FlowBCParams, setup: Setup) -> None:
        members, observation, hidden = setup.members, setup.observation_size, params.critic_hidden_sizes
        self._candidates, self.acting_noise = params.candidates, params.candidates * setup.action_size
        self.flow = FlowLearner(params, setup)
        if params.candidates > 1:
            self.batch_fields = TRANSITION
            self._expectile, self._target_rate = members.values(params.expectile), setup.target_rate
            self.value = Value(members, "value", (observation, *hidden, 1))
            self.critics = Critics(members, "critics", (observation + setup.action_size, *hidden, 1), copies=2)
            self.target_critics = self.critics.target()
            self.value_optimizer = setup.adam(self.value, learning_rate=params.critic_learning_rate)
            self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)

    def noise(self) -> dict[str, Noise]:
        return self.flow.noise

    def update(self, batch: Batch) -> Metrics:
        return {"flow_loss": self.flow.fit(batch), **(self._fit_values(batch) if self._candidates > 1 else {})}

    def _fit_values(self, batch: Batch) -> Metrics:
        logged_q = self.target_critics(batch.observations, batch.actions).amin(dim=1)
        value_loss = expectile_loss(logged_q, self.value(batch.observations), expectile=self._expectile)
        self.value_optimizer.step(value_loss)
        with torch.no_grad():
            target = batch.rewards + batch.discounts * self.value(batch.next_observations)
        q_loss = critic_loss(self.critics(batch.observations, batch.actions), target)
        self.critic_optimizer.step(q_loss, target=(self.target_critics, self._target_rate))
        return {"value_loss": value_loss, "critic_loss": q_loss}

    def act_on(self, observations: Tensor, cues: Cues) -> Tensor:
        if self._candidates == 1:
            return self.flow.actions(observations, cues.noise)
        states = observations.repeat(1, 1, self._candidates)
        drawn = self.flow.actions(states, cues.noise.unflatten(1, (-1, self._candidates)).flatten(2))
        return best_of(*(each.unflatten(2, (self._candidates, -1)) for each in (drawn, self.critics(states, drawn))))
