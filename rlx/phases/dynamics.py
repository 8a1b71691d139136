"""Phase `d`: the dynamics ensemble (Chua et al. 2018; Janner et al. 2019)."""

import torch
from torch import Tensor
from torch.nn import functional

from rlx.core.members import Members
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import column_stats
from rlx.dynamics.ensemble import Ensemble
from rlx.dynamics.settings import LearnedEnvSettings
from rlx.phases.base import SAMPLE, EarlyStopping, Phase, adam

_MARGIN = 0.25
"""A rollout's observations may pass the data's range by this share of it."""


def outcome_loss(mean: Tensor, log_variance: Tensor | None, target: Tensor, known: Tensor) -> Tensor:
    """L = E[(μ - y)² / σ² + log σ²], or the squared error if there is no σ, as a mean over the known targets.

    Shapes: all [model, outcome, batch]; result [model].
    """
    error = (mean - target).square()
    each = error if log_variance is None else error * torch.exp(-log_variance) + log_variance
    known = known.expand_as(each)
    return (each * known).sum(dim=(1, 2)) / known.sum(dim=(1, 2)).clamp(min=1)


class DynamicsPhase(Phase):
    title = "the dynamics"
    Model = Ensemble
    model: Ensemble
    batch_fields = ("observations", "actions", "successors", "successor_known", "rewards", "terminals")

    def __init__(self, model: Ensemble, settings: LearnedEnvSettings, members: Members, total_steps: int) -> None:
        self.model, self.resamples, self.held_out = model, model.models, settings.held_out
        self._networks = (model.network, model.bounds) if model.probabilistic else (model.network,)
        ensemble = settings.ensemble
        rate, decay = ensemble.learning_rate, ensemble.weight_decay
        self.optimizer = adam(members, *self._networks, learning_rate=rate, weight_decay=decay)
        self.stopping = EarlyStopping(self._networks, settings.patience)

    def _targets(self, batch: Batch) -> Tensor:
        origin = self.model.origin(batch.observations)
        return torch.cat([batch.successors[:, 1 - origin.shape[1] :], batch.rewards[:, None]], dim=1) - origin

    def _examples(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Features, standardised targets, which of those are known and vary, and terminals."""
        targets = self.model.targets(self._targets(batch))
        known = batch.successor_known[:, None].expand_as(targets).clone()
        known[:, -1].fill_(1)
        features = self.model.features(batch.observations, batch.actions)
        return features, targets, known * (self.model.targets.spread > 0), batch.terminals

    def begin(self, data: Transitions) -> None:
        model, sample, dataset = self.model, data.sample(SAMPLE, self.batch_fields), data.dataset
        model.inputs.fit(model.features(sample.observations, sample.actions))
        model.targets.fit(self._targets(sample))
        model.ends.fill_(bool(dataset.terminals.any()))
        states = torch.from_numpy(data.units.observations.scale(column_stats(dataset.next_observations)[:2]))
        states = torch.cat([states, torch.from_numpy(data.units.observations.scale(dataset.observation_stats[:2]))])
        low, high = states.aminmax(dim=0)
        model.limits[0, :, :-1, 0] = torch.stack([low - _MARGIN * (high - low), high + _MARGIN * (high - low)])
        model.limits[0, :, -1, 0] = torch.tensor(dataset.reward_range)
        if not model.targets.spread[0, -1]:  # rewards so rare that the sample has none
            model.targets.spread[0, -1] = (dataset.reward_range[1] - dataset.reward_range[0]) / 100

    def update(self, batch: Batch) -> dict[str, Tensor]:
        model = self.model
        features, targets, known, terminals = (
            part[0].unflatten(-1, (model.models, -1)).movedim(-2, 0) for part in self._examples(batch)
        )
        mean, log_variance, logit = model.heads(features)
        loss = outcome_loss(mean, log_variance, targets, known)
        loss = loss + model.ends * functional.binary_cross_entropy_with_logits(logit, terminals, reduction="none").mean(
            1
        )
        low, high = model.bounds.parts
        self.optimizer.step(loss + 0.01 * (high - low).sum(dim=(1, 2)) / model.models if model.probabilistic else loss)
        return {"loss": loss.mean()[None]}

    def errors(self, held_out: Batch) -> Tensor:
        """The squared error as a share of the targets' variance, so 1 is no better than their mean."""
        features, targets, known, terminals = self._examples(held_out)
        mean, _, logit = self.model.heads(features.expand(self.model.models, -1, -1))
        return outcome_loss(mean, None, targets, known) + self.model.ends * (logit.sigmoid() - terminals).square().mean(
            1
        )

    def end(self, data: Transitions, errors: Tensor) -> Tensor:
        model, order = self.model, errors.argsort(stable=True)
        for network in self._networks:
            network.flat.copy_(network.flat[:, order])
        sample = data.sample(SAMPLE // 4, ("observations", "actions"))
        disagreement = model.predict(sample.observations, sample.actions).disagreement()
        model.usual_disagreement.copy_(disagreement.quantile(0.9).clamp(min=1e-12))
        return errors[order[: model.elites]].mean()
