"""Phase `d`: the dynamics ensemble (Chua et al. 2018; Janner et al. 2019), in any of its three types."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rlx.core.members import Members
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import column_stats
from rlx.dynamics import drift
from rlx.dynamics.ensemble import RESIDUALS, Ensemble
from rlx.dynamics.settings import LearnedEnvSettings
from rlx.nets.optimizer import cosine_decay
from rlx.phases.base import SAMPLE, EarlyStopping, Phase, adam

_MARGIN = 0.25
"""A rollout's observations may pass the data's range by this share of it."""
_HUBER = 0.1


def outcome_loss(mean: Tensor, log_variance: Tensor | None, target: Tensor, known: Tensor) -> Tensor:
    """L = E[(μ - y)² / σ² + log σ²], or the squared error if there is no σ, as a mean over the known targets.

    Shapes: all [model, outcome, batch]; result [model].
    """
    error = (mean - target).square()
    each = error if log_variance is None else error * torch.exp(-log_variance) + log_variance
    return _known_mean(each, known)


def robust_loss(mean: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """Huber's loss with δ = 0.1, so that a jump of a set point is left to the noise. Shapes: as above."""
    return _known_mean(functional.huber_loss(mean, target, reduction="none", delta=_HUBER), known)


def payoff_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Huber's loss fits a sharp reward closely, and a little squared error keeps rare rewards from being ignored.

    Costs are rare, and only their mean counts, so they have the squared error alone.
    Shapes: both [model, 2, batch], the reward and then the cost; result [model].
    """
    close = functional.huber_loss(outputs[:, 0], targets[:, 0], reduction="none", delta=_HUBER)
    return (close + 0.05 * (outputs - targets).square().sum(dim=1)).mean(dim=1)


def _known_mean(each: Tensor, known: Tensor) -> Tensor:
    known = known.expand_as(each)
    return (each * known).sum(dim=(1, 2)) / known.sum(dim=(1, 2)).clamp(min=1)


class DynamicsPhase(Phase):
    title = "the dynamics"
    Model = Ensemble
    model: Ensemble
    measures = (*map(drift.drift_name, drift.HORIZONS), drift.DRIFT)

    def __init__(self, model: Ensemble, settings: LearnedEnvSettings, members: Members, total_steps: int) -> None:
        self.model, self.resamples, self.held_out = model, model.models, settings.held_out
        self.batch_fields = ("observations", "applied_actions", "successors", "successor_known", "rewards", "terminals")
        self.batch_fields += ("other_costs",) * model.learns_costs
        parts = (
            model.network,
            model.probabilistic and model.bounds,
            model.linear,
            model.payoff and model.payoff.network,
        )
        self._networks, self._members = [part for part in parts if part], members
        rate, decay = settings.ensemble.learning_rate, settings.ensemble.weight_decay
        self._shrinkage, self._cosine = rate * decay, cosine_decay(total_steps, total_steps)
        self.optimizer = adam(members, *self._networks, learning_rate=rate, weight_decay=0 if model.linear else decay)
        self.stopping = EarlyStopping(self._networks, math.inf if model.linear else settings.patience)

    def _targets(self, batch: Batch) -> Tensor:
        origin = self.model.origin(batch.observations)
        return torch.cat([batch.successors[:, 1 - origin.shape[1] :], batch.rewards[:, None]], dim=1) - origin

    def _examples(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Features, standardised targets, which of those are known and vary, and terminals."""
        targets = self.model.targets(self._targets(batch))
        known = batch.successor_known[:, None].expand_as(targets).clone()
        known[:, -1].fill_(not self.model.linear)  # a hybrid's rewards are its payoff network's
        features = self.model.features(batch.observations, batch.applied_actions)
        return features, targets, known * (self.model.targets.spread > 0), batch.terminals

    def _payoff_examples(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The payoff network's inputs, and its targets in the data's units."""
        model = self.model
        assert model.payoff
        features = model.features(batch.observations, batch.applied_actions)
        costs = batch.other_costs if model.learns_costs else torch.zeros_like(batch.rewards)
        steps = model.payoff.steps(features, model.frames.readings(batch.successors), batch.terminals)
        return steps, torch.stack([batch.rewards, costs], dim=1)

    def begin(self, data: Transitions) -> None:
        model, sample, dataset = self.model, data.sample(SAMPLE, self.batch_fields), data.dataset
        model.inputs.fit(model.features(sample.observations, sample.applied_actions))
        model.targets.fit(self._targets(sample))
        model.ends.fill_(bool(dataset.terminals.any()))
        states = torch.from_numpy(data.units.observations.scale(column_stats(dataset.next_observations)[:2]))
        states = torch.cat([states, torch.from_numpy(data.units.observations.scale(dataset.observation_stats[:2]))])
        low, high = states.aminmax(dim=0)
        model.limits[0, :, :-1, 0] = torch.stack([low - _MARGIN * (high - low), high + _MARGIN * (high - low)])
        model.limits[0, :, -1, 0] = torch.tensor(dataset.reward_range)
        if not model.targets.spread[0, -1]:  # rewards so rare that the sample has none
            model.targets.spread[0, -1] = (dataset.reward_range[1] - dataset.reward_range[0]) / 100
        if model.payoff:
            self._begin_payoff(data, sample)
        if model.linear:
            self._begin_linear(sample)

    def _begin_payoff(self, data: Transitions, sample: Batch) -> None:
        payoff, dataset = self.model.payoff, data.dataset
        assert payoff
        steps, targets = self._payoff_examples(sample)
        payoff.inputs.fit(steps)
        payoff.inputs.center[0, -1], payoff.inputs.spread[0, -1] = 0, 1  # a rare flag would be scaled up without end
        payoff.targets.fit(targets)
        costs = (
            (0.0, 0.0) if dataset.costs is None else (min(0.0, float(dataset.costs.min())), float(dataset.costs.max()))
        )
        payoff.limits[0, :, :, 0] = torch.tensor([dataset.reward_range, costs]).T
        least = (payoff.limits[0, 1] - payoff.limits[0, 0]) / 100  # for values so rare that the sample has none
        least[1] *= self.model.learns_costs
        payoff.targets.spread[0] = payoff.targets.spread[0].where(payoff.targets.spread[0] > 0, least)

    @torch.no_grad()
    def _begin_linear(self, sample: Batch) -> None:
        """Each map starts from least squares on a bootstrap, since a history's columns are too alike for Adam."""
        model = self.model
        assert model.linear
        features, targets, known, _ = self._examples(sample)
        inputs = functional.pad(model.inputs(features)[0], (0, 0, 0, 1), value=1).double()
        count, ridge = inputs.shape[1], 1e-4 * torch.eye(len(inputs), device=inputs.device)
        weights, biases = model.linear.parts
        for copy in range(model.models):
            rows = self._members.choices("linear/rows", copy, count, count)[0]
            chosen, wanted = inputs[:, rows] * sample.successor_known[0, rows], (targets * known)[0][:, rows].double()
            solution = torch.linalg.solve(chosen @ chosen.T / count + ridge, chosen @ wanted.T / count).T
            solution = functional.pad(solution, (0, 0, 0, 1))
            weights[copy], biases[copy] = solution[:, :-1], solution[:, -1:]

    def _by_model(self, part: Tensor) -> Tensor:
        return part[0].unflatten(-1, (self.model.models, -1)).movedim(-2, 0)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        model = self.model
        features, targets, known, terminals = map(self._by_model, self._examples(batch))
        mean, log_variance, logit = model.heads(features)
        loss = robust_loss(mean, targets, known) if model.linear else outcome_loss(mean, log_variance, targets, known)
        ending = functional.binary_cross_entropy_with_logits(logit, terminals, reduction="none").mean(dim=1)
        loss = loss + model.ends * ending
        if payoff := model.payoff:
            steps, paid = map(self._by_model, self._payoff_examples(batch))
            loss = loss + payoff_loss(payoff.standard(steps), payoff.targets(paid))
        if model.linear:
            scale = self._cosine(batch.progress)
            self.optimizer.step(loss, rate_scale=scale)
            for network in self._networks:
                network.flat.mul_(1 - self._shrinkage * scale)
        else:
            low, high = model.bounds.parts
            tightness = 0.01 * (high - low).sum(dim=(1, 2)) / model.models
            self.optimizer.step(loss + tightness if model.probabilistic else loss)
        return {"loss": loss.mean()[None]}

    def errors(self, held_out: Batch) -> Tensor:
        """The squared error as a share of the targets' variance, so 1 is no better than their mean."""
        model = self.model
        features, targets, known, terminals = self._examples(held_out)
        mean, _, logit = model.heads(features.expand(model.models, -1, -1))
        if payoff := model.payoff:
            steps, paid = self._payoff_examples(held_out)
            outputs = payoff.standard(steps.expand(model.models, -1, -1))
            counted = (payoff.targets.spread > 0) * paid.new_tensor([bool(model.linear), True])[:, None]
            pairs = ((mean, outputs), (targets, payoff.targets(paid)), (known, counted.expand_as(paid)))
            mean, targets, known = (torch.cat(pair, dim=1) for pair in pairs)
        ending = (logit.sigmoid() - terminals).square().mean(dim=1)
        return outcome_loss(mean, None, targets, known) + model.ends * ending

    def end(self, data: Transitions, errors: Tensor) -> Tensor:
        model, order = self.model, errors.argsort(stable=True)
        for network in self._networks:
            network.flat.copy_(network.flat[:, order])
        sample = data.sample(SAMPLE // 4, ("observations", "actions"))
        disagreement = model.predict(sample.observations, sample.actions).disagreement()
        model.usual_disagreement.copy_(disagreement.quantile(0.9).clamp(min=1e-12))
        if model.residuals is not None:
            rows = data.draw(self._members, "residuals", 0, RESIDUALS, self.batch_fields)
            features = model.features(rows.observations, rows.applied_actions).expand(model.elites, -1, -1)
            missed = model.frames.readings(rows.successors) - model.expect(features)[0].mean(dim=0)
            model.residuals.copy_(missed * rows.successor_known[:, None])
        return errors[order[: model.elites]].mean()

    def measure(self, held_out: Transitions) -> dict[str, float]:
        return drift.drift(self.model, held_out)
