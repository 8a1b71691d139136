"""H2O (Niu et al. 2022): real logs, joined with a simulator whose physics are wrong."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor
from torch.nn import functional

from rlx.algorithms.base import Algorithm, Metrics, OnlineMode, Setup
from rlx.algorithms.components.soft import SoftLearner, SoftParams
from rlx.algorithms.registry import register
from rlx.core.settings import NonNegative, Positive, Range, Sizes
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.nets.mlp import MLP


@dataclass(frozen=True, kw_only=True)
class H2OParams(SoftParams):
    """H2O: SAC on logged and simulated steps, which trusts the simulator only where it looks real."""

    conservative_weight: NonNegative = 0.01
    """β, which lowers the value of simulated steps where the dynamics differ."""
    use_variant: bool = False
    """Lower their weighted mean, and not their weighted log-sum-exp."""
    least_ratio: Positive = 1e-5
    """A simulated step's error is weighed by how much likelier it is in reality, from this up to 1."""
    gap_samples: Annotated[int, Range(at_least=1, at_most=1000)] = 10
    """Next states around each simulated one, at which the dynamics are compared."""
    classifier_noise: NonNegative = 0.1
    """The deviation of the noise on the classifiers' training inputs."""
    pair_classifier_hidden_sizes: Sizes = (256, 256)
    step_classifier_hidden_sizes: Sizes = (256, 256)
    pair_classifier_learning_rate: Positive = 3e-4
    step_classifier_learning_rate: Positive = 3e-4


def classifier_loss(pair_odds: Tensor, step_odds: Tensor, real: int) -> Tensor:
    """The cross-entropies of p = σ(c₁) and q = σ(c₁ + c₂), with the real and the simulated rows weighed alike.

    Shapes: both [member, batch], the log-odds of being real. The first `real` rows are.
    """
    odds = torch.stack([pair_odds, pair_odds + step_odds])
    return (functional.softplus(-odds[..., :real]).mean(dim=2) + functional.softplus(odds[..., real:]).mean(dim=2)).sum(
        0
    )


def value_penalty(real_q: Tensor, simulated_q: Tensor, gap: Tensor, *, variant: bool) -> Tensor:
    """Σᵢ clip(log Σ ω exp Qᵢ - E_D[Qᵢ], ±1000) over the simulated rows, with ω = u / Σu. The variant takes Σ ω Qᵢ.

    Shapes: real_q, simulated_q [member, critic, row]; gap (u) [member, row].
    """
    weights = (gap / gap.sum(dim=1, keepdim=True))[:, None]
    simulated = (weights * simulated_q).sum(dim=2) if variant else (weights.log() + simulated_q).logsumexp(dim=2)
    return (simulated - real_q.mean(dim=2)).clamp(-1000, 1000).sum(dim=1)


@register
class H2O(Algorithm):
    name = "h2o"
    Params = H2OParams
    acts_with = ("learner.actor",)
    online_mode, learns_offline, needs_dataset = OnlineMode.OFF_POLICY, False, True

    def __init__(self, params: H2OParams, setup: Setup) -> None:
        members, pair = setup.members, setup.observation_size + setup.action_size
        self._params, self._setup, self._pair = params, setup, pair
        self._weight, self._least_ratio = members.values(params.conservative_weight), members.values(params.least_ratio)
        self._noise = members.values(params.classifier_noise)
        self.learner = SoftLearner(params, setup)
        self.pair_classifier = MLP(members, "pair_classifier", (pair, *params.pair_classifier_hidden_sizes, 2))
        sizes = (pair + setup.observation_size, *params.step_classifier_hidden_sizes, 2)
        self.step_classifier = MLP(members, "step_classifier", sizes)
        self.pair_optimizer = setup.adam(self.pair_classifier, learning_rate=params.pair_classifier_learning_rate)
        self.step_optimizer = setup.adam(self.step_classifier, learning_rate=params.step_classifier_learning_rate)

    def noise(self) -> dict[str, Noise]:
        size = self._setup.observation_size
        gap_noise = {"classifier": Noise((self._pair + size,)), "around": Noise((size, self._params.gap_samples))}
        return self.learner.noise | gap_noise

    @staticmethod
    def _odds(classifier: MLP, inputs: Tensor) -> Tensor:
        logits = 2 * classifier.forward(inputs).tanh()
        return logits[:, 0] - logits[:, 1]

    def _fit_classifiers(self, steps: Tensor, batch: Batch) -> Tensor:
        noisy = steps + self._noise[:, None, None] * batch.noise["classifier"]
        odds = self._odds(self.pair_classifier, noisy[:, : self._pair]), self._odds(self.step_classifier, noisy)
        loss = classifier_loss(*odds, batch.logged)
        self.pair_optimizer.step(loss, retain_graph=True)
        self.step_optimizer.step(loss)
        return loss

    @torch.no_grad()
    def _compare(self, steps: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """ρ and u of the simulated rows. In log ρ = log(q_real p_sim / q_sim p_real), c₁ cancels, and c₂ is left."""
        real, simulated = batch.logged, steps[..., batch.logged :]
        ratio = self._odds(self.step_classifier, simulated).exp().clamp(max=1).maximum(self._least_ratio[:, None])
        spread = batch.next_observations[..., :real].std(dim=2, correction=0)[:, :, None, None]
        around = simulated[:, :, None] + functional.pad(
            spread * batch.noise["around"][..., real:], (0, 0, 0, 0, self._pair, 0)
        )
        gap = -self._odds(self.step_classifier, around.flatten(2)).unflatten(1, around.shape[2:]).mean(dim=1)
        return ratio, gap.clamp(1e-30, 10)

    def update(self, batch: Batch) -> Metrics:
        sac, real = self.learner, batch.logged
        steps = torch.cat([batch.observations, batch.actions, batch.next_observations], dim=1)
        metrics = {"classifier_loss": self._fit_classifiers(steps, batch)}
        ratio, gap = self._compare(steps, batch)

        target = batch.rewards + batch.discounts * sac.next_value(
            batch.next_observations, batch.noise["next"], entropy=False
        )
        q = sac.critics(batch.observations, batch.actions)
        errors = (q - target[:, None]).square().sum(dim=1)
        loss = errors[:, :real].mean(dim=1) + (ratio * errors[:, real:]).mean(dim=1)
        loss = loss + self._weight * value_penalty(q[..., :real], q[..., real:], gap, variant=self._params.use_variant)
        sac.critic_optimizer.step(loss)
        metrics |= {"critic_loss": loss, "ratio": ratio.mean(dim=1), "q_target": target.mean(dim=1)}
        return metrics | sac.fit_actor(batch.observations, batch.noise["actor"])

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        return self.learner.policy(observations).sample(draws.noise["explore"])[0]

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)
