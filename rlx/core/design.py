"""The choices that the config makes for every network of an agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

Activation = Literal["relu", "silu", "tanh"]


@dataclass(frozen=True, kw_only=True)
class Design:
    """None leaves a choice to the algorithm."""

    observation_size: int = 0
    activation: Activation | None = None
    layer_norm: bool | None = None
    network: Callable[[int, int], torch.nn.Module] | None = None
    """From the numbers of inputs and outputs to a module that takes the place of the MLP."""
    encoder: Callable[[int], torch.nn.Module] | None = None
    """From the number of observations to a module that they go through first."""
