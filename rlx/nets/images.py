"""Encoders for observations that hold images."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlx.core.errors import ConfigError
from rlx.data.frames import each_image
from rlx.data.units import Units

_LARGEST_MAP = 100
"""Convolutions halve an image until it has at most this many positions."""


class Convolutions(nn.Module):
    """[batch, channel, height, width] to features: the first DQN's layers, and then DrQ's trunk."""

    def __init__(self, shape: tuple[int, int, int], features: int = 64) -> None:
        super().__init__()
        channels, height, width = shape
        size, stride, padding = (8, 4, 2) if min(height, width) >= 32 else (3, 1, 1)
        self.layers = nn.ModuleList([nn.Conv2d(channels, 16, size, stride, padding)])
        height, width, channels = height // stride, width // stride, 16
        while height * width > _LARGEST_MAP and min(height, width) > 1:
            self.layers.append(nn.Conv2d(channels, 32, 4, 2, 1))
            height, width, channels = height // 2, width // 2, 32
        self.linear, self.norm = nn.Linear(channels * height * width, features), nn.LayerNorm(features)

    def forward(self, images: Tensor) -> Tensor:
        for layer in self.layers:
            images = layer(images).relu_()
        # Batches lie in memory with their channels last, so this order needs no copy.
        return self.norm(self.linear(images.permute(0, 2, 3, 1).flatten(1))).tanh()


class ImageEncoder(nn.Module):
    """[batch, input] to the features of each image, and then the other inputs as they are.

    Each image has an encoder of its own, which sees the steps of a history as channels, oldest first.
    """

    def __init__(self, units: Units, make: Callable[..., nn.Module] | None) -> None:
        """`make` builds a user's encoder from an image's (channels, height, width)."""
        super().__init__()
        self._parts, self._history, self._pixels = units.spaces.images, units.history, units.spaces.pixel_size
        shapes = [part.image_shape for part in self._parts]
        self.encoders = nn.ModuleList((make or Convolutions)((c * units.history, h, w)) for h, w, c in shapes)

    def forward(self, inputs: Tensor) -> Tensor:
        steps, features = inputs.unflatten(1, (self._history, -1)), []
        for encoder, images in zip(self.encoders, each_image(self._parts, steps), strict=True):
            stacked = images[:, 0] if self._history == 1 else images.permute(0, 2, 3, 1, 4).flatten(3)
            features.append(encoder(stacked.permute(0, 3, 1, 2)))
            if features[-1].ndim != 2:
                raise ConfigError(f"model.encoder must give [batch, features], but gives {list(features[-1].shape)}.")
        if steps.shape[2] > self._pixels:
            features.append(steps[:, :, self._pixels :].flatten(1))
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)
