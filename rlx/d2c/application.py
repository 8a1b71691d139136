"""What an `app_config` means to the engine."""

from numbers import Integral
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError
from rlx.d2c.scalers import create_scaler
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.units import Scale, ScriptUnits, as_array
from rlx.data.dataset import Dataset

_COLUMNS = {"reward_fn": "data.reward", "done_fn": "data.terminal"}
_FIXED = {"min_max": {"bounds": ["minimum", "maximum"]}, "standard": {"mean": ["mean"], "std": ["std"]}}
"""For each scaler that the engine has too, its keys `data.observation_X`, and the parameters that go into each."""


def reading_keys(config: ScriptConfig) -> dict[str, Any]:
    """A function is given as its name, by which the command line can find it later."""
    keys = {"data.observations": config.app("state_indices"), "data.actions": config.app("action_indices")}
    for name in ("reward_fn", "done_fn", "cost_fn"):
        if callable(given := config.app(name)):
            keys[f"data.{name}"] = f"{given.__module__}:{getattr(given, '__name__', type(given).__name__)}"
        elif isinstance(given, Integral) and name in _COLUMNS:
            keys[_COLUMNS[name]] = given
        elif given is not None:
            column = ", a column's position" if name in _COLUMNS else ""
            raise ConfigError(f"app_config.{name} must be a function{column} or None, but is {given!r}.")
    return keys


def fit_script_units(config: ScriptConfig, dataset: Dataset, rows: np.ndarray) -> ScriptUnits:
    def fitted(kind: str, values: np.ndarray | None) -> Scale:
        name, scaler = config.app(f"{kind}_scaler"), None
        if name is not None and values is not None:
            scaler = create_scaler(name, **(config.app(f"{kind}_scaler_params") or {}))
            scaler.fit(as_array(values))
        return Scale(f"{kind}s", 1 if values is None else values.shape[1], scaler)

    rewards = None if dataset.rewards is None else dataset.rewards[:, None]
    return ScriptUnits(
        fitted("state", dataset.observations[rows]), fitted("action", dataset.actions[rows]), fitted("reward", rewards)
    )


def scaling_keys(config: ScriptConfig, units: ScriptUnits) -> dict[str, Any]:
    """The engine's nearest scaling. Where it is not the script's, the edges of each class convert."""
    state, reward = config.app("state_scaler"), config.app("reward_scaler")
    keys: dict[str, Any] = {
        "data.observation_scaler": state if state in _FIXED else "standard" if state else "none",
        "data.reward_scaling": reward if reward in _FIXED and not config.app("reward_scaler_params") else "none",
    }
    if state in _FIXED and config.app("state_scaler_params"):
        params = units.states.scaler.get_params()  # type: ignore[union-attr]
        for key, names in _FIXED[state].items():
            values = [np.broadcast_to(params[name], units.states.size) for name in names]
            keys[f"data.observation_{key}"] = values if len(values) > 1 else values[0]
    return keys


def reward_line(rewards: Scale, dataset: Dataset) -> tuple[float, float] | None:
    """The scale and the shift of the rewards that the agent trains on."""
    if rewards.scaler is None:
        return None
    low, high = dataset.reward_range
    own = np.linspace(low, high if high > low else low + 1, 9)
    scaled = np.ravel(rewards.scaler.transform(own[:, None]))
    scale = (scaled[-1] - scaled[0]) / (own[-1] - own[0])
    if not np.allclose(scaled - scaled[0], scale * (own - own[0]), atol=1e-5 * np.ptp(scaled)):
        raise ConfigError("app_config.reward_scaler may only scale and shift. Put any other shaping in reward_fn.")
    return float(scale), float(scaled[0] - scale * own[0])
