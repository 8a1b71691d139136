"""The rollout loop: a strategy stepping a vector environment as it trains."""

import dataclasses
import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rlx.core import trust
from rlx.core.spaces import flatten, layout_of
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

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated


class Actor(Protocol):
    def choose_actions(self, observations: np.ndarray) -> np.ndarray: ...

    def receive_transitions(self, batch: TransitionBatch) -> None: ...


Assign = Callable[[int], tuple[int, dict[str, float]]]
"""From the number of an environment that is about to begin an episode, to its task's place and the task."""


def flat_env(plan: EnvPlan) -> Any:
    """An environment whose observations are vectors."""
    import gymnasium

    env = plan.make()
    space, layout = env.observation_space, layout_of(env.observation_space)
    if isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1:
        return env
    flat = gymnasium.spaces.Box(-np.inf, np.inf, (sum(part.size for part in layout),), np.float64)
    return gymnasium.wrappers.TransformObservation(env, functools.partial(flatten, layout), flat)


class Rollout:
    """Environments are reset just before their next step, so a task that is set in between is the episode's own."""

    def __init__(self, plan: EnvPlan, count: int, *, workers: bool = False, imports: Sequence[str] = ()) -> None:
        """With `workers`, each environment has a process, which first loads the `imports`."""
        from gymnasium import vector

        context = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
        vector_env = functools.partial(vector.AsyncVectorEnv, context=context) if workers else vector.SyncVectorEnv
        in_worker = functools.partial(_in_worker, plan, imports, trust.granted(), os.getpid())
        makers = [in_worker if workers else functools.partial(flat_env, plan)] * count
        self.envs: Any = vector_env(makers, autoreset_mode=vector.AutoresetMode.DISABLED)
        self._tasks = list(self.envs.get_attr("task")) if plan.has_tasks else []
        self._places, self._returns = np.zeros(count, dtype=np.int64), np.zeros(count)
        self._observations = np.zeros(0)
        self.ended: list[tuple[int, float]] = []
        """The environment and the return of each episode that the last step brought to its own end."""
        self.restart(None, None)

    def restart(self, seeds: Sequence[int] | None, assign: Assign | None) -> None:
        """Begin a new episode everywhere."""
        self._seeds, self._assign = seeds, assign
        self._due = np.ones(self.envs.num_envs, dtype=bool)

    def step(self, actor: Actor, cut: Callable[[TransitionBatch], bool] = lambda _: False) -> TransitionBatch:
        """`cut` sees the step before the actor does, and says whether every episode must end with it."""
        if self._due.any():
            self._reset()
        actions = np.asarray(actor.choose_actions(self._observations))
        following, rewards, terminated, truncated, _ = self.envs.step(actions)
        batch = TransitionBatch(
            observations=self._observations,
            actions=actions,
            rewards=rewards,
            next_observations=following,
            terminated=terminated,
            truncated=truncated,
            first=self._due,
            tasks=self._places.copy(),
        )
        self._returns += rewards
        self.ended = [(int(index), float(self._returns[index])) for index in np.flatnonzero(batch.done)]
        if cut(batch):
            batch = dataclasses.replace(batch, truncated=truncated | ~terminated)
        actor.receive_transitions(batch)
        self._observations, self._due = following, batch.done
        return batch

    def _reset(self) -> None:
        if self._assign and self._tasks:
            for index in np.flatnonzero(self._due).tolist():
                self._places[index], self._tasks[index] = self._assign(index)
            self.envs.set_attr("task", self._tasks)
        options = None if self._due.all() else {"reset_mask": self._due}
        self._observations, _ = self.envs.reset(seed=self._seeds and list(self._seeds), options=options)
        self._seeds, self._returns[self._due] = None, 0

    def close(self) -> None:
        self.envs.close()


def _in_worker(plan: EnvPlan, imports: Sequence[str], trusted: Sequence[str], parent_pid: int) -> Any:
    import signal

    from rlx.core.imports import load_module

    if os.getpid() != parent_pid:  # Gymnasium also makes one in the trainer's process, to read its spaces
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the trainer's to handle
    trust.inherit(trusted)
    for module in imports:
        load_module(module, "imports")
    return flat_env(plan)
