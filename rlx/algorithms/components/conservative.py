"""What CQL and Cal-QL share, as in CORL. Cal-QL adds a floor under the policy's values. COMBO takes the gap."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rlx.algorithms.base import RAW_REWARDS, RAW_STATES, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import critic_loss, soft_actor_loss, temperature_loss
from rlx.core.settings import Copies, NonNegative, PerMember, Positive, Samples, Sizes
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.actors import GaussianActor, SquashedGaussian
from rlx.nets.critics import Critics
from rlx.nets.initializers import orthogonal
from rlx.nets.weights import Scalars

_FASTER_ACTOR = {"hp.actor_learning_rate": 1e-4, "hp.temperature_learning_rate": 1e-4}
PRESETS = {
    **locomotion(RAW_REWARDS),
    "hopper-medium": {"data.reward_scaling": "return_range"},
    "adroit": {**_FASTER_ACTOR, **RAW_REWARDS, "hp.conservative_weight": 1},
    "antmaze": {
        **_FASTER_ACTOR,
        **RAW_STATES,
        "data.reward_scaling": "plus_minus_five",
        "hp.critic_hidden_sizes": [256] * 5,
        "hp": {"conservative_weight": 5, "lagrange": True, "max_backup": True, "gap_floor": -200},
    },
}


@dataclass(frozen=True, kw_only=True)
class ConservativeParams:
    conservative_weight: NonNegative = 10.0
    """w, on the gap between the values of other actions and of the logged ones. It is in the rewards' deviations."""
    lagrange: bool = False
    """Also learn a multiplier on w, which holds the gap near target_gap."""
    target_gap: PerMember = 0.8
    """The gap includes log(3 × action_samples), so on widely spread actions a small target is never met."""
    gap_floor: float | None = None
    """The least that one transition's gap counts for."""
    max_backup: bool = False
    """Back up the best of action_samples next actions, and not a single one."""
    action_samples: Samples = 10
    """How many actions are drawn uniformly, from π(s), and from π(s')."""
    critics: Copies = 2
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)
    actor_learning_rate: Positive = 3e-5
    critic_learning_rate: Positive = 3e-4
    temperature_learning_rate: Positive = 3e-5


def conservative_gap(sampled_q: Tensor, log_density: Tensor, logged_q: Tensor, *, floor: float | None = None) -> Tensor:
    """gap = E[logsumexp over the samples of (Q(s, aⱼ) - log p(aⱼ)) - Q(s, a)], where p drew aⱼ.

    Shapes: sampled_q [member, critic, sample, batch]; log_density [member, sample, batch];
    logged_q [member, critic, batch]; result [member, critic].
    """
    gaps = (sampled_q - log_density.detach()[:, None]).logsumexp(dim=2) - logged_q
    return (gaps if floor is None else gaps.clamp(min=floor)).mean(dim=2)


def other_actions_noise(action_size: int, samples: int) -> dict[str, Noise]:
    many = (action_size, samples)
    return {"here": Noise(many), "next": Noise(many), "uniform": Noise(many, "uniform")}


@torch.no_grad()
def other_actions(batch: Batch, policy: SquashedGaussian, next_policy: SquashedGaussian) -> tuple[Tensor, Tensor]:
    """Actions drawn uniformly, from π(s) and from π(s'), as [member, action, sample, batch], with log densities."""
    here, following = policy.sample(batch.noise["here"]), next_policy.sample(batch.noise["next"])
    uniform = (batch.noise["uniform"], torch.full_like(here[1], policy.mean.shape[1] * math.log(0.5)))
    actions, log_density = (torch.cat(parts, dim=-2) for parts in zip(uniform, here, following, strict=True))
    return actions, log_density


def lagrange_penalties(gap: Tensor, log_multiplier: Tensor, *, weight: Tensor, target: Tensor) -> Tensor:
    """α' w (gapᵢ - target), with α' = clip(exp(log α'), 0, 1e6). The critics descend it, and α' ascends it.

    Shapes: gap and result [member, critic]; the others [member].
    """
    return (log_multiplier.exp().clamp(max=1e6) * weight)[:, None] * (gap - target[:, None])


class ConservativeLearner(Stateful):
    def __init__(self, params: ConservativeParams, setup: Setup) -> None:
        members, observation, action = setup.members, setup.observation_size, setup.action_size
        self._params, self._setup = params, setup
        self._weight, self._target_gap = members.values(params.conservative_weight), members.values(params.target_gap)
        self.noise = {
            "actor": Noise((action,)),
            "backup": Noise((action, params.action_samples if params.max_backup else 1)),
            **other_actions_noise(action, params.action_samples),
        }

        self.actor = GaussianActor(members, "actor", (observation, *params.actor_hidden_sizes, 2 * action))
        self.log_std_line = Scalars(members, 1, -1)
        sizes = (observation + action, *params.critic_hidden_sizes, 1)
        self.critics = Critics(members, "critics", sizes, copies=params.critics, start=orthogonal(last_gain=0.01))
        self.target_critics = self.critics.target()
        self.log_temperature = Scalars(members, 0)
        self.actor_optimizer = setup.adam(self.actor, self.log_std_line, learning_rate=params.actor_learning_rate)
        self.critic_optimizer = setup.adam(self.critics, learning_rate=params.critic_learning_rate)
        self.temperature_optimizer = setup.adam(self.log_temperature, learning_rate=params.temperature_learning_rate)
        if params.lagrange:
            self.log_multiplier = Scalars(members, 1)
            self.multiplier_optimizer = setup.adam(self.log_multiplier, learning_rate=params.critic_learning_rate)

    def policy(self, observations: Tensor) -> SquashedGaussian:
        mean, raw = self.actor(observations)
        slope, offset = (self.log_std_line[index][:, None, None] for index in (0, 1))
        return SquashedGaussian(mean, (slope * raw + offset).clamp(-20, 2))

    def update(self, batch: Batch, floor: Tensor | None = None) -> Metrics:
        """`floor`, of shape [member, batch], is the least that the policy's actions are taken to be worth."""
        policy, temperature = self.policy(batch.observations), self.log_temperature[0].detach().exp()
        chosen, log_density = policy.sample(batch.noise["actor"])
        q = self.critics(batch.observations, chosen).min(dim=1).values
        actor_loss = soft_actor_loss(q, log_density, temperature=temperature)

        with torch.no_grad():
            next_policy = self.policy(batch.next_observations)
            next_q = self.target_critics.at_many(batch.next_observations, next_policy.sample(batch.noise["backup"])[0])
            target = batch.rewards + batch.discounts * next_q.amin(dim=1).amax(dim=1)  # with no entropy term
        logged_q = self.critics(batch.observations, batch.actions)
        gap = self._gap(batch, policy, next_policy, logged_q, floor)
        if self._params.lagrange:
            penalties = lagrange_penalties(gap, self.log_multiplier[0], weight=self._weight, target=self._target_gap)
        else:
            penalties = self._weight[:, None] * gap
        q_loss = critic_loss(logged_q, target) + penalties.sum(dim=1)

        # Every loss is computed before anything steps.
        if self._params.lagrange:
            self.multiplier_optimizer.step(-penalties.mean(dim=1), retain_graph=True)
        size = self._setup.action_size
        self.temperature_optimizer.step(temperature_loss(self.log_temperature[0], log_density, action_size=size))
        self.actor_optimizer.step(actor_loss)
        self.critic_optimizer.step(q_loss, target=(self.target_critics, self._setup.target_rate))
        measures = {"gap": gap.mean(dim=1), "temperature": temperature, "q_target": target.mean(dim=1)}
        return {"critic_loss": q_loss, "actor_loss": actor_loss, **measures}

    def _gap(
        self,
        batch: Batch,
        policy: SquashedGaussian,
        next_policy: SquashedGaussian,
        logged_q: Tensor,
        floor: Tensor | None,
    ) -> Tensor:
        """All three kinds of action are scored at s, those drawn at s' too."""
        actions, log_density = other_actions(batch, policy, next_policy)
        q = self.critics.at_many(batch.observations, actions)
        if floor is not None:
            count = self._params.action_samples
            q = torch.cat([q[:, :, :count], q[:, :, count:].maximum(floor[:, None, None])], dim=2)
        return conservative_gap(q, log_density, logged_q, floor=self._params.gap_floor)
