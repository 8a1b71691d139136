"""What an off-policy estimate comes to."""

from typing import NamedTuple

from torch import Tensor

MEANING = (
    "An estimate is a discounted return from the data's start states. It helps to rank policies, but it is not "
    "their score, and it is least reliable where a policy takes actions that the data does not."
)


class Valuation(NamedTuple):
    value: float
    start_spread: float
    """The deviation over start states."""
    model_spread: float | None
    """The deviation over critics, or over dynamics models, if there are several."""


def valuations(values: Tensor) -> list[Valuation]:
    """Shape: values [member, model, start]."""
    return [
        Valuation(
            float(own.mean()),
            float(own.mean(dim=0).std(correction=0)),
            float(own.mean(dim=1).std()) if len(own) > 1 else None,
        )
        for own in values.double()
    ]
