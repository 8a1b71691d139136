"""What the two strategies share: the model, its random state, its logs and its checkpoint."""

import contextlib
import math
import numbers
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.logger import KVWriter, Logger
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.core.streams import stream
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Context, Experience, Strategy
from rlx.sb3 import saving
from rlx.sb3.acting import bare_policy
from rlx.sb3.arguments import algorithm_class, algorithm_name, check, to_plain
from rlx.sb3.building import Generators, build_model, undisturbed


class SB3Strategy(Strategy):
    """Replaces SB3's `learn` and `collect_rollouts`, and draws the same random numbers in the same order."""

    refused_hooks: ClassVar[Mapping[str, str]] = {
        "edit_gradient": "Stable-Baselines3 computes the loss and steps the optimiser itself, so no plugin can edit it",
        "edit_batch": "Stable-Baselines3 draws its batches itself, so no plugin can edit them",
    }
    reusable = True
    family: ClassVar[type]

    def __init__(self, algorithm: type | str, /, **arguments: Any) -> None:
        self._algorithm = algorithm_class(algorithm)
        if not issubclass(self._algorithm, self.family):
            other = "OffPolicy" if self.family.__name__.startswith("On") else "OnPolicy"
            raise ConfigError(f"{self._algorithm.__name__} is of the other family. Use rlx.sb3.{other}.")
        self._arguments = check(self._algorithm, arguments)
        self._plain = to_plain(arguments)

    def settings(self) -> dict[str, Any]:
        named = {"model.model_name": "sb3", "hp.algorithm": algorithm_name(self._algorithm)}
        return named | ({"hp.arguments": self._plain} if self._plain else {})

    def build(self, context: Context) -> None:
        self._context, self._device = context, context.members.device
        self._generators, self._logs = Generators(self._device), Logs()
        with self._generators.in_use():
            self.model = build_model(
                self._algorithm,
                self._arguments,
                context.observation_space,
                context.action_space,
                num_envs=context.num_envs,
                seed=context.seed,
                device=self._device,
            )
            """SB3's own object."""
            self.model.set_logger(Logger(None, [self._logs]))
            self.model._setup_learn(0)
        self._check_loads()
        self._returns, self._lengths = np.zeros((2, context.num_envs))
        self._counts = {"experience_start": 0, "rollout_steps": 0}
        self._diverged = self._resumed = False

    def _check_loads(self) -> None:
        """Refuse a policy that would act otherwise once it is loaded from the run's folder."""
        model, size = self.model, self._context.observation_space.shape[0]
        rows = stream(0, "sb3/check").normal(size=(16, size))
        loaded = bare_policy(self._algorithm, self._plain, size, model.action_space, self._device)
        loaded.load_state_dict(model.policy.state_dict())
        with undisturbed(self._device), contextlib.suppress(ValueError):
            if np.array_equal(*(policy.predict(rows, deterministic=True)[0] for policy in (model.policy, loaded))):
                return
        raise ConfigError(
            "This policy would act otherwise when it is loaded, because it depends on more than its arguments and its "
            "state_dict. If it reads the observations' bounds, keep them with register_buffer."
        )

    def scope(self) -> contextlib.AbstractContextManager[None]:
        return self._generators.in_use() if self.training else undisturbed(self._device)

    def env_seed(self, seed: int, step: int, env: int) -> int:
        return super().env_seed(seed, step, env) if step else seed + env

    def begin_experience(self, experience: Experience) -> None:
        model, budget = self.model, experience.budget
        self._counts["experience_start"], model._current_progress_remaining = model.num_timesteps, 1.0
        model._total_timesteps = model.num_timesteps + budget.value if budget.unit == "steps" else 0

    @abstractmethod
    def _explore(self, observations: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _learn(self, batch: TransitionBatch, rewards: np.ndarray) -> None: ...

    @abstractmethod
    def _cut_episodes(self) -> None:
        """End the episodes that were under way at the checkpoint, as a time limit would."""

    def choose_actions(self, observations: np.ndarray) -> np.ndarray:
        space = self._context.action_space
        if not self._diverged:
            with self._noting_divergence():
                if self.training and self._resumed:
                    self._cut_episodes()
                actions = self._explore(observations) if self.training else self._predict(observations)
                self._resumed &= not self.training
                if np.isfinite(actions).all():
                    return actions + space.start if hasattr(space, "start") else actions
        self._diverged = True  # the environments must go on until the loop's next summary
        return np.stack([space.start if hasattr(space, "start") else space.low] * len(observations))

    def _predict(self, observations: np.ndarray) -> np.ndarray:
        return self.model.predict(observations, deterministic=True)[0]

    def _redraw_noise(self, owner: Any) -> None:
        """Resample gSDE's noise. At a rollout's start SB3 may draw it twice."""
        model, steps = self.model, self._counts["rollout_steps"]
        if model.use_sde and (steps == 0 or self._resumed):
            owner.reset_noise(model.n_envs)
        if model.use_sde and model.sde_sample_freq > 0 and steps % model.sde_sample_freq == 0:
            owner.reset_noise(model.n_envs)

    def receive_transitions(self, batch: TransitionBatch) -> None:
        if self._diverged:
            return
        model = self.model
        model.num_timesteps += model.n_envs
        self._counts["rollout_steps"] += 1
        self._returns = np.where(batch.first, 0, self._returns) + batch.rewards
        self._lengths = np.where(batch.first, 0, self._lengths) + 1
        model.ep_info_buffer.extend({"r": self._returns[n], "l": self._lengths[n]} for n in np.flatnonzero(batch.done))
        with self._noting_divergence(), torch.enable_grad():
            self._learn(batch, batch.rewards.astype(np.float32))

    def _update_progress(self) -> None:
        """Schedules span one experience. As in SB3, a last rollout that overruns the budget takes them below 0."""
        model, start = self.model, self._counts["experience_start"]
        if model._total_timesteps:
            model._update_current_progress_remaining(model.num_timesteps - start, model._total_timesteps - start)
        else:
            model._current_progress_remaining = 1 - self.progress

    @contextlib.contextmanager
    def _noting_divergence(self) -> Iterator[None]:
        """torch's distributions raise on a NaN."""
        try:
            yield
        except (ValueError, RuntimeError) as error:
            if self.finite()[0] and "but found invalid values" not in str(error):
                raise
            self._diverged = True

    def finite(self) -> list[bool]:
        return [not self._diverged and all(bool(weight.isfinite().all()) for weight in self.model.policy.parameters())]

    def reset_optimizer(self) -> None:
        for part in saving.parts(self.model).values():
            if isinstance(part, torch.optim.Optimizer):
                part.state.clear()

    def take_metrics(self) -> list[dict[str, float]]:
        self.model.dump_logs()
        return [self._logs.take()]

    def state(self) -> dict[str, Tensor]:
        return saving.model_state(self.model) | saving.pack("strategy", self._counts)

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        model = self.model
        saving.load_model(model, state)
        self._counts = saving.unpack("strategy", state)
        model.start_time, model._num_timesteps_at_start = time.time_ns(), model.num_timesteps
        self._diverged, self._resumed = False, model.num_timesteps > 0
        if self._resumed:  # or it would draw the first steps' numbers again
            with self._generators.in_use():
                model.set_random_seed(int(stream(self._context.seed, "sb3", model.num_timesteps).integers(2**31)))


class Logs(KVWriter):
    """SB3's logs as rlx's metrics: the latest value of each, as SB3's own logger keeps."""

    def __init__(self) -> None:
        self._latest: dict[str, float] = {}

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        for key, value in key_values.items():
            # A metric that is not finite would mark the run as diverged, and a sound explained_variance may be NaN.
            if isinstance(value, numbers.Real) and math.isfinite(value):
                self._latest[key.removeprefix("train/")] = float(value)

    def take(self) -> dict[str, float]:
        taken, self._latest = self._latest, {}
        return taken
