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
from rlx.dynamics.settings import LearnedEnvSettings
from rlx.nets.inputs import Standardiser, action_features, apart, side_by_side
from rlx.nets.mlp import MLP
from rlx.nets.weights import Weights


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
        self.models, self.elites = ensemble.models, min(settings.elites, ensemble.models)
        self._local, self._state, self._action_size = ensemble.local_mode, state, units.spaces.action_size

        inputs, outcomes = state * units.history + self._action_size, state + 1
        sizes = (inputs, *ensemble.hidden_sizes, (1 + self.probabilistic) * outcomes + 1)
        self.network = MLP(members, "dynamics", sizes, copies=ensemble.models, activation="silu")
        self.bounds = VarianceBounds(ensemble.models, outcomes, device)
        self.inputs, self.targets = Standardiser(inputs, device), Standardiser(outcomes, device)
        self.limits = torch.tensor([-1e30, 1e30], device=device)[None, :, None, None].repeat(1, 1, outcomes, 1)
        """The least and the most of each outcome that a rollout may reach."""
        self.ends = torch.zeros(1, device=device)
        """1 if the data has terminals."""
        self.usual_disagreement = torch.ones(1, device=device)
        """The elites' disagreement that 90% of the data stays below."""

    def features(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([observations, action_features(actions, self._action_size)], dim=-2)

    def origin(self, observations: Tensor) -> Tensor:
        """What a target is measured from: the latest observation in local mode, and 0 for the reward."""
        return functional.pad(observations[..., -self._state :, :] * self._local, (0, 0, 0, 1))

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """The standardised target's mean and log σ², and the logit of a terminal, for the first so many models.

        Shape: features [model, feature, row].
        """
        count = len(features)
        network = self.network if count == self.models else self.network.first(count)
        outputs = network.each(self.inputs(features))
        if not self.probabilistic:
            return outputs[:, :-1], None, outputs[:, -1]
        mean, log_variance = outputs[:, :-1].chunk(2, dim=1)
        return mean, soft_bound(log_variance, *(bound[:count] for bound in self.bounds.parts)), outputs[:, -1]

    @torch.no_grad()
    def predict(self, observations: Tensor, actions: Tensor, models: int | None = None) -> Prediction:
        """By default from the elites. Both are [member, feature, row], or [member, elite, feature, row]."""
        members, features = len(observations), side_by_side(self.features(observations, actions))[0]
        mean, log_variance, logit = self.heads(features.expand(models or self.elites, -1, -1))
        mean = self.targets.undo(mean) + side_by_side(self.origin(observations))[0]
        std = torch.zeros_like(mean) if log_variance is None else (log_variance / 2).exp() * self.targets.spread
        return Prediction(*(apart(part, members) for part in (mean, std, 1 - self.ends * logit.sigmoid())))

    def advance(self, observations: Tensor, outcome: Tensor) -> tuple[Tensor, Tensor]:
        """The next observations, with their history, and the rewards, both held within the limits."""
        outcome = outcome.clamp(self.limits[0, 0], self.limits[0, 1])
        return torch.cat([observations[..., self._state :, :], outcome[..., :-1, :]], dim=-2), outcome[..., -1, :]
