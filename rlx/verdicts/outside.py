"""The readings that no action moves, such as the weather, a load or a set point."""

import numpy as np

from rlx.data.batches.transitions import Transitions
from rlx.data.dataset import Dataset
from rlx.dynamics.drift import Stretches
from rlx.dynamics.ensemble import Ensemble
from rlx.evaluation.regression import action_columns, sample_rows, unexplained

_AHEAD, _FEWEST_ROWS, _MAX_COLUMNS = 10, 1000, 64
_NEGLIGIBLE = 0.004
"""The share of a change's variance that the actions and the readings which they move may explain."""
_MOST_EFFECT = 0.25
"""How far other actions may move a reading in the models, as a share of the models' own error in that reading."""


def outside_columns(dataset: Dataset, limited: list[int], history: int) -> np.ndarray:
    """A bool for each reading. One with a limit never counts, since a weak effect on it must not be hidden."""
    size = dataset.spaces.observation_size
    outside, rows = np.isin(np.arange(size), limited, invert=True), sample_rows(dataset, history, _AHEAD, 4 * size)
    if len(rows) < _FEWEST_ROWS or size > _MAX_COLUMNS or dataset.terminals.any():
        return np.zeros(size, dtype=bool)
    now = dataset.observations[rows].astype(np.float64)
    trend, centred = now - dataset.observations[rows - 1], action_columns(dataset, rows)
    actions = [action_columns(dataset, rows - lag) for lag in range(history + 1)]
    actions.append((centred - centred.mean(axis=0)) ** 2)
    changes = np.hstack([dataset.next_observations[rows + ahead] - now for ahead in (0, _AHEAD - 1)])
    inputs = np.hstack([now, trend, *actions])
    with_all = unexplained(inputs, changes)
    by_chance = 6 * np.sqrt(inputs.shape[1]) * np.repeat([1, _AHEAD], size) / len(rows)
    while outside.any():  # a reading that a moved one explains is moved too
        alone = unexplained(np.hstack([now[:, outside], trend[:, outside]]), changes)
        moved = outside & (alone - with_all > (_NEGLIGIBLE + by_chance) * alone + 1e-6).reshape(2, size).any(axis=0)
        if not moved.any():
            break
        outside &= ~moved
    return outside


def unmoved_in(ensemble: Ensemble, held_out: Transitions) -> np.ndarray:
    """A bool for each reading. The models see effects that a linear fit misses, such as a torque's on a cosine."""
    if not (stretches := Stretches(ensemble, held_out, _AHEAD)):
        return np.zeros(held_out.dataset.spaces.observation_size, dtype=bool)
    errors = stretches.errors()
    allowed = _MOST_EFFECT * errors.missed.mean(dim=0) + 1e-3 * errors.still + 1e-4
    return (stretches.effects() <= allowed).cpu().numpy()
