"""SVG(∞) (Heess et al. 2015), held near the data: the policy climbs the gradient of rollouts in learned dynamics."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.components.bounds import Box
from rlx.algorithms.components.losses import cloning_loss
from rlx.algorithms.registry import register
from rlx.core.settings import Count, NonNegative, Positive, Range, Sizes
from rlx.core.streams import BLOCK, Noise
from rlx.data.batches.sampling import Batch
from rlx.dynamics.ensemble import Ensemble
from rlx.dynamics.stepper import Stepper
from rlx.nets.actors import TanhActor
from rlx.nets.initializers import small_output
from rlx.nets.mlp import MLP
from rlx.nets.optimizer import cosine_decay

_SAMPLE, _CLONE_BATCH, _CARRIED = 20_000, 256, 1024
_VALUE_SCALE = 10
_MULTIPLIERS = (0.01, 10, 1000)
"""The least, the first and the largest weight of the costs."""


@dataclass(frozen=True, kw_only=True)
class SVGParams:
    """SVG: start from a clone, and backpropagate the rewards through learned dynamics, within the plant's limits."""

    horizon: Annotated[int, Range(at_least=1, at_most=1000)] = 32
    """H, the steps of each rollout. A learned value stands for those after."""
    taught_share: Annotated[float, Range(above=0, at_most=1)] = 0.25
    """The actor learns from its actions in this first share of each rollout. Later steps only show what those led to,
    since their own effects may lie beyond the horizon, as they do behind a dead time."""
    pull: NonNegative = 0.03
    """The weight of the squared distance from the clone's action, in the actions' deviations."""
    range_penalty: NonNegative = 10.0
    """The weight of the distance beyond the log's 0.1% and 99.9% quantiles, in deviations."""
    limit_margin: NonNegative = 0.1
    """How many deviations inside each of data.limits the policy aims to stay."""
    clone_steps: Count = 2000
    """Updates of the clone, which is fitted before the policy's first."""
    actor_hidden_sizes: Sizes = (64, 64)
    value_hidden_sizes: Sizes = (64, 64)
    actor_learning_rate: Positive = 2e-3
    """The clone has the same. Every rate falls to 0 on a cosine."""
    value_learning_rate: Positive = 2e-3


class Log(NamedTuple):
    """What the loss needs to know of the data."""

    readings: Box
    limits: Box
    actions: Box
    applied: Box
    reward_center: float
    reward_gain: float


def returns_to_horizon(gains: Tensor, discounts: Tensor, last: Tensor) -> Tensor:
    """G_t = g_t + d_t G_{t+1}, from G_H = `last`.

    Shapes: gains (g), discounts (d) and the result [member, step, batch]; last [member, batch].
    """
    returns = [last]
    for gain, discount in zip(reversed(gains.unbind(1)), reversed(discounts.unbind(1)), strict=True):
        returns.append(torch.addcmul(gain, discount, returns[-1]))
    return torch.stack(returns[:0:-1], dim=1)


def actor_loss(rewards: Tensor, penalties: Tensor, discounts: Tensor, last: Tensor) -> Tensor:
    """L = -E[Σ_t (w_t r_t - sg(w_t) p_t) + w_H V(s_H)] / H,   w_t = Π_{u<t} d_u.

    The penalties' weights have no gradient, or the policy would end an episode to escape them.
    Shapes: rewards, penalties and discounts (γ × the chance of going on) [member, step, batch]; last [member, batch].
    """
    earned = returns_to_horizon(rewards, discounts, last)[:, 0]
    lost = returns_to_horizon(penalties, discounts.detach(), torch.zeros_like(last))[:, 0]
    return (lost - earned).mean(dim=1) / rewards.shape[1]


def value_loss(predicted: Tensor, targets: Tensor) -> Tensor:
    """Huber's loss on the return from each start, and on its slope, which backpropagation has just given.

    The slope is fitted, and not taken from V, since V's own slope is only a correlation: on one policy's paths, the
    readings move together. Shapes: both [member, 1 + feature, batch]; result [member].
    """
    return functional.huber_loss(predicted, targets, reduction="none").sum(dim=1).mean(dim=1)


def slope_trust(error: Tensor) -> Tensor:
    """The weight of the value's slope: 1 up to an error of 0.1, and 0 from 0.25.

    A rough slope does more harm than none, since nothing else checks the actions whose effects come after the horizon.
    """
    return ((0.25 - error) / 0.15).clamp(0, 1)


def aimed_rate(allowed: float, usual_cost: float) -> float:
    """Since a model errs, the aim is lower than what is allowed: by half, but by at most 5% of a usual cost."""
    return allowed - min(allowed / 2, usual_cost / 20)


def multiplier_step(cost_rate: Tensor, aim: float) -> Tensor:
    """The change of log λ, from 0.02 down where there is no cost, to 0.02 up at twice the aim. Shape: [member]."""
    return 0.02 * ((cost_rate - aim) / max(aim, 1e-4)).clamp(-1, 1)


@register
class SVG(Algorithm):
    name = "svg"
    Params = SVGParams
    batch_fields = ("observations", "rewards")  # the rewards are the model's, but a log without any is refused
    acts_with = ("actor",)
    phases, dynamics_type = ("d",), "hybrid"
    keeps_costs = True
    defaults = {"train.total_train_steps": 1000, "train.batch_size": 128, "train.summary_freq": 100}

    def __init__(self, params: SVGParams, setup: Setup) -> None:
        members, values, observation = setup.members, setup.members.values, setup.observation_size
        self._params, self._setup = params, setup
        self._model: Ensemble = setup.models["d"]
        self._pull, self._range_penalty, self._margin = (
            values(weight)[:, None, None] for weight in (params.pull, params.range_penalty, params.limit_margin)
        )
        self._cosine = cosine_decay(setup.total_steps, setup.total_steps)

        sizes = (observation, *params.actor_hidden_sizes, setup.action_size)
        self.actor, self.clone = TanhActor(members, "actor", sizes), TanhActor(members, "clone", sizes)
        self._fixed_actor = self.actor.first()
        sizes = (observation, *params.value_hidden_sizes, 1 + observation)
        self.value = MLP(members, "value", sizes, start=small_output(1e-3), activation="silu")
        """V(s), and then its slope."""
        self.actor_optimizer = setup.adam(self.actor, learning_rate=params.actor_learning_rate, max_norm=1)
        self.clone_optimizer = setup.adam(self.clone, learning_rate=params.actor_learning_rate)
        self.value_optimizer = setup.adam(self.value, learning_rate=params.value_learning_rate)
        self.slope_error = values(1)
        """A running mean of the slope's median squared error on new starts, as a share of its square."""
        self.log_multiplier = values(math.log(_MULTIPLIERS[1]))
        self.ends = setup.buffer(_CARRIED, {"observations": observation})
        """Where rollouts ended, within the log's range. Half of the next go on from there, toward the steady state."""

    def noise(self) -> dict[str, Noise]:
        return {
            "residuals": Noise((self._params.horizon,), "uniform"),
            "carried": Noise((), "uniform"),
        }

    @functools.cached_property
    def _log(self) -> Log:
        data = self._setup.data().transitions
        sample = data.sample(_SAMPLE, ("successors", "actions", "applied_actions", "rewards"))
        readings = Box.filled_by(self._model.frames.readings(sample.successors)[0])
        actions, applied = Box.filled_by(sample.actions[0]), Box.filled_by(sample.applied_actions[0])
        # Where episodes can end, shifting the rewards would change what an end is worth.
        center = 0.0 if data.dataset.terminals.any() else float(sample.rewards.mean())
        low, high = data.dataset.reward_range
        spread = float((sample.rewards - center).square().mean().sqrt()) or (high - low) / 100 or 1.0
        return Log(readings, readings.with_limits(data.units), actions, applied, center, 1 / spread)

    def between_updates(self, step: int) -> None:
        _ = self._log  # it reads values on the host
        if step:
            return
        members, data = self._setup.members, self._setup.data().transitions
        self.ends.add(vars(data.draw(members, "carried", 0, self.ends.capacity, ["observations"])))
        if self.clone_optimizer.state()["steps"].any():  # a run that trains on from another keeps its policy
            return
        for done in range(self._params.clone_steps):
            if done % BLOCK == 0:
                rows = data.draw(members, "clone", done, BLOCK * _CLONE_BATCH, ("observations", "actions"))
            observations, actions = (part[..., done % BLOCK :: BLOCK] for part in (rows.observations, rows.actions))
            loss = cloning_loss(self.clone(observations) * self._log.actions.gain, actions * self._log.actions.gain)
            self.clone_optimizer.step(loss, rate_scale=self._cosine(loss.new_tensor(done / self._params.clone_steps)))
        self.actor.flat.copy_(self.clone.flat)

    def update(self, batch: Batch) -> Metrics:
        log, model, horizon = self._log, self._model, self._params.horizon
        starts, stepper = self._starts(batch).requires_grad_(), Stepper(model, len(self._setup.members))
        observations, actions, applied, readings, logit, last = self._roll_out(
            stepper, starts, batch.noise["residuals"]
        )
        ending = model.ends * logit.sigmoid()

        assert model.payoff
        features, reached, ended = map(stepper.by_model, (model.features(observations, applied), readings, ending))
        paid = stepper.by_member(torch.stack(model.payoff(features, reached, ended[:, 0]), dim=1))
        rewards, other_costs, ending = (part.unflatten(1, (horizon, -1)) for part in (*paid.unbind(1), ending[:, 0]))
        with torch.no_grad():
            cloned = self.clone(observations)
        beyond = torch.cat([log.readings.beyond(readings), log.applied.beyond(applied)], dim=1).relu()
        strayed = (beyond.square().sum(dim=1) + 0.01).sqrt() - 0.1  # one distance, however many columns move together
        pulled = ((actions - cloned) * log.actions.gain).square().sum(dim=1)
        penalties = self._range_penalty * strayed.view_as(rewards) + self._pull * pulled.view_as(rewards)
        discounts = self._setup.discount[:, None, None] * (1 - ending)
        survived = (1 - ending.detach()).cumprod(dim=1)
        alive = torch.cat([torch.ones_like(survived[:, :1]), survived[:, :-1]], dim=1)
        metrics = {"model_reward": rewards.mean(dim=(1, 2)), "clone_distance": pulled.mean(dim=1)}
        for_costs = torch.zeros_like(rewards)
        if self._setup.max_cost_rate is not None:
            for_costs, metrics["model_cost_rate"] = self._cost_penalties(readings, other_costs, alive)

        rewards = (rewards - log.reward_center) * log.reward_gain
        with torch.no_grad():
            predicted = _VALUE_SCALE * self.value.forward(last)
        slope = (predicted[:, 1:] * (last - last.detach())).sum(dim=1)  # 0, with the slope as its gradient
        last_value = predicted[:, 0] + slope_trust(self.slope_error)[:, None] * slope
        loss = actor_loss(rewards, penalties + for_costs, discounts, last_value)
        (slopes,) = self.actor_optimizer.step(loss, rate_scale=self._cosine(batch.progress), also=[starts])

        with torch.no_grad():
            returns = returns_to_horizon(rewards - for_costs, discounts, last_value)[:, :1]
            targets = torch.cat([returns, -slopes * horizon * slopes.shape[2]], dim=1) / _VALUE_SCALE
        usable = (survived[:, -1:] > 0.5) & (strayed.view_as(rewards)[:, -1:] < 0.1)
        self.ends.add({"observations": last.where(usable, starts).detach()})
        return {
            "actor_loss": loss,
            **self._fit_value(starts.detach(), targets, self._cosine(batch.progress)),
            **metrics,
        }

    def _fit_value(self, starts: Tensor, targets: Tensor, rate_scale: Tensor) -> Metrics:
        predicted = self.value.forward(starts)
        missed, size = (part[:, 1:].detach().square().sum(dim=1) for part in (predicted - targets, targets))
        median = (missed / (size + 1e-12)).sort(dim=1).values[:, size.shape[1] // 2]
        self.slope_error.lerp_(median.clamp(max=1), 0.05)
        loss = value_loss(predicted, targets)
        self.value_optimizer.step(loss, rate_scale=rate_scale)
        return {"value_loss": loss, "slope_error": self.slope_error.clone()}

    def _starts(self, batch: Batch) -> Tensor:
        """Logged states and then carried ones, repeated until each elite has as many."""
        logged = (batch.observations.shape[2] + 1) // 2
        carried = self.ends.sample(batch.noise["carried"][:, logged:])["observations"]
        return self._padded(torch.cat([batch.observations[..., :logged], carried], dim=2))

    def _padded(self, values: Tensor) -> Tensor:
        count = values.shape[-1]
        return values[..., torch.arange(count + -count % self._model.elites, device=values.device) % count]

    def _roll_out(self, stepper: Stepper, observations: Tensor, noise: Tensor) -> list[Tensor]:
        """Observations, actions, applied actions, next readings and logits of a terminal, steps side by side.

        Then come the last observations.
        """
        frames, steps = self._model.frames, []
        for depth, offset in enumerate(stepper.offsets(self._padded(noise))):
            taught = depth < self._params.taught_share * self._params.horizon
            actions = (self.actor if taught else self._fixed_actor)(observations)
            applied = frames.applied(observations, actions)
            readings, logit = stepper.step(observations, applied, offset)
            steps.append((observations, actions, applied, readings, logit))
            observations = frames.following(observations, applied, readings)
        return [*(torch.cat(parts, dim=-1) for parts in zip(*steps, strict=True)), observations]

    def _cost_penalties(self, readings: Tensor, other_costs: Tensor, alive: Tensor) -> tuple[Tensor, Tensor]:
        """λ × the costs, and their rate. λ follows the later steps, since a start may lie beyond a limit already."""
        assert self._setup.units and self._setup.max_cost_rate is not None
        usual = self._setup.units.usual_cost
        beyond = (self._log.limits.beyond(readings) + self._margin).relu().sum(dim=1).view_as(alive)
        penalties = self.log_multiplier.exp()[:, None, None] * (beyond + other_costs / usual)
        with torch.no_grad():
            later = alive.clone()
            later[:, : alive.shape[1] // 2] *= 1e-3
            rate = (later * ((beyond > 0) + other_costs)).sum(dim=(1, 2)) / later.sum(dim=(1, 2))
            self.log_multiplier += multiplier_step(rate, aimed_rate(self._setup.max_cost_rate, usual))
            self.log_multiplier.clamp_(math.log(_MULTIPLIERS[0]), math.log(_MULTIPLIERS[2]))
        return penalties, rate

    def act(self, observations: Tensor) -> Tensor:
        return self.actor(observations)
