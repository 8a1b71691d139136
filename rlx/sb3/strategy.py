"""What the two strategies share: the model, its random state, its callback and its checkpoint."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from torch import Tensor

from rlx.core.errors import ConfigError
from rlx.core.streams import stream
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Context, Experience, Strategy
from rlx.sb3 import saving
from rlx.sb3.acting import bare_model
from rlx.sb3.arguments import algorithm_class, algorithm_name, check, to_plain
from rlx.sb3.building import Generators, build_model, seen_space, undisturbed
from rlx.sb3.logs import Logs
from rlx.sb3.relay import Feed, Step


class SB3Strategy(Strategy):
    """Replaces SB3's `learn` and `collect_rollouts`, and draws the same random numbers in the same order."""

    refused_hooks: ClassVar[Mapping[str, str]] = {
        "edit_gradient": "Stable-Baselines3 computes the loss and steps the optimiser itself, so no plugin can edit it",
        "edit_batch": "Stable-Baselines3 draws its batches itself, so no plugin can edit them",
    }
    reusable = True
    family: ClassVar[type]

    def __init__(self, algorithm: type | str, /, *, callback: Any = None, **arguments: Any) -> None:
        """`callback` is as for SB3's `learn`. Among the arguments, `normalize` is true or those of `VecNormalize`."""
        self._algorithm, self._callbacks = algorithm_class(algorithm), _checked_callback(callback)
        if callback:  # it would carry its counts from one seed into the next
            self.reusable = False  # type: ignore[misc]
        if not issubclass(self._algorithm, self.family):
            other = "OffPolicy" if self.family.__name__.startswith("On") else "OnPolicy"
            raise ConfigError(f"{self._algorithm.__name__} is of the other family. Use rlx.sb3.{other}.")
        self._arguments = check(self._algorithm, arguments)
        self._plain = to_plain(arguments)

    def settings(self) -> dict[str, Any]:
        named = {"model.model_name": "sb3", "hp.algorithm": algorithm_name(self._algorithm)}
        return named | ({"hp.arguments": self._plain} if self._plain else {})

    def build(self, context: Context) -> None:
        self._context, self._logs = context, Logs()
        self._counts = {"experience_start": 0, "rollout_steps": 0}
        self._diverged = self._resumed = self.stop_requested = False
        self._callback: Any = None
        """SB3's object for the callbacks, from their `on_training_start` until their `on_training_end`."""
        self._make_model(context)
        with self._in_hand():
            model = self.model
            self._feed = Feed(model)
            self.resets_early = bool(self._callbacks or model.get_vec_normalize_env())
            self._resize(context.num_envs)
            model._last_obs = np.zeros((context.num_envs, *model.observation_space.shape))  # or it would reset
            model._last_episode_starts = np.ones(context.num_envs, dtype=bool)
            model._setup_learn(0, reset_num_timesteps=False)
            self._prepare()
            self._check_loads()

    def _make_model(self, context: Context) -> None:
        self._device = context.members.device
        self._generators = Generators(self._device)
        with self._generators.in_use():
            self.model = build_model(
                self._algorithm,
                self._arguments,
                seen_space(context.observation_space),
                context.action_space,
                num_envs=context.num_envs,
                seed=context.seed,
                device=self._device,
            )
            """SB3's own object."""
        self.model.set_logger(Logger(None, [self._logs]))

    def _in_hand(self) -> contextlib.AbstractContextManager[None]:
        """Within it, the model's environment, logger and buffers are those of this run."""
        return contextlib.nullcontext()

    def set_num_envs(self, count: int) -> None:
        with self._in_hand():
            self._resize(count)

    def _resize(self, count: int) -> None:
        self._feed.resize(count)
        self._resize_buffers(count)

    def _resize_buffers(self, count: int) -> None:
        raise NotImplementedError

    def _prepare(self) -> None:
        """Check the built model's settings, and make ready for its first rollout."""
        raise NotImplementedError

    def _check_loads(self) -> None:
        """Refuse a policy that would act otherwise once it is loaded from the run's folder."""
        model, shape, draws = self.model, self._context.observation_space.shape, stream(0, "sb3/check")
        size = (16, *model.observation_space.shape)
        rows = draws.normal(size=size) if len(shape) == 1 else draws.integers(256, size=size, dtype=np.uint8)
        loaded = bare_model(self._algorithm, self._plain, shape, model.action_space, self._device).policy
        with undisturbed(self._device), contextlib.suppress(ValueError, RuntimeError):
            loaded.load_state_dict(model.policy.state_dict())
            if np.array_equal(*(policy.predict(rows, deterministic=True)[0] for policy in (model.policy, loaded))):
                return
        raise ConfigError(
            "This policy would act otherwise when it is loaded, because it depends on more than its arguments and its "
            "state_dict. If it reads the observations' bounds, keep them with register_buffer."
        )

    def scope(self) -> contextlib.AbstractContextManager[None]:
        return self._learning() if self.training else undisturbed(self._device)

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        """To a callback, each stretch of training is one call of `learn`."""
        with self._in_hand(), self._generators.in_use():
            try:
                yield
                if self._callback:
                    self._callback.on_training_end()
            finally:
                self._callback = None

    def env_seed(self, seed: int, step: int, env: int) -> int:
        return super().env_seed(seed, step, env) if step else seed + env

    def begin_experience(self, experience: Experience) -> None:
        model, budget = self.model, experience.budget
        self._counts["experience_start"], model._current_progress_remaining = model.num_timesteps, 1.0
        model._total_timesteps = model.num_timesteps + budget.value if budget.unit == "steps" else 0
        self._feed.restart()

    def _explore(self) -> np.ndarray:
        """The actions for the model's last observations."""
        raise NotImplementedError

    def _locals(self) -> dict[str, Any]:
        """The variables of this family's `collect_rollouts`, once the environment has stepped."""
        raise NotImplementedError

    def _learn(self, step: Step) -> None:
        raise NotImplementedError

    def _cut_episodes(self) -> None:
        """End the episodes that were under way at the checkpoint, as a time limit would."""
        raise NotImplementedError

    def choose_actions(self, observations: np.ndarray) -> np.ndarray:
        """A model that has diverged answers NaN, which the loop never sends."""
        space = self._context.action_space
        if not self._diverged:
            with self._noting_divergence():
                actions = self._act(observations) if self.training else self._predict(observations)
                if np.isfinite(actions).all() and not self._diverged:
                    return actions + space.start if hasattr(space, "start") else actions
        self._diverged = True
        return np.full((len(observations), *space.shape), np.nan)

    def _predict(self, observations: np.ndarray) -> np.ndarray:
        return self.model.predict(self._feed.scaled(observations), deterministic=True)[0]

    def _act(self, observations: np.ndarray) -> np.ndarray:
        model, steps, begins = self.model, self._counts["rollout_steps"], not self._callback
        if self._resumed:
            self._cut_episodes()
        self._feed.observe(observations)
        if begins:
            self._callback = model._init_callback(self._callbacks)
            given = {"self": model, "callback": self._callback, "total_timesteps": model._total_timesteps}
            self._callback.on_training_start(given | {"reset_num_timesteps": False}, {})
        if model.policy.training:
            model.policy.set_training_mode(False)
        noisy = getattr(model, "actor", model.policy)
        if model.use_sde and (steps == 0 or self._resumed):
            noisy.reset_noise(model.n_envs)
        if steps == 0 or begins:
            self._callback.on_rollout_start()
        if model.use_sde and model.sde_sample_freq > 0 and steps % model.sde_sample_freq == 0:
            noisy.reset_noise(model.n_envs)
        self._resumed = False
        return self._explore()

    def receive_first_observations(self, observations: np.ndarray) -> None:
        self._feed.upcoming = observations

    def receive_transitions(self, batch: TransitionBatch) -> None:
        if self._diverged:
            return
        model, step = self.model, self._feed.step(batch)
        model.num_timesteps += model.n_envs
        if self._callbacks:
            self._callback.update_locals({"env": model.env, **step._asdict(), **self._locals()})
            if not self._callback.on_step():  # as in SB3, nothing is learned from this step
                self.stop_requested = self._resumed = True
                return
        self._counts["rollout_steps"] += 1
        ended = [step.infos[env] for env in np.flatnonzero(step.dones)]
        model.ep_info_buffer.extend(info["episode"] for info in ended)
        model.ep_success_buffer.extend(info["is_success"] for info in ended if info.get("is_success") is not None)
        with self._noting_divergence(), torch.enable_grad():
            self._learn(step)

    def _end_rollout(self) -> None:
        self._callback.on_rollout_end()
        self._context.call("after_rollout")

    def _train(self, **arguments: Any) -> None:
        self._context.call("before_update")
        try:
            self.model.train(**arguments)
        finally:
            # An argmax over NaN looks like a sound action, so the weights themselves must tell.
            self._diverged = not self._weights_are_finite()
        self._context.call("after_update")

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
            if self._weights_are_finite() and "but found invalid values" not in str(error):
                raise
            self._diverged = True

    @torch.no_grad()
    def _weights_are_finite(self) -> bool:
        return bool(torch.stack([weight.sum() for weight in self.model.policy.parameters()]).isfinite().all())

    def finite(self) -> list[bool]:
        return [not self._diverged and self._weights_are_finite()]

    def reset_optimizer(self) -> None:
        for part in saving.parts(self.model).values():
            if isinstance(part, torch.optim.Optimizer):
                part.state.clear()

    def take_metrics(self) -> list[dict[str, float]]:
        with self._in_hand():
            self.model.dump_logs()
        return [self._logs.take()]

    def _buffer_state(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def _load_buffer(self, state: Mapping[str, Tensor]) -> None:
        """The state may have been saved with another number of environments."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        with self._in_hand():
            return saving.model_state(self.model) | saving.pack("strategy", self._counts) | self._buffer_state()

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        with self._in_hand():
            saving.load_model(self.model, state)
            self._counts, self._diverged = saving.unpack("strategy", state), False
            self._load_buffer(state)
            self._go_on()

    def _go_on(self) -> None:
        """Begin new episodes, with a model that may have trained before."""
        model = self.model
        model.start_time, model._num_timesteps_at_start = time.time_ns(), model.num_timesteps
        self._feed.restart()
        self._resumed = model.num_timesteps > 0
        if self._resumed:  # or it would draw the first steps' numbers again
            with self._generators.in_use():
                model.set_random_seed(int(stream(self._context.seed, "sb3", model.num_timesteps).integers(2**31)))


def _checked_callback(given: Any) -> Any:
    listed = isinstance(given, list) and all(isinstance(each, BaseCallback) for each in given)
    if given is None or listed or isinstance(given, BaseCallback) or (callable(given) and not isinstance(given, type)):
        return given or None
    raise ConfigError(f"callback must be an SB3 callback object, a list of them or a function, but is {given!r}.")
