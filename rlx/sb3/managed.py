"""Training an SB3 model that the user built, and keeps."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecMonitor, VecNormalize

from rlx.core.errors import ConfigError
from rlx.online.interfaces import Context, Strategy
from rlx.runs.run_folder import RunFolder
from rlx.sb3 import replay_buffers, saving
from rlx.sb3.arguments import algorithm_class
from rlx.sb3.building import Generators, from_zero
from rlx.sb3.describing import arguments_of
from rlx.sb3.off_policy import OffPolicy
from rlx.sb3.on_policy import OnPolicy
from rlx.sb3.relay import Relay, layers
from rlx.sb3.strategy import SB3Strategy

log = logging.getLogger("rlx")


class Managed(SB3Strategy):
    """Trains this very model. Between stretches of training, it has its own environment and logger back."""

    reusable, managed = False, True

    def __new__(cls, model: Any, callback: Any = None) -> "Managed":
        if not isinstance(model, BaseAlgorithm):
            raise ConfigError(f"Managed takes a Stable-Baselines3 model, such as PPO('MlpPolicy', env), not {model!r}.")
        on_policy = issubclass(algorithm_class(type(model)), OnPolicy.family)
        return super().__new__(ManagedOnPolicy if on_policy else ManagedOffPolicy)

    def __init__(self, model: Any, callback: Any = None) -> None:
        _check_model(model)
        super().__init__(type(model), callback=callback)
        self.model, self._device, self._plain = model, model.device, arguments_of(model)

    def environment(self) -> Any:
        """The instance itself, since one that is made again from its id would lack what the user has set in it."""
        *_, inner = None, *layers(self.model.env)
        if type(inner) is DummyVecEnv and inner.num_envs == 1:
            return inner.envs[0]
        held = f"{inner.num_envs} in a {type(inner).__name__}" if inner and not isinstance(inner, Relay) else "none"
        raise ConfigError(
            f"rlx can take over one environment in a DummyVecEnv, but this model has {held}. "
            "Pass the environment's id, or a function that makes it: rlx.train_online(model, env)."
        )

    def defaults(self) -> dict[str, Any]:
        return {"online.num_envs": self.model.n_envs}

    def build(self, context: Context) -> None:
        super().build(context)
        with self._in_hand():
            self._go_on()

    def _make_model(self, context: Context) -> None:
        model, shape, count = self.model, context.observation_space.shape, context.num_envs
        for what, own, given in (
            ("observations", model.observation_space.shape, shape),
            ("actions", model.action_space, from_zero(context.action_space)),
        ):
            if own != given:
                raise ConfigError(f"The model's {what} are {own}, but the environment's are {given}.")
        self._generators, self._steps_before, self._borrowed = Generators(self._device), model.num_timesteps, False
        if count != model.n_envs:
            log.info(f"The model was built for {model.n_envs} environments, and trains here on {count}.")
        logger = model.logger if model._custom_logger else Logger(None, [])
        ours: dict[str, Any] = {"_logger": Logger(logger.dir, [*logger.output_formats, self._logs])}
        # With no last observation, the model's own `learn` resets its environment.
        model._last_obs = None
        ours |= {"_custom_logger": True, "n_envs": count, "_last_obs": None, "_last_episode_starts": None}
        if isinstance(self, OnPolicy):
            ours["rollout_buffer"] = copy.copy(model.rollout_buffer)
            ours["rollout_buffer"].reset()
        self._others: list[tuple[Any, dict[str, Any]]] = [(model, ours)]
        """Objects, each with the attributes that it is not using at present: the run's, or else the user's."""
        relay = Relay(model.observation_space, model.action_space, count)
        if not (normalizer := model.get_vec_normalize_env()):
            ours["env"] = relay
            return
        for env in layers(model.env):
            self._others.append((env, {"num_envs": count}))
            if env is normalizer:
                self._others[-1][1].update(venv=relay, returns=np.zeros(count))
                break

    def _swap(self) -> None:
        self._borrowed = not self._borrowed
        for owner, others in self._others:
            for name, value in others.items():
                others[name] = vars(owner).get(name)
                setattr(owner, name, value)

    @contextlib.contextmanager
    def _in_hand(self) -> Iterator[None]:
        if self._borrowed:
            yield
            return
        self._swap()
        try:
            self._resize_buffers(self.model.n_envs)
            yield
        finally:
            self._swap()
            if isinstance(self, OffPolicy):
                self._resize_buffers(self.model.n_envs)
                replay_buffers.cut(self.model.replay_buffer)

    def env_seed(self, seed: int, step: int, env: int) -> int:
        """A model that has trained before does not meet its first episodes again."""
        if self._steps_before:
            return Strategy.env_seed(self, seed, self._steps_before + step, env)
        return super().env_seed(seed if self.model.seed is None else self.model.seed, step, env)

    def found_finished(self, run: RunFolder) -> None:
        """A script that is run again builds its model anew, and goes on as if this call had trained it."""
        if not run.usable_seeds():
            log.warning(f"{run.folder} has diverged, so the model is left as it is.")
            return
        model, saved = self.model, run.load(run.seeds[0], "latest").tensors
        state: Mapping[str, Any] = {key: tensor[None] for key, tensor in saved.items()}
        if model.num_timesteps >= saving.unpack("counters", state)["num_timesteps"]:
            log.warning(f"{run.folder} has finished, so the model is left as it is. To train on, choose another out.")
            return
        log.warning(f"{run.folder} has finished, so the model takes its weights. To train anew, choose another out.")
        saving.load_model(model, state)
        model._last_obs = None
        if isinstance(self, OffPolicy):
            self._load_buffer(state)
            replay_buffers.cut(model.replay_buffer)


class ManagedOnPolicy(Managed, OnPolicy):
    pass


class ManagedOffPolicy(Managed, OffPolicy):
    pass


def _check_model(model: Any) -> None:
    """Refuse a model that would see other observations than it was trained on."""
    space, (*wrappers, _) = model.observation_space, [*layers(model.env)] or [None]
    for wrapper in wrappers:
        if type(wrapper) not in (VecMonitor, VecCheckNan) and (
            type(wrapper) is not VecNormalize or wrapper is not model.get_vec_normalize_env()
        ):
            raise ConfigError(
                f"The model's environment has a {type(wrapper).__name__}, which rlx would leave out. It keeps only "
                "one VecNormalize. Use a Gymnasium wrapper in its place."
            )
    if not (isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1):
        raise ConfigError(
            f"The model observes {space}, but rlx gives it vectors. Build it on an environment that is wrapped in "
            "gymnasium.wrappers.FlattenObservation."
        )
    # An on-policy model keeps its unscaled observation only under a VecNormalize.
    if (
        isinstance(model, OnPolicy.family)
        and model._last_original_obs is not None
        and not model.get_vec_normalize_env()
    ):
        raise ConfigError(
            "This model was trained with a VecNormalize, and has none now. Load it with its statistics, as in "
            f"{type(model).__name__}.load(path, env=VecNormalize.load(statistics, env))."
        )
