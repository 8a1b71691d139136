"""Checking an exported model against `policy.act`."""

from collections.abc import Callable

import numpy as np

from rlx.core.errors import UserError
from rlx.core.spaces import flatten, unflatten
from rlx.export.flat_policy import FlatPolicy
from rlx.export.onnx_model import row_shape

PROBES = 256
TOLERANCE = 1e-5
"""As a share of each action's range."""

Model = Callable[[np.ndarray], np.ndarray]


def check(model: Model, policy: FlatPolicy) -> float:
    """The largest difference on the probe rows, as a share of the action's range. Too large a one is refused."""
    probes, worst = _probes(policy), 0.0
    for rows in (probes, probes[:1], probes[1:8]):
        given, wanted = model(rows), _actions(policy, rows)
        if given.shape != wanted.shape:
            raise _refusal(policy, f"gives actions of shape {given.shape} in place of {wanted.shape}")
        if policy.spaces.discrete:
            if not all(_is_tie(policy, rows[row], given[row]) for row in np.flatnonzero(given != wanted)):
                raise _refusal(policy, "makes other choices than policy.act")
            continue
        reach = np.subtract(policy.units.action_high, policy.units.action_low)
        difference = float((np.abs(given - wanted) / np.where(reach > 0, reach, 1)).max())
        if not difference <= TOLERANCE:
            raise _refusal(
                policy, f"differs from policy.act by {difference:.2g} of the action range, and {TOLERANCE:g} is allowed"
            )
        worst = max(worst, difference)
    return worst


def _refusal(policy: FlatPolicy, fault: str) -> UserError:
    return UserError(
        f"{policy.algorithm.name} cannot be exported: on probe rows the model {fault}. "
        "An `act` that draws random numbers or keeps state cannot be a fixed graph. Use rlx.load_policy."
    )


def _spread(policy: FlatPolicy) -> np.ndarray:
    """Constant columns vary too, since the model must ignore them."""
    spread = np.array(policy.units.observations.spread)
    return np.where(spread > 0, spread, 1)


def _probes(policy: FlatPolicy) -> np.ndarray:
    units, layout = policy.units, policy.spaces.layout
    noise = np.random.default_rng(0).normal(size=(PROBES * units.history, policy.spaces.observation_size))
    rows = flatten(layout, unflatten(layout, units.observations.center + noise * _spread(policy)))
    return rows.reshape(PROBES, *row_shape(units))


def _actions(policy: FlatPolicy, rows: np.ndarray) -> np.ndarray:
    """What the policy does on seeing each row's history in order."""
    policy.trained.reset()
    steps = rows.reshape(len(rows), policy.units.history, -1).swapaxes(0, 1)
    return [policy.act(step) for step in steps][-1]


def _is_tie(policy: FlatPolicy, row: np.ndarray, choice: float) -> bool:
    """Whether the policy makes that choice right beside the row, so that rounding decides between the two."""
    nearby = row + 1e-3 * _spread(policy) * np.random.default_rng(0).normal(size=(16, *row.shape))
    choices = _actions(policy, nearby)
    return bool(choice in choices and (choices == _actions(policy, nearby)).all())
