"""What a log can teach: how much each action varies for reasons that have nothing to do with the plant."""

from dataclasses import dataclass

import numpy as np

from rlx.data.dataset import Dataset
from rlx.evaluation.regression import action_columns, sample_rows, unexplained

ENOUGH = 0.02
"""Below this share, what an action does cannot be told from what made the controller take it."""
_FEWEST_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class Excitation:
    action: str
    unexplained: float
    """The share of its variance that the readings and the step before do not explain."""
    deviation: float
    """The deviation of that part, in the action's units."""

    @property
    def enough(self) -> bool:
        return self.unexplained >= ENOUGH


def excitation(dataset: Dataset) -> list[Excitation]:
    """For each action, or nothing if the log is too short to tell.

    The step before counts, since a slow disturbance that the controller sees, and the log lacks, shows there.
    """
    width = 2 * dataset.spaces.observation_size + dataset.spaces.action_size
    rows, before = sample_rows(dataset, 1, width=width), True
    if len(rows) < _FEWEST_ROWS:  # episodes of one step have none before
        rows, before = sample_rows(dataset, 0, width=width), False
    if len(rows) < _FEWEST_ROWS:
        return []
    now, actions = dataset.observations[rows].astype(np.float64), action_columns(dataset, rows)
    earlier = [now - dataset.observations[rows - 1], action_columns(dataset, rows - 1)] if before else []
    shares = unexplained(np.hstack([now, *earlier]), actions, curved=True)
    if dataset.spaces.discrete:
        shares = (shares * actions.var(axis=0)).sum(keepdims=True) / max(actions.var(axis=0).sum(), 1e-12)
    deviations = dataset.actions[rows].std(axis=0, dtype=np.float64) * np.sqrt(shares)
    return [
        Excitation(action=name, unexplained=float(share), deviation=float(deviation))
        for name, share, deviation in zip(dataset.spaces.action_names, shares, deviations, strict=True)
    ]
