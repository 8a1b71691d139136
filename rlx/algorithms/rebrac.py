"""ReBRAC (Tarasov et al. 2023)."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import RAW_STATES, TRANSITION, Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import normalised_value
from rlx.algorithms.components.td3 import TD3Learner, TD3Params, penalised_value
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, Positive, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.initializers import small_output


@dataclass(frozen=True, kw_only=True)
class ReBRACParams(TD3Params):
    """ReBRAC: TD3+BC with deeper, normalised critics, and a cloning penalty in their target too."""

    actor_penalty: NonNegative = 0.1
    """β_a, on the actor's distance from the logged action. The paper tunes it for each dataset, from 0.001 to 0.1."""
    critic_penalty: NonNegative = 0.01
    """β_c, on the target action's distance from the logged next action."""
    critic_layer_norm: bool = True
    actor_hidden_sizes: Sizes = (256, 256, 256)
    critic_hidden_sizes: Sizes = (256, 256, 256)
    actor_learning_rate: Positive = 1e-3
    critic_learning_rate: Positive = 1e-3


def actor_loss(q: Tensor, chosen: Tensor, logged: Tensor, *, penalty: Tensor) -> Tensor:
    """L = E[β_a ‖π(s) - a‖² - q / sg(E|q|)], with q = min Q(s, π(s)).

    Shapes: q [member, batch]; chosen, logged [member, action, batch]; penalty and result [member].
    """
    return penalty * (chosen - logged).square().sum(dim=1).mean(dim=1) - normalised_value(q)


@register
class ReBRAC(Algorithm):
    name = "rebrac"
    Params = ReBRACParams
    takes_images = True
    batch_fields = (*TRANSITION, "next_actions", "next_action_known")
    acts_with = ("learner.actor",)
    presets = {
        **locomotion(
            {**RAW_STATES, "train.batch_size": 1024},
            {
                "hp.actor_penalty": (0.001, 0.01, 0.01, 0.01, 0.05, 0.1, 0.05, 0.05, 0.01),
                "hp.critic_penalty": (0.01, 0.001, 0.1, 0.01, 0.5, 0.01, 0.1, 0.01, 0.01),
            },
        ),
        "antmaze-medium-play": {
            **RAW_STATES,
            "train.discount": 0.999,
            "data.reward_scaling": "times_100",
            "hp": {
                "actor_learning_rate": 3e-4,
                "critic_learning_rate": 5e-5,
                "actor_penalty": 1e-3,
                "critic_penalty": 5e-4,
            },
        },
    }

    def __init__(self, params: ReBRACParams, setup: Setup) -> None:
        self._actor_penalty = setup.members.values(params.actor_penalty)
        self._critic_penalty = setup.members.values(params.critic_penalty)
        initializers, norm = (small_output(1e-3), small_output(3e-3)), "after" if params.critic_layer_norm else None
        self.learner = TD3Learner(params, setup, initializers=initializers, layer_norm=norm)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise

    def update(self, batch: Batch) -> Metrics:
        td3 = self.learner
        aimed, next_q = td3.next_step(batch)
        value = penalised_value(
            next_q, aimed, batch.next_actions, batch.next_action_known, penalty=self._critic_penalty
        )
        metrics = td3.fit_critics(batch, value)
        if td3.actor_is_due(batch):
            chosen = td3.actor(batch.observations)
            q = td3.critics(batch.observations, chosen).min(dim=1).values
            metrics |= td3.fit_actor(actor_loss(q, chosen, batch.actions, penalty=self._actor_penalty))
        return metrics

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
