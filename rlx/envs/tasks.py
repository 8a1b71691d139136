"""Environments whose task can be set while they run. A task is a dictionary of numbers."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rlx.core.spaces import layout_of
from rlx.envs.physics import Physics
from rlx.envs.task_view import Task, TaskView, whole_task


class Tasks(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """The environment's own tasks, if it has `sample_tasks` and `set_task`, and otherwise its physics.

    `set_task` does not reset. With `observe`, the observation ends with the task.
    """

    def __init__(self, env: gymnasium.Env, task: Task | None = None, observe: bool = False) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, task=task, observe=observe)
        super().__init__(env if env.has_wrapper_attr("set_task") else Physics(env))
        initial_task = self.env.get_wrapper_attr("task") if self.env.has_wrapper_attr("task") else None
        # Without a task of its own to start from, each parameter's default is 0.
        defaults = initial_task if isinstance(initial_task, Mapping) else dict.fromkeys(self.sample_tasks(1)[0], 0.0)
        self.default_task: Task = dict(defaults)
        self.view = TaskView(layout_of(env.observation_space), self.default_task) if observe else None
        if self.view:
            size = sum(part.size for part in self.view.layout) + len(self.default_task)
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.set_task(task or {})

    def sample_tasks(self, count: int) -> list[Task]:
        return self.env.get_wrapper_attr("sample_tasks")(count)

    def set_task(self, task: Task) -> None:
        self._task = whole_task(task, self.default_task)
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
        return self.view.observed(observation, self._task) if self.view else observation

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observed(observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._observed(observation), *rest
