"""An algorithm's actor, wrapped to take and give the data's own units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlx.algorithms.base import Algorithm
from rlx.core.errors import DataError, UserError
from rlx.core.spaces import column_names, flatten
from rlx.data.history import History
from rlx.data.units import Units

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
        self._history = History(units.history)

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
        scaled = torch.from_numpy(self._history.push(self.units.observations.scale(observations))).to(self.device)
        with torch.no_grad():
            actions = self.algorithm.act(scaled.mT.contiguous())
        return self.units.unscale_actions(actions.mT.cpu().numpy())


class TrainedPolicy:
    """One member's policy. It needs neither the dataset nor Ray."""

    def __init__(self, stack: StackPolicy, seed: int) -> None:
        self._stack = stack
        self.seed = seed
        self.spaces, self.algorithm = stack.units.spaces, stack.algorithm

    def reset(self) -> None:
        self._stack.reset()

    def act(self, observations: Any) -> np.ndarray:
        flat = self._flat(observations)
        actions = self._stack.act(np.atleast_2d(flat)[None])[0]
        return actions if flat.ndim == 2 else actions[0]

    @property
    def knows_distance(self) -> bool:
        return "vae_s" in self._stack.carried

    def distance(self, observations: Any) -> np.ndarray:
        """How far each observation lies from the data. Above 1, it is stranger than 99% of the data itself."""
        if not self.knows_distance:
            raise UserError("This run has no state VAE. Train it with model.train_schedule=[vae_s,agent].")
        flat = self._flat(observations)
        scaled = torch.from_numpy(self._stack.units.observations.scale(np.atleast_2d(flat))).T[None]
        distances = self._stack.carried["vae_s"].distance(scaled.to(self._stack.device))[0].cpu().numpy()
        # An observation so far out that float32 overflows is as far as any can be.
        distances = np.nan_to_num(distances, nan=float(np.finfo(np.float32).max)).astype(np.float64)
        return distances if flat.ndim == 2 else distances[0]

    def _flat(self, observations: Any) -> np.ndarray:
        flat = flatten(self.spaces.layout, self._by_name(observations))
        rows = np.atleast_2d(flat)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            name = self.spaces.observation_names[column]
            raise DataError(f"{name} is {rows[row, column]} in row {row}, so there is no action to give.")
        return flat

    def _by_name(self, observations: Any) -> Any:
        """A policy trained on a table takes its columns by name, from a DataFrame or a dict, in any order."""
        names = self.spaces.observation_names
        if not hasattr(observations, "keys") or names == column_names(self.spaces.layout):
            return observations
        given = {str(key).strip().casefold(): key for key in observations.keys()}  # noqa: SIM118
        given.update({key: key for key in observations.keys()})  # noqa: SIM118
        if missing := [name for name in names if name not in given and name.casefold() not in given]:
            raise DataError(f"The observation lacks {', '.join(missing)}.")
        return np.stack([observations[given.get(name, given.get(name.casefold()))] for name in names], axis=-1)
