"""A network's parameters in one flat buffer, so that an optimiser or target step is one operation."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful


def _aligned(flat: Tensor) -> Tensor:
    """A copy in which each network starts on a multiple of 64 bytes, as a GPU's quick products need."""
    size = flat.shape[2]
    return flat.new_zeros(*flat.shape[:2], size + -size % 16)[:, :, :size].copy_(flat)


class Weights(Stateful):
    """Parameters of `copies` like networks for each member.

    `flat` is [member, copy, parameter], with padding between networks that is never stored. `parts`
    are views of it, each [member * copy, ...], and are the leaves that gradients are taken for.
    """

    decays = True
    """Whether weight decay applies."""

    def __init__(self, initial: Sequence[Tensor]) -> None:
        """`initial` holds the parts' starting values, each [member, copy, ...]."""
        self._shapes = [part.shape[2:] for part in initial]
        self._bind(_aligned(torch.cat([part.flatten(2) for part in initial], dim=2)), learn=True)

    def _bind(self, flat: Tensor, *, learn: bool) -> None:
        self.flat = flat
        pieces = flat.flatten(0, 1).split([shape.numel() for shape in self._shapes], dim=1)
        self.parts = [
            piece.unflatten(1, shape).detach().requires_grad_(learn)
            for piece, shape in zip(pieces, self._shapes, strict=True)
        ]

    def _rebound(self, flat: Tensor) -> Self:
        other = copy.copy(self)
        other._bind(flat, learn=False)
        return other

    def target(self) -> Self:
        """A copy that takes no gradients, and moves only by `track`."""
        return self._rebound(_aligned(self.flat))

    def first(self, copies: int = 1) -> Self:
        """A view of each member's first copies. Gradients reach its inputs, not its weights.

        It is live for one copy or all of them, and for any number if there is one member.
        """
        return self._rebound(self.flat[:, :copies])

    def first_of(self, copies: int) -> Self:
        """`first`, unless that is all of them: then gradients reach the weights too."""
        return self if copies == self.flat.shape[1] else self.first(copies)

    def track(self, online: "Weights", rate: Tensor) -> None:
        """θ̄ ← θ̄ + rate (θ - θ̄). Shape: rate [member]."""
        self.flat.lerp_(online.flat, rate[:, None, None])
        online.followed_by(self)

    def followed_by(self, target: Any) -> None:
        """Give a target whatever it takes besides the weights."""


class Scalars(Weights):
    """Learned numbers, such as a log temperature."""

    decays = False

    def __init__(self, members: Members, *initial: float) -> None:
        super().__init__([members.values(value)[:, None, None] for value in initial])

    def __getitem__(self, index: int) -> Tensor:
        """Shape: [member]."""
        return self.parts[index][:, 0]
