"""Working out an online run's budget and units, and checking its environments and settings."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator

from rlx.algorithms import registry
from rlx.algorithms.base import OnlineMode
from rlx.config.environment import at_own_length, score_scale
from rlx.config.online import BufferSettings, OnlineSettings
from rlx.config.schedule import phases_of
from rlx.config.tree import Config, TrainSettings
from rlx.core.errors import ConfigError
from rlx.core.records import digest
from rlx.core.settings import changed_fields
from rlx.core.spaces import Spaces
from rlx.data.dataset import Dataset
from rlx.data.settings import DataSettings
from rlx.data.units import Units
from rlx.envs import given
from rlx.envs.fitting import check_bounds, check_fit, probe
from rlx.envs.making import DEFAULT_TIME_LIMIT, EnvPlan, reference_scores, time_limit
from rlx.envs.timestep import Timestep
from rlx.jobs.data_checks import check_training_data
from rlx.jobs.env_units import check_actions, env_units
from rlx.jobs.image_checks import check_online_images
from rlx.jobs.job import UserObjects
from rlx.jobs.origin import checked_origin
from rlx.online.interfaces import Experience
from rlx.online.scenario import Schedule, experiences_of
from rlx.runs.problem import Problem
from rlx.runs.sweep_folder import find_run


def known_env(config: Config, dataset: Dataset | None) -> EnvPlan | None:
    """The environment of the run that this one trains on from, or else the dataset's."""
    if config.train.start_from and (plan := find_run(config.train.start_from).record.problem.env):
        return plan
    spec = dataset and dataset.info.metadata.env_spec
    return EnvPlan.from_spec(spec) if spec else None


def actions_are_discrete(config: Config) -> bool:
    """Whether the first experience's environment has discrete actions."""
    first = experiences_of(with_budget(config, None), known_env(config, None))[0]
    return env_units(first.env).spaces.discrete


def with_budget(config: Config, dataset: Dataset | None, typed: Collection[str] = ()) -> Config:
    """Let `train.total_train_steps` and `train.eval_freq` stand in for `online.budget` and `online.eval_every`.

    `train.total_train_steps` then becomes the steps of all experiences or, where they count episodes, a bound on them.
    `typed` holds the keys that the user set, perhaps to their defaults.
    """
    given, online = config.train.total_train_steps, config.online
    config = config.replace({"online.budget": online.budget or given})
    if online.eval_every is None and ("train.eval_freq" in typed or config.train.eval_freq != TrainSettings.eval_freq):
        config = config.replace({"online.eval_every": config.train.eval_freq})
    total = 0
    for experience in experiences_of(config, known_env(config, dataset)):
        steps, count = experience.budget.value * experience.trains, experience.num_envs
        if experience.budget.unit == "episodes" and steps:
            with contextlib.closing(experience.env.make()) as env:
                steps = (steps + count - 1) * (time_limit(env) or DEFAULT_TIME_LIMIT)
        total += math.ceil(steps / count) * count
    if online.budget and given not in (total, TrainSettings.total_train_steps):
        raise ConfigError("online.budget and train.total_train_steps are both set. Leave out the second.")
    return config.replace({"train.total_train_steps": total})


def check_scenario(config: Config, dataset: Dataset | None, user: UserObjects) -> Problem:
    """Check every experience and task. The problem's environment is the last experience's, at the first listed task."""
    _check_settings(config, dataset)
    online, experiences = config.online, experiences_of(config, known_env(config, dataset))
    listed = online.tasks if isinstance(online.tasks, tuple) else ()
    plan = experiences[-1].env.with_task(listed[0] if listed else {})
    check_actions(plan, config.model.model_name)
    if dataset:
        check_online_images(config, dataset.spaces)
        problem = check_training_data(config, dataset, plan.make)
    else:
        units = env_units(experiences[0].env)
        check_online_images(config, units.spaces)
        if config.train.start_from:
            units = checked_origin(config, units.spaces).record.problem.units
        summary = {"episodes": 0, "transitions": 0, "return_mean": None}
        problem = Problem(
            units=units,
            fingerprint=digest([dataclasses.asdict(stage.env) for stage in experiences]),
            summary=summary,
            env=None,
            rollouts_off=None if config.eval.n_eval_episodes else "eval.n_eval_episodes is 0.",
            reference_scores=None,
            warnings=(),
        )
    _check_experiences(config, experiences, problem.units, user, has_data=dataset is not None)
    plain = len(experiences) == 1 and not (plan.task or online.tasks or online.eval_tasks)
    return dataclasses.replace(
        problem,
        env=plan,
        task_view=plan.task_view() if plan.observe_task else None,
        experiences=tuple(stage.env for stage in experiences),
        reference_scores=score_scale(config, at_own_length(reference_scores(plan.id), plan, None) if plain else None),
        warnings=(*problem.warnings, *_warnings(config, experiences)),
    )


def _check_experiences(
    config: Config, experiences: list[Experience], units: Units, user: UserObjects, *, has_data: bool
) -> None:
    online = config.online
    listed = online.tasks if isinstance(online.tasks, tuple) else ()
    for experience in experiences:
        plan = experience.env
        if given.is_single(plan.id) and (experience.num_envs > 1 or online.workers):
            raise ConfigError(
                "An instance is one environment, in this process. For more, pass a function that makes one."
            )
        if not has_data and (own := env_units(plan).spaces) != units.spaces:
            raise ConfigError(
                f"One model goes through all experiences, but {plan.id} has {_described(own)}, and "
                f"{experiences[0].env.id} has {_described(units.spaces)}."
            )
        if online.task_per == "env" and listed and experience.num_envs % len(listed):
            raise ConfigError(f"With task_per=env, online.num_envs must be a multiple of the {len(listed)} tasks.")
        fixed = config.env.external.task | (
            online.experiences[experience.index].get("task", {}) if online.experiences else {}
        )
        scheduled = listed or ([Schedule(config, plan, user.task_function)(0)[1]] if online.tasks and fixed else [])
        if ignored := [name for name in fixed if scheduled and all(name in task for task in scheduled)]:
            raise ConfigError(
                f"online.tasks sets {ignored[0]}, so its value in a fixed task would be ignored. Leave one out."
            )
        for task in (*listed, *online.eval_tasks, online.simulator):
            tasked = plan.with_task(task)
            if given.is_single(plan.id):  # it may be a real plant, so it is not tried with a random action
                with contextlib.closing(tasked.make()) as env:
                    check_fit(env, plan.id, units.spaces)
            else:
                check_bounds(tasked.id, units, probe(tasked.make, tasked.id, units.spaces))


def _described(spaces: Spaces) -> str:
    kind = "choices" if spaces.discrete else "continuous actions"
    observed = f"images of {spaces.images[0].shape}" if spaces.images else f"{spaces.observation_size} observations"
    return f"{observed} and {spaces.action_size} {kind}"


def _check_settings(config: Config, dataset: Dataset | None) -> None:
    """Refuse the settings that this run would ignore."""
    name, online = config.model.model_name, config.online
    form = registry.main_form(name)
    if form.online_mode is None:
        able = [other for other in registry.names() if registry.main_form(other).online_mode and other != "strategy"]
        raise ConfigError(f"{name} cannot learn online. These can: {', '.join(able)}.")
    if form.needs_dataset and not (dataset and online.offline_share):
        raise ConfigError(
            f"{name} joins logged data with a simulator. Set data.path, and online.offline_share above 0."
        )
    idle = [f"data.{key}" for key in (changed_fields(config.data, DataSettings) if dataset is None else ())]
    idle += ["train.n_step"] if config.train.n_step > 1 and dataset is None else []
    idle += ["model.train_schedule or eval.ope.methods"] if phases_of(config) or config.eval.ope.methods else []
    idle += [
        f"online.{key}"
        for key in ("ewc", "replay")
        if key in changed_fields(online, OnlineSettings) and key not in online.plugins
    ]
    if len(online.experiences) < 2:
        idle += [f"online.{key}" for key in changed_fields(online, OnlineSettings) if key.startswith("reset_")]
    idle += ["train.cuda_graphs"] if config.train.cuda_graphs else []
    idle += ["online.task_every"] if online.task_every > 1 and (not online.tasks or online.task_per == "env") else []
    idle += ["online.eval_tasks"] if online.eval_tasks and not config.eval.n_eval_episodes else []
    idle += ["online.task_per"] if online.task_per != "epoch" and not online.tasks else []
    if form.online_mode != OnlineMode.OFF_POLICY:
        idle += [
            *(f"online.{key}" for key in changed_fields(online, BufferSettings)),
            *(["data.path"] if dataset else []),
        ]
    if not form.online_mode.is_native:
        design = ("activation", "layer_norm", "network", "encoder")
        idle += [f"model.{key}" for key in design if getattr(config.model, key) is not None]
        native_only = ("batch_size", "discount", "update_rate", "weight_decays", "start_from", "precision")
        idle += [f"train.{key}" for key in changed_fields(config.train, TrainSettings) if key in native_only]
    if idle:
        raise ConfigError(f"{', '.join(idle)} would have no effect on this online run of {name}.")
    if config.data.history > 1 or config.data.sees_previous_actions:
        raise ConfigError("Online training does not take data.history, data.previous_actions or data.max_move.")
    if config.data.limits or config.data.max_cost_rate is not None:
        raise ConfigError("Online training keeps no limit, so it does not take data.limits or data.max_cost_rate.")
    if dataset and (dataset.functions or config.data.reward_fn or config.data.done_fn):
        raise ConfigError("The environment's rewards and terminals are not those of data.reward_fn or data.done_fn.")
    for key in ("epoch", "eval_every"):
        if getattr(online, key) is not None:
            Timestep.of(f"online.{key}", getattr(online, key))


def _warnings(config: Config, experiences: list[Experience]) -> Iterator[str]:
    online = config.online
    tasks = {digest(task) for task in online.tasks or ()} if not isinstance(online.tasks, str) else {0, 1}
    if not online.observe_task and (len(tasks) > 1 or len({digest(stage.env.task) for stage in experiences}) > 1):
        yield (
            "The task changes, but the agent cannot see it, so the same observation may call for different actions. "
            "Set online.observe_task=true to append the task to the observation."
        )
    shortest = min(
        (stage.budget.value for stage in experiences if stage.trains and stage.budget.unit == "steps"), default=math.inf
    )
    if (
        registry.main_form(config.model.model_name).online_mode == OnlineMode.OFF_POLICY
        and shortest <= online.warmup_steps
    ):
        yield f"A budget of {shortest:,} steps would end within online.warmup_steps, so its warm-up is half of it."
