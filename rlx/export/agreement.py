"""Checking an exported model against `policy.act`."""

from collections.abc import Callable

import numpy as np

from rlx.core.errors import UserError
from rlx.core.spaces import flatten, unflatten
from rlx.data.frames import each_image
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.export.onnx_model import row_shape
from rlx.tracking.signature import model_inputs

PROBES, _IMAGE_PROBES = 256, 12
TOLERANCE = 1e-5
"""As a share of each action's range."""

Inputs = dict[str, np.ndarray]
Model = Callable[[Inputs], tuple[np.ndarray, np.ndarray]]
"""From `observations`, and perhaps `previous_actions` and `noise`, to the actions and `unfamiliar`."""


def check(model: Model, policy: TrainedPolicy) -> float:
    """The largest difference on the probe rows, as a share of the action's range. Too large a one is refused."""
    units, worst = policy.units, 0.0
    count = _IMAGE_PROBES if policy.spaces.images else PROBES
    probes = {"observations": _around(policy, *_center_and_spread(policy), count)}
    if units.previous_actions:
        shape = (count, *row_shape(units, units.spaces.action_size))
        probes["previous_actions"] = np.random.default_rng(1).uniform(units.action_low, units.action_high, shape)
    if size := policy.algorithm.acting_noise:
        probes["noise"] = np.random.default_rng(2).normal(size=(count, size))
    for part in (slice(None), slice(1), slice(1, 8)):
        inputs = {name: values[part] for name, values in probes.items()}
        rows, (given, flags), wanted = inputs["observations"], model(_named(policy, inputs)), _actions(policy, **inputs)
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


def _named(policy: TrainedPolicy, inputs: Inputs) -> Inputs:
    """The model's inputs, in which each image is apart from the flat rows."""
    spaces, rows = policy.spaces, inputs["observations"]
    images = each_image(spaces.images, rows[..., spaces.observation_size :].astype(np.uint8))
    found = {**inputs, "observations": rows[..., : spaces.observation_size]}
    found |= dict(zip(spaces.image_inputs, images, strict=True))
    named = {name: found[name].reshape(-1, *shape).copy() for name, (_, shape) in model_inputs(policy.units).items()}
    return named | ({"noise": inputs["noise"]} if "noise" in inputs else {})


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
    generator, columns, pixels = np.random.default_rng(0), len(spread), policy.spaces.pixel_size
    rows = center[..., :columns] + spread * generator.normal(size=(count, *row_shape(units, columns)))
    if mask := list(policy.spaces.mask):
        rows[..., mask] = rows[..., mask] >= np.minimum(rows[..., mask].max(axis=-1, keepdims=True), 0.5)
    if layout:
        rows = flatten(layout, unflatten(layout, rows.reshape(count * units.history, -1))).reshape(rows.shape)
    middle, reach = (center[..., columns:], 1) if center.shape[-1] > columns else (128, 128)
    images = (middle + generator.integers(-reach, reach + 1, (*rows.shape[:-1], pixels))).clip(0, 255)
    return np.concatenate([rows, images], axis=-1)


def _steps(policy: TrainedPolicy, rows: np.ndarray) -> np.ndarray:
    """One of the model's inputs as [step, row, column]."""
    return rows.reshape(len(rows), policy.units.history, -1).swapaxes(0, 1)


def _actions(
    policy: TrainedPolicy,
    observations: np.ndarray,
    previous_actions: np.ndarray | None = None,
    noise: np.ndarray | None = None,
) -> np.ndarray:
    """What the policy does on seeing each row's history in order."""
    policy.reset()
    inputs = [_steps(policy, rows) for rows in (observations, previous_actions) if rows is not None]
    return [policy.act_on_rows(*step, noise=noise) for step in zip(*inputs, strict=True)][-1]


def _is_tie(policy: TrainedPolicy, row: np.ndarray, choice: float) -> bool:
    """Whether the policy makes that choice right beside the row, so that rounding decides between the two."""
    nearby = _around(policy, row, 1e-3 * _center_and_spread(policy)[1], 16)
    choices = _actions(policy, nearby)
    return bool(choice in choices and (choices == _actions(policy, nearby)).all())
