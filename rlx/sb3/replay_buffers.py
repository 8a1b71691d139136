"""Changing what an SB3 replay buffer holds. Its arrays are [row, environment, ...].

N-step returns and `optimize_memory_usage` take each row to follow the one before, unless an episode ends there.
"""

from typing import Any

import numpy as np


def cut(buffer: Any) -> None:
    """End each environment's latest episode, as a time limit would."""
    if buffer.size():
        if buffer.handle_timeout_termination:
            buffer.timeouts[buffer.pos - 1, buffer.dones[buffer.pos - 1] == 0] = 1
        buffer.dones[buffer.pos - 1] = 1


def regroup(buffer: Any, count: int, capacity: int) -> None:
    """Deal the transitions out to another number of environments, in place. A few repeat, to fill the last row."""
    if buffer.n_envs == count:
        return
    cut(buffer)
    shape, lean = (buffer.buffer_size, buffer.n_envs), buffer.optimize_memory_usage
    held = buffer.size() - (lean and buffer.full)  # there, the oldest row's observation is overwritten
    size = max(max(capacity, shape[0] * shape[1]) // count, 1)
    rows = min(-(-held * shape[1] // count), size - lean)
    oldest_first = np.arange(buffer.pos - held, buffer.pos) % shape[0]
    # From the newest backwards, so that a repeat or an omission falls where an episode was cut.
    places = np.arange(-rows * count, 0).reshape(count, rows).T
    for name, values in list(vars(buffer).items()):
        if isinstance(values, np.ndarray) and values.shape[:2] == shape:
            dealt = np.zeros((size, count, *values.shape[2:]), values.dtype)
            if rows:
                envs, steps = np.divmod(places % (held * shape[1]), held)
                dealt[:rows] = values[oldest_first[steps], envs]
            setattr(buffer, name, dealt)
    buffer.n_envs, buffer.buffer_size, buffer.pos, buffer.full = count, size, rows % size, rows == size
    cut(buffer)
