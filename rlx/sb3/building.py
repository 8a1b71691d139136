"""Making an SB3 model, with a state of its own in the global generators of Python, NumPy and torch."""

import contextlib
import copy
import random
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from rlx.core.errors import ConfigError
from rlx.core.spaces import Part
from rlx.sb3.arguments import NORMALIZE, check, to_objects
from rlx.sb3.relay import Relay


def from_zero(actions: Any) -> gymnasium.Space:
    """A copy of the action space, with its choices counted from 0, as SB3 counts them."""
    if hasattr(actions, "nvec"):
        return gymnasium.spaces.MultiDiscrete(actions.nvec, actions.dtype)
    if hasattr(actions, "start"):
        return gymnasium.spaces.Discrete(actions.n)
    return copy.deepcopy(actions)


def seen_space(space: Any) -> Any:
    """An observation space as SB3 takes it: an image has its channels first."""
    if len(space.shape) == 1:
        return space
    height, width, channels = Part((), space.shape).image_shape
    return gymnasium.spaces.Box(0, 255, (channels, height, width), np.uint8)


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
    """A model for an environment that it never steps. It seeds the global generators, and counts actions from 0."""
    actions = from_zero(actions)
    is_image = len(observations.shape or ()) == 3
    fitting, other = ("CnnPolicy", "MlpPolicy") if is_image else ("MlpPolicy", "CnnPolicy")
    given = {"policy": fitting, **to_objects(check(algorithm, arguments), actions.shape or ())}
    if given["policy"] in (other, "MultiInputPolicy", getattr(algorithm, "policy_aliases", {}).get(other)):
        seen = "The observations are images" if is_image else "rlx flattens observations into vectors"
        raise ConfigError(f"{seen}, which {getattr(given['policy'], '__name__', given['policy'])} cannot take.")
    env: VecEnv = Relay(observations, actions, num_envs)
    if normalize := given.pop(NORMALIZE, False):
        if is_image and (normalize is True or normalize.get("norm_obs", True)):
            raise ConfigError("VecNormalize would scale each pixel by itself. Set normalize.norm_obs to false.")
        env = VecNormalize(env, **({} if normalize is True else normalize))
    try:
        return algorithm(env=env, seed=seed, device=device, **given)
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        if "as action spaces but" in str(error):
            kinds = {"Discrete": ("discrete", ", DQN"), "MultiDiscrete": ("MultiDiscrete", "")}
            kind, able = kinds.get(type(actions).__name__, ("continuous", ", SAC, TD3, DDPG"))
            raise ConfigError(
                f"The environment's actions are {kind}, which {algorithm.__name__} cannot take. "
                f"These can: PPO, A2C{able}."
            ) from error
        reason = " ".join(str(error).split()).rstrip(".")
        raise ConfigError(f"{algorithm.__name__} cannot be built from these arguments: {reason}.") from error


def _get(device: torch.device) -> tuple[Any, ...]:
    on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), on_gpu


def _set(device: torch.device, state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(state[2])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state[3], device)


@contextlib.contextmanager
def undisturbed(device: torch.device) -> Iterator[None]:
    """Whatever is drawn or seeded within, the generators go on afterwards from where they were."""
    before = _get(device)
    try:
        yield
    finally:
        _set(device, before)


class Generators:
    def __init__(self, device: torch.device) -> None:
        self._device, self._state = device, _get(device)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Go on from where the last use ended."""
        with undisturbed(self._device):
            _set(self._device, self._state)
            try:
                yield
            finally:
                self._state = _get(self._device)
