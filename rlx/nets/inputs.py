"""What the models of the data do to their inputs and targets."""

import torch
from torch import Tensor
from torch.nn import functional

from rlx.core.state import Stateful


class Standardiser(Stateful):
    """To mean 0 and deviation 1, by feature. A feature that never varied goes to 0, and comes back as its value."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.center = torch.zeros(1, size, 1, device=device)
        self.spread = torch.ones(1, size, 1, device=device)

    def fit(self, values: Tensor) -> None:
        """Shape: [1, feature, row]."""
        self.center.copy_(values.mean(dim=2, keepdim=True))
        self.spread.copy_(values.std(dim=2, keepdim=True, correction=0))
        self.spread *= values.amax(dim=2, keepdim=True) > values.amin(dim=2, keepdim=True)

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.center) * torch.where(self.spread > 0, 1 / self.spread, 0)

    def undo(self, standard: Tensor) -> Tensor:
        return standard * self.spread + self.center


def action_features(actions: Tensor, size: int) -> Tensor:
    """Continuous actions as they are, and the numbers of discrete ones as one-hot features."""
    return actions if actions.is_floating_point() else functional.one_hot(actions[..., 0, :], size).mT.float()


def side_by_side(values: Tensor) -> Tensor:
    """[member, ..., row] to [1, ..., member * row], for a model that all members share."""
    return values.movedim(0, -2).flatten(-2)[None]


def apart(values: Tensor, members: int) -> Tensor:
    """[..., member * row] to [member, ..., row]."""
    return values.unflatten(-1, (members, -1)).movedim(-2, 0)
