"""Policy networks. Their actions lie in [-1, 1], as [member, action, batch]."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.nets.mlp import MLP
from rlx.nets.weights import Weights


def gaussian_log_densities(values: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """log N(values), for each feature."""
    standard = (values - mean) * torch.exp(-log_std)
    return -(0.5 * standard.square() + (log_std + 0.5 * math.log(2 * math.pi)))


def gaussian_log_density(values: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log density, summed over features. Shapes: [member, feature, batch] to [member, batch]."""
    return gaussian_log_densities(values, mean, log_std).sum(dim=1)


def bounded_log_std(raw: Tensor) -> Tensor:
    """A network's output mapped into [-5, 2] by a tanh, as D2C does."""
    return 3.5 * raw.tanh() - 1.5


class TanhActor(MLP):
    """A deterministic policy."""

    def __call__(self, observations: Tensor) -> Tensor:
        return self.forward(observations).tanh()


class LogStd(Weights):
    """A learned log σ for each feature, the same in every state. It starts at 0."""

    decays = False

    def __init__(self, members: Members, size: int, limits: Sequence[float]) -> None:
        super().__init__([torch.zeros(len(members), 1, size, 1, device=members.device)])
        self._limits = limits

    def __call__(self) -> Tensor:
        """Shape: [member, feature, 1]."""
        return self.parts[0].clamp(*self._limits)


class SquashedGaussian(NamedTuple):
    """a = tanh(u), with u ~ N(mean, σ). Both fields are [member, action, batch]."""

    mean: Tensor
    log_std: Tensor

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised actions, and their log-densities.

        `noise` is standard normal: [member, action, batch], or [member, action, sample, batch] for several.
        """
        mean, log_std = self if noise.ndim == 3 else (part[:, :, None] for part in self)
        raw = mean + log_std.exp() * noise
        actions = raw.tanh()
        # From the noise itself, since (raw - mean) / σ loses it when σ is tiny.
        log_density = -(0.5 * noise.square() + log_std + 0.5 * math.log(2 * math.pi)).sum(dim=1)
        return actions, log_density - _log_slopes(actions).sum(dim=1)

    def log_densities(self, actions: Tensor) -> Tensor:
        """Of logged actions, which may lie exactly on a bound, for each action."""
        actions = actions.clamp(-1 + 1e-5, 1 - 1e-5)
        return gaussian_log_densities(actions.atanh(), self.mean, self.log_std) - _log_slopes(actions)

    def log_density(self, actions: Tensor) -> Tensor:
        return self.log_densities(actions).sum(dim=1)


def _log_slopes(actions: Tensor) -> Tensor:
    return torch.log(1 - actions.square() + 1e-6)


class GaussianActor(MLP):
    """Its outputs are a mean and a log σ for each action, so there are twice as many as actions."""

    def __call__(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.forward(observations).chunk(2, dim=1)
        return mean, log_std

    def act(self, observations: Tensor) -> Tensor:
        return self(observations)[0].tanh()


def best_choice(scores: Tensor) -> Tensor:
    """[member, choice, batch] to the number of the highest, as [member, 1, batch]."""
    return scores.argmax(dim=1, keepdim=True)
