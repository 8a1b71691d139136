"""Checking that a dataset, its environment and an algorithm fit together, before training."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

from rlx.algorithms import registry
from rlx.config.environment import at_own_length, env_plan, score_scale
from rlx.config.schedule import phases_of
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.wording import counted
from rlx.data.dataset import Dataset
from rlx.data.familiarity import fit_familiarity
from rlx.data.ingest.action_scale import refuse_unknown_scale
from rlx.data.ingest.diagnosis import dataset_warnings, idle_rewards, little_data_warning, refuse_actions_off_scale
from rlx.data.scaling import action_bounds, fit_units, with_costs
from rlx.data.units import Scaler, Units
from rlx.envs.fitting import check_action_scale, check_bounds, probe
from rlx.envs.making import EnvPlan, reference_scores
from rlx.jobs.image_checks import check_algorithm_takes_images, check_image_settings
from rlx.jobs.origin import checked_origin, updates_before
from rlx.runs.problem import Problem
from rlx.training.estimating import check_estimates

log = logging.getLogger("rlx")
_COST_KEYS = "Set data.limits, data.cost or data.cost_fn."


def check_algorithm_fits(config: Config, dataset: Dataset) -> None:
    """Refuse an algorithm that needs something that the dataset lacks."""
    check_algorithm_takes_images(config, dataset.spaces)
    name = config.model.model_name
    algorithm = registry.algorithm_class(name, discrete=dataset.spaces.discrete)
    needs_rewards = algorithm.needs_rewards(config.hp)
    if needs_rewards and dataset.rewards is None:
        raise ConfigError(f"{name} needs rewards, and the data has none. Set data.reward or data.reward_fn, or use bc.")
    if needs_rewards and not algorithm.keeps_costs and (reason := idle_rewards(dataset)):
        raise ConfigError(f"{name} learns from rewards. {reason} Or use bc.")
    if dataset.spaces.mask and not algorithm.keeps_masks:
        raise ConfigError(
            f"{name} would make choices that the mask forbids. Use bc, cql or bcq, or data.action_mask=none."
        )
    if "costs" in algorithm.batch_fields and dataset.costs is None:
        raise ConfigError(f"{name} needs costs. {_COST_KEYS}")
    algorithm.check_data(dataset)


def check_phases(config: Config, dataset: Dataset) -> None:
    check_image_settings(config, dataset.spaces)
    phases = phases_of(config)
    if "q" in phases and dataset.rewards is None:
        raise ConfigError("The phase q needs rewards. Set data.reward or data.reward_fn.")
    if "b" in phases and dataset.spaces.discrete:
        raise ConfigError("The phase b models continuous actions, and the data's are discrete. Use bc to clone them.")
    has_function = config.data.reward_fn or "reward_fn" in dataset.functions
    if {"d", "d_ope"} & set(phases) and config.env.learned.with_reward is False and not has_function:
        raise ConfigError("env.learned.with_reward is false, so rewards must come from data.reward_fn. Set it.")


def check_training_data(config: Config, dataset: Dataset, make_env: Callable[[], Any] | None = None) -> Problem:
    """All the checks for training on a dataset. A run that trains on from another keeps that run's units."""
    origin = checked_origin(config, dataset.spaces) if config.train.start_from else None
    check_algorithm_fits(config, dataset)
    scaling = registry.algorithm_class(config.model.model_name, discrete=dataset.spaces.discrete).reward_scaling
    problem = check_data_and_env(config, dataset, make_env, scaling, origin.record.problem.units if origin else None)
    check_phases(config, dataset)
    return dataclasses.replace(
        problem,
        warnings=(*problem.warnings, *check_estimates(config, dataset)),
        earlier_steps=updates_before(config, origin) if origin else 0,
    )


def check_data_and_env(
    config: Config,
    dataset: Dataset,
    make_env: Callable[[], Any] | None = None,
    reward_scaling: str = "none",
    units: Units | None = None,
) -> Problem:
    """Check the dataset against the environment, and fit the scalers.

    `make_env` replaces the configured environment, and `units` replace the fitted ones. `reward_scaling` is what
    `data.reward_scaling=auto` stands for.
    """
    spec = dataset.info.metadata.env_spec
    plan = env_plan(config, EnvPlan.from_spec(spec) if spec else None)
    bounds, off = None, None
    if make_env:
        plan, bounds = None, probe(make_env, "that was given", dataset.spaces)
    elif plan is None:
        off = "the data names no environment, and env.external.env_name is not set."
    else:
        try:
            bounds = probe(plan.make, plan.id, dataset.spaces)
        except UserError as error:
            if config.env.external.env_name:
                raise
            off = f"the dataset's own environment is not usable. {error}"
    if config.eval.n_eval_episodes == 0:
        off = "eval.n_eval_episodes is 0."

    bounded = bool(units or bounds or config.data.action_bounds or dataset.info.metadata.action_bounds)
    units = with_costs(units or fit_units(dataset, config.data, bounds, reward_scaling), dataset)
    if config.data.max_cost_rate is not None and dataset.costs is None:
        raise ConfigError(f"data.max_cost_rate is set, but the data has no costs. {_COST_KEYS}")
    if bounds and plan:
        check_action_scale(plan.id, dataset, bounds)
        check_bounds(plan.id, units, bounds)
    if bounded and not dataset.spaces.discrete:
        if dataset.info.maybe_normalised and (bounds or config.data.action_bounds):
            refuse_unknown_scale(action_bounds(dataset, config.data, bounds))
        refuse_actions_off_scale(dataset, units, typed=bool(config.data.action_bounds))
    logged_scores = dataset.info.metadata.reference_scores if spec is None or (plan and plan.id == spec["id"]) else None
    scores = logged_scores or (reference_scores(plan.id) if plan else None)
    scores = at_own_length(scores, plan, EnvPlan.from_spec(spec) if spec else None)
    return Problem(
        units=units,
        fingerprint=dataset.fingerprint,
        summary=dataset.summary(),
        env=plan,
        rollouts_off=off,
        reference_scores=score_scale(config, scores),
        warnings=tuple(dataset_warnings(dataset, config.data, units, bounded=bounded)),
        little_data=little_data_warning(dataset),
        logged=Scaler.of(*dataset.observation_stats[2:]),
        familiar=fit_familiarity(dataset),
    )


def announce_data(config: Config, problem: Problem) -> None:
    """Tell the user what the checks found."""
    summary = problem.summary
    mean = "no rewards" if summary["return_mean"] is None else f"mean return {summary['return_mean']:,.1f}"
    if summary.get("cost_rate") is not None:
        mean += f", cost rate {summary['cost_rate']:.3g}"
    counts = f"{counted(summary['episodes'], 'episode')}, {summary['transitions']:,} transitions"
    if summary["transitions"]:
        log.info(f"{config.data.path or 'The data'}: {counts}, {mean}.")
    for warning in problem.warnings:
        log.warning(warning)
    if problem.rollouts_off:
        log.warning(f"Rollouts are off: {problem.rollouts_off}")
