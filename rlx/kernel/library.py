"""Choosing a form of the kernel for this processor, and loading it."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import c_double, c_int32, c_int64, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from rlx.core.errors import UserError
from rlx.kernel.build import FORMS, HOME, library_name

_NEEDS = {"avx512": ("avx512_f", "avx512_dq", "avx512_vl"), "avx2": ("avx2", "fma3"), "portable": ()}


class Networks(ctypes.Structure):
    """This and `Descent` are kernel.cpp's."""

    _fields_ = (
        ("sizes", ctypes.POINTER(c_int32)),
        *((name, c_int64) for name in ("batch", "stride")),
        *((name, c_int32) for name in ("depth", "activation", "norm", "count", "sharing")),
    )


class Descent(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("weights", "target", "means", "squares", "rates", "decays", "target_rates")),
        ("stride", c_int64),
        ("steps", c_double),
        *((name, c_int32) for name in ("count", "copies")),
    )


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, addresses, numbers in (
        ("room", 2, 0),
        ("forward", 5, 1),
        ("backward", 7, 0),
        ("adam", 3, 1),
        ("gather", 5, 4),
    ):
        function = getattr(library, f"rlx_{name}")
        function.argtypes, function.restype = [c_void_p] * addresses + [c_int64] * numbers, None
    return library


def usable_forms() -> dict[str, ctypes.CDLL]:
    """The forms that were built, and that this machine runs. The quickest comes first."""
    has, found = torch.cpu.get_capabilities(), {}
    for form in (form for form in FORMS if all(map(has.get, _NEEDS[form]))):
        with contextlib.suppress(OSError):  # it was not built, or was built for another system
            found[form] = load(HOME / library_name(form))
    return found


@functools.cache
def _chosen() -> tuple[str, ctypes.CDLL | None]:
    choices = {**usable_forms(), "torch": None}
    # Where torch has wide vectors and the kernel has none, torch is the quicker.
    usual = next(form for form in choices if form != "portable" or torch.backends.cpu.get_cpu_capability() == "DEFAULT")
    form = os.environ.get("RLX_KERNEL") or usual
    if form not in choices:
        raise UserError(f"RLX_KERNEL is {form}, but this install on this processor has only {', '.join(choices)}.")
    return form, choices[form]


_in_place_of_chosen: list[ctypes.CDLL | None] = []


@contextlib.contextmanager
def using(library: ctypes.CDLL | None) -> Iterator[None]:
    """Take another library for a while, or torch's path."""
    _in_place_of_chosen.append(library)
    try:
        yield
    finally:
        _in_place_of_chosen.pop()


def library_for(*tensors: Tensor) -> ctypes.CDLL | None:
    """The kernel, unless torch must do the work: on a GPU, in another type, on several threads, or to trace it."""
    for tensor in tensors:
        if type(tensor) is not Tensor or not tensor.is_cpu or tensor.dtype is not torch.float32:
            return None
    traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()
    if traced or torch._C._are_functorch_transforms_active() or torch.get_num_threads() > 1:
        return None
    return current_library()


def current_library() -> ctypes.CDLL | None:
    return _in_place_of_chosen[-1] if _in_place_of_chosen else _chosen()[1]


def path_name(device: torch.device, threads: int = 1) -> str:
    """What makes the updates. Each path rounds in its own way."""
    return "cuda" if device.type == "cuda" else "torch" if threads > 1 else _chosen()[0]


def path_text(device: torch.device, threads: int = 1) -> str:
    """The same, for people."""
    if (name := path_name(device, threads)) in FORMS:
        return f"{device}, with rlx's {name} kernel"
    unbuilt = name == "torch" and not usable_forms()
    return f"{device}, with torch" + (
        " (install rlx again with a C++ compiler for its quicker kernel)" if unbuilt else ""
    )


def addresses(tensors: list[Tensor] | tuple[Tensor, ...]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(tensors))(*[tensor.data_ptr() for tensor in tensors])
