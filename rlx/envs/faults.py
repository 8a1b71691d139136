"""Noticing that an environment has raised, hung or returned NaN, before any of it reaches an agent."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from rlx.core.errors import RlxError

T = TypeVar("T")


class EnvFault(RlxError):
    """The agent is whole when this is raised, so it can be saved."""


class _Hung(BaseException):
    """No `Exception`, so that the environment's own code does not catch it."""


def _raise_hung(*_: object) -> None:
    raise _Hung


class Sentinel:
    """Makes the calls to environments. A thread watches for one that takes too long."""

    def __init__(self, timeout: float | None = None, on_hang: Callable[[EnvFault], None] = lambda _: None) -> None:
        """`on_hang` is called from that thread, since a call that is stuck in native code may never be interrupted."""
        self._timeout, self._on_hang, self._lock = timeout, on_hang, threading.Lock()
        self._call: tuple[float, str] | None = None
        self._hang: EnvFault | None = None
        self._closed: threading.Event | None = None

    def call(self, name: str, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        if self._timeout and not self._closed:
            self._start()
        self._call, self._hang = (time.monotonic(), name), None
        try:
            try:
                result = function(*arguments, **options)
            finally:
                with self._lock:
                    self._call = None
        except _Hung:
            pass
        except RlxError:
            raise
        except (EOFError, ConnectionError) as error:
            raise EnvFault(f"The environment {name} lost its process or its connection: {error!r}") from error
        except Exception as error:
            raise EnvFault(f"The environment {name} raised {type(error).__name__}: {error}") from error
        if self._hang:
            raise self._hang
        return result

    def _start(self) -> None:
        self._closed = threading.Event()
        self._interrupts = threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGUSR2")
        self._handler = signal.signal(signal.SIGUSR2, _raise_hung) if self._interrupts else None
        threading.Thread(target=self._watch, args=(self._closed, threading.get_ident()), daemon=True).start()

    def _watch(self, closed: threading.Event, caller: int) -> None:
        assert self._timeout
        while not closed.wait(min(1, self._timeout / 4)):
            with self._lock:
                if self._call and not self._hang and time.monotonic() - self._call[0] > self._timeout:
                    wait = f"{self._timeout:g} seconds (online.step_timeout)"
                    self._hang = EnvFault(f"The environment {self._call[1]} gave no answer in {wait}")
                    with contextlib.suppress(RlxError):  # the caller tries again, if it can be interrupted
                        self._on_hang(self._hang)
                    if self._interrupts:
                        signal.pthread_kill(caller, signal.SIGUSR2)

    def close(self) -> None:
        if self._closed:
            self._closed.set()
            self._closed = None
            if self._interrupts and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGUSR2, self._handler or signal.SIG_DFL)


def require_finite(name: str, observations: Any, rewards: Any = 0) -> None:
    if not np.isfinite(observations).all():
        place = np.argwhere(~np.isfinite(observations))[0]
        raise EnvFault(f"The environment {name} returned {observations[tuple(place)]} as observation {place[-1]}")
    if not np.isfinite(rewards).all():
        raise EnvFault(f"The environment {name} returned a reward that is not finite")


class Watched:
    """One environment, for evaluation, whose every call goes through a sentinel."""

    def __init__(self, env: Any, name: str, sentinel: Sentinel) -> None:
        self._env, self._name, self._sentinel = env, name, sentinel
        self.observation_space, self.close = env.observation_space, env.close

    def set_wrapper_attr(self, name: str, value: Any) -> None:
        self._sentinel.call(self._name, self._env.set_wrapper_attr, name, value)

    def reset(self, *, seed: int) -> Any:
        result = self._sentinel.call(self._name, self._env.reset, seed=seed)
        require_finite(self._name, result[0])
        return result

    def step(self, action: Any) -> Any:
        result = self._sentinel.call(self._name, self._env.step, action)
        require_finite(self._name, *result[:2])
        return result
