"""Flow Q-learning (Park, Li and Levine 2025)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Cues, Metrics, Setup
from rlx.algorithms.components.flow import FlowLearner, FlowParams
from rlx.algorithms.components.losses import critic_loss, normalised_value
from rlx.algorithms.registry import register
from rlx.core.settings import Copies, NonNegative, Positive, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.critics import Critics
from rlx.nets.mlp import MLP


@dataclass(frozen=True, kw_only=True)
class FQLParams(FlowParams):
    """Flow Q-learning: climb the critics while staying near a flow that clones each of the log's modes."""

    actor_penalty: NonNegative = 0.1
    """α, on the actor's distance from the flow's action, summed over actions as rebrac's is. Try 0.01 to 10."""
    backup: Literal["mean", "least"] = "mean"
    """Of the target critics."""
    critics: Copies = 2
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4


def actor_loss(q: Tensor, chosen: Tensor, flowed: Tensor, *, penalty: Tensor) -> Tensor:
    """L = α E‖μ(s, z) - F(s, z)‖² - E[q] / sg(E|q|), with q the critics' mean at the clipped μ(s, z).

    `chosen` is μ before it is clipped, so that an action beyond its bounds is pulled back.
    Shapes: q [member, critic, batch]; chosen, flowed (F) [member, action, batch]; penalty (α) and result [member].
    """
    return penalty * (chosen - flowed.detach()).square().sum(dim=1).mean(dim=1) - normalised_value(q.mean(dim=1))


@register
class FQL(Algorithm):
    name = "fql"
    Params = FQLParams
    acts_with = ("actor",)
    reward_scaling = "deviation"

    def __init__(self, params: FQLParams, setup: Setup) -> None:
        members, inputs = setup.members, setup.observation_size + setup.action_size
        self._penalty, self._target_rate = members.values(params.actor_penalty), setup.target_rate
        self._pooled = torch.mean if params.backup == "mean" else torch.amin
        self.acting_noise = setup.action_size

        self.flow = FlowLearner(params, setup)
        self.actor = MLP(members, "actor", (inputs, *params.actor_hidden_sizes, setup.action_size))
        sizes = (inputs, *params.critic_hidden_sizes, 1)
        self.critics = Critics(members, "critics", sizes, copies=params.critics, layer_norm="after")
        self._fixed_critics = self.critics.first(params.critics)
        self.target_critics = self.critics.target()
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)

    def noise(self) -> dict[str, Noise]:
        return self.flow.noise | dict.fromkeys(("actor", "next"), Noise((self.acting_noise,)))

    def _unclipped(self, observations: Tensor, noise: Tensor) -> Tensor:
        return self.actor.forward(torch.cat([observations, noise], dim=1))

    def update(self, batch: Batch) -> Metrics:
        with torch.no_grad():
            next_actions = self._unclipped(batch.next_observations, batch.noise["next"]).clamp(-1, 1)
            next_q = self._pooled(self.target_critics(batch.next_observations, next_actions), dim=1)
        target = batch.rewards + batch.discounts * next_q

        # In this order, each loss is of the networks as they were before the update.
        chosen = self._unclipped(batch.observations, batch.noise["actor"])
        flowed = self.flow.actions(batch.observations, batch.noise["actor"])
        q = self._fixed_critics(batch.observations, chosen.clamp(-1, 1))
        loss = actor_loss(q, chosen, flowed, penalty=self._penalty)
        self.actor_optimizer.step(loss)
        q_loss = critic_loss(self.critics(batch.observations, batch.actions), target)
        self.critic_optimizer.step(q_loss, target=(self.target_critics, self._target_rate))
        flow_loss = self.flow.fit(batch)
        return {"critic_loss": q_loss, "actor_loss": loss, "flow_loss": flow_loss, "q_target": target.mean(dim=1)}

    def act_on(self, observations: Tensor, cues: Cues) -> Tensor:
        return self._unclipped(observations, cues.noise).clamp(-1, 1)
