"""What the engine asks of a phase."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Weights

SAMPLE = 20_000
"""The most rows that scalers and thresholds are fitted on."""


class Phase(Stateful, ABC):
    """Fits `model`, which is a stack of one member. Its rewards are the data's own."""

    title: ClassVar[str]
    Model: ClassVar[Any]
    """Built from (settings, units, members)."""
    batch_fields: tuple[str, ...]
    model: Any
    resamples = 1
    """A batch holds this many batches side by side. If several, each comes from its own bootstrap of the data."""
    discount = 1.0
    held_out = 0.1
    measures: ClassVar[tuple[str, ...]] = ()
    """The names that `measure` may give."""
    stopping: "EarlyStopping | None" = None

    @abstractmethod
    def __init__(self, model: Any, settings: Any, members: Members, total_steps: int) -> None: ...

    def noise(self) -> dict[str, Noise]:
        return {}

    def between_updates(self, step: int) -> None:
        """A phase has no irregular work."""

    @abstractmethod
    def begin(self, data: Transitions) -> None:
        """Fit the scalers, before the first update."""

    @abstractmethod
    def update(self, batch: Batch) -> dict[str, Tensor]: ...

    @abstractmethod
    def errors(self, held_out: Batch) -> Tensor:
        """Each of the model's copies' errors on rows that it is not trained on. Shape: [copy]."""

    def end(self, data: Transitions, errors: Tensor) -> Tensor:
        """Finish the model, whose copies have these errors, and give the one error that stands for it."""
        return errors.mean()

    def measure(self, held_out: Transitions) -> dict[str, float]:
        """Further scores of the finished model."""
        return {}


def adam(members: Members, *networks: Weights, learning_rate: float, weight_decay: float = 0) -> Adam:
    return Adam(*networks, learning_rate=members.values(learning_rate), weight_decay=members.values(weight_decay))


class EarlyStopping(Stateful):
    """Keeps each copy's best weights, and counts the checks since any copy's small gains added up to 1%."""

    def __init__(self, networks: Sequence[Weights], patience: float = 5) -> None:
        self._networks, self._patience = networks, patience
        self.weights = torch.cat([network.flat for network in networks], dim=2)
        self.errors = torch.full_like(self.weights[:, :, 0], 1e30)
        self.marks = self.errors.clone()
        """Each copy's error when it last counted as improved."""
        self.stale = self.weights.new_zeros(1)

    @property
    def spent(self) -> bool:
        return bool(self.stale >= self._patience)

    def check(self, errors: Tensor) -> None:
        improved = self.marks - errors > 0.01 * self.marks.abs()
        self.marks.copy_(errors.where(improved, self.marks))
        self.stale.copy_((self.stale + 1) * ~improved.any())
        better = errors < self.errors
        self.weights[better] = torch.cat([network.flat for network in self._networks], dim=2)[better]
        self.errors.copy_(errors.where(better, self.errors))

    def restore(self) -> Tensor:
        """Put the best weights back, and give their errors."""
        parts = self.weights.split([network.flat.shape[2] for network in self._networks], dim=2)
        for network, part in zip(self._networks, parts, strict=True):
            network.flat.copy_(part)
        return self.errors[0]
