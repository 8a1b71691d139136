"""Keeping Python's garbage collector away from the many objects that importing torch and Ray makes."""

import contextlib
import gc
from collections.abc import Iterator

_own_process = False


def pause_collector() -> None:
    """Only for a process that is rlx's own, and is about to import large libraries."""
    global _own_process
    _own_process = True
    gc.disable()


def resume_collector() -> None:
    """End a pause, if there is one. What exists by now is never walked again, not even at exit."""
    if _own_process and not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def importing(*, own_process: bool = False) -> Iterator[None]:
    """A pause, if this call or an earlier one says that the process is rlx's own. A user's is left as it is."""
    if own_process or _own_process:
        pause_collector()
    try:
        yield
    finally:
        resume_collector()
