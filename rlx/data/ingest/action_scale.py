"""Actions that were logged on a scale of -1 to 1, and not in their own units."""

import dataclasses

import numpy as np

from rlx.core.errors import DataError
from rlx.data.ingest.scan import Scan, rows_of
from rlx.data.readers.log import Log, Rows, width_of
from rlx.data.scaling import Limits, limits_of
from rlx.data.settings import Bounds


class _Rescaled:
    def __init__(self, actions: Rows, low: np.ndarray, high: np.ndarray) -> None:
        self._actions, self._low, self._high = actions, low, high
        self.shape, self.dtype = (actions.shape[0], len(low)), np.result_type(actions.dtype, np.float32)

    def __getitem__(self, span: slice) -> np.ndarray:
        shares = (rows_of(self._actions, span).clip(-1, 1) + 1) / 2
        return np.asarray(self._low + shares * (self._high - self._low), dtype=self.dtype)


def rescaled(log: Log, bounds: Bounds) -> Log:
    low, high = limits_of("data.rescale_actions", bounds, width_of(log.actions))
    metadata = dataclasses.replace(log.metadata, action_bounds=(tuple(low.tolist()), tuple(high.tolist())))
    return dataclasses.replace(log, actions=_Rescaled(log.actions, low, high), metadata=metadata, discrete=False)


def may_be_normalised(scan: Scan) -> bool:
    """A policy's own outputs stray past ±1, but not far."""
    return bool((np.abs(scan.mean) < 2).all() and (scan.spread < 3).all())


def refuse_unknown_scale(bounds: Limits) -> None:
    """For a recording of RLlib's, whose environment has these bounds."""
    low, high = (np.asarray(side) for side in bounds)
    if np.isfinite([low, high]).all() and ((low != -1) | (high != 1)).any():
        value = [float(side[0]) if np.ptp(side) == 0 else side.tolist() for side in (low, high)]
        raise DataError(
            "RLlib records actions on a scale of -1 to 1, unless normalize_actions=False, and the file does not say "
            f"which. This environment's run from {low.min():g} to {high.max():g}. If RLlib's default was kept, set "
            f"data.rescale_actions={value}. If they are in the environment's units, set data.rescale_actions=none.",
            {"data.rescale_actions": value},
        )
