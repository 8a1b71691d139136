"""Each field of a batch, gathered from the dataset's rows and scaled."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.data.batches.history import previous_rows, scaled_observations
from rlx.data.batches.images import observations_with_images
from rlx.data.batches.windows import Sequences
from rlx.data.dataset import Dataset
from rlx.data.limits import limit_costs
from rlx.data.units import Units
from rlx.kernel.gathering import gather_scaled

OBSERVED = ("observations", "next_observations", "successors")


class Fields:
    """Rows are [step, member, batch]. Each field comes back with the batch axis last."""

    def __init__(self, dataset: Dataset, units: Units, discounts: np.ndarray, n_step: int) -> None:
        """`discounts` has one γ for each member."""
        self.dataset, self._units, self.discounts, self._n_step = dataset, units, discounts[:, None], n_step
        self._returns_to_go = functools.cache(self._compute_returns)
        self._sequences = Sequences(dataset)

    def at(self, discounts: np.ndarray) -> "Fields":
        return Fields(self.dataset, self._units, discounts, self._n_step)

    def gather(self, name: str, rows: np.ndarray) -> np.ndarray:
        dataset, units, last = self.dataset, self._units, self._last(rows)
        match name:
            case "observations":
                return self._observations(rows, following=False)
            case "next_observations" | "successors":
                rows = last if name == "next_observations" else rows
                return self._observations(rows, following=True)
            case "actions" | "next_actions":
                rows = rows if name == "actions" else np.minimum(last + 1, self._episode_end(rows))
                if units.max_move is None:
                    return self.gather("applied_actions", rows)
                now, before = (dataset.actions.take(at, axis=0) for at in (rows, previous_rows(dataset, rows)))
                return units.scale_moves(now, before).swapaxes(-1, -2)
            case "applied_actions" if not units.spaces.discrete:
                scaled = gather_scaled(dataset.actions, rows, *units.action_scaler.center_and_gain)
                return scaled.clip(-1, 1, out=scaled)
            case "applied_actions":
                return units.scale_actions(dataset.actions.take(rows, axis=0)).swapaxes(-1, -2)
            case "past_actions":
                return self.gather("applied_actions", previous_rows(dataset, rows))
            case "terminals":
                return dataset.terminals.take(rows).astype(np.float32)
            case "successor_known":
                repeated = (dataset.observations.take(rows, 0) == dataset.next_observations.take(rows, 0)).all(axis=-1)
                if dataset.frame_numbers is not None:
                    repeated &= np.ptp(dataset.frame_numbers[rows], axis=-1) == 0
                return (~(repeated & dataset.terminals.take(rows))).astype(np.float32)
            case "next_action_known":
                return (last < self._episode_end(rows)).astype(np.float32)
            case "rewards":
                return self._summed(self._rewards, rows, last)
            case "discounts":
                return self.discounts ** (last - rows + 1).astype(np.float32) * ~dataset.terminals.take(last)
            case "returns" | "endless_returns":
                each = [self._returns_to_go(float(gamma), name != "returns") for gamma in self.discounts[:, 0]]
                return np.stack([returns[rows[:, member]] for member, returns in enumerate(each)], axis=1)
            case "costs" if dataset.costs is not None:
                return self._summed(dataset.costs.take, rows, last)
            case "other_costs" if dataset.costs is not None:
                return dataset.costs.take(rows) - limit_costs(units.limits, dataset.next_observations.take(rows, 0))
            case _ if Sequences.has(name):
                return self._sequences.gather(name, rows, self.gather)
        raise ValueError(f"A batch of this dataset has no field {name!r}.")

    def shifted(self, name: str, rows: np.ndarray, shifts: np.ndarray, device: torch.device) -> Tensor:
        """One of the `OBSERVED` fields with its images shifted, for one update: rows are [member, batch]."""
        rows, following = self._last(rows) if name == "next_observations" else rows, name != "observations"
        return observations_with_images(
            self.dataset, self._units, rows, following=following, shifts=shifts, device=device
        )

    def _observations(self, rows: np.ndarray, *, following: bool) -> np.ndarray:
        dataset, units = self.dataset, self._units
        if units.spaces.images:
            return observations_with_images(dataset, units, rows, following=following).numpy()
        table = dataset.next_observations if following else dataset.observations
        if units.history == 1 and not units.previous_actions:
            return gather_scaled(table, rows, *units.observations.center_and_gain)
        return scaled_observations(dataset, units, rows, following=following).swapaxes(-1, -2)

    def _summed(self, values: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The discounted sum over each backup's steps."""
        later = (
            self.discounts**k * values(np.minimum(rows + k, last)) * (rows + k <= last) for k in range(1, self._n_step)
        )
        return sum(later, values(rows))

    def _episode_end(self, rows: np.ndarray) -> np.ndarray:
        return self.dataset.episode_bounds(rows)[1]

    def _last(self, rows: np.ndarray) -> np.ndarray:
        """The last row of each backup, which is cut short at its episode's end."""
        return rows if self._n_step == 1 else np.minimum(rows + self._n_step - 1, self._episode_end(rows))

    def _rewards(self, rows: np.ndarray | slice) -> np.ndarray:
        if self.dataset.rewards is None:  # only the dynamics are fitted without them
            return np.zeros_like(self.dataset.terminals[rows], dtype=np.float32)
        return self.dataset.rewards[rows] * self._units.reward_scale + self._units.reward_shift

    def _compute_returns(self, discount: float, endless: bool) -> np.ndarray:
        """The discounted sum from every row to its episode's end. Each pass doubles the steps that it covers."""
        starts = self.dataset.episode_starts
        ends = starts[1:][np.diff(starts) > 0] - 1
        returns, reach = self._rewards(slice(None)).astype(np.float64), np.full(len(self.dataset), discount)
        if endless:
            if discount == 1:
                raise ConfigError("Rewards that go on for ever have no sum at train.discount=1. Lower it.")
            returns[ends[~self.dataset.terminals[ends]]] /= 1 - discount
        reach[ends], shift = 0, 1
        while reach.any():
            returns[:-shift] += reach[:-shift] * returns[shift:]
            reach[:-shift] *= reach[shift:]
            shift *= 2
        return returns.astype(np.float32)
