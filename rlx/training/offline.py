"""Using a saved run with its data and no simulator: off-policy estimates, and the learned environment."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rlx.config.identity import stacked
from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError
from rlx.core.members import choose_device
from rlx.data.loading import open_dataset, reading_keys, reopen_dataset
from rlx.dynamics.ensemble import Ensemble
from rlx.evaluation.support import support_metrics
from rlx.training import saved
from rlx.training.estimating import check_estimates, discounts, estimate
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore
from rlx.training.preparing import check_phases, with_absolute_paths
from rlx.training.problem import settle
from rlx.training.results import mean_and_error
from rlx.training.run_folder import RunFolder
from rlx.training.supply import Supply
from rlx.training.sweep_folder import phases_home

if TYPE_CHECKING:
    from rlx.dynamics.environment import LearnedEnv

log = logging.getLogger("rlx")
_DATA_KEYS = tuple(f"data.{name}" for name in ("path", "seed", "held_out", "random_share", *reading_keys()))
"""Those that choose the data. The others decide the units, which a trained policy cannot change."""


def _supply(run: RunFolder, config: Config) -> Supply:
    """The run's own data or, if the config names other data, that in the run's units."""
    problem, device = run.record.problem, choose_device(config.train.device)
    if config.data == saved.policy_config(run.record.config).data:
        dataset = reopen_dataset(config.data, problem.fingerprint)
    else:
        dataset = open_dataset(with_absolute_paths(config).data)
        if dataset.spaces != problem.units.spaces:
            raise ConfigError(f"{run.folder} was trained on other observations or actions than this data has.")
        problem = settle(config, dataset, units=problem.units)
    check_phases(config, dataset)
    return Supply(config, problem, lambda: dataset, device)


def _dynamics(run: RunFolder, supply: Supply) -> Ensemble:
    ensemble = PhasePlan("d", supply.config).model(supply.units, supply.device)
    supply.world(ensemble)  # fails now if the user's functions do
    PhaseStore(supply, {"d": ensemble}, phases_home(run.folder), read_only=True).advance()
    return ensemble


def evaluate(run: RunFolder, method: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Estimate the value of each seed's last checkpoint."""
    config = saved.overridden(run, overrides, "eval", "env", "train.phase_seed", data_keys=_DATA_KEYS)
    seeds, stack = saved.load_usable(run, choose_device(config.train.device))
    config = stacked([(config.replace({"eval.ope.methods": (method,)}), seed) for seed in seeds])
    supply = _supply(run, config)
    warnings = list(dict.fromkeys([*supply.problem.warnings, *check_estimates(config, supply.dataset)]))
    for warning in warnings:
        log.warning(warning)
    values = estimate(method, stack, supply, _dynamics(run, supply) if method == "mb_ope" else None)
    with threads(1):
        support = support_metrics(stack, len(seeds), supply.transitions)
    found = {
        seed: {**own._asdict(), "discount": discount, **{name: each[index] for name, each in support.items()}}
        for index, (seed, own, discount) in enumerate(zip(seeds, values, discounts(method, config), strict=True))
    }
    blank = dict.fromkeys(found[seeds[0]])
    sound = {seed: own for seed, own in found.items() if math.isfinite(own["value"])}
    members = [{"seed": seed, **sound.get(seed, blank)} for seed in run.seeds]
    value, error = mean_and_error([member["value"] for member in members])
    summary = {"value": value, "error": error, "warnings": warnings}
    return {"method": method, "run_dir": run.folder.location, "members": members, **summary}


def learned_env(run: RunFolder, num_envs: int, overrides: Mapping[str, Any]) -> "LearnedEnv":
    from rlx.dynamics.environment import LearnedEnv

    config = saved.overridden(run, overrides, "env.learned", "eval.max_episode_steps", "train.phase_seed")
    schedule = dataclasses.replace(config.model, train_schedule=("d",))
    supply = _supply(run, dataclasses.replace(config, model=schedule))
    steps = config.eval.max_episode_steps or int(np.diff(supply.dataset.episode_starts).max())
    return LearnedEnv(supply.world(_dynamics(run, supply)), supply.transitions, num_envs, steps)
