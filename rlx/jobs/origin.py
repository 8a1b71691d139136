"""Training on from another run, the origin, which `--from` names."""

import json
from collections.abc import Mapping
from typing import Any

from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.core import imports
from rlx.core.errors import ConfigError
from rlx.core.spaces import Spaces
from rlx.evaluation.policies import PHASE, StackPolicy
from rlx.runs.run_folder import RunFolder
from rlx.runs.stored_code import load_algorithm, load_environment
from rlx.runs.sweep_folder import find_run
from rlx.training.stack import load_members


def inherited_settings(origin: RunFolder, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a run takes from the one that it trains on from. Where results go is this user's choice."""
    load_algorithm(origin, typed)
    if "env.external.env_name" not in typed and origin.record.problem.env:
        load_environment(origin, origin.record.problem.env)
    chosen_anew = ("tracking.", "train.wandb.", "train.device", "train.cuda_graphs", "train.start_step")
    settings = {key: value for key, value in origin.latest_settings().items() if not key.startswith(chosen_anew)}
    return settings | {"imports": [source for source in settings["imports"] if imports.is_loaded(source)]}


def with_origin_located(config: Config) -> Config:
    """`train.start_from` as the absolute folder of one run, even if the user named a sweep."""
    origin = config.train.start_from
    return config.replace({"train.start_from": find_run(origin).folder.location}) if origin else config


def checked_origin(config: Config, spaces: Spaces) -> RunFolder:
    """The run that `train.start_from` names, if this one can train on from it."""
    origin = find_run(config.train.start_from)
    if missing := [seed for seed in config.train.seeds if seed not in origin.seeds]:
        raise ConfigError(f"{origin.folder} has no usable checkpoint for the seeds {missing}. Set train.seeds.")
    for seed in config.train.seeds:
        origin.chosen_step(seed, config.train.start_step)
    if origin.record.problem.units.spaces != spaces:
        raise ConfigError(f"{origin.folder} was trained on other observations or actions than this run has.")
    old, new = (json.loads(json.dumps(side.flat())) for side in (build_config(base=origin.record.config), config))
    fixed: tuple[str, ...] = (
        "model.model_name",
        "data.history",
        "data.action_bounds",
        "data.observation_",
        "data.reward_scaling",
    )
    fixed += ("data.previous_actions", "data.max_move")
    if changed := [key for key in new if key.startswith(fixed) and old.get(key) != new[key]]:
        raise ConfigError(f"A run that trains on from {origin.folder} cannot change {', '.join(changed)}.")
    return origin


def updates_before(config: Config, origin: RunFolder) -> int:
    """How many updates the weights that this run starts with have had."""
    record, step = origin.record, config.train.start_step
    made = record.config["train.total_train_steps"] if step is None else origin.chosen_step(config.train.seeds[0], step)
    return record.problem.earlier_steps + made


def load_origin(config: Config, stack: StackPolicy) -> None:
    """Take the weights of `train.start_from`, if that is set. Phases and buffers belong to the new data."""
    if config.train.start_from:
        origin = find_run(config.train.start_from)
        saved = [origin.load(seed, config.train.start_step).tensors for seed in config.train.seeds]
        agents = [{key: value for key, value in tensors.items() if not key.startswith(PHASE)} for tensors in saved]
        load_members(stack, agents, buffers=False)
