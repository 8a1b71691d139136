"""An algorithm's actor, wrapped to take and give the data's own units."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlx.algorithms.base import Algorithm
from rlx.core.errors import DataError, UserError
from rlx.data.batches.history import History
from rlx.data.units import Scaler, Units
from rlx.evaluation.in_units import Guard, Scaling
from rlx.evaluation.readings import flat_readings

PHASE = "phase/"
"""Starts the names of a phase's tensors in a member's checkpoint."""
ONLINE = "online/"
"""Likewise, of those that only an online loop needs."""


class StackPolicy:
    """All members' policies at once."""

    def __init__(self, algorithm: Algorithm, units: Units, device: torch.device, models: Mapping[str, Any]) -> None:
        self.algorithm, self.units, self.device, self.models = algorithm, units, device, models
        used = ("vae_s", *(algorithm.phases if algorithm.plans else ()))
        self.carried = {name: model for name, model in models.items() if name in used}
        """The phases' models that a policy uses, and that its checkpoint therefore holds."""
        self.trained = not self.carried
        """Whether those have their weights."""
        self.scaling, self._history = Scaling(units), History(units.history)

    def carried_state(self) -> dict[str, torch.Tensor]:
        return {f"{PHASE}{name}.{k}": v for name, model in self.carried.items() for k, v in model.state().items()}

    def reset(self) -> None:
        self._history.stack = None
        self.algorithm.reset()

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Flat observations [member, row, column] to actions [member, row, ...]."""
        if self._history.stack is not None and self._history.stack.shape[1] != observations.shape[1]:
            raise DataError(
                "This policy keeps a history for each row, so the rows are episodes side by side. "
                "Call reset() before giving it another number of them."
            )
        inputs = self._history.push(self.scaling.inputs(_tensor(observations)).numpy())
        with torch.no_grad():
            outputs = self.algorithm.act(torch.from_numpy(inputs).to(self.device).mT.contiguous())
            actions = self.scaling.actions(outputs.mT.cpu()).numpy()
        return actions.astype(np.int64) if self.units.spaces.whole_actions else actions


class TrainedPolicy:
    """One member's policy. It needs neither the dataset nor Ray."""

    def __init__(self, stack: StackPolicy, seed: int, logged: Scaler | None = None, *, guarded: bool = True) -> None:
        """`logged` is each column's mean and deviation in the log. Unless `guarded`, any finite reading is acted on."""
        self._stack, self.logged, self._guarded = stack, logged, guarded
        self.seed = seed
        self.units, self.spaces, self.algorithm = stack.units, stack.units.spaces, stack.algorithm

    @functools.cached_property
    def guard(self) -> Guard:
        return Guard(self.units, self.logged)

    def unguarded(self) -> "TrainedPolicy":
        """The same policy for rlx's own rollouts, in which a policy that runs away must get its bad score."""
        return TrainedPolicy(self._stack, self.seed, self.logged, guarded=False)

    @property
    def remembers(self) -> bool:
        """Whether the algorithm itself keeps something from one step to the next, apart from `data.history`."""
        return self.algorithm.plans or type(self.algorithm).reset is not Algorithm.reset

    def reset(self) -> None:
        self._stack.reset()

    def act(self, observations: Any) -> np.ndarray:
        """Actions for one observation or for rows of them. A call that is refused leaves the history as it was."""
        flat = flat_readings(self.spaces, observations)
        actions = self.act_on_rows(np.atleast_2d(flat))
        return actions if flat.ndim == 2 else actions[0]

    def act_on_rows(self, rows: np.ndarray) -> np.ndarray:
        """`act`, for flat observations [row, column]."""
        self._require(rows, self.usable(rows) if self._guarded else np.isfinite(rows))
        return self._stack.act(rows[None])[0]

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """Whether the guard accepts each reading of [row, column]."""
        return self.guard.accepts(_tensor(rows)).numpy()

    @property
    def knows_distance(self) -> bool:
        return "vae_s" in self._stack.carried

    def distance(self, observations: Any) -> np.ndarray:
        """How far each observation lies from the data. Above 1, it is stranger than 99% of the data itself."""
        if not self.knows_distance:
            raise UserError("This run has no state VAE. Train it with model.train_schedule=[vae_s,agent].")
        flat = flat_readings(self.spaces, observations)
        distances = self.distance_of_rows(np.atleast_2d(flat))
        return distances if flat.ndim == 2 else distances[0]

    def distance_of_rows(self, rows: np.ndarray) -> np.ndarray:
        """`distance`, for flat observations [row, column]."""
        readings = _tensor(rows)
        self._require(rows, self.guard.well_formed(readings).numpy())
        inputs = self._stack.scaling.inputs(readings).T[None]
        distances = self._stack.carried["vae_s"].distance(inputs.to(self._stack.device))[0].cpu().numpy()
        # An observation so far out that float32 overflows is as far as any can be.
        return np.nan_to_num(distances, nan=float(np.finfo(np.float32).max)).astype(np.float64)

    def _require(self, rows: np.ndarray, accepted: np.ndarray) -> None:
        if accepted.all():
            return
        row, column = np.argwhere(~accepted)[0]
        value = rows[row, column]
        reason = self.guard.fault(column) if np.isfinite(value) else "A reading must be finite, and not masked."
        raise DataError(f"{self.spaces.observation_names[column]} is {value:.10g} in row {row}. {reason}")


def _tensor(rows: np.ndarray) -> torch.Tensor:
    """A float64 copy, since torch takes neither a read-only array nor a reversed one."""
    return torch.from_numpy(np.array(rows, dtype=np.float64))
