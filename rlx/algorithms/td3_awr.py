"""TD3-AWR (Jackson et al. 2025)."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import TRANSITION, Algorithm, Metrics, Setup
from rlx.algorithms.components.losses import expectile_loss, exponential_weights, normalised_value
from rlx.algorithms.components.td3 import TD3Learner, TD3Params, penalised_value
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, PerMember, Positive, Range, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.critics import Value
from rlx.nets.initializers import small_output


@dataclass(frozen=True, kw_only=True)
class TD3AWRParams(TD3Params):
    """TD3-AWR: ReBRAC, with each logged action cloned as much as its advantage deserves."""

    actor_penalty: NonNegative = 0.1
    """β, on the actor's weighted distance from the logged action. The paper tries 0.0005 to 1."""
    critic_penalty: NonNegative = 0.01
    """On the target action's distance from the logged next action."""
    inverse_temperature: NonNegative = 3.0
    """η. At 0 all rows weigh the same, as in ReBRAC; larger values favour high-advantage actions."""
    expectile: Annotated[PerMember, Range(above=0, below=1)] = 0.7
    """τ. At 0.5, V is the mean of Q over the data's actions; near 1, their maximum."""
    max_weight: Positive = 100.0
    """The most that one transition can weigh in the actor's loss."""
    actor_layer_norm: bool = True
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)
    value_hidden_sizes: Sizes = (256, 256, 256)
    actor_learning_rate: Positive = 1e-3
    critic_learning_rate: Positive = 1e-3
    value_learning_rate: Positive = 1e-3


def actor_loss(q: Tensor, chosen: Tensor, logged: Tensor, weights: Tensor, *, penalty: Tensor) -> Tensor:
    """L = E[β sg(w) ‖π(s) - a‖² - q / sg(E|q|)], with q = min Q(s, π(s)).

    Shapes: q, weights (w) [member, batch]; chosen, logged [member, action, batch]; penalty (β) and result [member].
    """
    return penalty * (weights.detach() * (chosen - logged).square().sum(dim=1)).mean(dim=1) - normalised_value(q)


@register
class TD3AWR(Algorithm):
    name = "td3_awr"
    Params = TD3AWRParams
    batch_fields = (*TRANSITION, "next_actions", "next_action_known")
    acts_with = ("learner.actor",)
    reward_scaling = "step_return_range"

    def __init__(self, params: TD3AWRParams, setup: Setup) -> None:
        values = setup.members.values
        self._actor_penalty, self._critic_penalty = values(params.actor_penalty), values(params.critic_penalty)
        self._expectile = values(params.expectile)
        self._weigh = partial(
            exponential_weights, inverse_temperature=values(params.inverse_temperature), limit=values(params.max_weight)
        )
        self.learner = TD3Learner(
            params,
            setup,
            initializers=(small_output(1e-3), small_output(3e-3)),
            layer_norm="after",
            actor_layer_norm="after" if params.actor_layer_norm else None,
        )
        sizes = (setup.observation_size, *params.value_hidden_sizes, 1)
        self.value = Value(setup.members, "value", sizes, start=small_output(3e-3), layer_norm="after")
        self.value_optimizer = setup.adam(self.value, learning_rate=params.value_learning_rate)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise

    def update(self, batch: Batch) -> Metrics:
        td3 = self.learner
        aimed, next_q = td3.next_step(batch)
        next_value = penalised_value(
            next_q, aimed, batch.next_actions, batch.next_action_known, penalty=self._critic_penalty
        )
        metrics = td3.fit_critics(batch, next_value)
        if td3.actor_is_due(batch):
            with torch.no_grad():
                logged_q = td3.critics(batch.observations, batch.actions).amin(dim=1)
            v = self.value(batch.observations)
            weights, value_loss = self._weigh(logged_q - v), expectile_loss(logged_q, v, expectile=self._expectile)
            self.value_optimizer.step(value_loss)

            chosen = td3.actor(batch.observations)
            q = td3.critics(batch.observations, chosen).min(dim=1).values
            metrics |= td3.fit_actor(actor_loss(q, chosen, batch.actions, weights, penalty=self._actor_penalty))
            metrics["value_loss"] = value_loss
        return metrics

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
