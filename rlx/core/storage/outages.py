"""Waiting out an object store's outage."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from rlx.core.errors import RlxError, UserError
from rlx.core.interrupts import Abandoned, abandonable

log = logging.getLogger("rlx")
T = TypeVar("T")

PATIENCE_SECONDS = 300.0
_BRIEF_SECONDS = 2
"""How long a request is tried after Ctrl-C, or at an address that has never answered."""
_LONGEST_PAUSE_SECONDS = 1
_WINDING_DOWN_SECONDS = 10
"""After one request is given up, those that clear up behind it do not wait again."""


class Outage(RlxError):
    """A request failed, and the same request may well succeed later."""


class NoAnswer(Outage):
    """Not even an error came back, as from a wrong address."""


class _Record:
    """What this process has seen of the stores."""

    def __init__(self) -> None:
        self.answered: set[str] = set()
        self.vouched_for, self.patience = False, PATIENCE_SECONDS
        self.failed_at = self.gave_up_at = -math.inf


_record = _Record()


def expect_answers(patience: float = PATIENCE_SECONDS) -> None:
    """The process that started this one has reached the stores, so their silence is an outage and not a mistake."""
    _record.vouched_for, _record.patience = True, patience


def last_failure() -> float:
    """When a request last failed, by `time.monotonic`."""
    return _record.failed_at


def patiently(request: Callable[[], T], server: str) -> T:
    """Repeat a request to a server for as long as it raises `Outage` and patience lasts."""
    began, pause, warned = math.inf, 0.1, False
    try:
        while True:
            try:
                reply = request()
            except Outage as error:
                _record.failed_at = now = time.monotonic()
                began = min(began, now)
                if now - began > _BRIEF_SECONDS and isinstance(error, NoAnswer) and not _is_known(server):
                    raise UserError(f"Cannot reach {server}. Check its address, and the network. {error}") from error
                if now - began > _record.patience or now - _record.gave_up_at < _WINDING_DOWN_SECONDS:
                    _record.gave_up_at = now
                    raise RlxError(
                        f"{server} is still failing. What was saved is intact, and the same command resumes. {error}"
                    ) from error
                if now - began > 2 * _BRIEF_SECONDS and not warned:
                    warned = True
                    log.warning(f"{server} is failing. rlx keeps trying for {_record.patience:g} seconds.")
                _sleep(pause, abandon=now - began > _BRIEF_SECONDS)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                _record.answered.add(server)
                _record.gave_up_at = -math.inf
                return reply
    except KeyboardInterrupt:
        if began < math.inf:
            _record.gave_up_at = time.monotonic()
        raise


def _is_known(server: str) -> bool:
    return _record.vouched_for or server in _record.answered


def _sleep(seconds: float, *, abandon: bool) -> None:
    """An orderly stop would wait for the store too, so with `abandon` one Ctrl-C stops at once."""
    if not abandon:
        return time.sleep(seconds)
    try:
        with abandonable():
            return time.sleep(seconds)
    except Abandoned:
        log.warning("Stopped without saving, since the store is failing. The same command resumes.")
        raise KeyboardInterrupt from None
