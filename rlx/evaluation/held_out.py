"""How closely each member repeats the actions of episodes that it was not trained on."""

import numpy as np
import torch

from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced, spans
from rlx.data.dataset import Dataset
from rlx.evaluation.following import actions_at, opening_rows
from rlx.evaluation.policies import StackPolicy

_MAX_ROWS = 8192
_MAX_STEPS = 1000
"""Of each episode, for a policy with memory."""


def held_out_metrics(policy: StackPolicy, members: int, dataset: Dataset, rows: np.ndarray) -> dict[str, list[float]]:
    """`error` is the mean squared error where actions range over [-1, 1] or, if discrete, the share that differ."""
    rows = rows[evenly_spaced(len(rows), _MAX_ROWS)]
    if policy.algorithm.has_memory():
        rows = opening_rows(dataset, rows, steps=_MAX_STEPS, count=_MAX_ROWS)
    if not dataset.spaces.images:
        return _measured(policy, members, dataset, rows)
    pieces = [rows[span] for span in spans(len(rows), policy.units.input_size)]
    found, weights = [_measured(policy, members, dataset, piece) for piece in pieces], list(map(len, pieces))
    return {name: np.average([each[name] for each in found], axis=0, weights=weights).tolist() for name in found[0]}


def _measured(policy: StackPolicy, members: int, dataset: Dataset, rows: np.ndarray) -> dict[str, list[float]]:
    units, data = policy.units, Transitions(dataset, policy.units, policy.device)
    batch = data.at(rows[None], ("observations", "actions"))
    observations, logged = (part.repeat(members, 1, 1) for part in (batch.observations, batch.actions))
    chosen = actions_at(policy, members, data, rows)
    with torch.no_grad():
        metrics = policy.algorithm.held_out_metrics(observations, logged)
    varied = logged.new_tensor(np.less(units.action_low, units.action_high)[:, None])
    errors = chosen != logged if units.spaces.discrete else (chosen - logged).square() * varied
    return {name: values.tolist() for name, values in {"error": errors.double().mean(dim=(1, 2)), **metrics}.items()}
