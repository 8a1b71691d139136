"""Making updates quick on a CPU, without changing what they compute."""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _KEPT_BYTES = -1, -3, 2**29


def cores() -> int:
    """How many this process may use. Only Linux can give it fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Use this many CPU threads, and then give the process its own number back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def updating() -> Iterator[None]:
    """Gradients on, and the quickest exact matrix products that this CPU has."""
    _keep_freed_memory()
    with torch.enable_grad(), _one_dnn() if one_dnn_is_exact() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def _one_dnn() -> Iterator[None]:
    """Torch's usual library, MKL, leaves AVX-512 unused on AMD's CPUs, and so runs at half oneDNN's rate.

    The only switch that sends float32 products to oneDNN is the one that permits it to round them to bfloat16.
    It takes up that permission only on a CPU with AMX.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@functools.cache
def one_dnn_is_exact() -> bool:
    """Decided by the kind of CPU and never by timing, so that a resumed run rounds as it did before."""
    has = torch.cpu.get_capabilities()
    if not has.get("avx512_bf16") or has.get("amx_tile"):
        return False
    fine = torch.full((2, 256, 256), 1 + 2**-20)  # bfloat16 would make it 1
    with _one_dnn():
        return torch.equal(torch.bmm(fine, torch.eye(256).repeat(2, 1, 1)), fine)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and every update then faults its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)
