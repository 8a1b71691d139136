"""Whether a log's actions are choices or amounts."""

import numpy as np

from rlx.core.errors import DataError
from rlx.data.chunks import spans
from rlx.data.dataset import MAX_CHOICES
from rlx.data.ingest.scan import rows_of
from rlx.data.readers.log import Log, width_of

_FEW = 32


def action_choices(log: Log, steps: np.ndarray, asked: bool | None) -> tuple[tuple[float, ...] | None, list[str]]:
    """The choices, or None if actions are continuous; and a warning where that is in doubt."""
    discrete = log.discrete if asked is None else asked
    if discrete is False or (discrete is None and width_of(log.actions) > 1):
        return None, []
    if width_of(log.actions) > 1:
        raise DataError(f"Discrete actions must be one column, but there are {width_of(log.actions)}.")
    values = _distinct(log, steps)
    if discrete:
        if len(log.action_values or values) > MAX_CHOICES:
            raise DataError(f"The actions take over {MAX_CHOICES:,} values, which is the limit for discrete ones.")
        if log.action_values and (strays := np.setdiff1d(values, log.action_values)).size:
            raise DataError(f"The action {strays[0]:g} is not one of the choices that the file declares.")
        return log.action_values or tuple(values.tolist()), []

    if not 1 < len(values) <= _FEW or (values % 1).any():
        return None, []
    if (log.integer_actions or np.dtype(log.actions.dtype).kind in "biu") and np.abs(values).max() < _FEW:
        if np.ptp(values) + 1 == len(values) and values[0] == 0:
            return tuple(values.tolist()), []
        listed = ", ".join(f"{value:g}" for value in values)
        doubt = f"The actions are taken as the choices {listed}. If they are amounts, set data.discrete=false."
        return tuple(values.tolist()), [doubt]
    if np.count_nonzero(steps) < 10 * len(values):
        return None, []
    doubt = f"The actions take only {len(values)} whole values. If they are choices, set data.discrete=true."
    return None, [doubt]


def _distinct(log: Log, steps: np.ndarray) -> np.ndarray:
    """The actions' values in rising order. The count stops soon after the limit."""
    values = np.zeros(0)
    for span in spans(len(steps), 32):
        values = np.union1d(values, rows_of(log.actions, span)[steps[span], 0])
        if len(values) > MAX_CHOICES:
            break
    return values
