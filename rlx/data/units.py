"""The map between the data's own units and the scaled ones that networks see."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.spaces import Spaces
from rlx.data.limits import Limit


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

    @property
    def center_and_gain(self) -> tuple[np.ndarray, np.ndarray]:
        """`scale` subtracts the first, and multiplies by the second."""
        return self._arrays[0], self._arrays[2]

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
    first_action: tuple[float, ...] | None = None
    """If the networks see previous actions: the median of the log's first ones, from which rollouts start."""
    max_move: tuple[float, ...] | None = None
    """If this is set, a scaled action is a move from the previous action, as a share of the largest."""
    cost_rate: float | None = None
    """The log's mean cost for a step, or None if it has no costs."""
    usual_cost: float = 1.0
    """The mean size of a cost, among the steps that have one."""
    limits: tuple[Limit, ...] = ()
    cost_sources: tuple[str, ...] = ()
    """Where costs come from besides the limits."""

    @functools.cached_property
    def action_scaler(self) -> Scaler:
        return Scaler.between(np.array(self.action_low), np.array(self.action_high))

    @property
    def previous_actions(self) -> bool:
        return self.first_action is not None

    @property
    def frame_size(self) -> int:
        """The features of one step of the history: its pixels, the action before it if that is seen, its readings."""
        return self.spaces.pixel_size + self.spaces.action_size * self.previous_actions + self.spaces.observation_size

    @property
    def input_size(self) -> int:
        """How many observation features a network sees."""
        return self.frame_size * self.history

    def described(self) -> dict[str, Any]:
        """The fields as plain data. Those of actuators and costs are left out while they are unused."""
        optional = ("first_action", "max_move", "cost_rate", "usual_cost", "limits", "cost_sources")
        fields = {k: v for k, v in dataclasses.asdict(self).items() if k not in optional or v != getattr(Units, k)}
        return fields | {
            "spaces": {k: v for k, v in fields["spaces"].items() if v or k not in ("action_levels", "mask", "images")}
        }

    def stages(self) -> np.ndarray | None:
        """[action, setting], if any action is staged. A short row repeats its last, and an amount's row is NaN."""
        if not (levels := self.spaces.action_levels):
            return None
        most = max(map(len, levels))
        table = np.array([[*each, *each[-1:] * (most - len(each))] if each else [np.nan] * most for each in levels])
        return table.clip(np.array(self.action_low)[:, None], np.array(self.action_high)[:, None])

    def with_own_rewards(self) -> "Units":
        return dataclasses.replace(self, reward_scale=1.0, reward_shift=0.0)

    def agrees_with(self, other: "Units") -> bool:
        """Whether the two units are the same, but for rounding."""

        def numbers(units: Units) -> list[float]:
            scaler, rewards = units.observations, (units.reward_scale, units.reward_shift)
            return [*scaler.center, *scaler.spread, *units.action_low, *units.action_high, *rewards, units.history]

        mine, theirs = ((units.spaces, units.previous_actions, units.max_move) for units in (self, other))
        return mine == theirs and np.allclose(numbers(self), numbers(other), rtol=1e-9, atol=1e-15)

    def scale_actions(self, actions: np.ndarray) -> np.ndarray:
        """[..., column]: clipped into [-1, 1], or as the numbers of the choices if discrete."""
        if self.spaces.action_values:
            return np.searchsorted(np.array(self.spaces.action_values, dtype=actions.dtype), actions)
        return self.action_scaler.scale(actions).clip(-1, 1)

    def scale_moves(self, actions: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """[..., column]: the move from each previous action, as a share of `max_move`, clipped into [-1, 1]."""
        assert self.max_move
        now, before = (np.clip(side, self.action_low, self.action_high) for side in (actions, previous))
        return Scaler((0.0,) * len(self.max_move), self.max_move).scale(now - before).clip(-1, 1)

    def unscale_actions(self, scaled: np.ndarray) -> np.ndarray:
        """The inverse of `scale_actions`. Discrete actions lose their last axis."""
        if self.spaces.action_values:
            values = np.array(self.spaces.action_values)
            return (values.astype(np.int64) if self.spaces.whole_actions else values)[scaled[..., 0]]
        return self.action_scaler.unscale(scaled).clip(self.action_low, self.action_high)
