"""The edges of the log that a reading cannot pass, such as an empty tank, a closed flow or a cosine's 1."""

import numpy as np

from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset

_SAMPLE, _FEWEST, _WIDTH, _PILE = 200_000, 100, 0.02, 1.5


def walls(dataset: Dataset, limited: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's least and most, or an infinity. One with a limit has none, so that no violation is hidden."""
    rows = evenly_spaced(len(dataset), _SAMPLE)
    rows = rows[rows - dataset.episode_bounds(rows)[0] >= 10]  # episodes that all start alike pile up too
    readings = dataset.observations[rows].astype(np.float64)
    low, high = (
        np.array([np.inf if column in limited else _wall(sign * values) for column, values in enumerate(readings.T)])
        for sign in (-1, 1)
    )
    return -low, high


def _wall(values: np.ndarray) -> float:
    """Values thin out towards an edge that the log merely did not pass, and pile up against a wall."""
    if len(values) < _FEWEST:
        return np.inf
    width = _WIDTH * values.std()
    top = values >= values.max() - width
    if top.all() or top.sum() < _FEWEST:
        return np.inf
    beside = values[~top] >= values[~top].max() - width
    return float(values.max()) if top.sum() > _PILE * beside.sum() else np.inf
