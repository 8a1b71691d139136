"""Asking a policy about logged rows. One with memory is led to each row along its episode."""

import numpy as np
import torch
from torch import Tensor

from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.evaluation.policies import StackPolicy


def opening_rows(dataset: Dataset, rows: np.ndarray, *, steps: int, count: int) -> np.ndarray:
    """About `count` rows at most: up to the first `steps` of evenly spaced episodes among those of `rows`."""
    firsts, lasts = dataset.episode_bounds(np.unique(dataset.episode_bounds(rows)[0]))
    lengths = np.minimum(lasts - firsts + 1, steps)
    chosen = evenly_spaced(len(firsts), max(1, count // int(lengths.max())))
    return np.concatenate([np.arange(firsts[each], firsts[each] + lengths[each]) for each in chosen])


@torch.no_grad()
def actions_at(policy: StackPolicy, members: int, data: Transitions, rows: np.ndarray) -> Tensor:
    """Each member's scaled actions, [member, action, row], given what the log did before each row."""
    with policy.seeded(0):
        if not policy.algorithm.has_memory():
            return policy.choose(data.at(rows[None], ["observations"]).observations.repeat(members, 1, 1))
        dataset = data.dataset
        firsts, episodes = np.unique(dataset.episode_bounds(rows)[0], return_inverse=True)
        times, lasts = rows - firsts[episodes], dataset.episode_bounds(firsts)[1]
        answers, applied = [], None
        for time in range(times.max() + 1):
            now = np.minimum(firsts + time, lasts)
            logged = data.at(now[None], ["observations", "actions"])
            answers.append(policy.choose(logged.observations.repeat(members, 1, 1), applied))
            applied = logged.actions.repeat(members, 1, 1)
            if dataset.rewards is not None:
                policy.pay(np.tile(dataset.rewards[now], (members, 1)))
        return torch.stack(answers, dim=2)[:, :, times, episodes]
