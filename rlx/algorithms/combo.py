"""COMBO (Yu et al. 2021)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.components.conservative import conservative_gap, other_actions, other_actions_noise
from rlx.algorithms.components.imagination import Imagination, ImaginationParams
from rlx.algorithms.components.losses import critic_loss
from rlx.algorithms.components.soft import SoftLearner
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, Range, Samples, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.optimizer import cosine_decay


@dataclass(frozen=True, kw_only=True)
class COMBOParams(ImaginationParams):
    """COMBO: SAC on the data and on rollouts in the learned dynamics, with values pushed down away from the data."""

    conservative_weight: NonNegative = 5.0
    """w, on the gap between the values of other actions and of the logged ones. It is in the rewards' deviations."""
    action_samples: Samples = 10
    """How many actions are drawn uniformly, from π(s), and from π(s')."""
    real_share: Annotated[float, Range(at_least=0, at_most=1)] = 0.5
    """The share of each batch that is the data's."""
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)


def conservative_critic_loss(q: Tensor, target: Tensor, gap: Tensor, *, weight: Tensor) -> Tensor:
    """L = Σᵢ E[(Qᵢ - y)²] + w gapᵢ.

    Shapes: q [member, critic, batch]; target (y) [member, batch]; gap [member, critic]; weight and result [member].
    """
    return critic_loss(q, target) + weight * gap.sum(dim=1)


@register
class COMBO(Algorithm):
    name = "combo"
    Params = COMBOParams
    acts_with = ("learner.actor",)
    phases = ("d",)
    reward_scaling = "deviation"

    def __init__(self, params: COMBOParams, setup: Setup) -> None:
        self._weight = setup.members.values(params.conservative_weight)
        self._actor_decay = cosine_decay(params.actor_decay_steps, setup.total_steps)
        self._noise = other_actions_noise(setup.action_size, params.action_samples)
        self._noise |= dict.fromkeys(("actor", "backup"), Noise((setup.action_size,)))
        self.learner = SoftLearner(params, setup, max_temperature=1)
        self.imagination = Imagination(params, setup)

    def noise(self) -> dict[str, Noise]:
        return self._noise | self.imagination.noise

    def between_updates(self, step: int) -> None:
        self.imagination.roll_out(step, self.learner.policy)

    def update(self, batch: Batch) -> Metrics:
        sac, (mixed, _) = self.learner, self.imagination.mix(batch)
        next_value = sac.next_value(mixed.next_observations, batch.noise["backup"], entropy=False)
        target = mixed.rewards + mixed.discounts * next_value
        with torch.no_grad():
            others, log_density = other_actions(
                batch, sac.policy(mixed.observations), sac.policy(mixed.next_observations)
            )
        # Values are pushed down in the mixed batch's states, and up only at the data's own rows.
        others_q = sac.critics.at_many(mixed.observations, others)
        gap = conservative_gap(others_q, log_density, sac.critics(batch.observations, batch.actions))
        q = sac.critics(mixed.observations, mixed.actions)
        loss = conservative_critic_loss(q, target, gap, weight=self._weight)
        sac.critic_optimizer.step(loss)
        metrics = sac.fit_actor(mixed.observations, batch.noise["actor"], self._actor_decay(batch.progress))
        return {**metrics, "critic_loss": loss, "gap": gap.mean(dim=1), "q_target": target.mean(dim=1)}

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)
