"""Checking an exported model against `policy.act`."""

from collections.abc import Callable

import numpy as np

from rlx.core.errors import UserError
from rlx.core.spaces import flatten, unflatten
from rlx.evaluation.policies import TrainedPolicy
from rlx.export.onnx_model import row_shape

PROBES = 256
TOLERANCE = 1e-5
"""As a share of each action's range."""

Inputs = dict[str, np.ndarray]
Model = Callable[[Inputs], tuple[np.ndarray, np.ndarray]]
"""From `observations`, and perhaps `previous_actions`, to the actions and `unfamiliar`."""


def check(model: Model, policy: TrainedPolicy) -> float:
    """The largest difference on the probe rows, as a share of the action's range. Too large a one is refused."""
    units, worst = policy.units, 0.0
    probes = {"observations": _around(policy, *_center_and_spread(policy), PROBES)}
    if units.previous_actions:
        shape = (PROBES, *row_shape(units, units.spaces.action_size))
        probes["previous_actions"] = np.random.default_rng(1).uniform(units.action_low, units.action_high, shape)
    for part in (slice(None), slice(1), slice(1, 8)):
        inputs = {name: values[part] for name, values in probes.items()}
        rows, (given, flags), wanted = inputs["observations"], model(inputs), _actions(policy, *inputs.values())
        if (flags != policy.unfamiliar_rows(_steps(policy, rows)[-1])).any():
            raise _refusal(policy, "calls other rows unfamiliar than policy.unfamiliar")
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


def _refusal(policy: TrainedPolicy, fault: str) -> UserError:
    return UserError(
        f"{policy.algorithm.name} cannot be exported: on probe rows the model {fault}. "
        "An `act` that draws random numbers or keeps state cannot be a fixed graph. Use rlx.load_policy."
    )


def _center_and_spread(policy: TrainedPolicy) -> tuple[np.ndarray, np.ndarray]:
    """Where the probes lie: about the scaler's center or, in a column where that would be absurd, the log's mean."""
    center, spread = np.array(policy.units.observations.center), np.array(policy.units.observations.spread)
    spread = np.where(spread > 0, spread, 1)  # constant columns vary too, since the model must ignore them
    if policy.logged is None:
        return center, spread
    fits = (policy.guard.low.numpy() < center - 10 * spread) & (center + 10 * spread < policy.guard.high.numpy())
    return np.where(fits, center, policy.logged.center), np.where(fits, spread, policy.logged.spread)


def _around(policy: TrainedPolicy, center: np.ndarray, spread: np.ndarray, count: int) -> np.ndarray:
    """Seeded rows of the model's input, in which each discrete observation is one of its choices."""
    units, layout = policy.units, policy.spaces.layout
    rows = center + spread * np.random.default_rng(0).normal(size=(count, *row_shape(units, len(spread))))
    if mask := list(policy.spaces.mask):
        rows[..., mask] = rows[..., mask] >= np.minimum(rows[..., mask].max(axis=-1, keepdims=True), 0.5)
    return flatten(layout, unflatten(layout, rows.reshape(count * units.history, -1))).reshape(rows.shape)


def _steps(policy: TrainedPolicy, rows: np.ndarray) -> np.ndarray:
    """One of the model's inputs as [step, row, column]."""
    return rows.reshape(len(rows), policy.units.history, -1).swapaxes(0, 1)


def _actions(policy: TrainedPolicy, *inputs: np.ndarray) -> np.ndarray:
    """What the policy does on seeing each row's history in order."""
    policy.reset()
    return [policy.act_on_rows(*step) for step in zip(*(_steps(policy, rows) for rows in inputs), strict=True)][-1]


def _is_tie(policy: TrainedPolicy, row: np.ndarray, choice: float) -> bool:
    """Whether the policy makes that choice right beside the row, so that rounding decides between the two."""
    nearby = _around(policy, row, 1e-3 * _center_and_spread(policy)[1], 16)
    choices = _actions(policy, nearby)
    return bool(choice in choices and (choices == _actions(policy, nearby)).all())
