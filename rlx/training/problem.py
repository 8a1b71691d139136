"""What a config and its dataset settle before training: units, the environment, reference scores."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.algorithms import registry
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.spaces import Spaces
from rlx.data.dataset import Dataset
from rlx.data.diagnosis import dataset_warnings
from rlx.data.scaling import Limits, fit_units
from rlx.data.units import Units
from rlx.envs.making import EnvPlan, check_fit, env_action_bounds
from rlx.envs.reference_scores import reference_scores


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Stored with the run, so that its policies act and are scored without the dataset."""

    units: Units
    fingerprint: str
    summary: dict[str, Any]
    env: EnvPlan | None
    rollouts_off: str | None
    """Why there are no rollouts, if there are none."""
    reference_scores: tuple[float, float] | None
    warnings: tuple[str, ...]
    earlier_steps: int = 0
    """Updates made by the runs that this one trains on from."""
    experiences: tuple[EnvPlan, ...] = ()
    """The environments that an online run trains in, in turn."""


def pose(
    config: Config, dataset: Dataset, make_env: Callable[[], Any] | None = None, units: Units | None = None
) -> Problem:
    """Check that algorithm, data and environment fit together.

    `make_env` replaces the configured environment, and `units` those that would be fitted.
    """
    name = config.model.model_name
    algorithm = registry.algorithm_class(name, discrete=dataset.spaces.discrete)
    if "rewards" in algorithm.batch_fields and dataset.rewards is None:
        raise ConfigError(f"{name} needs rewards, and the data has none. Set data.reward or data.reward_fn, or use bc.")
    if "costs" in algorithm.batch_fields and dataset.costs is None:
        raise ConfigError(f"{name} needs costs. Set data.cost_fn.")
    return settle(config, dataset, make_env, algorithm.reward_scaling, units)


def settle(
    config: Config,
    dataset: Dataset,
    make_env: Callable[[], Any] | None = None,
    reward_scaling: str = "none",
    units: Units | None = None,
) -> Problem:
    """The part that no algorithm bears on, but for what `data.reward_scaling=auto` stands for."""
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
    units = units or fit_units(dataset, config.data, bounds, reward_scaling)
    if bounds and plan:
        _check_scale(plan.id, dataset, bounds)
        check_bounds(plan.id, units, bounds)
    own = dataset.info.metadata.reference_scores if spec is None or (plan and plan.id == spec["id"]) else None
    return Problem(
        units=units,
        fingerprint=dataset.fingerprint,
        summary=dataset.summary(),
        env=plan,
        rollouts_off=off,
        reference_scores=score_scale(config, own or (reference_scores(plan.id) if plan else None)),
        warnings=tuple(dataset_warnings(dataset, config.data, units, bounded=bounded)),
    )


def env_plan(config: Config, known: EnvPlan | None) -> EnvPlan | None:
    """The environment that the config names, or else the known one, with the config's arguments."""
    external = config.env.external
    if external.env_name and not (known and known.id == external.env_name):
        known = EnvPlan(id=external.env_name, observe_task=bool(known and known.observe_task))
    return known and dataclasses.replace(
        known,
        kwargs={**known.kwargs, **external.env_kwargs},
        task={**(known.task or {}), **external.task} if external.task else known.task,
        max_episode_steps=config.eval.max_episode_steps or known.max_episode_steps,
    )


def score_scale(config: Config, known: tuple[float, float] | None) -> tuple[float, float] | None:
    external = config.env.external
    if not external.score_normalize:
        return None
    if external.score_norm_min is None or external.score_norm_max is None:
        return known
    return external.score_norm_min, external.score_norm_max


def probe(make_env: Callable[[], Any], name: str, spaces: Spaces) -> Limits | None:
    """Make the environment once, check that it fits, and return its action bounds."""
    env = make_env()
    try:
        check_fit(env, name, spaces)
        try:  # now, and not at the first evaluation
            env.reset(seed=0)
            env.step(env.action_space.sample())
        except Exception as error:
            raise ConfigError(f"The environment {name} fails when it runs: {type(error).__name__}: {error}") from error
        return env_action_bounds(env)
    finally:
        env.close()


def check_bounds(name: str, units: Units, bounds: Limits | None) -> None:
    """The environment would clip wider actions in silence, and the scores would mean nothing."""
    low, high = np.array(units.action_low), np.array(units.action_high)
    slack = 1e-5 * (high - low)
    if bounds and ((low < bounds[0] - slack).any() or (high > bounds[1] + slack).any()):
        raise _misfit(name, bounds, f"are bounded by {low.min():g} and {high.max():g}")


def _check_scale(name: str, dataset: Dataset, bounds: Limits) -> None:
    """Actions logged before clipping stray past the bounds. Those on another scale lie far from them."""
    (low, high), (least, most, mean, _) = bounds, dataset.action_stats
    if ((2 * low - high > mean) | (mean > 2 * high - low)).any():
        raise _misfit(name, bounds, f"run from {least.min():g} to {most.max():g}")


def _misfit(name: str, bounds: Limits, in_data: str) -> ConfigError:
    return ConfigError(
        f"The environment {name} does not fit the data: its actions lie between {bounds[0].min():g} and "
        f"{bounds[1].max():g}, but the data's {in_data}. Check env.external.env_name and data.action_bounds."
    )
