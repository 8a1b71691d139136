"""Budgets and intervals, in steps or in episodes."""

import re
from dataclasses import dataclass
from typing import Literal

from rlx.core.errors import ConfigError
from rlx.core.settings import MAX_INTEGER

_MAX = {"steps": MAX_INTEGER, "episodes": 10**12}


@dataclass(frozen=True)
class Timestep:
    """Steps are counted over all of one member's environments. Only episodes that come to their own end count."""

    value: int
    unit: Literal["steps", "episodes"] = "steps"

    def __post_init__(self) -> None:
        if not isinstance(self.value, int) or self.value < 1 or self.unit not in ("steps", "episodes"):
            raise ConfigError(f"A Timestep is a whole number of steps or episodes, at least 1, not {self}.")
        if self.value > _MAX[self.unit]:
            raise ConfigError(f"A Timestep is at most {_MAX[self.unit]:,} {self.unit}.")

    def __str__(self) -> str:
        return f"{self.value} {self.unit}"

    @classmethod
    def of(cls, key: str, given: object) -> "Timestep":
        """From a number of steps, or text such as `50 episodes` or `20,000 steps`."""
        match = re.fullmatch(r"(\d+|\d{1,3}(?:[,_]\d{3})+)\s*(step|episode)?s?", str(given).strip().lower())
        if not match or not (digits := re.sub("[,_]", "", match[1]).lstrip("0")):
            raise ConfigError(f"{key} is {given!r}, but must be like 20000, '20000 steps' or '50 episodes'.")
        unit: Literal["steps", "episodes"] = "episodes" if match[2] == "episode" else "steps"
        if len(digits) > 19 or int(digits) > _MAX[unit]:  # int() refuses thousands of digits
            raise ConfigError(f"{key} is out of range: it must be at most {_MAX[unit]:,} {unit}.")
        return cls(int(digits), unit)


@dataclass
class Clock:
    steps: int = 0
    episodes: int = 0

    def share(self, interval: Timestep) -> float:
        """How much of the interval has passed."""
        return getattr(self, interval.unit) / interval.value

    def lap(self, interval: Timestep) -> bool:
        """Whether the interval has passed. If so the next begins, with whatever was left over."""
        passed = self.share(interval) >= 1
        if passed:
            setattr(self, interval.unit, getattr(self, interval.unit) % interval.value)
        return passed
