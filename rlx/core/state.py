"""Finding the tensors that a checkpoint must hold."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Stateful:
    """Its state is every public attribute that is a tensor or is itself `Stateful`.

    Each such tensor leads with the member axis. Attributes that start with an underscore are not
    state. Hyperparameters go there, so that loading a checkpoint never brings back an old value.
    """

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by dotted name."""
        found = {}
        for name, value in vars(self).items():
            if name.startswith("_"):
                continue
            if isinstance(value, Tensor):
                found[name] = value.detach()
            elif isinstance(value, Stateful):
                found.update({f"{name}.{key}": tensor for key, tensor in value.state().items()})
        return found

    def parts_of(self, kind: type[T]) -> Iterator[T]:
        """Those of its parts, at any depth, that are of this kind."""
        for name, value in vars(self).items():
            if isinstance(value, Stateful) and not name.startswith("_"):
                yield from [value] if isinstance(value, kind) else value.parts_of(kind)

    def member_state(self, member: int) -> dict[str, Tensor]:
        """A copy of one member's, on the CPU."""
        return {key: tensor[member].to("cpu", copy=True) for key, tensor in self.state().items()}

    def load_member(self, member: int, saved: Mapping[str, Tensor]) -> None:
        """Overwrite one member with tensors that have no member axis."""
        state = self.state()
        if {key: value.shape[1:] for key, value in state.items()} != {k: v.shape for k, v in saved.items()}:
            raise ValueError("the saved weights are of another algorithm, or of networks of another size")
        for key, tensor in state.items():
            tensor[member] = saved[key].to(tensor.device)

    def finite(self) -> Tensor:
        """Whether all of a member's state is finite. Shape: [member]."""
        checks = [tensor.isfinite().reshape(len(tensor), -1).all(dim=1) for tensor in self.state().values()]
        return torch.stack(checks).all(dim=0)
