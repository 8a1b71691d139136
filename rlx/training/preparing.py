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
from rlx.core.wording import counted
from rlx.data import functions
from rlx.data.dataset import Dataset
from rlx.evaluation.policies import PHASE
from rlx.training.estimating import check_estimates
from rlx.training.problem import Problem, pose
from rlx.training.saved import usable_seeds
from rlx.training.stack import load_members
from rlx.training.sweep_folder import find_run
from rlx.training.trainer import Trainer

log = logging.getLogger("rlx")


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """A copy with `change` applied to each path of a dataset or of the user's code."""

    def code(name: str) -> str:
        return change(name) if name.endswith(".py") else name

    data = config.data
    changes: dict[str, Any] = {
        "imports": tuple(map(code, config.imports)),
        "data.path": data.path and change(data.path),
        "data.mix": tuple(map(change, data.mix)),
    }
    for key in functions.KEYS:
        module, _, name = (getattr(data, key) or "").rpartition(":")
        if module:
            changes[f"data.{key}"] = f"{code(module)}:{name}"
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
    if config.train.start_from or needed_phases(config):
        start(config, problem, lambda: dataset, device=torch.device("cpu"))  # fails now if the parts do not fit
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


def _pose_onward(config: Config, dataset: Dataset, make_env: Callable[[], Any] | None) -> Problem:
    origin = find_run(config.train.start_from)
    earlier = origin.record.problem
    if missing := [seed for seed in config.train.seeds if seed not in usable_seeds(origin)]:
        raise ConfigError(f"{origin.folder} has no usable checkpoint for the seeds {missing}. Set train.seeds.")
    if earlier.units.spaces != dataset.spaces:
        raise ConfigError(f"{origin.folder} was trained on other observations or actions than this data has.")
    old, new = origin.config().flat(), config.flat()
    fixed = ("model.model_name", "data.history", "data.action_bounds", "data.observation_", "data.reward_scaling")
    if changed := [key for key in new if key.startswith(fixed) and old.get(key) != new[key]]:
        raise ConfigError(f"A run that trains on from {origin.folder} cannot change {', '.join(changed)}.")
    steps = origin.record.config["train.total_train_steps"]
    problem = pose(config, dataset, make_env, earlier.units)
    return dataclasses.replace(problem, earlier_steps=earlier.earlier_steps + steps)


def start(config: Config, problem: Problem, dataset: Callable[[], Dataset], **options: Any) -> Trainer:
    """A trainer at step 0, with the weights of `train.start_from` if that is set."""
    trainer = Trainer(config, problem, dataset, **options)
    if config.train.start_from:
        origin = find_run(config.train.start_from)
        saved = [origin.member(seed).load().tensors for seed in config.train.seeds]
        own = [{key: value for key, value in tensors.items() if not key.startswith(PHASE)} for tensors in saved]
        load_members(trainer.policy, own, buffers=False)  # phases and rollouts belong to the new data
    return trainer


def announce(config: Config, problem: Problem) -> None:
    """Tell the user what was found."""
    summary = problem.summary
    mean = "no rewards" if summary["return_mean"] is None else f"mean return {summary['return_mean']:,.1f}"
    counts = f"{counted(summary['episodes'], 'episode')}, {summary['transitions']:,} transitions"
    log.info(f"{config.data.path or 'The data'}: {counts}, {mean}.")
    for warning in problem.warnings:
        log.warning(warning)
    if problem.rollouts_off:
        log.warning(f"Rollouts are off: {problem.rollouts_off}")
