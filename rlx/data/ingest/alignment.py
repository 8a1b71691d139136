"""Logs in which each row's action led to that row's observation."""

import dataclasses

import numpy as np

from rlx.core.errors import DataError
from rlx.data.ingest.scan import names_of, rows_of
from rlx.data.readers.arrays import Picked
from rlx.data.readers.log import Log, width_of

_MAX_ROWS, _MAX_COLUMNS = 20_000, 64
_MATTERS = 0.3
"""Actions that move slowly explain most of a change from either row. Here so much of one is left unexplained."""


def shifted(log: Log) -> Log:
    """Each row takes the next row's action, with its reward and its cost. An episode's last row is its final state."""
    if log.next_observations is not None:
        raise DataError("data.action_shift is for logs with no next observations, and this one has them. Leave it out.")
    later = np.minimum(np.arange(1, len(log.ends) + 1), len(log.ends) - 1)
    arrays = {name: getattr(log, name) for name in ("actions", "rewards", "costs")}
    moved = {name: Picked(array, later) for name, array in arrays.items() if array is not None}
    return dataclasses.replace(log, **moved, final_states=np.append(log.ends[:-1], True))  # type: ignore[arg-type]


def check_alignment(log: Log, steps: np.ndarray) -> list[str]:
    """Refuse a log that looks shifted, or note it if the shift matters little. `steps` marks the rows that lead on.

    A controller that answers each new reading also makes a row's action go with the change that led to the row. So that
    is refused only where no P or PI controller would explain it.
    """
    width = width_of(log.observations) + width_of(log.actions)
    if log.next_observations is not None or width > _MAX_COLUMNS:
        return []
    rows = np.flatnonzero((steps & np.roll(steps, 1) & np.roll(steps, -1))[1 : min(_MAX_ROWS, len(steps)) - 1]) + 1
    if len(rows) < max(50, 15 * width):
        return []
    seen, acted = (rows_of(array, slice(0, _MAX_ROWS)).astype(np.float64) for array in (log.observations, log.actions))
    before, now, after, own, later = seen[rows - 1], seen[rows], seen[rows + 1], acted[rows], acted[rows + 1]
    as_logged, as_shifted = _unexplained(after - now, now, own, before), _unexplained(after - now, now, later)
    telling = (as_logged > 0.05) & (as_shifted < 0.2 * as_logged)
    telling &= as_shifted < 1.5 * _unexplained(after - now, now, later, own) + 0.01
    if not telling.any() or (_unexplained(later, after, own) < 3 * _unexplained(later, after, now) + 0.05).all():
        return []
    column = int((as_logged * telling).argmax())
    found = (
        f"Each row's action explains {1 - as_shifted[column]:.0%} of the change that led to that row in "
        f"{names_of(log, 'observations')[column]}, and {1 - as_logged[column]:.0%} of the change that follows it. "
        "If each row holds the state that its action led to, set data.action_shift=1."
    )
    if as_logged[column] < _MATTERS:
        return [found]
    raise DataError(f"{found} If it was taken on seeing the row, set data.action_shift=0.", {"data.action_shift": 1})


def _unexplained(targets: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """The share of each target's variance that a linear fit leaves."""
    x, y = (part - part.mean(axis=0) for part in (np.hstack(inputs), targets))
    x /= x.std(axis=0) + 1e-30
    return np.asarray((y - x @ np.linalg.lstsq(x, y, rcond=None)[0]).var(axis=0) / (y.var(axis=0) + 1e-30))
