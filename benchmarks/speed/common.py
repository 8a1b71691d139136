"""What every library is timed on. The peers' environment imports this too."""

import functools
import json
import sys
import time
from collections.abc import Callable

import numpy as np

OBSERVATIONS, ACTIONS, BATCH = 17, 6, 256
ANSWER = "answer: "
"""Starts a result's line, since the libraries print too."""


def arrays(rows: int = 100_000) -> dict[str, np.ndarray]:
    """Random data of HalfCheetah's size."""
    generator = np.random.default_rng(0)
    return {
        "observations": generator.standard_normal((rows, OBSERVATIONS), dtype=np.float32),
        "actions": generator.uniform(-1, 1, (rows, ACTIONS)).astype(np.float32),
        "rewards": generator.standard_normal(rows, dtype=np.float32),
        "terminals": np.zeros(rows, dtype=bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    }


def rate(work: Callable[[], int], seconds: float = 0.5) -> float:
    """Units a second. `work` does some and says how many; its first call is a warm-up."""
    work()
    done, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        done += work()
    return done / (time.perf_counter() - started)


def timed(prepare: Callable[..., Callable[[], int]]) -> Callable[..., float]:
    """The rate of the work that `prepare` returns. It is prepared once for each set of arguments."""
    prepared = functools.cache(prepare)
    return functools.wraps(prepare)(lambda *arguments: rate(prepared(*arguments)))


def serve(*functions: Callable) -> None:
    """Answer each line of the input, which is a call as JSON, with a line that has its result."""
    named = {function.__name__: function for function in functions}
    for name, *arguments in map(json.loads, sys.stdin):
        print(ANSWER + json.dumps(named[name](*arguments)), flush=True)
