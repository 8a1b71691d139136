"""Annotations for declaring settings. The config loader enforces them."""

from dataclasses import dataclass
from typing import Annotated

PerMember = float | tuple[float, ...]
"""One value for all members, or one each. Only such settings may differ within a stack."""


@dataclass(frozen=True, kw_only=True)
class Range:
    """The numbers that a setting, or each entry of it, may take."""

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            (self.above is None or value > self.above)
            and (self.at_least is None or value >= self.at_least)
            and (self.below is None or value < self.below)
            and (self.at_most is None or value <= self.at_most)
        )

    def __str__(self) -> str:
        limits = {name: limit for name, limit in vars(self).items() if limit is not None}
        return " and ".join(f"{name.replace('_', ' ')} {limit:,}" for name, limit in limits.items())


Positive = Annotated[PerMember, Range(above=0)]
NonNegative = Annotated[PerMember, Range(at_least=0)]
Rate = Annotated[float, Range(above=0)]
"""A positive number that is the same for all members."""
Count = Annotated[int, Range(at_least=1)]
Seed = Annotated[int, Range(at_least=0, below=2**32)]
Sizes = Annotated[tuple[int, ...], Range(at_least=1, at_most=16_384)]
