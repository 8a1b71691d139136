"""What a command hands back, and the overrides that it was given."""

import argparse
from dataclasses import dataclass
from typing import IO, Any

from rlx.config.files import Text


@dataclass(frozen=True)
class Outcome:
    json: dict[str, Any]
    text: str
    status: int = 0
    complaint: str | None = None
    """Said on standard error, after the result."""
    spooled: IO[str] | None = None
    """A temporary file that is printed in place of `json` or `text`, for a result too large to hold in memory."""


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    return {key: Text(value) for key, value in arguments.keys.items()}
