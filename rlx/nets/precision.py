"""Hidden layers' products in bfloat16, while a loop that asks for them makes its updates."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import torch
from torch import Tensor


class _Precision(threading.local):
    halved = False


_precision = _Precision()


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    before, _precision.halved = _precision.halved, name == "bfloat16"
    try:
        yield
    finally:
        _precision.halved = before


def is_halved() -> bool:
    return _precision.halved


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return any(map(torch.cpu.get_capabilities().get, ("amx_bf16", "avx512_bf16", "bf16")))


def halved_product(weights: Tensor, inputs: Tensor) -> Tensor:
    """In float32. Without bfloat16 instructions, it and its gradients are rounded as they would be with them."""
    weights, inputs = weights.bfloat16(), inputs.bfloat16()
    if has_bfloat16(inputs.device):
        return torch.bmm(weights, inputs).float()
    return torch.bmm(weights.float(), inputs.float()).bfloat16().float()
