"""Making an SB3 model for an environment that it never steps."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

from rlx.core.errors import ConfigError
from rlx.sb3.arguments import check, to_objects


class _Spaces(gymnasium.Env):
    """SB3 reads its spaces, and resets it once."""

    def __init__(self, observations: gymnasium.Space, actions: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observations, actions

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return np.zeros(self.observation_space.shape or ()), {}


def build_model(
    algorithm: type,
    arguments: Mapping[str, Any],
    observations: gymnasium.Space,
    actions: gymnasium.Space,
    *,
    num_envs: int,
    seed: int | None,
    device: torch.device,
) -> Any:
    """It draws from the global generators, and seeds them. Its discrete actions count from 0."""
    discrete = isinstance(actions, gymnasium.spaces.Discrete)
    actions = gymnasium.spaces.Discrete(actions.n) if discrete else copy.deepcopy(actions)  # type: ignore[attr-defined]
    given = {"policy": "MlpPolicy", **to_objects(check(algorithm, arguments), actions.shape or ())}
    if given["policy"] in ("CnnPolicy", "MultiInputPolicy"):
        raise ConfigError(f"rlx flattens observations into vectors, which {given['policy']} cannot take.")
    env = DummyVecEnv([lambda: _Spaces(observations, actions)] * num_envs)
    try:
        return algorithm(env=env, seed=seed, device=device, **given)
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        if "as action spaces but" in str(error):
            kind, able = ("discrete", "DQN") if discrete else ("continuous", "SAC, TD3, DDPG")
            raise ConfigError(
                f"The environment's actions are {kind}, which {algorithm.__name__} cannot take. "
                f"These can: PPO, A2C, {able}."
            ) from error
        reason = " ".join(str(error).split()).rstrip(".")
        raise ConfigError(f"{algorithm.__name__} cannot be built from these arguments: {reason}.") from error
