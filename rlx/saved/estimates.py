"""Using a saved run with its data and no simulator: off-policy estimates, and the learned environment."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rlx.config.code import with_absolute_paths
from rlx.config.identity import stacked
from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError
from rlx.core.members import choose_device
from rlx.data.ingest.loading import open_dataset, reading_keys, reopen_dataset
from rlx.dynamics.ensemble import Ensemble
from rlx.evaluation.support import support_metrics
from rlx.jobs.data_checks import check_data_and_env, check_phases
from rlx.runs.results import mean_and_error
from rlx.runs.run_folder import RunFolder
from rlx.runs.stored_code import load_environment
from rlx.runs.sweep_folder import phases_home
from rlx.saved.policies import load_usable, member_facts, overridden
from rlx.training.data import TrainingData
from rlx.training.estimating import check_estimates, discounts, estimate
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore

if TYPE_CHECKING:
    from rlx.dynamics.environment import LearnedEnv

log = logging.getLogger("rlx")
_DATA_KEYS = tuple(f"data.{name}" for name in ("path", "seed", "held_out", "random_share", *reading_keys()))
"""The keys that choose the data. The others decide the units, which a trained policy cannot change."""


def _training_data(run: RunFolder, config: Config) -> TrainingData:
    """The run's own data or, if the config names other data, that in the run's units."""
    problem, device = run.record.problem, choose_device(config.train.device)
    if config.data == build_config(base=run.record.config).data:
        dataset = reopen_dataset(config.data, problem.fingerprint)
    else:
        dataset = open_dataset(with_absolute_paths(config).data)
        if dataset.spaces != problem.units.spaces:
            raise ConfigError(f"{run.folder} was trained on other observations or actions than this data has.")
        if problem.env and config.env.external.env_name:
            load_environment(run, problem.env)
        problem = check_data_and_env(config, dataset, units=problem.units)
    check_phases(config, dataset)
    return TrainingData(config, problem, device, dataset)


def _dynamics(run: RunFolder, data: TrainingData, phase: str) -> Ensemble:
    ensemble = PhasePlan(phase, data.config).model(data.units, data.device)
    data.world(ensemble)  # fails now if the user's functions do
    PhaseStore(data, {phase: ensemble}, phases_home(run.folder), read_only=True).advance()
    return ensemble


def evaluate(run: RunFolder, method: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Estimate the value of each seed's last checkpoint."""
    config = overridden(run, overrides, "eval", "env", "train.phase_seed", data_keys=_DATA_KEYS)
    seeds, stack = load_usable(run, config)
    config = stacked([(config.replace({"eval.ope.methods": (method,)}), seed) for seed in seeds])
    data = _training_data(run, config)
    warnings = list(dict.fromkeys([*data.problem.warnings, *check_estimates(config, data.dataset)]))
    for warning in warnings:
        log.warning(warning)
    values = estimate(method, stack, data, _dynamics(run, data, "d_ope") if method == "mb_ope" else None)
    with threads(1):
        support = support_metrics(stack, len(seeds), data.transitions)
    found = {
        seed: {**valuation._asdict(), "discount": discount, **{name: each[index] for name, each in support.items()}}
        for index, (seed, valuation, discount) in enumerate(zip(seeds, values, discounts(method, config), strict=True))
    }
    blank = dict.fromkeys(found[seeds[0]])
    sound = {seed: scores for seed, scores in found.items() if math.isfinite(scores["value"])}
    members = [{**member_facts(run, seed), **sound.get(seed, blank)} for seed in run.seeds]
    value, error = mean_and_error([member["value"] for member in members])
    summary = {"value": value, "error": error, "warnings": warnings}
    return {"method": method, "run_dir": run.folder.location, "members": members, **summary}


def learned_env(run: RunFolder, num_envs: int, overrides: Mapping[str, Any]) -> "LearnedEnv":
    from rlx.dynamics.environment import LearnedEnv

    config = overridden(run, overrides, "env.learned", "eval.max_episode_steps", "train.phase_seed")
    schedule = dataclasses.replace(config.model, train_schedule=("d",))
    data = _training_data(run, dataclasses.replace(config, model=schedule))
    steps = config.eval.max_episode_steps or int(np.diff(data.dataset.episode_starts).max())
    return LearnedEnv(data.world(_dynamics(run, data, "d")), data.transitions, num_envs, steps)
