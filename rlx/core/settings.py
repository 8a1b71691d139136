"""Annotations for declaring settings. The config loader enforces them."""

from dataclasses import dataclass
from typing import Annotated

PerMember = float | tuple[float, ...]
"""One value for all members, or one each. Only such settings may differ within a stack."""
MAX_INTEGER = 2**63 - 1
"""No whole-number setting may be further from 0, with or without a `Range`: NumPy and torch could not hold it."""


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


@dataclass(frozen=True)
class MaxLength:
    """The most entries that a list setting may have."""

    entries: int


Positive = Annotated[PerMember, Range(above=0)]
NonNegative = Annotated[PerMember, Range(at_least=0)]
Rate = Annotated[float, Range(above=0)]
"""A positive number that is the same for all members."""
Count = Annotated[int, Range(at_least=1)]
"""Up to `MAX_INTEGER`. A count that sizes a tensor needs a closer limit, as the next two have."""
Copies = Annotated[int, Range(at_least=1, at_most=10_000)]
"""The networks in an ensemble."""
Samples = Annotated[int, Range(at_least=1, at_most=100_000)]
"""The draws for each row of a batch."""
Seed = Annotated[int, Range(at_least=0, below=2**32)]
Sizes = Annotated[tuple[int, ...], Range(at_least=1, at_most=16_384), MaxLength(1000)]


def changed_fields(settings: object, section: type) -> list[str]:
    """The names of the section's fields that differ from their defaults in `settings`."""
    return [name for name, default in vars(section()).items() if getattr(settings, name) != default]
