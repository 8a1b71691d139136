"""How well the dynamics hold over many steps: the logged actions are replayed from held-out rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced
from rlx.dynamics.ensemble import Ensemble

HORIZONS = (1, 10, 50)
DRIFT = "drift"
_STARTS = 512
_MOST_NOISE = 0.5
"""What the models miss in one step counts as the plant's noise only if it is under so much of that step's change."""
_CHANCE = 1.5
"""Held-out episodes are few, so the noise that they happen to hold may pass its expected size by so much."""


class Errors(NamedTuple):
    """Squared errors at the end of a replay, in units of each reading's variance."""

    missed: Tensor
    """[elite, reading]."""
    noise: Tensor
    """[elite, reading]: what even a right model would miss, since a level or a store adds up the plant's noise."""
    still: Tensor
    """[reading]: those of predicting no change."""


def replay_starts(data: Transitions, steps: int) -> np.ndarray:
    """Rows from which so many steps in a row are among the data's, in one episode, and have their next readings."""
    dataset, rows = data.dataset, data.row_numbers(np.arange(len(data)))
    first, last = rows[: max(0, len(rows) - steps + 1)], rows[steps - 1 :]
    whole = (last - first == steps - 1) & (last <= dataset.episode_bounds(first)[1]) & ~dataset.terminals[last]
    return first[whole][evenly_spaced(int(whole.sum()), _STARTS)]


class Stretches:
    """Stretches of the data that are all so many steps long. There may be none. Tensors are [step, column, stretch]."""

    def __init__(self, ensemble: Ensemble, data: Transitions, steps: int) -> None:
        self._ensemble, self._data = ensemble, data
        self._rows = replay_starts(data, steps) + np.arange(steps)[:, None]

    def __len__(self) -> int:
        return self._rows.shape[1]

    @torch.no_grad()
    def errors(self, outside: Tensor | None = None) -> Errors:
        """The readings that `outside` marks are taken from the log at each step."""
        model, (observations, actions, true) = self._ensemble, self._logged()
        now, given = model.frames.readings(observations), None if outside is None else (outside[:, None], true)
        expected = torch.stack([
            model.expect(features.expand(model.elites, -1, -1))[0] for features in model.features(observations, actions)
        ])  # fmt: skip
        residuals, quiet = true[:, None] - expected, self._ends(observations[0], actions, given)
        moved, noise = slice(None) if outside is None else ~outside, torch.zeros_like(quiet[..., 0])
        missed, change = (self._squared(part).mean(dim=0) for part in (residuals, true - now))
        if missed.mean(dim=0)[moved].sum() < _MOST_NOISE * change[moved].sum():
            # Each step's residual comes from another stretch, so an error that persists is not taken for noise.
            centred = residuals - residuals.mean(dim=(0, 3), keepdim=True)
            shuffled = torch.stack([part.roll(37 * step, dims=-1) for step, part in enumerate(centred, start=1)])
            noisy = self._ends(observations[0], actions, given, shuffled)
            walk = len(actions) * missed  # more than this is chaos, or an unstable model
            noise = _CHANCE * self._squared(noisy - quiet).minimum(walk)
        return Errors(self._squared(quiet - true[-1]), noise, self._squared(now[0] - true[-1]))

    @torch.no_grad()
    def effects(self) -> Tensor:
        """How far other stretches' actions would move each reading, in the units of `Errors`."""
        observations, actions, _ = self._logged()
        own, other = (self._ends(observations[0], part) for part in (actions, actions.roll(len(self) // 2, dims=-1)))
        return self._squared((own - other).mean(dim=0))

    def _logged(self) -> tuple[Tensor, Tensor, Tensor]:
        logged = self._data.at(self._rows, ["observations", "applied_actions", "successors"])
        return logged.observations, logged.applied_actions, self._ensemble.frames.readings(logged.successors)

    def _ends(
        self, begin: Tensor, actions: Tensor, given: tuple[Tensor, Tensor] | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Each elite's last readings. `given` is a mask of readings, and the values that those take."""
        model = self._ensemble
        observations = begin.expand(model.elites, -1, -1)
        for step, logged in enumerate(actions):
            applied = logged.expand(model.elites, -1, -1)
            readings = model.expect(model.features(observations, applied))[0]
            readings = model.held(readings if noise is None else readings + noise[step])
            readings = readings if given is None else given[1][step].where(given[0], readings)
            observations = model.frames.following(observations, applied, readings)
        return model.frames.readings(observations)

    def _squared(self, differences: Tensor) -> Tensor:
        spread = self._ensemble.frames.readings(self._ensemble.inputs.spread[:, : self._data.units.input_size])[0]
        return (differences * torch.where(spread > 0, 1 / spread, 0)).square().mean(dim=-1)


def drift_name(steps: int) -> str:
    return f"error_after_{steps}"


def drift(ensemble: Ensemble, held_out: Transitions) -> dict[str, float]:
    """The elites' mean error at each horizon, as a share of that of predicting no change.

    `DRIFT` is the least of those without the plant's noise. Sensor noise alone can make one step's error large, so that
    counts only where there is no longer horizon.
    """
    measures, drifts = {}, []
    for steps in HORIZONS:
        if (stretches := Stretches(ensemble, held_out, steps)) and (found := stretches.errors()).still.sum() > 0:
            missed, noise = (float(part.sum(dim=1).mean() / found.still.sum()) for part in found[:2])
            measures[drift_name(steps)] = missed
            drifts.append(max(missed - noise, 0))
    return measures | ({DRIFT: min(drifts[1:] or drifts)} if drifts else {})
