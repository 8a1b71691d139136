"""Environments whose task can be set while they run. A task is a dictionary of numbers."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rlx.core.errors import ConfigError, suggest
from rlx.core.spaces import flatten, layout_of
from rlx.envs.physics import Physics

Task = dict[str, float]


def whole_task(task: Any, default: Task) -> Task:
    """Checked, and with the default for each parameter that it leaves out."""
    known = f"It has {', '.join(default)}." if default else "It has none; give it sample_tasks and set_task."
    if not isinstance(task, Mapping):
        raise ConfigError(f"A task is a mapping of the environment's parameters to numbers, not {task!r}. {known}")
    for name, value in task.items():
        if name not in default:
            raise ConfigError(f"The environment has no task parameter {name}. {suggest(str(name), default)} {known}")
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ConfigError(f"The task's {name} must be a finite number, but is {value!r}.")
        if value <= 0 and any(word in name for word in ("mass", "length")) and default[name] > 0:
            raise ConfigError(f"The task's {name} must be above 0, but is {value}.")
    return default | {name: float(value) for name, value in task.items()}


class Tasks(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """The environment's own tasks, if it has `sample_tasks` and `set_task`, and otherwise its physics.

    `set_task` does not reset. With `observe`, the observation is flat, and ends with the task: each parameter as
    its change from the default, in units of the default where that is not 0.
    """

    def __init__(self, env: gymnasium.Env, task: Task | None = None, observe: bool = False) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, task=task, observe=observe)
        super().__init__(env if env.has_wrapper_attr("set_task") else Physics(env))
        initial_task = self.env.get_wrapper_attr("task") if self.env.has_wrapper_attr("task") else None
        # Without a task of its own to start from, each parameter's default is 0.
        defaults = initial_task if isinstance(initial_task, Mapping) else dict.fromkeys(self.sample_tasks(1)[0], 0.0)
        self.default_task: Task = dict(defaults)
        self._layout = layout_of(env.observation_space) if observe else None
        if self._layout:
            size = sum(part.size for part in self._layout) + len(self.default_task)
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.set_task(task or {})

    def sample_tasks(self, count: int) -> list[Task]:
        return self.env.get_wrapper_attr("sample_tasks")(count)

    def set_task(self, task: Task) -> None:
        self._task = whole_task(task, self.default_task)
        self._shown = [(self._task[name] - usual) / (abs(usual) or 1) for name, usual in self.default_task.items()]
        self.env.get_wrapper_attr("set_task")(dict(self._task))

    @property
    def task(self) -> Task:
        return self._task

    @task.setter
    def task(self, task: Task) -> None:
        """So that a vector environment's `set_attr` can give each of its environments another."""
        if task != self._task:
            self.set_task(task)

    def _observed(self, observation: Any) -> Any:
        return np.concatenate([flatten(self._layout, observation), self._shown]) if self._layout else observation

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observed(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._observed(observation), *rest
