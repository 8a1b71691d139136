"""The units that a D2C script speaks in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rlx.core.errors import DataError
from rlx.d2c.scalers import Scaler


def as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values, dtype=np.float64)


@dataclass(frozen=True)
class Scale:
    """Converts states, actions or rewards between the data's own units and the script's."""

    name: str
    size: int
    scaler: Scaler | None = None

    def rows(self, values: Any) -> np.ndarray:
        """One row or many, as [row, column]."""
        array = as_array(values)
        if array.ndim not in (1, 2) or array.shape[-1] != self.size:
            raise DataError(f"The {self.name} have shape {array.shape}, but each row must have {self.size} values.")
        if not np.isfinite(array).all():
            raise DataError(f"The {self.name} must be finite.")
        return np.atleast_2d(array)

    def to_own(self, values: Any) -> np.ndarray:
        rows = self.rows(values)
        return self.scaler.reverse_transform(rows) if self.scaler else rows

    def to_script(self, own: Any) -> np.ndarray:
        rows = as_array(own).reshape(-1, self.size)
        return np.asarray(self.scaler.transform(rows) if self.scaler else rows, dtype=np.float32)


@dataclass(frozen=True)
class ScriptUnits:
    states: Scale
    actions: Scale
    rewards: Scale
