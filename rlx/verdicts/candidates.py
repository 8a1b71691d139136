"""The candidates in some folders, and the log that they share."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.config.code import with_absolute_paths
from rlx.config.files import dotted
from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.members import choose_device
from rlx.core.spaces import refuse_images
from rlx.core.storage import Folder
from rlx.data.dataset import Dataset
from rlx.data.ingest.loading import reopen_dataset
from rlx.data.limits import Limit, limit_costs, read_limits
from rlx.data.scaling import with_costs
from rlx.evaluation.policies import StackPolicy
from rlx.runs.problem import Problem
from rlx.runs.results import params_text
from rlx.runs.run_folder import RunFolder
from rlx.runs.stored_code import stored_config
from rlx.runs.sweep_folder import SweepFolder
from rlx.runs.verdict import Baseline, Pick
from rlx.saved.policies import load_stack

log = logging.getLogger("rlx")
_KEYS = (
    "env.", "eval.n_eval_episodes", "eval.seed", "eval.max_episode_steps", "data.path", "data.limits",
    "data.max_cost_rate", "imports", "train.device", "train.threads",
)  # fmt: skip


@dataclass(frozen=True)
class Entrant:
    """A run, with those of its seeds that finished."""

    run: RunFolder
    picks: tuple[Pick, ...]

    @property
    def settings(self) -> str:
        return f"{self.run.record.config['model.model_name']} {params_text(self.run.record.params)}".strip()

    def stack(self, case: "Case") -> StackPolicy:
        config = stored_config(self.run, case.overrides)
        return load_stack(self.run, config, [pick.seed for pick in self.picks], choose_device(case.config.train.device))


@dataclass(frozen=True)
class Case:
    """What the candidates are judged on."""

    config: Config
    """What the first run says of the log and the environment, with the judge's own keys."""
    problem: Problem
    dataset: Dataset
    overrides: dict[str, Any]


def entrants(folders: Sequence[Folder]) -> list[Entrant]:
    home, found, names = folders[0].location, dict[str, Entrant](), set[str]()
    for folder in folders:
        for run, result in SweepFolder(folder).runs(active=False):
            seeds = [member.seed for member in result.members if member.status == "finished"]
            if run.record.problem.experiences:
                raise UserError(f"{run.folder} learned online, so there is no logged controller to weigh it against.")
            if unfinished := [m.seed for m in result.members if m.status not in ("finished", "diverged")]:
                log.warning(f"{run.id} is left out for its unfinished seeds {unfinished}.")
            if not seeds or run.folder.location in found or "agent" not in run.record.config["model.train_schedule"]:
                continue
            label = run.id if run.id not in names else f"{run.id}-{len(found) + 1}"
            names.add(label)
            place = run.folder.location
            place = "" if place == home else place.removeprefix(f"{home}/")
            picks = [
                Pick(
                    name=f"{label}/seed-{seed}",
                    run=place,
                    seed=seed,
                    sha256=run.member(seed).manifest().checkpoints[-1].sha256,
                )
                for seed in seeds
            ]
            found[run.folder.location] = Entrant(run, tuple(picks))
    if not found:
        raise UserError(
            f"No run in {', '.join(map(str, folders))} has finished with a policy, so nothing can be judged."
        )
    return sorted(found.values(), key=lambda entrant: entrant.picks[0].name)


def open_case(rivals: Sequence[RunFolder], overrides: Mapping[str, Any], dataset: Dataset | None = None) -> Case:
    """`dataset` is the runs' own, if the caller has it open."""
    keys, first = dict(dotted(overrides)), rivals[0]
    if others := [key for key in keys if not key.startswith(_KEYS)]:
        raise ConfigError(
            f"{others[0]} is settled by the runs. These can be set here: {', '.join(k.rstrip('.') for k in _KEYS)}."
        )
    problem = first.record.problem
    refuse_images(problem.units.spaces, "The judge", "Score the runs in their environment, with rlx evaluate.")
    for run in rivals:
        theirs = run.record.problem
        if (theirs.fingerprint, theirs.units.spaces) != (problem.fingerprint, problem.units.spaces):
            raise UserError(
                f"{first.folder} and {run.folder} were trained on different data, rewards or costs, so they have no "
                "one baseline. Judge each log's runs by themselves."
            )
    of_log = ("data.", "env.external.", "eval.n_eval", "eval.seed", "eval.max", "imports")
    base = {key: value for key, value in stored_config(first, keys).flat().items() if key.startswith(of_log)}
    rates = [rate for run in rivals if (rate := run.record.config.get("data.max_cost_rate")) is not None]
    base |= {"data.max_cost_rate": min(rates, default=None), "model.model_name": "bc"}
    stored, config = build_config(base=base), with_absolute_paths(build_config(keys, base=base))
    dataset = dataset or reopen_dataset(dataclasses.replace(stored.data, path=config.data.path), problem.fingerprint)
    if dataset.rewards is None:
        raise ConfigError(
            "The log has no rewards, so no policy is better than another. Train with data.reward or data.reward_fn."
        )
    limits = problem.units.limits
    if config.data.limits != stored.data.limits:
        limits = read_limits(config.data.limits, dataset.spaces.observation_names)
    dataset = _with_limits(dataset, problem, limits)
    if config.data.max_cost_rate is not None and dataset.costs is None:
        raise ConfigError("data.max_cost_rate is set, but the log has no costs. Set data.limits too.")
    return Case(config, dataclasses.replace(problem, units=with_costs(problem.units, dataset)), dataset, keys)


def _with_limits(dataset: Dataset, problem: Problem, limits: tuple[Limit, ...]) -> Dataset:
    """The judge may be given limits that training did not have."""
    units, costs = problem.units, dataset.costs
    if limits != units.limits:
        change = limit_costs(limits, dataset.next_observations) - limit_costs(units.limits, dataset.next_observations)
        costs = change if costs is None else costs + change
    unrecorded = dataset.costs is not None and units.cost_rate is None  # a run of format 1, with a cost function
    info = dataclasses.replace(
        dataset.info, limits=limits, cost_sources=("cost_fn",) if unrecorded else units.cost_sources
    )
    return dataclasses.replace(dataset, costs=costs, info=info)


def episode_sums(dataset: Dataset, values: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], np.cumsum(values, dtype=np.float64)])[dataset.episode_starts])


def baseline_of(dataset: Dataset, max_cost_rate: float | None) -> Baseline:
    assert dataset.episode_returns is not None
    return Baseline(
        value=float(dataset.episode_returns.mean()),
        deviation=float(dataset.episode_returns.std()),
        episodes=dataset.episodes,
        steps=len(dataset) / dataset.episodes,
        cost_rate=dataset.cost_rate,
        cost_deviation=None if dataset.costs is None else float(episode_sums(dataset, dataset.costs).std()),
        usual_cost=dataset.usual_cost,
        allowed_cost_rate=dataset.cost_rate if max_cost_rate is None else max_cost_rate,
        limits=dataset.info.limits,
    )
