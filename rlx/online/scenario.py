"""What a config says that the agent will meet: its experiences, and the schedule of its tasks."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from rlx.config.environment import env_plan
from rlx.config.tree import Config, schema
from rlx.config.values import checked
from rlx.core.errors import ConfigError, RlxError, suggest
from rlx.core.imports import load_function
from rlx.core.streams import stream
from rlx.envs.making import EnvPlan
from rlx.envs.timestep import Timestep
from rlx.online.interfaces import Experience

Task = dict[str, float]
_KEYS = ("env_name", "env_kwargs", "task", "budget", "num_envs", "train")


def experiences_of(config: Config, known: EnvPlan | None) -> list[Experience]:
    """`known` is the environment that the data, or the run that this one trains on from, names."""
    online, found = config.online, []
    has_tasks = (
        online.tasks or online.eval_tasks or online.simulator or any(given.get("task") for given in online.experiences)
    )
    for index, given in enumerate(online.experiences or ({},)):
        where = f"online.experiences[{index}]"
        if unknown := [key for key in given if key not in _KEYS]:
            raise ConfigError(f"Unknown key {unknown[0]} in {where}. {suggest(unknown[0], _KEYS)}")
        if not all(isinstance(given.get(key, {}), dict) for key in ("task", "env_kwargs")):
            raise ConfigError(f"The task and env_kwargs of {where} must each hold keys and their values.")
        external = config.env.external
        keys = {f"env.external.{key}": getattr(external, key) | given.get(key, {}) for key in ("task", "env_kwargs")}
        name = str(given["env_name"]) if given.get("env_name") else external.env_name
        plan = env_plan(config.replace({**keys, "env.external.env_name": name}), known)
        if plan is None:
            raise ConfigError("Online training needs an environment. Set env.external.env_name.")
        plan = dataclasses.replace(
            plan, observe_task=online.observe_task, task=(plan.task or {}) if has_tasks else plan.task
        )
        if not checked(f"{where}.train", bool, given.get("train", True)) and {"budget", "num_envs"} & given.keys():
            raise ConfigError(f"{where} is only evaluated, so it takes neither a budget nor num_envs.")
        found.append(plan)
    if not any(stage.trains for stage in stages_of(config, found)):
        raise ConfigError("Every item of online.experiences has train: false, so nothing would be learned.")
    return stages_of(config, found)


def stages_of(config: Config, plans: Sequence[EnvPlan]) -> list[Experience]:
    """The config's experiences, in environments that are already settled."""
    online, stages = config.online, []
    for index, (plan, given) in enumerate(zip(plans, online.experiences or ({},), strict=True)):
        where, hint = f"online.experiences[{index}]", schema(type(config.hp))["online.num_envs"]
        num_envs = checked(f"{where}.num_envs", hint, given.get("num_envs", online.num_envs))
        trains = checked(f"{where}.train", bool, given.get("train", True))
        stages.append(
            Experience(index=index, env=plan, budget=budgets(config)[index], num_envs=num_envs, trains=trains)
        )
    return stages


def budgets(config: Config) -> list[Timestep]:
    return [
        Timestep.of(f"online.experiences[{index}].budget", given["budget"])
        if "budget" in given
        else Timestep.of("online.budget", config.online.budget)
        for index, given in enumerate(config.online.experiences or ({},))
    ]


class Schedule:
    """The task for each number: of an epoch, an episode or an environment. A function is asked once for each."""

    def __init__(self, config: Config, plan: EnvPlan, function: Callable[[int], Any] | None = None) -> None:
        """`function` stands in for the one that the config names."""
        self._given, self._plan, self._seed = config.online.tasks or ({},), plan, config.eval.seed
        self._every = config.online.task_every
        self.listed = () if isinstance(self._given, str) else self._given
        if isinstance(self._given, str):
            function = self._sampled if self._given == "sample" else function
            self._function = functools.cache(function or load_function(self._given, "online.tasks"))

    def at(self, count: int) -> tuple[int, Task]:
        """The task of an epoch, an episode or an environment with this count, where a task lasts for several."""
        return self(count // self._every)

    def __call__(self, number: int) -> tuple[int, Task]:
        """The task's place in the list (0 if there is no list), and the task."""
        if self.listed:
            return number % len(self.listed), self.listed[number % len(self.listed)]
        try:
            task = self._function(number)
        except Exception as error:
            raise RlxError(f"online.tasks raised {type(error).__name__} for the number {number}: {error}") from error
        if not isinstance(task, dict):
            raise ConfigError(f"online.tasks gave {task!r} for the number {number}, and not a dictionary.")
        return 0, task

    def _sampled(self, number: int) -> Task:
        self._sampler.unwrapped.np_random = stream(self._seed, "tasks", number)
        return self._sampler.sample_tasks(1)[0]

    @functools.cached_property
    def _sampler(self) -> Any:
        with contextlib.closing(self._plan.make()) as env:
            return env
