"""Time limits that a log marks as terminals. Only a true terminal may stop bootstrapping."""

from collections.abc import Callable, Iterator

import numpy as np

from rlx.core.errors import DataError
from rlx.data.ingest.structure import Structure


def mend_time_limits(structure: Structure, rewards: Callable[[], np.ndarray | None]) -> Iterator[str]:
    """Terminals that pile up at the longest episodes' last step are a clock running out."""
    numbers = structure.step_numbers()
    longest = int(numbers[structure.steps].max(initial=0))
    at_limit = structure.steps & (numbers == longest)
    count, episodes = np.count_nonzero(at_limit & structure.terminals), np.count_nonzero(structure.ends)
    just_before = np.count_nonzero(structure.terminals & (numbers == longest - 1))
    # Where some such episodes end without a terminal, the log does tell the two apart.
    if longest < 3 or count < np.count_nonzero(at_limit[:-1]) or count <= 2 * just_before:
        return
    if count < 3 and not (count == episodes == 2 or (longest % 100 == 0 and episodes > 1)):
        return
    found = f"{count:,} of {episodes:,} episodes end in a terminal at exactly step {longest:,}, and none is longer."
    if (paid := rewards()) is not None and _stands_out(paid, at_limit, structure.usable() & (numbers > 1)):
        raise DataError(
            f"{found} That looks like a time limit, but the last step's reward stands out, as when a batch is paid at "
            "its end. If the task ends there, set data.time_limit=none. "
            f"If it is cut short, set data.time_limit={longest}.",
            {"data.time_limit": "none"},
        )
    structure.apply_time_limit(longest)
    yield f"{found} Those were taken for a time limit. If the task itself ends there, set data.time_limit=none."


def _stands_out(rewards: np.ndarray, last: np.ndarray, compared: np.ndarray) -> bool:
    changes = np.abs(np.diff(rewards, prepend=0))
    if not (compared & last).any() or not (compared & ~last).any():
        return False
    return bool(changes[compared & last].mean() > 3 * changes[compared & ~last].mean() + 1e-6 * np.abs(rewards).mean())
