"""Refusing an algorithm or a plugin that keeps state which its checkpoints would lose."""

import functools
import gc
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.core.state import Stateful, storage_of
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Weights

_ATOMS = (str, bytes, int, float, range, type, types.ModuleType, type(None))
_IF_CONSTANT = "If it never changes, start its name with an underscore."


class _Attribute(NamedTuple):
    path: str
    value: Any
    public: bool
    """False behind an underscore attribute, or inside a function, where constants are kept."""


def check_state(owner: Stateful, members: int, borrowed: Sequence[object]) -> None:
    """Check a newly built algorithm or plugin. What it reaches through `borrowed` is for others to save."""
    state, name = owner.state(), type(owner).__name__
    for key, tensor in state.items():
        if tensor.shape[:1] != (members,):
            raise ConfigError(
                f"{name}.{key} has the shape {list(tensor.shape)}, but a checkpointed tensor must lead with the "
                f"member axis, of length {members}. {_IF_CONSTANT}"
            )
    saved, held = {storage_of(tensor) for tensor in state.values()}, list(_reachable([owner], name, borrowed))
    trained = {network for _, value, _ in held if isinstance(value, Adam) for network in value.networks}
    faults = [(item, reason) for item in held if (reason := _fault(item, saved, trained))]
    others = {id(item.value) for item in _reachable(borrowed, "", [owner])} if faults else set()
    for item, reason in faults:
        if id(item.value) not in others:
            raise ConfigError(f"{item.path} would be left out of checkpoints, because {reason}")


def _fault(item: _Attribute, saved: set[int], trained: set[Weights]) -> str | None:
    """Why a value is lost state, and what to do about it."""

    def lost(tensors: Iterable[Tensor]) -> bool:
        return any(tensor.numel() and storage_of(tensor) not in saved for tensor in tensors)

    _, value, public = item
    if isinstance(value, torch.optim.Optimizer):
        return "it is one of torch's optimisers, which have no member axis. Use setup.adam."
    if isinstance(value, torch.nn.Module):
        if lost(
            value.state_dict().values() if public else (weight for weight in value.parameters() if weight.requires_grad)
        ):
            return (
                "it is a torch.nn.Module, which has no member axis. Wrap it in rlx.extend.Network. If it never "
                "changes, call requires_grad_(False) on it, and start its name with an underscore."
            )
    elif isinstance(value, np.ndarray) and public:
        return f"it is a NumPy array. Use a tensor that leads with the member axis. {_IF_CONSTANT}"
    elif isinstance(value, Tensor) and (public or (value.requires_grad and value.is_leaf)) and lost([value]):
        return f"it is not in a public attribute, or in a list, tuple or dict there. {_IF_CONSTANT * public}".strip()
    elif isinstance(value, Stateful) and (public or not _is_fixed(value, trained)) and lost(value.state().values()):
        return "it is not in a public attribute, or in a list, tuple or dict there, and training changes it."
    return None


def _is_fixed(part: Stateful, trained: set[Weights]) -> bool:
    """Whether this is a network that keeps its starting weights: it has no optimiser, and is not a target."""
    return isinstance(part, Weights) and part not in trained and part.parts[0].requires_grad


def _reachable(roots: Sequence[object], name: str, skipped: Sequence[object]) -> Iterator[_Attribute]:
    """Every object that the roots hold, the nearest first."""
    seen = {(id(value), public): value for value in skipped for public in (False, True)}
    queue = deque(_Attribute(name, root, True) for root in roots)
    while queue:
        item = queue.popleft()
        if not isinstance(item.value, _ATOMS) and (id(item.value), item.public) not in seen:
            seen[id(item.value), item.public] = item.value
            yield item
            queue.extend(_contents(*item))


def _contents(path: str, value: Any, public: bool) -> Iterator[_Attribute]:
    if isinstance(value, Tensor | np.ndarray | torch.nn.Module | torch.optim.Optimizer):
        return
    if isinstance(value, Mapping):
        yield from (_Attribute(f"{path}[{key!r}]", item, public) for key, item in list(value.items()))
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from (_Attribute(f"{path}[{index}]", item, public) for index, item in enumerate(value))
    elif isinstance(value, functools.partial):
        yield _Attribute(path, (value.func, value.args, value.keywords), False)
    elif isinstance(value, types.MethodType):
        yield _Attribute(path, value.__self__, False)
    elif isinstance(value, types.FunctionType):
        yield _Attribute(path, (value.__closure__, value.__defaults__), False)
    elif isinstance(value, types.CellType):
        yield from (_Attribute(path, item, False) for item in gc.get_referents(value))
    else:
        slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        for name, item in (slots | getattr(value, "__dict__", {})).items():
            hidden = isinstance(value, Stateful) and name.startswith("_")
            if not (isinstance(value, Weights) and name in ("flat", "parts")):  # a network is judged as a whole
                yield _Attribute(f"{path}.{name}", item, public and not hidden)
