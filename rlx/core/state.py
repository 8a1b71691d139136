"""Finding the tensors that a checkpoint must hold."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Stateful:
    """An object whose state is each public attribute that is a tensor, a `Stateful`, or a container of them.

    Each such tensor leads with the member axis. Attributes that start with an underscore are not
    state. Hyperparameters go there, so that loading a checkpoint never brings back an old value.
    """

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by dotted name. A container's tensor is left out if an attribute holds it too."""
        found = list(_tensors(self, "", contained=False))
        in_attributes = {storage_of(tensor) for _, tensor, contained in found if not contained}
        return {
            key: tensor.detach()
            for key, tensor, contained in found
            if not (contained and storage_of(tensor) in in_attributes)
        }

    def parts_of(self, cls: type[T]) -> Iterator[T]:
        """The nested `Stateful`s, at any depth, that are instances of `cls`. Each comes once."""
        found: dict[int, T] = {}
        for _, value, _ in _attributes(self):
            if isinstance(value, Stateful):
                found |= {id(part): part for part in ([value] if isinstance(value, cls) else value.parts_of(cls))}
        return iter(found.values())

    def member_state(self, member: int) -> dict[str, Tensor]:
        """A copy of one member's state, on the CPU."""
        return {key: tensor[member].to("cpu", copy=True) for key, tensor in self.state().items()}

    def load_member(self, member: int, saved: Mapping[str, Tensor]) -> None:
        """Overwrite one member with tensors that have no member axis."""
        state = self.state()
        if missing := [key for key in state if key not in saved]:
            raise ValueError(f"the saved weights are of another algorithm, or of one that did not save {missing[0]}")
        if {key: value.shape[1:] for key, value in state.items()} != {k: v.shape for k, v in saved.items()}:
            raise ValueError("the saved weights are of another algorithm, or of networks of another size")
        for key, tensor in state.items():
            tensor[member] = saved[key].to(tensor.device)

    def finite(self) -> Tensor:
        """Whether all of a member's state is finite. Shape: [member]."""
        checks = [tensor.isfinite().reshape(len(tensor), -1).all(dim=1) for tensor in self.state().values()]
        return torch.stack(checks).all(dim=0)


def storage_of(tensor: Tensor) -> int:
    """The same number for a tensor and all its views."""
    return tensor.untyped_storage().data_ptr()


def _attributes(owner: Stateful) -> Iterator[tuple[str, Any, bool]]:
    """Each public attribute, with containers unpacked: its dotted name, its value, and whether a container holds it."""
    for name, value in vars(owner).items():
        if not name.startswith("_"):
            yield from ((key, item, key != name) for key, item in _unpacked(name, value))


def _unpacked(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor | Stateful):
        yield name, value
    elif isinstance(value, Mapping):
        for place, (key, item) in enumerate(value.items()):
            # The text of any other key may hold an address, which differs in each process.
            yield from _unpacked(f"{name}.{key if isinstance(key, str | int) else place}", item)
    elif isinstance(value, list | tuple | deque):
        for place, item in enumerate(value):
            yield from _unpacked(f"{name}.{place}", item)


def _tensors(owner: Stateful, prefix: str, *, contained: bool) -> Iterator[tuple[str, Tensor, bool]]:
    for name, value, in_container in _attributes(owner):
        key, inside = prefix + name, contained or in_container
        if isinstance(value, Tensor):
            yield key, value, inside
        elif type(value).state is Stateful.state:
            yield from _tensors(value, f"{key}.", contained=inside)
        else:
            yield from ((f"{key}.{part}", tensor, inside) for part, tensor in value.state().items())
