"""How much of the past a log's readings need, to say what comes next."""

from typing import NamedTuple

import numpy as np

from rlx.data.dataset import Dataset
from rlx.evaluation.regression import action_columns, sample_rows, unexplained

_HISTORIES = (1, 2, 4, 8, 16, 32)
_MAX_FEATURES, _FEWEST_ROWS = 256, 1000
_AS_GOOD = (1.15, 0.01)
"""A shorter history will do if each reading's error is at most the first times the best, plus the second."""


class Memory(NamedTuple):
    history: int
    previous_actions: bool


def choose_memory(dataset: Dataset) -> Memory:
    """The shortest history that predicts each reading's change about as well as any, on rows that the fit did not see.

    Dead time, sensor noise and a slow disturbance that is not logged all show as a past that helps.
    """
    spaces, lengths = dataset.spaces, np.diff(dataset.episode_starts)
    frame, usual = spaces.observation_size + spaces.action_size, np.average(lengths, weights=lengths)
    histories = [1, *(n for n in _HISTORIES[1:] if n * frame <= _MAX_FEATURES and n <= usual / 4)]
    rows = sample_rows(dataset, histories[-1], width=histories[-1] * frame)
    rows = rows[~dataset.terminals[rows]]
    if len(histories) == 1 or len(rows) < _FEWEST_ROWS:
        return Memory(1, False)
    now = dataset.observations[rows].astype(np.float64)
    changes, errors = dataset.next_observations[rows] - now, []
    for history in histories:
        readings = [dataset.observations[rows - lag] - now for lag in range(1, history)]
        lags = range(history + 1 if history > 1 and not spaces.discrete else 1)
        inputs = np.hstack([now, *readings, *(action_columns(dataset, rows - lag) for lag in lags)])
        errors.append(unexplained(inputs, changes, curved=True))
    enough = _AS_GOOD[0] * np.min(errors, axis=0) + _AS_GOOD[1]
    history = histories[int(np.argmin([np.maximum(error - enough, 0).sum() for error in errors]))]
    return Memory(history, history > 1 and not spaces.discrete)
