"""The map between the data's own units and the scaled ones that networks see."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from rlx.core.spaces import Spaces


@dataclass(frozen=True)
class Scaler:
    """scaled = (value - center) / spread, by column. A column with no spread is constant, and scales to 0.

    The subtraction is done in float64, so that a small signal on a large offset survives.
    """

    center: tuple[float, ...]
    spread: tuple[float, ...]

    @classmethod
    def of(cls, center: np.ndarray, spread: np.ndarray) -> "Scaler":
        return cls(tuple(center.tolist()), tuple(spread.tolist()))

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Scaler":
        """Maps [low, high] to [-1, 1]."""
        return cls.of((high + low) / 2, (high - low) / 2)

    @functools.cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        spread = np.array(self.spread)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return np.array(self.center), spread, gain

    def scale(self, values: np.ndarray) -> np.ndarray:
        """[..., column], as float32."""
        center, _, gain = self._arrays
        offsets = values - center
        return np.multiply(offsets, gain, out=offsets).astype(np.float32)

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        center, spread, _ = self._arrays
        return scaled * spread + center


@dataclass(frozen=True, kw_only=True)
class Units:
    """The scalers and bounds that are saved with every policy."""

    spaces: Spaces
    observations: Scaler
    history: int = 1
    """How many of the latest observations the networks see."""
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    reward_scale: float = 1.0
    reward_shift: float = 0.0
    """Training sees reward * scale + shift."""

    @functools.cached_property
    def _actions(self) -> Scaler:
        return Scaler.between(np.array(self.action_low), np.array(self.action_high))

    @property
    def input_size(self) -> int:
        """How many observation features a network sees."""
        return self.spaces.observation_size * self.history

    def with_own_rewards(self) -> "Units":
        return dataclasses.replace(self, reward_scale=1.0, reward_shift=0.0)

    def agrees_with(self, other: "Units") -> bool:
        """Whether the two units are the same, but for rounding."""

        def numbers(units: Units) -> list[float]:
            scaler, rewards = units.observations, (units.reward_scale, units.reward_shift)
            return [*scaler.center, *scaler.spread, *units.action_low, *units.action_high, *rewards, units.history]

        return self.spaces == other.spaces and np.allclose(numbers(self), numbers(other), rtol=1e-9, atol=1e-15)

    def scale_actions(self, actions: np.ndarray) -> np.ndarray:
        """[..., column]: clipped into [-1, 1], or as the numbers of the choices if discrete."""
        if self.spaces.action_values:
            return np.searchsorted(np.array(self.spaces.action_values, dtype=actions.dtype), actions)
        return self._actions.scale(actions).clip(-1, 1)

    def unscale_actions(self, scaled: np.ndarray) -> np.ndarray:
        """The inverse of `scale_actions`. Discrete actions lose their last axis."""
        if self.spaces.action_values:
            values = np.array(self.spaces.action_values)
            return (values.astype(np.int64) if self.spaces.whole_actions else values)[scaled[..., 0]]
        return self._actions.unscale(scaled).clip(self.action_low, self.action_high)
