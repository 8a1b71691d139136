"""Keeping a policy's answers to the choices that are allowed, and to the settings that an actuator has."""

import numpy as np
import torch
from torch import Tensor

from rlx.data.units import Units


class ChoiceMask:
    """Rules out the discrete choices that the latest observation forbids."""

    def __init__(self, units: Units | None) -> None:
        start = units.input_size - units.spaces.observation_size if units else 0
        self._features = [start + column for column in units.spaces.mask] if units else []

    def __call__(self, scores: Tensor, observations: Tensor) -> Tensor:
        """Shapes: scores and the result [member, choice, row]; observations [member, feature, row]."""
        if not self._features:
            return scores
        allowed = torch.stack([observations[:, feature] for feature in self._features], dim=1) > -0.5
        return scores.where(allowed, -1e30)


class Stages:
    """Takes each staged action to the nearest of its settings. Tensors are [..., action]."""

    def __init__(self, settings: np.ndarray, dtype: torch.dtype, device: torch.device | None = None) -> None:
        """`settings` is [action, setting], and NaN for an amount."""
        self._staged = torch.tensor(~np.isnan(settings[:, 0]), device=device)
        self._settings = torch.tensor(np.nan_to_num(settings), dtype=dtype, device=device)

    def nearest(self, actions: Tensor, previous: Tensor | None = None, reach: Tensor | None = None) -> Tensor:
        """Of the settings within `reach` of the `previous` actions, if those are given."""
        distances = (actions[..., None] - self._settings).abs()
        if previous is not None and reach is not None:
            distances = distances + 1e6 * ((previous[..., None] - self._settings).abs() - reach[:, None]).clamp(min=0)
        chosen = self._settings.expand_as(distances).gather(-1, distances.argmin(dim=-1, keepdim=True))[..., 0]
        return chosen.where(self._staged & (actions == actions), actions)
