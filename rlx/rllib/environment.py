"""rlx's environments inside RLlib's EnvRunners."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from rlx.core.records import parse
from rlx.envs.making import EnvPlan
from rlx.envs.rollout import flat_env
from rlx.envs.task_view import Task


class PlannedEnv(gymnasium.Wrapper):
    """Made from the `env_config` key `rlx_plan`. With `rlx_episodes`, which makes a schedule, each episode
    takes the task for its number."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        plan = parse(EnvPlan, context["rlx_plan"])
        super().__init__(flat_env(plan))
        self._base, self._episode = plan.task or {}, 0
        self._task_of: Callable[[int], Task] | None = None
        if make := context.get("rlx_episodes"):
            schedule = make()
            self._task_of = lambda number: schedule(number)[1]

    def follow(self, tasks: Sequence[Task], first: int) -> None:
        """Take the task at `first` now, and go round the list from there, one for each new episode."""
        self._base, self._episode = {}, first
        self._task_of = lambda number: tasks[number % len(tasks)]
        self._set_task()

    def _set_task(self) -> None:
        if self._task_of:
            self.env.get_wrapper_attr("set_task")(self._base | self._task_of(self._episode))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._set_task()
        self._episode += 1
        return self.env.reset(seed=seed, options=options)


def send_tasks(group: Any, tasks: Sequence[Task]) -> None:
    """To every environment of an `EnvRunnerGroup`, if there is one. Each runner starts at another of them."""

    def follow(runner: Any) -> None:
        if runner.env is not None:
            runner.env.unwrapped.call("follow", tasks, max(0, runner.worker_index - 1))

    if group is not None:
        group.foreach_env_runner(follow)
