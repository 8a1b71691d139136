"""D2C's scalers, and the units that a script speaks in."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from rlx.core.errors import ConfigError, DataError, UserError
from rlx.d2c.script_config import TypeRegistry, call


class Scaler(ABC):
    """What `register_scaler` asks for."""

    TYPE: ClassVar[str]

    @abstractmethod
    def fit(self, data: np.ndarray) -> None:
        """Estimate the parameters that are not set yet."""

    @abstractmethod
    def transform(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def reverse_transform(self, x: np.ndarray) -> np.ndarray: ...

    def get_type(self) -> str:
        return self.TYPE


class Affine(Scaler):
    """scaled = (x - origin) / width, by column."""

    def __init__(self, data: np.ndarray | None, **params: Any) -> None:
        self._params = {name: v if v is None else np.asarray(v, dtype=np.float64) for name, v in params.items()}
        if data is not None:
            self.fit(data)

    @abstractmethod
    def _estimates(self, data: np.ndarray) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _line(self, **params: Any) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the width."""

    def fit(self, data: np.ndarray) -> None:
        for name, estimate in self._estimates(np.asarray(data, dtype=np.float64)).items():
            if (given := self._params[name]) is None:
                self._params[name] = estimate
            elif given.size not in (1, estimate.size):
                raise ConfigError(f"The scaler's {name} has {given.size} values, for {estimate.size} columns.")

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the width. A constant column has a width of 1, and so scales to 0."""
        if missing := [name for name, value in self._params.items() if value is None]:
            raise UserError(f"This scaler has no {missing[0]} yet. Give one, or call fit(data).")
        origin, width = self._line(**self._params)
        if (width < 0).any():
            raise ConfigError(f"This {self.TYPE} scaler's range is negative: {self.get_params()}.")
        return origin, np.where(width > 0, width, 1.0)

    def transform(self, x: np.ndarray) -> np.ndarray:
        origin, width = self.line()
        return ((x - origin) / width).astype(np.result_type(np.asarray(x), np.float32))

    def reverse_transform(self, x: np.ndarray) -> np.ndarray:
        origin, width = self.line()
        return (x * width + origin).astype(np.result_type(np.asarray(x), np.float32))

    def transform_tensor(self, x: Tensor) -> Tensor:
        origin, width = map((x * 1.0).new_tensor, self.line())
        return (x - origin) / width

    def reverse_transform_tensor(self, x: Tensor) -> Tensor:
        origin, width = map((x * 1.0).new_tensor, self.line())
        return x * width + origin

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return copy.deepcopy(self._params) if deep else dict(self._params)


class MinMaxScaler(Affine):
    """Maps [minimum, maximum] to [0, 1]."""

    TYPE = "min_max"

    def __init__(self, data: np.ndarray | None = None, minimum: Any = None, maximum: Any = None) -> None:
        super().__init__(data, minimum=minimum, maximum=maximum)

    def _estimates(self, data: np.ndarray) -> dict[str, np.ndarray]:
        return {"minimum": data.min(axis=0), "maximum": data.max(axis=0)}

    def _line(self, **params: Any) -> tuple[np.ndarray, np.ndarray]:
        return params["minimum"], params["maximum"] - params["minimum"]


class StandardScaler(Affine):
    """scaled = (x - mean) / (std + eps)."""

    TYPE = "standard"

    def __init__(self, data: np.ndarray | None = None, mean: Any = None, std: Any = None, eps: float = 1e-3) -> None:
        super().__init__(data, mean=mean, std=std, eps=eps)

    def _estimates(self, data: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": data.mean(axis=0), "std": data.std(axis=0)}

    def _line(self, **params: Any) -> tuple[np.ndarray, np.ndarray]:
        return params["mean"], params["std"] + params["eps"]


_SCALERS = TypeRegistry("scaler")
register_scaler = _SCALERS.register
register_scaler(MinMaxScaler)
register_scaler(StandardScaler)


def create_scaler(name: str, **kwargs: Any) -> Any:
    return call(_SCALERS[name], f"The scaler {name}", kwargs)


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

    def to_script(self, values: Any) -> np.ndarray:
        rows = as_array(values).reshape(-1, self.size)
        return np.asarray(self.scaler.transform(rows) if self.scaler else rows, dtype=np.float32)


@dataclass(frozen=True)
class ScriptUnits:
    states: Scale
    actions: Scale
    rewards: Scale
