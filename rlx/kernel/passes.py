"""A stack of networks as one step of torch's autograd, which the kernel takes forward and backward."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlx.kernel.library import Networks, addresses

_ACTIVATIONS, _NORMS = ("relu", "silu", "tanh"), (None, "before", "after")


class Architecture(NamedTuple):
    sizes: tuple[int, ...]
    activation: str
    layer_norm: str | None


class _Plan(NamedTuple):
    networks: Any
    """The address of a `Networks`."""
    outputs: tuple[int, int, int]
    kept: int
    forward_scratch: int
    backward_scratch: int


@functools.lru_cache(maxsize=1024)
def _plan(library: ctypes.CDLL, shape: Architecture, count: int, stride: int, given: int, batch: int) -> _Plan:
    sizes, floats = (ctypes.c_int32 * len(shape.sizes))(*shape.sizes), (ctypes.c_int64 * 3)()
    kinds = _ACTIVATIONS.index(shape.activation), _NORMS.index(shape.layer_norm)
    networks = ctypes.pointer(Networks(sizes, batch, stride, len(sizes) - 1, *kinds, count, count // given))
    library.rlx_room(networks, floats)
    return _Plan(networks, (count, shape.sizes[-1], batch), *floats)


class _Asked(threading.local):
    ids: frozenset[int] | None = None


_asked = _Asked()


@contextlib.contextmanager
def only_for(leaves: Sequence[Tensor]) -> Iterator[None]:
    """Spare the gradients of other weights in a backward pass. Autograd does not tell a function which it will use."""
    before, _asked.ids = _asked.ids, frozenset(map(id, leaves))
    try:
        yield
    finally:
        _asked.ids = before


def run(
    library: ctypes.CDLL, shape: Architecture, parts: list[Tensor], inputs: Tensor, in_torch: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each of the `inputs`, [input set, feature, batch], goes to as many networks in a row as share it.

    `in_torch` is the same function, for a gradient that will itself be differentiated.
    """
    first, inputs = parts[0], inputs.contiguous()
    plan = _plan(library, shape, first.shape[0], first.stride(0), inputs.shape[0], inputs.shape[2])
    if torch.is_grad_enabled() and (inputs.requires_grad or first.requires_grad):
        return _Networks.apply((library, plan, parts, in_torch), inputs, *parts if first.requires_grad else ())
    return _forward(library, plan, parts, inputs, keeps=False)[0]


def _forward(
    library: ctypes.CDLL, plan: _Plan, parts: list[Tensor], inputs: Tensor, *, keeps: bool
) -> tuple[Tensor, Tensor]:
    outputs, kept = inputs.new_empty(plan.outputs), inputs.new_empty(plan.kept if keeps else plan.forward_scratch)
    library.rlx_forward(plan.networks, addresses(parts), inputs.data_ptr(), outputs.data_ptr(), kept.data_ptr(), keeps)
    return outputs, kept


class _Networks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], inputs: Tensor, *_: Tensor) -> Tensor:
        library, plan, parts, _in_torch = context.call = call
        outputs, kept = _forward(library, plan, parts, inputs, keeps=True)
        context.save_for_backward(inputs, kept, parts[0])  # so that autograd refuses weights that have since stepped
        return outputs

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (library, plan, parts, in_torch), (inputs, kept, _) = context.call, context.saved_tensors
        _, for_inputs, *for_parts = context.needs_input_grad
        if torch.is_grad_enabled():
            leaves = [inputs] * for_inputs + parts[: len(for_parts)]
            found = torch.autograd.grad(in_torch(inputs), leaves, slopes, create_graph=True)
            return (None,) * (2 - for_inputs) + found
        learns = for_parts and (_asked.ids is None or not _asked.ids.isdisjoint(map(id, parts)))
        gradients = [part.new_empty(part.shape) for part in parts] if learns else None
        input_slopes = inputs.new_empty(inputs.shape) if for_inputs else None
        slopes, scratch = slopes.contiguous(), kept.new_empty(plan.backward_scratch)
        library.rlx_backward(
            plan.networks,
            addresses(parts),
            kept.data_ptr(),
            slopes.data_ptr(),
            gradients and addresses(gradients),
            None if input_slopes is None else input_slopes.data_ptr(),
            scratch.data_ptr(),
        )
        return None, input_slopes, *(gradients or [None] * len(for_parts))
