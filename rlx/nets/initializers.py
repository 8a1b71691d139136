"""Initializers of a layer. Each gives [copy, output, input + 1], with the bias in the last column."""

from typing import Protocol

import numpy as np

Shape = tuple[int, int, int]


class Initializer(Protocol):
    def __call__(self, generator: np.random.Generator, *, shape: Shape, last: bool) -> np.ndarray: ...


def like_linear(generator: np.random.Generator, *, shape: Shape, last: bool) -> np.ndarray:
    """As `torch.nn.Linear` does."""
    copies, outputs, inputs = shape
    return generator.uniform(-1, 1, (copies, outputs, inputs + 1)) / np.sqrt(inputs)


def orthogonal(last_gain: float = 2**0.5) -> Initializer:
    """Orthogonal weights with gain √2, and no bias."""

    def initialize(generator: np.random.Generator, *, shape: Shape, last: bool) -> np.ndarray:
        copies, outputs, inputs = shape
        q, r = np.linalg.qr(generator.standard_normal((copies, max(outputs, inputs), min(outputs, inputs))))
        q *= np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]
        weights = (q if outputs >= inputs else q.swapaxes(1, 2)) * (last_gain if last else 2**0.5)
        return np.pad(weights, ((0, 0), (0, 0), (0, 1)))

    return initialize


def small_output(size: float) -> Initializer:
    """Hidden biases at 0.1, and a last layer uniform in ±size."""

    def initialize(generator: np.random.Generator, *, shape: Shape, last: bool) -> np.ndarray:
        values = like_linear(generator, shape=shape, last=last)
        if last:
            return values * np.sqrt(shape[2]) * size
        values[..., -1] = 0.1
        return values

    return initialize
