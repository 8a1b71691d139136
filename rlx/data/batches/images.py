"""What a network sees of observations with images: for each step of its history, the pixels and then the rest."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from rlx.core.spaces import Part
from rlx.data.batches.history import scaled_observations
from rlx.data.dataset import Dataset
from rlx.data.frames import each_image
from rlx.data.units import Units


def largest_shift(part: Part, asked: int | None) -> int:
    """By default it is DrQ's 4 pixels in 84."""
    return min(part.shape[:2]) // 21 if asked is None else asked


def shifted(images: np.ndarray, numbers: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """images[numbers], each moved by its (rows, columns) of `shifts`. The edge's pixels fill the gap."""
    height, width, channels = images.shape[1:]
    reach = int(np.abs(shifts[:, 1]).max())
    padded = np.empty((len(numbers), height, width + 2 * reach, channels), np.uint8)
    inner = images[numbers[:, None], (np.arange(height) + shifts[:, :1]).clip(0, height - 1)]
    padded[:, :, reach : reach + width] = inner
    padded[:, :, :reach], padded[:, :, reach + width :] = inner[:, :, :1], inner[:, :, -1:]
    windows = sliding_window_view(padded.reshape(len(numbers), height, -1), width * channels, axis=2)
    return windows[np.arange(len(numbers)), :, (reach + shifts[:, 1]) * channels]


def observations_with_images(
    dataset: Dataset,
    units: Units,
    rows: np.ndarray,
    *,
    following: bool = False,
    shifts: np.ndarray | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """[..., feature, row], as a view of memory in which each row's pixels lie together, from 0 to 1.

    `shifts` is [*rows, image, 2], and each serves all of a row's history.
    """
    assert dataset.frames is not None and dataset.frame_numbers is not None
    flat, history, parts = rows.reshape(-1), units.history, units.spaces.images
    steps = np.maximum(flat[:, None] + np.arange(1 - history, 0) + following, dataset.episode_bounds(flat)[0][:, None])
    numbers = np.column_stack([dataset.frame_numbers[steps, 0], dataset.frame_numbers[flat, int(following)]]).ravel()
    inputs, start = torch.empty(len(numbers), units.frame_size, device=device), 0
    for place, (part, images) in enumerate(zip(parts, each_image(parts, dataset.frames), strict=True)):
        moves = None if shifts is None else shifts[..., place, :].reshape(-1, 2).repeat(history, axis=0)
        pixels = images[numbers] if moves is None or not moves.any() else shifted(images, numbers, moves)
        block = torch.from_numpy(pixels.reshape(len(numbers), -1)).to(inputs.device)
        inputs[:, start : start + part.size].copy_(block).div_(255)
        start += part.size
    if start < units.frame_size:
        rest = scaled_observations(dataset, units, flat, following=following)
        inputs[:, start:] = torch.from_numpy(rest.reshape(len(numbers), -1))
    return inputs.view(*rows.shape, -1).mT
