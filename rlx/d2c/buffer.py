"""D2C's replay buffer."""

import functools
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.core.errors import DataError


class ReplayBuffer:
    """A ring of transitions, under the keys s1, a1, s2, a2, reward, cost, done and dsc."""

    def __init__(self, state_dim: int, action_dim: int, max_size: int = int(2e6), device: Any = "cpu") -> None:
        widths = {"s1": (state_dim,), "a1": (action_dim,), "s2": (state_dim,), "a2": (action_dim,)}
        self.capacity, self.size, self._next, self._device = int(max_size), 0, 0, device
        # NumPy's zeros take no memory until they are written.
        self.data = {
            key: torch.from_numpy(np.zeros((self.capacity, *widths.get(key, ())), dtype=np.float32)).to(device)
            for key in (*widths, "reward", "cost", "done", "dsc")
        }

    def add(
        self, *, state: Any, action: Any, next_state: Any, next_action: Any, reward: Any, done: Any, cost: Any = None
    ) -> None:
        self._write(1, s1=state, a1=action, s2=next_state, a2=next_action, reward=reward, done=done, cost=cost)

    def add_transitions(
        self,
        *,
        state: Any,
        action: Any,
        next_state: Any,
        next_action: Any,
        reward: Any = None,
        done: Any = None,
        cost: Any = None,
    ) -> None:
        self._write(len(state), s1=state, a1=action, s2=next_state, a2=next_action, reward=reward, done=done, cost=cost)

    def _write(self, count: int, **given: Any) -> None:
        rows = {}
        for key, value in given.items():
            shape = torch.Size((count, *self.data[key].shape[1:]))
            values = torch.as_tensor(torch.zeros(shape) if value is None else value).detach().float()
            if values.squeeze().shape != tuple(size for size in shape if size != 1):
                raise DataError(f"The buffer's {key} must have shape {tuple(shape)}, not {tuple(values.shape)}.")
            rows[key] = values.reshape(shape).to(self._device)
        places = (self._next + torch.arange(count, device=self._device)) % self.capacity
        for key, values in {**rows, "dsc": 1 - rows["done"]}.items():
            self.data[key][places[-self.capacity :]] = values[-self.capacity :]
        self._next, self.size = (self._next + count) % self.capacity, min(self.size + count, self.capacity)
        self.__dict__.pop("shuffle_indices", None)

    def sample_batch(self, batch_size: int) -> dict[str, Tensor]:
        if not self.size:
            raise DataError("The buffer is empty, so there is nothing to sample.")
        return self.get_batch_indices(torch.randint(self.size, (batch_size,)))

    def get_batch_indices(self, indices: Any) -> dict[str, Tensor]:
        places = torch.as_tensor(indices, dtype=torch.long, device=self._device)
        if ((places >= self.size) | (places < -self.size)).any():
            raise DataError(f"An index lies outside the buffer's {self.size:,} transitions.")
        return {key: values[: self.size][places] for key, values in self.data.items()}

    @functools.cached_property
    def shuffle_indices(self) -> np.ndarray:
        """One random order of the transitions, which stays until more are added."""
        return torch.randperm(self.size).numpy()

    def checksum(self) -> list[int]:
        return [zlib.crc32(torch.as_tensor(v).detach().cpu().contiguous().numpy().data) for v in self.data.values()]
