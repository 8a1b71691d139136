"""Quick fits that ask what one part of a log says about another, judged on rows that they did not see."""

import numpy as np
import torch

from rlx.core.cpu import threads, updating
from rlx.core.members import Members
from rlx.core.streams import stream
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.nets.initializers import small_output
from rlx.nets.mlp import MLP
from rlx.nets.optimizer import Adam, cosine_decay

_MAX_ROWS, _MAX_VALUES = 30_000, 4_000_000
_FOLDS, _STRETCHES = 4, 40
_UPDATES, _BATCH = 1200, 256


def sample_rows(dataset: Dataset, before: int, after: int = 0, width: int = 1) -> np.ndarray:
    """Rows, in order, that have so many others before and after them in their episode. `width` is of a fit's inputs."""
    limit = min(_MAX_ROWS, _MAX_VALUES // width)
    rows = np.sort(stream(0, "regression/rows").choice(len(dataset), min(len(dataset), 4 * limit), replace=False))
    first, last = dataset.episode_bounds(rows)
    rows = rows[(rows - before >= first) & (rows + after <= last)]
    return rows[evenly_spaced(len(rows), limit)]


def action_columns(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The actions as [row, column], with a column for each choice if they are discrete."""
    actions, choices = dataset.actions[rows], dataset.spaces.action_values
    return (actions == np.array(choices, dtype=actions.dtype) if choices else actions).astype(np.float64)


def standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0, dtype=np.float64)
    return np.divide(centred, centred.std(axis=0), out=np.zeros_like(centred), where=np.ptp(values, axis=0) > 0)


def unexplained(inputs: np.ndarray, targets: np.ndarray, *, curved: bool = False) -> np.ndarray:
    """Each target's squared error as a share of its variance, or 0 for a constant. Both are [row, column].

    The fit is linear or, if `curved` and that does better, linear plus a small network.
    """
    x, y = np.column_stack([standardised(inputs), np.ones(len(inputs))]), standardised(targets)
    held = (np.arange(len(x)) * _STRETCHES // len(x)) % _FOLDS == 1  # in stretches, since neighbours are alike
    fitted = x[~held]
    ridge = 1e-6 * len(fitted) * np.eye(x.shape[1])
    residuals = y - x @ np.linalg.solve(fitted.T @ fitted + ridge, fitted.T @ y[~held])
    errors = (residuals[held] ** 2).mean(axis=0)
    if curved:
        errors = np.minimum(errors, _network_errors(x, residuals, held))
    return np.minimum(errors / np.maximum((y[held] ** 2).mean(axis=0), 1e-3), 1)


def _network_errors(x: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    members, scale = Members((0,), torch.device("cpu")), y.std(axis=0) + 1e-9
    inputs, targets = (torch.tensor(part, dtype=torch.float32) for part in (x[~held], y[~held] / scale))
    network = MLP(members, "regression", (x.shape[1], 64, 64, y.shape[1]), start=small_output(1e-2))
    optimizer = Adam(network, learning_rate=members.values(5e-3), weight_decay=members.values(0))
    updates, cosine = min(_UPDATES, len(inputs)), cosine_decay(1, 1)
    batches = torch.from_numpy(stream(0, "regression/batches").integers(len(inputs), size=(updates, _BATCH)))
    with threads(1), updating(), torch.enable_grad():
        for progress, rows in zip(torch.linspace(0, 1, updates), batches, strict=True):
            loss = (network.forward(inputs[rows].T[None]) - targets[rows].T).square().mean(dim=(1, 2))
            optimizer.step(loss, rate_scale=cosine(progress))
    with torch.no_grad():
        predicted = network.forward(torch.tensor(x[held].T[None], dtype=torch.float32))[0].T.numpy()
    return ((y[held] - scale * predicted) ** 2).mean(axis=0)
