"""Turning Ctrl-C into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Raised once the checkpoints are saved. `result` is the run or sweep as far as it came."""

    def __init__(self, result: Any) -> None:
        super().__init__("Stopped, with a checkpoint saved. The same command resumes.")
        self.result = result


class Abandoned(BaseException):
    """Ends the work in an `abandonable` block. The user's code must not catch it, so it is no `Exception`."""


class _Signals(threading.local):
    """Python handles signals in the main thread, so no other thread's values ever change."""

    asked = False
    may_abandon = False


_signals = _Signals()


@contextlib.contextmanager
def interruptible() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether SIGINT or SIGTERM has come. A second one stops at once."""

    def ask(*_: object) -> None:
        if _signals.asked:
            raise KeyboardInterrupt
        _signals.asked = True
        if _signals.may_abandon:
            raise Abandoned

    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield lambda: _signals.asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _signals.asked = False


@contextlib.contextmanager
def abandonable() -> Iterator[None]:
    """Inside `interruptible`, the first signal raises `Abandoned` here. It is for work that can be done again."""
    if _signals.asked:
        raise Abandoned
    _signals.may_abandon = True
    try:
        yield
    finally:
        _signals.may_abandon = False
