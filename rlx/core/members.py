"""The members of a stack: independent models that share every kernel launch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rlx.core.design import Design
from rlx.core.errors import ConfigError
from rlx.core.settings import PerMember
from rlx.core.streams import stream


@dataclass(frozen=True)
class Members:
    seeds: tuple[int, ...]
    device: torch.device
    design: Design = field(default_factory=Design)

    def __len__(self) -> int:
        return len(self.seeds)

    def values(self, value: PerMember) -> Tensor:
        """A setting as a tensor of shape [member]."""
        return torch.tensor(value, dtype=torch.float32, device=self.device).expand(len(self)).clone()

    def draw(self, name: str, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Starting values, each member's from its own stream of this name. Shape: [member, ...]."""
        drawn = np.stack([sample(stream(seed, name)) for seed in self.seeds])
        return torch.tensor(drawn, dtype=torch.float32, device=self.device)

    def normal(self, name: str, number: int, shape: Sequence[int]) -> Tensor:
        """Standard normal values, [member, *shape], that depend only on the seed, the name and the number."""
        drawn = [stream(seed, name, number).standard_normal(tuple(shape), dtype=np.float32) for seed in self.seeds]
        return torch.from_numpy(np.stack(drawn)).to(self.device)

    def choices(self, name: str, number: int, among: int, count: int) -> Tensor:
        """Whole numbers below `among`, [member, count], that depend only on the seed, the name and the number."""
        drawn = [stream(seed, name, number).integers(among, size=count) for seed in self.seeds]
        return torch.from_numpy(np.stack(drawn)).to(self.device)


def choose_device(name: str) -> torch.device:
    """The device that `train.device` names."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f"train.device is {name}, but this machine has no such GPU. Use train.device=auto.")
    return device
