"""An ensemble that predicts the next observation, the reward, and whether the step is terminal.

Observations are scaled, and rewards are the data's own. One ensemble serves every member of a stack.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.data.units import Units
from rlx.dynamics.frames import Frames
from rlx.dynamics.payoff import Payoff
from rlx.dynamics.settings import LearnedEnvSettings
from rlx.nets.initializers import like_linear, small_output
from rlx.nets.inputs import Standardiser, action_features, apart, side_by_side
from rlx.nets.mlp import MLP
from rlx.nets.weights import Weights

RESIDUALS = 4096
"""How many of its residuals a hybrid ensemble keeps."""


class Prediction(NamedTuple):
    """An *outcome* is the next observation, without its history, and then the reward."""

    mean: Tensor
    """[member, model, outcome, row]."""
    std: Tensor
    continues: Tensor
    """[member, model, row]: the chance that the step is not terminal."""

    def disagreement(self) -> Tensor:
        """The largest distance between two models' next observations. Shape: [member, row]."""
        states = self.mean[:, :, :-1]
        return (states[:, :, None] - states[:, None]).square().sum(dim=3).amax(dim=(1, 2)).sqrt()


def soft_bound(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return low + functional.softplus(high - functional.softplus(high - values) - low)


class VarianceBounds(Weights):
    """Each model's learned least and most log σ², for each outcome."""

    decays = False

    def __init__(self, models: int, outcomes: int, device: torch.device) -> None:
        super().__init__([torch.full((1, models, outcomes, 1), start, device=device) for start in (-10.0, 0.5)])


class Ensemble(Stateful):
    """Once trained, its models are in the order of their held-out errors, so the elites come first."""

    def __init__(self, settings: LearnedEnvSettings, units: Units, members: Members) -> None:
        ensemble, device, state = settings.ensemble, members.device, units.spaces.observation_size
        self.probabilistic = settings.dynamic_module_type == "prob"
        hybrid = settings.dynamic_module_type == "hybrid"
        self.models, self.elites = ensemble.models, min(settings.elites, ensemble.models)
        self.local, self._action_size = ensemble.local_mode, units.spaces.action_size
        self._frames = Frames(units, device)

        inputs, outcomes = units.input_size + self._action_size, state + 1
        sizes = (inputs, *ensemble.hidden_sizes, (1 + self.probabilistic) * outcomes + 1)
        start = small_output(1e-2) if hybrid else like_linear
        self.network = MLP(members, "dynamics", sizes, copies=self.models, start=start, activation="silu")
        self.linear = MLP(members, "linear", (inputs, outcomes + 1), copies=self.models) if hybrid else None
        self.residuals = torch.zeros(1, state, RESIDUALS, device=device) if hybrid else None
        """What the models missed on random rows of the log. So a set point stays put, and now and then jumps."""
        self.learns_costs, self.payoff = bool(units.cost_sources), None
        if hybrid or self.learns_costs:
            self.payoff = Payoff(members, inputs, state, settings.hybrid.reward_hidden_sizes, self.models)
        self.bounds = VarianceBounds(ensemble.models, outcomes, device)
        self.inputs, self.targets = Standardiser(inputs, device), Standardiser(outcomes, device)
        self.limits = torch.tensor([-1e30, 1e30], device=device)[None, :, None, None].repeat(1, 1, outcomes, 1)
        """The least and the most of each outcome that a rollout may reach."""
        self.ends = torch.zeros(1, device=device)
        """1 if the data has terminals."""
        self.usual_disagreement = torch.ones(1, device=device)
        """The elites' disagreement that 90% of the data stays below."""

    @property
    def frames(self) -> Frames:
        return self._frames

    def features(self, observations: Tensor, applied: Tensor) -> Tensor:
        return torch.cat([observations, action_features(applied, self._action_size)], dim=-2)

    def origin(self, observations: Tensor) -> Tensor:
        """What a target is measured from: the latest observation in local mode, and 0 for the reward."""
        return functional.pad(self._frames.readings(observations) * self.local, (0, 0, 0, 1))

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """The standardised target's mean and log σ², and the logit of a terminal, for the first so many models.

        Shape: features [model, feature, row].
        """
        count, inputs = len(features), self.inputs(features)
        outputs = self.network.first_of(count).each(inputs)
        if self.linear:
            outputs = outputs + self.linear.first_of(count).each(inputs)
        if not self.probabilistic:
            return outputs[:, :-1], None, outputs[:, -1]
        mean, log_variance = outputs[:, :-1].chunk(2, dim=1)
        return mean, soft_bound(log_variance, *(bound[:count] for bound in self.bounds.parts)), outputs[:, -1]

    def expect(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean next readings [model, reading, row] and the chance of a terminal [model, row], with gradients."""
        mean, _, logit = self.heads(features)
        readings = self.targets.undo(mean)[:, :-1]
        if self.local:
            readings = readings + self._frames.readings(features[:, : -self._action_size])
        return readings, self.ends * logit.sigmoid()

    def held(self, readings: Tensor) -> Tensor:
        """Readings, held within the limits of a rollout."""
        return readings.clamp(self.limits[0, 0, :-1], self.limits[0, 1, :-1])

    @torch.no_grad()
    def predict(self, observations: Tensor, actions: Tensor, models: int | None = None) -> Prediction:
        """By default from the elites. Both are [member, feature, row], or [member, elite, feature, row]."""
        members, applied = len(observations), self._frames.applied(observations, actions)
        features = side_by_side(self.features(observations, applied))[0].expand(models or self.elites, -1, -1)
        mean, log_variance, logit = self.heads(features)
        mean, ends = self.targets.undo(mean) + side_by_side(self.origin(observations))[0], self.ends * logit.sigmoid()
        if self.linear and self.payoff:
            mean[:, -1] = self.payoff(features, mean[:, :-1], ends)[0]
        std = torch.zeros_like(mean) if log_variance is None else (log_variance / 2).exp() * self.targets.spread
        return Prediction(*(apart(part, members) for part in (mean, std, 1 - ends)))

    def residuals_at(self, uniform: Tensor) -> Tensor:
        """A residual for each value of [..., row], which is uniform on [-1, 1]. Shape: [..., reading, row]."""
        assert self.residuals is not None
        places = ((uniform + 1) * (RESIDUALS / 2)).long().clamp(0, RESIDUALS - 1)
        return self.residuals[0][:, places].movedim(0, -2)

    def sample(self, mean: Tensor, std: Tensor, noise: Tensor) -> Tensor:
        """An outcome for each row. Shapes: all [..., outcome, row], with standard normal noise."""
        if self.residuals is None:
            return mean + std * noise
        return mean + functional.pad(self.residuals_at((noise[..., 0, :] / 2**0.5).erf()), (0, 0, 0, 1))

    def advance(self, observations: Tensor, actions: Tensor, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """The next observations, with their history, and the rewards, both held within the limits."""
        outcome = outcome.clamp(self.limits[0, 0], self.limits[0, 1])
        applied = self._frames.applied(observations, actions)
        return self._frames.following(observations, applied, outcome[..., :-1, :]), outcome[..., -1, :]

    @torch.no_grad()
    def other_costs(self, observations: Tensor, applied: Tensor, readings: Tensor, terminals: Tensor) -> Tensor:
        """The elites' mean cost, without that of the limits. Shapes: [member, feature, row] to [member, row]."""
        assert self.payoff
        parts = (self.features(observations, applied), readings, terminals)
        steps = (side_by_side(part).expand(self.elites, *[-1] * (part.ndim - 1)) for part in parts)
        return apart(self.payoff(*steps)[1].mean(dim=0), len(observations))
