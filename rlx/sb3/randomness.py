"""SB3 draws from the global generators of Python, NumPy and torch. Each model gets a state of its own in them."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def _get(device: torch.device) -> tuple[Any, ...]:
    on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), on_gpu


def _set(device: torch.device, state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(state[2])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state[3], device)


@contextlib.contextmanager
def undisturbed(device: torch.device) -> Iterator[None]:
    """Whatever is drawn or seeded within, the generators go on afterwards from where they were."""
    before = _get(device)
    try:
        yield
    finally:
        _set(device, before)


class Generators:
    def __init__(self, device: torch.device) -> None:
        self._device, self._state = device, _get(device)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Go on from where the last use ended."""
        with undisturbed(self._device):
            _set(self._device, self._state)
            try:
                yield
            finally:
                self._state = _get(self._device)
