"""The errors that rlx raises on purpose."""

import difflib
from collections.abc import Iterable


class RlxError(Exception):
    """A failure whose message says all there is to say. The command line exits with 1."""


class UserError(RlxError, ValueError):
    """A mistake that the user can mend. The command line exits with 2."""


class ConfigError(UserError):
    """A setting is unknown, out of range, or at odds with another."""


class DataError(UserError):
    """A dataset is missing, damaged or ambiguous."""


class Busy(UserError):
    """Another process is writing to a folder."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to a word that is not among them."""
    by_case = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_case, n=1, cutoff=0)
    return f"Did you mean {by_case[nearest[0]]}?" if nearest else ""
