"""Choosing the units for a dataset."""

import dataclasses

import numpy as np

from rlx.core.errors import ConfigError
from rlx.data.actuators import checked_max_move, first_action
from rlx.data.chunks import column_stats, spans
from rlx.data.dataset import Dataset
from rlx.data.selection import split
from rlx.data.settings import Bounds, DataSettings, PerColumn
from rlx.data.units import Scaler, Units

Limits = tuple[np.ndarray, np.ndarray]

_FIXED_REWARD_MAPS = {
    "none": (1.0, 0.0),
    "minus_one": (1.0, -1.0),
    "plus_minus_five": (10.0, -5.0),
    "times_100": (100.0, 0.0),
}


def fit_units(dataset: Dataset, settings: DataSettings, env_bounds: Limits | None, reward_scaling: str) -> Units:
    """`reward_scaling` is what `data.reward_scaling=auto` stands for."""
    low, high = action_bounds(dataset, settings, env_bounds)
    # The data says nothing about any other value of an action that never changes, or has stages.
    least, most = dataset.action_stats[:2]
    fixed = (least == most) | np.array([bool(levels) for levels in dataset.spaces.action_levels] or [False])
    low, high = np.where(fixed, least.clip(low, high), low), np.where(fixed, most.clip(low, high), high)
    reward_scale, reward_shift = _reward_map(dataset, settings, reward_scaling)
    start = first_action(dataset, low, high) if settings.sees_previous_actions else None
    moves = None if settings.max_move is None else _per_column("data.max_move", settings.max_move, len(low))
    return Units(
        spaces=dataset.spaces,
        observations=_with_masks(_observation_scaler(dataset, settings), list(dataset.spaces.mask)),
        history=settings.history,
        action_low=tuple(low.tolist()),
        action_high=tuple(high.tolist()),
        reward_scale=reward_scale,
        reward_shift=reward_shift,
        first_action=start,
        max_move=None if moves is None else checked_max_move(dataset, moves, low, high),
    )


def with_costs(units: Units, dataset: Dataset) -> Units:
    """Costs belong to the data, also where the units are an earlier run's."""
    usual, info = dataset.usual_cost, dataset.info
    return dataclasses.replace(
        units, cost_rate=dataset.cost_rate, usual_cost=usual, limits=info.limits, cost_sources=info.cost_sources
    )


def action_bounds(dataset: Dataset, settings: DataSettings, env_bounds: Limits | None) -> Limits:
    """From `data.action_bounds`, else the dataset's metadata, else the environment, else the data's range."""
    least, most = dataset.action_stats[:2]
    if settings.action_bounds is not None:
        if dataset.spaces.discrete:
            raise ConfigError("data.action_bounds is for continuous actions. If these are, set data.discrete=false.")
        return limits_of("data.action_bounds", settings.action_bounds, len(least))
    low, high = dataset.info.metadata.action_bounds or env_bounds or (least, most)
    return np.where(np.isfinite(low), low, least), np.where(np.isfinite(high), high, most)


def _per_column(key: str, value: PerColumn, columns: int) -> np.ndarray:
    if isinstance(value, tuple) and len(value) != columns:
        raise ConfigError(
            f"{key} has a list of {len(value)} numbers for {columns} columns. Give one each, or one for all."
        )
    return np.broadcast_to(np.array(value, dtype=np.float64), columns)


def limits_of(key: str, bounds: Bounds, columns: int) -> Limits:
    low, high = (_per_column(key, side, columns) for side in bounds)
    if (low > high).any():
        raise ConfigError(f"{key} must be [low, high], but a low value lies above its high one.")
    return low, high


def _observation_scaler(dataset: Dataset, settings: DataSettings) -> Scaler:
    """Fitted on the rows that are trained on."""
    kind, columns = settings.observation_scaler, dataset.spaces.observation_size
    if kind == "auto":
        kind = "standard" if settings.observation_bounds is None else "min_max"
    for name, owner in (("bounds", "min_max"), ("mean", "standard"), ("std", "standard")):
        if getattr(settings, f"observation_{name}") is not None and kind != owner:
            raise ConfigError(f"data.observation_{name} is for data.observation_scaler={owner}, not {kind}.")
    rows = split(dataset, settings).training
    low, high, mean, std = dataset.observation_stats if rows is None else column_stats(dataset.observations, rows)
    varies = high > low
    if kind == "none":
        return Scaler.of(np.zeros(columns), varies.astype(np.float64))
    if kind == "min_max":
        if settings.observation_bounds is not None:
            low, high = limits_of("data.observation_bounds", settings.observation_bounds, columns)
        return Scaler.of((high + low) / 2, varies * (high - low) / 2)
    if settings.observation_mean is not None:
        mean = _per_column("data.observation_mean", settings.observation_mean, columns)
    if settings.observation_std is not None:
        std = _per_column("data.observation_std", settings.observation_std, columns)
    # The papers add 0.001 to the deviation. That would silence a sensor whose values are that small.
    return Scaler.of(mean, varies * std)


def _with_masks(scaler: Scaler, mask: list[int]) -> Scaler:
    """An allowed choice scales to 0 and a forbidden one to -1, even if the log never forbade it."""
    center, spread = np.array(scaler.center), np.array(scaler.spread)
    center[mask] = spread[mask] = 1
    return Scaler.of(center, spread)


def _reward_map(dataset: Dataset, settings: DataSettings, automatic: str) -> tuple[float, float]:
    """The scale and the shift."""
    scaling = automatic if settings.reward_scaling == "auto" else settings.reward_scaling
    if scaling in _FIXED_REWARD_MAPS or dataset.rewards is None or dataset.episode_returns is None:
        return _FIXED_REWARD_MAPS.get(scaling, (1.0, 0.0))
    if scaling.endswith("return_range"):
        steps = 1000 if scaling == "return_range" else np.diff(dataset.episode_starts).max()
        origin, spread = 0.0, np.ptp(dataset.episode_returns) / steps
    else:
        low, high, mean, std = column_stats(dataset.rewards[:, None])[:, 0]
        maps = {"min_max": (low, high - low), "standard": (mean, std), "deviation": (0.0, std or abs(mean))}
        origin, spread = maps[scaling]
    if spread:
        return float(1 / spread), float(-origin / spread)
    if settings.reward_scaling == "auto":
        return 1.0, 0.0
    raise ConfigError(f"data.reward_scaling={scaling} would divide by zero: what it measures never varies here.")


def count_clipped(dataset: Dataset, units: Units) -> np.ndarray:
    """How many values in each action column lie outside the bounds."""
    # Bounds are rounded as the actions were, so that an action exactly on one is not counted.
    low, high = (np.array(side, dtype=dataset.actions.dtype) for side in (units.action_low, units.action_high))
    counts = np.zeros(len(low), dtype=np.int64)
    if (dataset.action_stats[0] < low).any() or (dataset.action_stats[1] > high).any():
        for span in spans(len(dataset), len(low)):
            counts += ((dataset.actions[span] < low) | (dataset.actions[span] > high)).sum(axis=0)
    return counts
