"""What every library is timed on. The peers' environment imports this too."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

OBSERVATIONS, ACTIONS, BATCH = 17, 6, 256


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


def rate(work: Callable[[], int], seconds: float = 1.5) -> float:
    """Units a second. `work` does some and says how many; its first call is a warm-up."""
    work()
    done, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        done += work()
    return done / (time.perf_counter() - started)


def serve(*functions: Callable) -> None:
    """Make the calls that the command line lists as JSON, and print their results as its last line."""
    named = {function.__name__: function for function in functions}
    print(json.dumps([named[name](*arguments) for name, *arguments in json.loads(sys.argv[1])]))
