"""What IQL, SQL and EQL share. They differ only in V's loss and in the actor's weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlx.algorithms.base import Metrics, Setup
from rlx.algorithms.components.losses import critic_loss, weighted_likelihood_loss
from rlx.core.settings import Copies, Count, Positive, Sizes
from rlx.core.state import Stateful
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import LogStd, TanhActor, gaussian_log_density
from rlx.nets.critics import Critics, Value
from rlx.nets.initializers import Initializer, like_linear
from rlx.nets.optimizer import cosine_decay


@dataclass(frozen=True, kw_only=True)
class InSampleParams:
    max_weight: Positive = 100.0
    """The most that one transition can weigh in the actor's loss."""
    actor_decay_steps: Count | None = 1_000_000
    """The actor's rate falls to 0 on a cosine over this many updates, or over the run if that is longer.
    The default is the paper's run; squeezing it into a short one leaves the actor behind its critic."""
    critics: Copies = 2
    actor_hidden_sizes: Sizes = (256, 256)
    critic_hidden_sizes: Sizes = (256, 256)
    value_hidden_sizes: Sizes = (256, 256)
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4
    value_learning_rate: Positive = 3e-4


class InSampleLearner(Stateful):
    """V, twin Q and a Gaussian actor, none of which is ever asked about an action outside the data."""

    def __init__(
        self,
        params: InSampleParams,
        setup: Setup,
        *,
        initializer: Initializer = like_linear,
        layer_norm: Any = None,
        prefix: str = "",
    ) -> None:
        """`layer_norm` is for V alone. `prefix` gives a second learner starting weights of its own."""
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._target_rate = setup.target_rate
        self._actor_decay = cosine_decay(params.actor_decay_steps, setup.total_steps)

        self.actor = TanhActor(
            members, f"{prefix}actor", (observation, *params.actor_hidden_sizes, action), start=initializer
        )
        self.log_std = LogStd(members, action, limits=(-5, 2))
        value_sizes = (observation, *params.value_hidden_sizes, 1)
        self.value = Value(members, f"{prefix}value", value_sizes, start=initializer, layer_norm=layer_norm)
        critic_sizes = (observation + action, *params.critic_hidden_sizes, 1)
        self.critics = Critics(members, f"{prefix}critics", critic_sizes, copies=params.critics, start=initializer)
        self.target_critics = self.critics.target()
        self.actor_optimizer = setup.adam(self.actor, self.log_std, learning_rate=params.actor_learning_rate)
        self.value_optimizer = setup.adam(self.value, learning_rate=params.value_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)

    def update(
        self, batch: Batch, value_loss: Callable[[Tensor, Tensor], Tensor], weigh: Callable[[Tensor], Tensor]
    ) -> Metrics:
        """`value_loss` takes Q̄(s, a) and V(s). `weigh` turns their difference into the actor's weights."""
        q = self.target_critics(batch.observations, batch.actions).amin(dim=1)
        v_loss = value_loss(q, self.value(batch.observations))
        self.value_optimizer.step(v_loss)

        # As in the authors' code, the actor and the critics both read the V that has just stepped.
        with torch.no_grad():
            v, next_v = self.value(batch.observations), self.value(batch.next_observations)

        log_density = gaussian_log_density(batch.actions, self.actor(batch.observations), self.log_std())
        actor_loss = weighted_likelihood_loss(log_density, weigh(q - v))
        self.actor_optimizer.step(actor_loss, rate_scale=self._actor_decay(batch.progress))

        q_loss = critic_loss(self.critics(batch.observations, batch.actions), batch.rewards + batch.discounts * next_v)
        self.critic_optimizer.step(q_loss, target=(self.target_critics, self._target_rate))
        return {"value_loss": v_loss, "actor_loss": actor_loss, "critic_loss": q_loss, "value": v.mean(dim=1)}
