"""How closely each member repeats the actions of episodes that it was not trained on."""

import numpy as np
import torch

from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.evaluation.policies import StackPolicy

_MAX_ROWS = 8192


def held_out_metrics(policy: StackPolicy, members: int, dataset: Dataset, rows: np.ndarray) -> dict[str, list[float]]:
    """`error` is the mean squared error where actions range over [-1, 1] or, if discrete, the share that differ."""
    rows, units = rows[evenly_spaced(len(rows), _MAX_ROWS)], policy.units
    batch = Transitions(dataset, units, policy.device).at(rows[None], ("observations", "actions"))
    observations, logged = (part.repeat(members, 1, 1) for part in (batch.observations, batch.actions))
    policy.reset()
    with torch.no_grad():
        chosen, metrics = policy.algorithm.act(observations), policy.algorithm.held_out_metrics(observations, logged)
    varied = logged.new_tensor(np.less(units.action_low, units.action_high)[:, None])
    errors = chosen != logged if units.spaces.discrete else (chosen - logged).square() * varied
    return {name: values.tolist() for name, values in {"error": errors.double().mean(dim=(1, 2)), **metrics}.items()}
