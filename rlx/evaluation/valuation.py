"""What an off-policy estimate comes to."""

from typing import NamedTuple

from torch import Tensor


class Valuation(NamedTuple):
    value: float
    start_spread: float
    """The deviation over start states."""
    model_spread: float | None
    """The deviation over critics, or over dynamics models, if there are several."""
    cost: float | None = None
    """The discounted sum of costs, if the data has any."""
    cost_rate: float | None = None
    """The mean cost of a step in the model's rollouts."""


def valuations(values: Tensor) -> list[Valuation]:
    """Shape: values [member, model, start]."""
    return [
        Valuation(
            float(member_values.mean()),
            float(member_values.mean(dim=0).std(correction=0)),
            float(member_values.mean(dim=1).std()) if len(member_values) > 1 else None,
        )
        for member_values in values.double()
    ]
