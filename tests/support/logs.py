"""Small logs for the readers and writers, and views of what was read."""

import numpy as np
from gymnasium import spaces

from rlx.data.ingest.loading import open_dataset
from rlx.data.settings import DataSettings


def load(path, **settings):
    return open_dataset(DataSettings(path=str(path), **settings))


def box(*shape, dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, shape, dtype)


def column(*values):
    return np.array(values, dtype=np.float32)[:, None]


def pairs(dataset):
    return list(zip(dataset.observations[:, 0], dataset.next_observations[:, 0], dataset.terminals, strict=True))


def npz(**arrays):
    np.savez_compressed("log.npz", **arrays)
    return "log.npz"


def episode(observations, steps, **fields):
    """The fields of a Minari episode that ends on a time limit."""
    numbers = np.arange(steps)
    return {
        "observations": observations,
        "actions": (numbers[:, None] % 8 / 8).astype(np.float32),
        "rewards": np.ones(steps),
        "terminations": numbers < 0,
        "truncations": numbers == steps - 1,
        **fields,
    }
