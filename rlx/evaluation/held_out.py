"""How closely each member repeats the actions of episodes that it was not trained on."""

import numpy as np
import torch

from rlx.data.batches.history import scaled_observations
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.evaluation.policies import StackPolicy

_MAX_ROWS = 8192


def held_out_metrics(policy: StackPolicy, members: int, dataset: Dataset, rows: np.ndarray) -> dict[str, list[float]]:
    """`error` is the mean squared error where actions range over [-1, 1] or, if discrete, the share that differ."""
    rows, units = rows[evenly_spaced(len(rows), _MAX_ROWS)], policy.units
    observations, logged = (
        torch.from_numpy(values.T).to(policy.device).expand(members, -1, -1).contiguous()
        for values in (scaled_observations(dataset, units, rows), units.scale_actions(dataset.actions[rows]))
    )
    policy.reset()
    with torch.no_grad():
        chosen, metrics = policy.algorithm.act(observations), policy.algorithm.held_out_metrics(observations, logged)
    varied = logged.new_tensor(np.less(units.action_low, units.action_high)[:, None])
    errors = chosen != logged if units.spaces.discrete else (chosen - logged).square() * varied
    return {name: values.tolist() for name, values in {"error": errors.double().mean(dim=(1, 2)), **metrics}.items()}
