"""What the settings and the log say about the actuators: where they start, and how fast they may move."""

import numpy as np

from rlx.core.errors import ConfigError
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset

_SAMPLE = 200_000
_OFTEN = 0.02
"""A rate limit that the log breaks at a larger share of its steps is not the plant's."""
_ROUNDING = 1.02


def first_action(dataset: Dataset, low: np.ndarray, high: np.ndarray) -> tuple[float, ...]:
    if dataset.spaces.discrete:
        raise ConfigError(
            "data.previous_actions and data.max_move are for continuous actions. If these are, set data.discrete=false."
        )
    starts = np.unique(dataset.episode_starts)[:-1]
    return tuple(np.median(dataset.actions[starts].astype(np.float64), axis=0).clip(low, high).tolist())


def checked_max_move(dataset: Dataset, max_move: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[float, ...]:
    """The largest moves, each at most its action's range."""
    rows = np.setdiff1d(evenly_spaced(len(dataset), _SAMPLE), dataset.episode_starts)
    moves = np.abs(dataset.actions[rows].clip(low, high) - dataset.actions[rows - 1].clip(low, high))
    for name, limit, levels in zip(dataset.spaces.action_names, max_move, dataset.spaces.action_levels, strict=False):
        if (gap := np.diff(levels).max(initial=0)) > limit:
            raise ConfigError(f"data.max_move lets {name} move by {limit:g}, but its settings lie up to {gap:g} apart.")
    for name, limit, logged in zip(dataset.spaces.action_names, max_move, moves.T, strict=True):
        if len(rows) and (share := np.mean(logged > _ROUNDING * limit)) > _OFTEN:
            raise ConfigError(
                f"data.max_move lets {name} move by {limit:g} in a step, but the log moves it further at {share:.0%} "
                f"of its steps, and 99% of its moves are within {np.quantile(logged, 0.99):.4g}. Raise the limit, or "
                "check that it is for one row of the log, in the log's own units."
            )
    return tuple(np.minimum(max_move, high - low).tolist())
