"""From a config to a trainer that is ready for its first update."""

import dataclasses
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from rlx.config.schedule import needed_phases, phases_of
from rlx.config.tree import Config
from rlx.core.errors import ConfigError
from rlx.core.spaces import Spaces
from rlx.core.wording import counted
from rlx.data import functions
from rlx.data.dataset import Dataset
from rlx.evaluation.policies import PHASE, StackPolicy
from rlx.training.estimating import check_estimates
from rlx.training.problem import Problem, pose
from rlx.training.run_folder import RunFolder
from rlx.training.saved import usable_seeds
from rlx.training.stack import load_members
from rlx.training.sweep_folder import find_run
from rlx.training.trainer import Trainer

log = logging.getLogger("rlx")


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """A copy with `change` applied to each path of a dataset or of the user's code."""

    def code(name: str) -> str:
        return change(name) if name.endswith(".py") else name

    def function(name: Any) -> Any:
        module, _, attribute = name.rpartition(":") if isinstance(name, str) else ("", "", "")
        return f"{code(module)}:{attribute}" if module else name

    data = config.data
    changes: dict[str, Any] = {
        "imports": tuple(map(code, config.imports)),
        "data.path": data.path and change(data.path),
        "data.mix": tuple(map(change, data.mix)),
        "online.tasks": function(config.online.tasks),
        "online.plugins": tuple(map(function, config.online.plugins)),
    }
    for key in functions.KEYS:
        changes[f"data.{key}"] = function(getattr(data, key))
    return config.replace(changes)


def with_absolute_paths(config: Config) -> Config:
    """So that the config means the same in a trial, and when it is read again from the run's folder."""

    def absolute(name: str) -> str:
        path = Path(name).expanduser()
        return str(path.absolute()) if os.path.lexists(path) else name

    config = with_paths(config, absolute)
    origin = config.train.start_from
    return config.replace({"train.start_from": find_run(origin).folder.location}) if origin else config


def prepare(config: Config, dataset: Dataset, make_env: Callable[[], Any] | None = None) -> Problem:
    """The problem. A run that trains on from another keeps that run's units, which its weights were fitted in."""
    problem = (_pose_onward if config.train.start_from else pose)(config, dataset, make_env)
    check_phases(config, dataset)
    if config.online.budget is None and (config.train.start_from or needed_phases(config)):
        plain = config.replace({"train.cuda_graphs": False})  # a sweep's driver may have no GPU
        start(plain, problem, lambda: dataset, device=torch.device("cpu"))  # fails now if the parts do not fit
    return dataclasses.replace(problem, warnings=(*problem.warnings, *check_estimates(config, dataset)))


def check_phases(config: Config, dataset: Dataset) -> None:
    phases = phases_of(config)
    if "q" in phases and dataset.rewards is None:
        raise ConfigError("The phase q needs rewards. Set data.reward or data.reward_fn.")
    if "b" in phases and dataset.spaces.discrete:
        raise ConfigError("The phase b models continuous actions, and the data's are discrete. Use bc to clone them.")
    has_function = config.data.reward_fn or "reward_fn" in dataset.functions
    if "d" in phases and config.env.learned.with_reward is False and not has_function:
        raise ConfigError("env.learned.with_reward is false, so rewards must come from data.reward_fn. Set it.")


def checked_origin(config: Config, spaces: Spaces) -> RunFolder:
    """The run that `train.start_from` names, if this one can train on from it."""
    origin = find_run(config.train.start_from)
    if missing := [seed for seed in config.train.seeds if seed not in usable_seeds(origin)]:
        raise ConfigError(f"{origin.folder} has no usable checkpoint for the seeds {missing}. Set train.seeds.")
    if origin.record.problem.units.spaces != spaces:
        raise ConfigError(f"{origin.folder} was trained on other observations or actions than this run has.")
    old, new = origin.config().flat(), config.flat()
    fixed = ("model.model_name", "data.history", "data.action_bounds", "data.observation_", "data.reward_scaling")
    if changed := [key for key in new if key.startswith(fixed) and old.get(key) != new[key]]:
        raise ConfigError(f"A run that trains on from {origin.folder} cannot change {', '.join(changed)}.")
    return origin


def _pose_onward(config: Config, dataset: Dataset, make_env: Callable[[], Any] | None) -> Problem:
    record = checked_origin(config, dataset.spaces).record
    earlier_steps = record.problem.earlier_steps + record.config["train.total_train_steps"]
    return dataclasses.replace(pose(config, dataset, make_env, record.problem.units), earlier_steps=earlier_steps)


def load_origin(config: Config, stack: StackPolicy) -> None:
    """Take the weights of `train.start_from`, if that is set. Phases and buffers belong to the new data."""
    if config.train.start_from:
        origin = find_run(config.train.start_from)
        saved = [origin.member(seed).load().tensors for seed in config.train.seeds]
        own = [{key: value for key, value in tensors.items() if not key.startswith(PHASE)} for tensors in saved]
        load_members(stack, own, buffers=False)


def start(config: Config, problem: Problem, dataset: Callable[[], Dataset], **options: Any) -> Trainer:
    """A trainer at step 0."""
    trainer = Trainer(config, problem, dataset, **options)
    load_origin(config, trainer.policy)
    return trainer


def announce(config: Config, problem: Problem) -> None:
    """Tell the user what was found."""
    summary = problem.summary
    mean = "no rewards" if summary["return_mean"] is None else f"mean return {summary['return_mean']:,.1f}"
    counts = f"{counted(summary['episodes'], 'episode')}, {summary['transitions']:,} transitions"
    if summary["transitions"]:
        log.info(f"{config.data.path or 'The data'}: {counts}, {mean}.")
    for warning in problem.warnings:
        log.warning(warning)
    if problem.rollouts_off:
        log.warning(f"Rollouts are off: {problem.rollouts_off}")
