"""The errors that rlx raises on purpose."""

import difflib
from collections.abc import Iterable, Mapping

from rlx.core.credentials import redact


class RlxError(Exception):
    """A failure whose message says all there is to say. The command line exits with 1."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))  # messages repeat what the user typed


class UserError(RlxError, ValueError):
    """A mistake that the user can mend. The command line exits with 2."""

    def __init__(self, message: str, likely: Mapping[str, object] | None = None) -> None:
        """`likely` holds the keys that most likely settle it, with their values."""
        super().__init__(message)
        self.likely = dict(likely or {})


class ConfigError(UserError):
    """A setting is unknown, out of range, or at odds with another."""


class Untrusted(ConfigError):
    """A stored run names code or an address that this user has never named."""


class DataError(UserError):
    """A dataset is missing, damaged or ambiguous."""


class Busy(UserError):
    """Another process is writing to a folder."""


class Damaged(UserError):
    """A stored file is cut short, or is not what rlx wrote."""


class LostLock(RlxError):
    """Another process has taken over a folder, so this process must write nothing more there."""

    def __init__(self, folder: object) -> None:
        super().__init__(f"Another rlx process has taken over {folder}, so this one stops without saving.")


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to a word that is not among them."""
    by_case = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_case, n=1, cutoff=0)
    return f"Did you mean {by_case[nearest[0]]}?" if nearest else ""
