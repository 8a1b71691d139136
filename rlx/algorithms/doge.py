"""DOGE (Li et al. 2023)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup, locomotion
from rlx.algorithms.components.losses import normalised_value
from rlx.algorithms.components.td3 import TD3Learner, TD3Params
from rlx.algorithms.registry import register
from rlx.core.settings import Count, NonNegative, PerMember, Positive, Range, Samples, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.critics import Critics


@dataclass(frozen=True, kw_only=True)
class DOGEParams(TD3Params):
    """DOGE: climb the critic while staying within a learned distance of the data."""

    alpha: NonNegative = 7.5
    """α, the weight of the critic. The paper uses 17.5 on random data."""
    initial_lambda: Annotated[PerMember, Range(at_least=1, at_most=100)] = 5.0
    """Where λ, the weight of the distance, starts. It then adapts, between 1 and 100."""
    lambda_lr: NonNegative = 3e-4
    distance_samples: Samples = 20
    """N, the random actions for each transition that the distance is fitted at."""
    distance_steps: Count = 100_000
    """The distance is frozen after this many updates."""
    distance_hidden_sizes: Sizes = (256, 256, 256)
    distance_learning_rate: Positive = 1e-3


def distance_loss(predicted: Tensor, probes: Tensor, logged: Tensor) -> Tensor:
    """L = MSE(g(s, â), ‖â - a‖₂). The norm is not squared.

    Shapes: predicted [member, sample, batch]; probes (â) [member, action, sample, batch];
    logged [member, action, batch].
    """
    return (predicted - (probes - logged[:, :, None]).square().sum(dim=1).sqrt()).square().mean(dim=(1, 2))


def next_multiplier(multiplier: Tensor, excess: Tensor, *, rate: Tensor) -> Tensor:
    """λ ← clip(λ (1 + rate Δ), 1, 100). Shapes: all [member]."""
    return (multiplier * (1 + rate * excess.detach())).clamp(1, 100)


def actor_loss(q: Tensor, excess: Tensor, *, alpha: Tensor, multiplier: Tensor) -> Tensor:
    """L = -α E[Q₁(s, π(s))] / sg(E|Q₁|) + λΔ, with Δ = E[g(s, π(s)) - sg(g(s, a))].

    Shapes: q [member, batch]; the others [member].
    """
    return multiplier * excess - alpha * normalised_value(q)


@register
class DOGE(Algorithm):
    name = "doge"
    Params = DOGEParams
    acts_with = ("learner.actor",)
    presets = {
        **locomotion(by_dataset={"hp.alpha": (7.5, 7.5, 7.5, 17.5, 17.5, 7.5, 7.5, 7.5, 7.5)}),
        "random": {"hp.alpha": 17.5},
    }

    def __init__(self, params: DOGEParams, setup: Setup) -> None:
        members, self._steps = setup.members, params.distance_steps
        self._alpha, self._lambda_rate = members.values(params.alpha), members.values(params.lambda_lr)
        self._probes = Noise((setup.action_size, params.distance_samples), "uniform")
        self.learner = TD3Learner(params, setup)
        sizes = (setup.observation_size + setup.action_size, *params.distance_hidden_sizes, 1)
        self.distance = Critics(members, "distance", sizes)
        self.distance_optimizer = setup.adam(self.distance, learning_rate=params.distance_learning_rate)
        self.multiplier = members.values(params.initial_lambda)

    def noise(self) -> dict[str, Noise]:
        return {**self.learner.noise, "probes": self._probes}

    def update(self, batch: Batch) -> Metrics:
        td3, observations = self.learner, batch.observations
        metrics = td3.fit_critics(batch, td3.next_step(batch)[1])
        if batch.before(self._steps):
            probes = 1.5 * batch.noise["probes"]
            loss = distance_loss(self.distance.at_many(observations, probes).squeeze(1), probes, batch.actions)
            self.distance_optimizer.step(loss)
            metrics["distance_loss"] = loss
        if td3.actor_is_due(batch):
            chosen = td3.actor(observations)
            with torch.no_grad():
                logged_distance = self.distance(observations, batch.actions)
            excess = (self.distance(observations, chosen) - logged_distance).mean(dim=(1, 2))
            multiplier = next_multiplier(self.multiplier, excess, rate=self._lambda_rate)
            self.multiplier.copy_(multiplier)
            loss = actor_loss(td3.first_q(observations, chosen), excess, alpha=self._alpha, multiplier=multiplier)
            metrics |= {**td3.fit_actor(loss), "lambda": multiplier}
        return metrics

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor(observations)
