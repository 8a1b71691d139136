"""What TD3+BC, ReBRAC, TD3-AWR and DOGE share: TD3's networks, its noisy target action, and its rhythm."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rlx.algorithms.base import Metrics, Setup
from rlx.algorithms.components.losses import critic_loss, smoothed_actions
from rlx.core.settings import Copies, Count, NonNegative, Positive, Sizes
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import TanhActor
from rlx.nets.critics import Critics
from rlx.nets.initializers import Initializer, like_linear


@dataclass(frozen=True, kw_only=True)
class TD3Params:
    policy_noise: NonNegative = 0.2
    """σ of the noise on target actions, where the action range is [-1, 1]."""
    noise_clip: NonNegative = 0.5
    """The largest size of that noise."""
    update_actor_freq: Count = 2
    """The actor and the targets step once in this many updates."""
    critics: Copies = 2
    actor_hidden_sizes: Sizes = (256, 256)
    critic_hidden_sizes: Sizes = (256, 256)
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4


def penalised_value(q: Tensor, aimed: Tensor, logged: Tensor, known: Tensor, *, penalty: Tensor) -> Tensor:
    """ReBRAC's: min Q̄(s', a') - β_c ‖a' - a⁺‖². There is no penalty where the log has no next action a⁺.

    Shapes: q, known and result [member, batch]; aimed (a'), logged [member, action, batch]; penalty [member].
    """
    return q - penalty[:, None] * known * (aimed - logged).square().sum(dim=1)


class TD3Learner(Stateful):
    def __init__(
        self,
        params: TD3Params,
        setup: Setup,
        *,
        initializers: tuple[Initializer, Initializer] = (like_linear, like_linear),
        layer_norm: Any = None,
        actor_layer_norm: Any = None,
    ) -> None:
        """`initializers` are the actor's and the critics'. `layer_norm` is for the critics alone."""
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._interval, self._target_rate = params.update_actor_freq, setup.target_rate
        self._policy_noise, self._noise_clip = members.values(params.policy_noise), members.values(params.noise_clip)
        self.noise = {"target": Noise((action,))}

        for_actor, for_critics = initializers
        sizes = (observation, *params.actor_hidden_sizes, action)
        self.actor = TanhActor(members, "actor", sizes, start=for_actor, layer_norm=actor_layer_norm)
        sizes = (observation + action, *params.critic_hidden_sizes, 1)
        self.critics = Critics(
            members, "critics", sizes, copies=params.critics, start=for_critics, layer_norm=layer_norm
        )
        self._first_critic = self.critics.first()
        self.target_actor, self.target_critics = self.actor.target(), self.critics.target()
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)

    def next_step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The noisy target action a', and min Q̄(s', a')."""
        aimed = self.target_actor(batch.next_observations)
        actions = smoothed_actions(aimed, batch.noise["target"], std=self._policy_noise, limit=self._noise_clip)
        return actions, self.target_critics(batch.next_observations, actions).amin(dim=1)

    def fit_critics(self, batch: Batch, next_value: Tensor) -> Metrics:
        target = batch.rewards + batch.discounts * next_value
        loss = critic_loss(self.critics(batch.observations, batch.actions), target)
        self.critic_optimizer.step(loss)
        return {"critic_loss": loss, "q_target": target.mean(dim=1)}

    def actor_is_due(self, batch: Batch) -> bool:
        return batch.every(self._interval)

    def first_q(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self._first_critic(observations, actions).squeeze(1)

    def fit_actor(self, loss: Tensor) -> Metrics:
        """Step the actor, and then both targets."""
        self.actor_optimizer.step(loss, target=(self.target_actor, self._target_rate))
        self.target_critics.track(self.critics, self._target_rate)
        return {"actor_loss": loss}
