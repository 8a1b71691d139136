"""TD3+BC (Fujimoto and Gu 2021)."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import cloning_loss, normalised_value
from rlx.algorithms.components.td3 import TD3Learner, TD3Params
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class TD3BCParams(TD3Params):
    """TD3+BC: climb the critic while staying near the logged actions."""

    alpha: NonNegative = 2.5
    """α, the weight of the critic against cloning. At 0 the actor only clones."""


def actor_loss(q: Tensor, chosen: Tensor, logged: Tensor, *, alpha: Tensor) -> Tensor:
    """L = -α E[Q₁(s, π(s))] / sg(E|Q₁|) + MSE(π(s), a)   (eq. 3 and 5).

    Shapes: q [member, batch]; chosen, logged [member, action, batch]; alpha and result [member].
    """
    return cloning_loss(chosen, logged) - alpha * normalised_value(q)


@register
class TD3BC(Algorithm):
    name = "td3_bc"
    Params = TD3BCParams
    takes_images = True
    acts_with = ("learner.actor",)
    presets = locomotion()

    def __init__(self, params: TD3BCParams, setup: Setup) -> None:
        self._alpha = setup.members.values(params.alpha)
        self.learner = TD3Learner(params, setup)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise

    def update(self, batch: Batch) -> Metrics:
        td3 = self.learner
        metrics = td3.fit_critics(batch, td3.next_step(batch)[1])
        if td3.actor_is_due(batch):
            chosen = td3.actor(batch.observations)
            q = td3.first_q(batch.observations, chosen)
            metrics |= td3.fit_actor(actor_loss(q, chosen, batch.actions, alpha=self._alpha))
        return metrics

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
