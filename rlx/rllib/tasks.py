"""A schedule of tasks for RLlib's own algorithms."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

from rlx.config.loading import build_config
from rlx.core.errors import ConfigError
from rlx.envs.making import EnvPlan
from rlx.envs.task_view import Task
from rlx.online.scenario import Schedule
from rlx.rllib.config import RlxConfig
from rlx.rllib.environment import PlannedEnv, send_tasks

log = logging.getLogger("rlx")


def with_tasks(
    config: AlgorithmConfig,
    tasks: Sequence[Task] | Callable[[int], Task] | str,
    *,
    per: Literal["epoch", "episode"] = "epoch",
    observe_task: bool = False,
) -> AlgorithmConfig:
    """A copy of the config whose training and evaluation EnvRunners follow `tasks`, which is as `online.tasks`.

    An epoch is one `train()`. Call this after `environment` and `callbacks`, since it builds on both.
    """
    if isinstance(config, RlxConfig):
        raise ConfigError("For rlx's own algorithms, set online.tasks: training(settings={'online.tasks': ...}).")
    if not isinstance(config.env, str):
        raise ConfigError("with_tasks needs the config's environment to be a Gymnasium id.")
    if per not in ("epoch", "episode"):
        raise ConfigError(f"per must be epoch or episode, not {per!r}.")
    if not tasks:
        raise ConfigError("with_tasks needs at least one task.")
    kwargs, function = dict(config.env_config), tasks if callable(tasks) else None
    limit = kwargs.pop("max_episode_steps", None)
    plan = EnvPlan.named(config.env, kwargs=kwargs, max_episode_steps=limit, task={}, observe_task=observe_task)
    settings = build_config({"online.tasks": "given" if function else tasks, "eval.seed": config.seed or 0})

    def make() -> Schedule:
        return Schedule(settings, plan, function)

    listed = make().listed
    with plan.make() as env:  # a mistake shows now, and not in a worker
        for task in listed:
            env.set_task(task)
    if not observe_task and len(listed) != 1:
        log.warning("The task changes, but the agent cannot see it. Pass observe_task=True to show it.")

    config = config.copy(copy_frozen=False)
    config.env, config.env_config = PlannedEnv, {"rlx_plan": dataclasses.asdict(plan), f"rlx_{per}s": make}
    if per == "episode":
        return config
    others = config.callbacks_class if isinstance(config.callbacks_class, list | tuple) else [config.callbacks_class]
    return config.callbacks([EpochTasks, *filter(None, others)])


class EpochTasks(RLlibCallback):
    """Between two calls of `train()`, the epoch is still the earlier one."""

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        self._schedule, self._stepping = algorithm.config.env_config["rlx_epochs"](), False
        # RLlib has no hook before an iteration, nor after `from_checkpoint`.
        algorithm.step = functools.partial(self._step, algorithm, algorithm.step)

    def _step(self, algorithm: Any, step: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        self._stepping = True
        try:
            task = self._send(algorithm)
            return {**step(), "task": task}
        finally:
            self._stepping = False

    def on_evaluate_start(self, *, algorithm: Any, **_: Any) -> None:
        if not self._stepping:
            self._send(algorithm)

    def on_env_runners_recreated(self, *, algorithm: Any, **_: Any) -> None:
        self._send(algorithm)

    def _send(self, algorithm: Any) -> Task:
        task = self._schedule(max(0, algorithm.iteration - (not self._stepping)))[1]
        for group in (algorithm.env_runner_group, algorithm.eval_env_runner_group):
            send_tasks(group, [task])
        return task
