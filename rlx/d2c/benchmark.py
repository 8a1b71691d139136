"""A benchmark's environment, with the interface of gym 0.23 and the script's units."""

import logging
from typing import Any

import numpy as np

from rlx.config import d2c_keys
from rlx.core.errors import ConfigError
from rlx.core.spaces import flatten, layout_of
from rlx.d2c.data import unit_actions
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.units import as_array
from rlx.envs.making import EnvPlan, env_action, env_action_bounds

log = logging.getLogger("rlx")


class BenchmarkEnv:
    """It gives (s + obs_shift) * obs_scale, and takes actions in [-1, 1]."""

    def __init__(self, env_name: str | EnvPlan, obs_shift: Any = None, obs_scale: Any = None) -> None:
        from gymnasium.spaces import Box

        if isinstance(env_name, str) and d2c_keys.todays_id(env_name) != env_name:
            log.warning(d2c_keys.retired_note(env_name))
        plan = EnvPlan(id=d2c_keys.todays_id(env_name)) if isinstance(env_name, str) else env_name
        self._env = plan.make()
        self._layout, bounds = layout_of(self._env.observation_space), env_action_bounds(self._env)
        if bounds is None:
            raise ConfigError(f"{plan.id} has discrete actions, and D2C's are continuous.")
        size, self.actions = sum(part.size for part in self._layout), unit_actions(*bounds)
        self._shift = as_array(0 if obs_shift is None else obs_shift).ravel()
        self._scale = as_array(1 if obs_scale is None else obs_scale).ravel()
        if not {self._shift.size, self._scale.size} <= {1, size}:
            raise ConfigError(f"obs_shift and obs_scale need a value for each of {plan.id}'s {size} observations.")
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = Box(-1, 1, (self.actions.size,), np.float32)

    def scaled(self, observations: np.ndarray) -> np.ndarray:
        return (observations + self._shift) * self._scale

    def _state(self, observation: Any) -> np.ndarray:
        return self.scaled(flatten(self._layout, observation)).astype(np.float32)

    def reset(self, *, seed: int | None = None, return_info: bool = False, options: dict | None = None) -> Any:
        observation, info = self._env.reset(seed=seed, options=options)
        return (self._state(observation), info) if return_info else self._state(observation)

    def step(self, a: Any) -> tuple[np.ndarray, float, bool, dict]:
        action = env_action(self._env.action_space, self.actions.to_own(a))
        observation, reward, terminated, truncated, info = self._env.step(action)
        info = {**info, "TimeLimit.truncated": not terminated} if truncated else info
        return self._state(observation), float(reward), bool(terminated or truncated), info

    def close(self) -> None:
        self._env.close()


def benchmark_env(
    config: ScriptConfig | None = None,
    benchmark_name: str | None = None,
    *,
    obs_shift: Any = None,
    obs_scale: Any = None,
) -> Any:
    """The config's environment or, with only the name `d4rl`, its class."""
    if config is not None:
        return BenchmarkEnv(config.env_plan(), obs_shift, obs_scale)
    if benchmark_name != "d4rl":
        raise ConfigError(f"benchmark_env needs a config, or the benchmark_name d4rl, not {benchmark_name!r}.")
    return BenchmarkEnv
