"""How well the dynamics hold over many steps: the logged actions are replayed from held-out rows."""

import numpy as np
import torch
from torch import Tensor

from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced
from rlx.dynamics.ensemble import Ensemble

HORIZONS = (1, 10, 50)
_STARTS = 512


def replay_starts(data: Transitions, steps: int) -> np.ndarray:
    """Rows from which so many steps in a row are among the data's, in one episode, and have their next readings."""
    dataset, rows = data.dataset, data.row_numbers(np.arange(len(data)))
    first, last = rows[: max(0, len(rows) - steps + 1)], rows[steps - 1 :]
    whole = (last - first == steps - 1) & (last <= dataset.episode_bounds(first)[1]) & ~dataset.terminals[last]
    return first[whole][evenly_spaced(int(whole.sum()), _STARTS)]


@torch.no_grad()
def replay_errors(ensemble: Ensemble, data: Transitions, steps: int) -> tuple[Tensor, Tensor] | None:
    """Each elite's squared error after so many steps [elite, reading], and that of predicting no change [reading].

    Both are in units of each reading's variance. The result is None if the data has no stretch that long.
    """
    if not len(starts := replay_starts(data, steps)):
        return None
    frames, begin = ensemble.frames, data.at(starts[None], ["observations"]).observations
    observations = begin.expand(ensemble.elites, -1, -1)
    for logged in data.at(starts + np.arange(steps)[:, None], ["applied_actions"]).applied_actions:
        applied = logged.expand(ensemble.elites, -1, -1)
        readings, _ = ensemble.expect(ensemble.features(observations, applied))
        observations = frames.following(observations, applied, ensemble.held(readings))
    true = frames.readings(data.at(starts[None] + steps - 1, ["successors"]).successors)
    spread = frames.readings(ensemble.inputs.spread[:, : begin.shape[1]])
    gain = torch.where(spread > 0, 1 / spread, 0)
    missed, still = (((frames.readings(part) - true) * gain).square().mean(dim=2) for part in (observations, begin))
    return missed, still[0]


def drift_name(steps: int) -> str:
    return f"error_after_{steps}"


def drift(ensemble: Ensemble, held_out: Transitions) -> dict[str, float]:
    """The elites' mean error at each horizon, as a share of that of predicting no change."""
    errors = {steps: replay_errors(ensemble, held_out, steps) for steps in HORIZONS}
    return {
        drift_name(steps): float(found[0].sum(dim=1).mean() / found[1].sum())
        for steps, found in errors.items()
        if found and found[1].sum() > 0
    }
