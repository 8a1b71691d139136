"""The rollout loop: a strategy stepping a vector environment as it trains."""

import contextlib
import dataclasses
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlx.core import trust
from rlx.core.imports import load_module
from rlx.core.interrupts import Abandoned, abandonable
from rlx.core.spaces import flatten, is_image, layout_of
from rlx.envs import given
from rlx.envs.faults import EnvFault, Sentinel, require_finite
from rlx.envs.making import EnvPlan


@dataclass(frozen=True, kw_only=True)
class TransitionBatch:
    """One step of every environment, a row for each, in the environment's own units."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    """Where an episode has ended, its true last observation, and not the next one's first."""
    terminated: np.ndarray
    truncated: np.ndarray
    """By a time limit, or because the task or the experience is about to change."""
    first: np.ndarray
    """Whether this is an episode's first step."""
    tasks: np.ndarray
    """Each environment's place in a list of tasks, or 0."""
    infos: Sequence[dict[str, Any]] = ()
    """Each environment's `info`."""

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated


class Actor(Protocol):
    resets_early: bool

    def receive_first_observations(self, observations: np.ndarray) -> None: ...

    def choose_actions(self, observations: np.ndarray) -> np.ndarray: ...

    def receive_transitions(self, batch: TransitionBatch) -> None: ...


Assign = Callable[[int], tuple[int, dict[str, float]]]
"""From the number of an environment that is about to begin an episode, to its task's place and the task."""


def flat_env(plan: EnvPlan) -> Any:
    """An environment whose observations are vectors, or are one image, which stays as it is."""
    import gymnasium

    env = plan.make()
    space = env.observation_space
    if isinstance(space, gymnasium.spaces.Box) and (len(space.shape) == 1 or is_image(space.shape, space.dtype)):
        return env
    layout = layout_of(space)
    flat = gymnasium.spaces.Box(-np.inf, np.inf, (sum(part.size for part in layout),), np.float64)
    return gymnasium.wrappers.TransformObservation(env, functools.partial(flatten, layout), flat)


class NoAction(Exception):
    """No environment was given a finite action, so none was stepped."""


class Ended(NamedTuple):
    """An episode that came to its own end."""

    env: int
    episode_return: float
    length: int
    task: dict[str, float]


class Rollout:
    """Environments are reset just before their next step, so a task that is set in between is the episode's own."""

    def __init__(
        self,
        plan: EnvPlan,
        count: int,
        *,
        workers: bool = False,
        imports: Sequence[str] = (),
        sentinel: Sentinel | None = None,
    ) -> None:
        """With `workers`, each environment has a process, which first loads the `imports`."""
        from gymnasium import vector

        context = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
        vector_env = functools.partial(vector.AsyncVectorEnv, context=context) if workers else vector.SyncVectorEnv
        in_worker = functools.partial(_in_worker, plan, imports, trust.granted(), dict(given.objects), os.getpid())
        makers = [in_worker if workers else functools.partial(_restable, plan)] * count
        self.envs: Any = vector_env(makers, autoreset_mode=vector.AutoresetMode.DISABLED)
        self._name, self._sentinel, self._in_call = plan.id, sentinel or Sentinel(), False
        self._tasks = list(self.envs.get_attr("task")) if plan.has_tasks else []
        self._places, self._lengths = np.zeros((2, count), dtype=np.int64)
        self._returns, self._observations = np.zeros(count), np.zeros(0)
        self.resting = np.zeros(count, dtype=bool)
        """The environments whose last action was not finite. They were not stepped."""
        self.ended: list[Ended] = []
        """Those of the last step."""
        self.restart(None, None)

    def restart(self, seeds: Sequence[int] | None, assign: Assign | None) -> None:
        """Begin a new episode everywhere."""
        self._seeds, self._assign, self._was_reset = seeds, assign, False
        self._fault: BaseException | None = None
        self._due = np.ones(self.envs.num_envs, dtype=bool)

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._in_call = True
        with abandonable():  # so that Ctrl-C does not wait for an environment that hangs
            result = self._sentinel.call(self._name, method, *arguments, **options)
        self._in_call = False
        return result

    def step(self, actor: Actor, cut: Callable[[TransitionBatch], bool] = lambda _: False) -> TransitionBatch:
        """`cut` sees the step before the actor does, and says whether every episode must end with it."""
        if self._fault:
            raise self._fault
        if self._due.any() and not self._was_reset:
            self._reset()
        actions = self._sendable(np.asarray(actor.choose_actions(self._observations)))
        following, rewards, terminated, truncated, infos = self._call(self.envs.step, actions)
        require_finite(self._name, following, rewards)
        batch = TransitionBatch(
            observations=self._observations,
            actions=actions,
            rewards=rewards,
            next_observations=following,
            terminated=terminated,
            truncated=truncated,
            first=self._due,
            tasks=self._places.copy(),
            infos=[_own_info(infos, index) for index in range(len(rewards))],
        )
        self._returns += rewards
        self._lengths += 1
        self.ended = [
            Ended(n, float(self._returns[n]), int(self._lengths[n]), self._tasks[n] if self._tasks else {})
            for n in np.flatnonzero(batch.done).tolist()
        ]
        if all_end := cut(batch):
            batch = dataclasses.replace(batch, truncated=truncated | ~terminated)
        self._observations, self._due, self._was_reset = following, batch.done, False
        if actor.resets_early and self._due.any() and not all_end:
            self._reset_early(actor)
        actor.receive_transitions(batch)
        return batch

    def _reset_early(self, actor: Actor) -> None:
        """A fault waits for the next step, because this one is counted already."""
        try:
            self._reset()
        except (EnvFault, Abandoned) as fault:
            self._fault = fault
        else:
            self._was_reset = True
            actor.receive_first_observations(self._observations)

    def _sendable(self, actions: np.ndarray) -> np.ndarray:
        """The actions, once the environments of those that are not finite have been told to rest."""
        lost = ~np.isfinite(actions).reshape(len(self.resting), -1).all(axis=1)
        if lost.all():
            raise NoAction
        if (lost != self.resting).any():
            self._call(self.envs.set_attr, "resting", lost.tolist())
            self.resting = lost
        return np.nan_to_num(actions).astype(self.envs.action_space.dtype) if lost.any() else actions

    def _reset(self) -> None:
        if self._assign and self._tasks:
            for index in np.flatnonzero(self._due).tolist():
                self._places[index], self._tasks[index] = self._assign(index)
            self._call(self.envs.set_attr, "task", self._tasks)
        options = None if self._due.all() else {"reset_mask": self._due}
        self._observations, _ = self._call(self.envs.reset, seed=self._seeds and list(self._seeds), options=options)
        require_finite(self._name, self._observations)
        self._seeds, self._returns[self._due], self._lengths[self._due] = None, 0, 0

    def close(self) -> None:
        if self._in_call and hasattr(self.envs, "processes"):  # a worker may be stuck or dead, and would never answer
            for process in self.envs.processes:
                process.kill()
                process.join()
            self.envs.closed = True
        with contextlib.suppress(Exception) if self._in_call else contextlib.nullcontext():
            self.envs.close()


def _own_info(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """From Gymnasium's form, which has an array for each key, and a mask under `_key`."""
    return {
        key: _own_info(values, index) if isinstance(values, dict) else values[index]
        for key, values in infos.items()
        if (mask := infos.get(f"_{key}")) is not None and mask[index]
    }


def _restable(plan: EnvPlan) -> Any:
    from rlx.envs.wrappers import Restable

    return Restable(flat_env(plan))


def _in_worker(
    plan: EnvPlan, imports: Sequence[str], trusted: Sequence[str], objects: dict[str, Any], parent_pid: int
) -> Any:
    if os.getpid() != parent_pid:  # Gymnasium also makes one in the trainer's process, to read its spaces
        for number in (signal.SIGINT, signal.SIGTERM):  # they reach the whole group, and are the trainer's to handle
            signal.signal(number, signal.SIG_IGN)
        threading.Thread(target=_end_with_parent, daemon=True).start()
    trust.inherit(trusted)
    given.objects.update(objects)
    for module in imports:
        load_module(module, "imports")
    return _restable(plan)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
