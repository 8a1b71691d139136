"""The box that the log fills and the plant's limits, as penalties with a gradient. Everything is in scaled units."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlx.data.units import Units

_TAIL = 0.001


class Box(NamedTuple):
    """Each field is [column, 1]."""

    low: Tensor
    high: Tensor
    gain: Tensor
    """One over the log's deviation, or 0 in a column that is constant."""

    @classmethod
    def filled_by(cls, values: Tensor) -> "Box":
        """Between the 0.1% and 99.9% quantiles of [column, row]."""
        ordered, tail = values.sort(dim=1).values, int(_TAIL * values.shape[1])
        spread = values.std(dim=1, keepdim=True, correction=0) * (ordered[:, -1:] > ordered[:, :1])
        return cls(ordered[:, tail, None], ordered[:, -1 - tail, None], torch.where(spread > 0, 1 / spread, 0))

    def with_limits(self, units: Units) -> "Box":
        """`data.limits` in place of the quantiles of the readings."""
        sides = np.tile([[-1e30], [1e30]], units.spaces.observation_size)
        center, spread = units.observations.center, units.observations.spread
        for limit in (limit for limit in units.limits if spread[limit.column]):
            scaled = (np.array(limit.sides) - center[limit.column]) / spread[limit.column]
            sides[:, limit.column] = scaled.clip(-1e30, 1e30)
        low, high = self.gain.new_tensor(sides)[:, :, None]
        return Box(low, high, self.gain)

    def beyond(self, values: Tensor) -> Tensor:
        """How many deviations each of [..., column, row] lies outside. Inside, it is negative."""
        return ((values - self.high).maximum(self.low - values) * self.gain).where(self.gain > 0, -1e30)
