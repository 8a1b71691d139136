"""Handing the steps of rlx's environments to an SB3 model, through its `VecNormalize` if it has one."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from rlx.core.errors import ConfigError
from rlx.envs.rollout import TransitionBatch


class Step(NamedTuple):
    """What a `VecEnv` returns, under the names that SB3's callbacks know."""

    new_obs: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]


class Relay(DummyVecEnv):
    """The environment as SB3 sees it. It only repeats its `answer`."""

    answer: Any = None

    def __init__(self, observations: gymnasium.Space, actions: gymnasium.Space, count: int) -> None:
        self.envs = []
        VecEnv.__init__(self, count, observations, actions)

    def reset(self) -> Any:
        if self.answer is None:
            raise _out_of_reach("step or reset")
        answer, self.answer = self.answer, None
        return answer

    def step_wait(self) -> Any:
        return self.reset()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name == "render_mode":
            return [None] * self.num_envs
        raise _out_of_reach(f"read {attr_name} from")

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise _out_of_reach(f"set {attr_name} in")

    def env_method(self, method_name: str, *_: Any, **__: Any) -> list[Any]:
        raise _out_of_reach(f"call {method_name} in")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


def _out_of_reach(action: str) -> ConfigError:
    return ConfigError(
        f"SB3 cannot {action} the training environments, because rlx runs them. Pass values out through `info`, "
        "change them with online.tasks, and give an evaluation its own environment."
    )


def layers(env: Any) -> Iterator[Any]:
    """A `VecEnv`, and each that it wraps."""
    while env is not None:
        yield env
        env = env.venv if isinstance(env, VecEnvWrapper) else None


def channels_first(observations: np.ndarray) -> np.ndarray:
    """Rows of images as SB3 takes them. Rows of vectors stay as they are."""
    if observations.ndim == 2:
        return observations
    return observations.reshape(*observations.shape[:3], -1).transpose(0, 3, 1, 2)


class Feed:
    """Keeps the model's last observations, and makes each batch a step like a monitored `VecEnv`'s."""

    def __init__(self, model: Any) -> None:
        self._model, self._normalizer, self._began = model, model.get_vec_normalize_env(), time.time()
        *_, self._relay = layers(model.env)
        self._source = self._normalizer or self._relay
        self.restart()

    def restart(self) -> None:
        """The next observations begin new episodes everywhere, as after a `VecEnv`'s `reset`."""
        self.upcoming: np.ndarray | None = None
        """The observations after the next step, with a new episode's first in the place of an old one's last."""
        self._starts: np.ndarray | None = None

    def resize(self, count: int) -> None:
        self._model.n_envs = count
        for env in layers(self._model.env):
            env.num_envs = count
        self.restart()

    def scaled(self, observations: np.ndarray) -> Any:
        """As the policy sees them. The statistics do not change."""
        observations = channels_first(observations)
        return self._normalizer.normalize_obs(observations) if self._normalizer else observations

    def observe(self, observations: np.ndarray) -> None:
        model, turned = self._model, channels_first(observations)
        if self._starts is None:
            self._relay.answer, self._starts = turned, np.ones(len(observations), dtype=bool)
            self._source.reset()
            self._returns, self._lengths = np.zeros(len(observations)), np.zeros(len(observations), dtype=int)
        model._last_obs, model._last_episode_starts = self.scaled(observations), self._starts
        if self._normalizer:
            model._last_original_obs = turned

    def step(self, batch: TransitionBatch) -> Step:
        cut, dones = batch.truncated & ~batch.terminated, batch.done
        infos = [{**info, "TimeLimit.truncated": bool(each)} for info, each in zip(batch.infos, cut, strict=True)]
        self._returns += batch.rewards
        self._lengths += 1
        for env in np.flatnonzero(dones):
            own = infos[env].get("episode")
            episode = {"r": float(self._returns[env]), "l": int(self._lengths[env]), "t": time.time() - self._began}
            infos[env]["episode"] = episode | (own if isinstance(own, dict) else {})
            infos[env]["terminal_observation"] = channels_first(batch.next_observations)[env].copy()
        self._returns[dones], self._lengths[dones] = 0, 0
        following = batch.next_observations if self.upcoming is None else self.upcoming
        self._relay.answer = channels_first(following).copy(), batch.rewards.astype(np.float32), dones, infos
        self._starts, self.upcoming = dones, None
        return Step(*self._source.step_wait())
