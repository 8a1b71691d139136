"""The public functions. They wire the adapters to the engine."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlx import jobs
from rlx.config.files import dotted, read_file
from rlx.config.identity import short_name
from rlx.config.loading import build_config
from rlx.config.tree import Config, with_shorthands
from rlx.config.values import checked
from rlx.core.errors import ConfigError
from rlx.core.interrupts import Interrupted
from rlx.core.members import choose_device
from rlx.core.policy import Policy
from rlx.core.settings import Count
from rlx.core.storage import open_folder
from rlx.data import functions
from rlx.data.dataset import Dataset
from rlx.data.loading import open_dataset, reading_keys_set
from rlx.online.opening import Given
from rlx.online.plugin import Plugin
from rlx.online.strategy import Strategy
from rlx.tracking.target import choose_target
from rlx.tracking.tracker import Tracker
from rlx.training import offline, saved
from rlx.training.destination import out_folder
from rlx.training.graphs import require_gpu
from rlx.training.preparing import announce
from rlx.training.problem import settle
from rlx.training.results import Run
from rlx.training.run_folder import RunFolder
from rlx.training.sweep_folder import SweepFolder, find_run

if TYPE_CHECKING:
    import pandas
    from gymnasium.vector import VectorEnv

Location = str | os.PathLike[str]
log = logging.getLogger("rlx")


def _name_of(function: Any) -> str:
    return f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"


class _Inputs:
    """Arguments as config layers. Arrays and functions cannot be stored in a config, so they are kept beside it."""

    def __init__(self, dataset: Any, overrides: Mapping[str, Any] | None, config: Location | None) -> None:
        keys = dict(dotted(overrides or {}))
        given = {key: keys[f"data.{key}"] for key in functions.KEYS if callable(keys.get(f"data.{key}"))}
        for key, function in given.items():
            keys[f"data.{key}"] = _name_of(function)
        is_path = isinstance(dataset, str | os.PathLike)
        if dataset is not None:
            keys["data.path"] = dataset if is_path else None
        self.layers = [
            dataset.training_keys if isinstance(dataset, Dataset) else {},
            read_file(config) if config else {},
            keys,
        ]
        self._source, self._functions = None if is_path else dataset, given

    def open(self, config: Config) -> Dataset:
        if not isinstance(self._source, Dataset):
            return open_dataset(config.data, source=self._source, functions=self._functions)
        if changed := reading_keys_set(config.data):
            raise ConfigError(f"This Dataset is already read. Give {', '.join(changed)} to rlx.load_dataset instead.")
        return self._source


def load_dataset(
    dataset: Any, overrides: Mapping[str, Any] | None = None, *, config: Location | None = None
) -> Dataset:
    """Read and check a path, a Minari id, a DataFrame or a dict of arrays. Warnings go to the `rlx` logger."""
    inputs = _Inputs(dataset, overrides, config)
    settings = build_config(*inputs.layers)
    data = inputs.open(settings)
    for warning in settle(settings, data).warnings:
        log.warning(warning)
    spent, defaults = ("data.path", *reading_keys_set(settings.data)), build_config().flat()
    later = {
        key: value for key, value in settings.flat().items() if key.startswith(("data.", "env.")) and key not in spent
    }
    return dataclasses.replace(
        data, training_keys={key: value for key, value in later.items() if value != defaults[key]}
    )


def train(
    algorithm: str | None = None,
    dataset: Any = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: Location | None = None,
    out: Location | None = None,
) -> Run:
    """Train one run in this process, without Ray, or resume the one in `out`.

    `dataset` is anything that `load_dataset` takes or returns.
    `overrides` holds dotted keys of the config tree, and wins over the `config` file. A mistake raises
    `UserError` before any training. Ctrl-C saves a checkpoint, and then raises `KeyboardInterrupt`.
    """
    inputs = _Inputs(dataset, overrides, config)
    layers = [*inputs.layers, {"model.model_name": algorithm} if algorithm else {}]
    return _run(*jobs.resolve(layers, inputs.open, online=False), out, jobs.NOTHING_GIVEN)


def train_online(
    algorithm: str | Strategy | None = None,
    env: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: Location | None = None,
    out: Location | None = None,
    plugins: Sequence[Plugin] = (),
) -> Run:
    """As `train`, but learning in an environment, given by its Gymnasium id.

    `algorithm` may be a `Strategy`. `online.tasks` may be a function, and `data.path` anything that `train` takes.
    """
    keys = {**dict(dotted(overrides or {})), **({"env.external.env_name": env} if env else {})}
    schedule = keys["online.tasks"] if callable(keys.get("online.tasks")) else None
    strategy = algorithm if isinstance(algorithm, Strategy) else None
    keys |= {"online.tasks": _name_of(schedule)} if schedule else {}
    keys |= strategy.settings() if strategy else {"model.model_name": algorithm} if algorithm else {}
    dataset = None if isinstance(keys.get("data.path"), str | os.PathLike) else keys.get("data.path")
    inputs = _Inputs(dataset, keys, config)
    settings, data = jobs.resolve(inputs.layers, inputs.open, online=True, has_data=dataset is not None)
    single = (strategy and not strategy.reusable) or (plugins and not jobs.can_stack(settings))
    if single and len(settings.train.seeds) > 1:
        raise ConfigError("One strategy or plugin object cannot serve several seeds in turn. Give one seed.")
    return _run(settings, data, out, Given(strategy=strategy, schedule=schedule, plugins=plugins))


def _run(settings: Config, data: Dataset | None, out: Location | None, given: Given) -> Run:
    device = choose_device(settings.train.device)
    problem = jobs.prepare(settings, data, given=given)
    if settings.train.cuda_graphs:
        require_gpu(device)
    source = settings.data.path or (problem.experiences[-1].id if problem.experiences else "arrays")
    name = f"{settings.model.model_name}-{Path(source).stem}-{short_name(settings, problem.fingerprint)}"
    run = RunFolder(out_folder(out, name))
    target = choose_target(settings, run.folder)
    with run.folder.lock():
        run.open(settings, problem)
        announce(settings, problem)
        with Tracker(run.folder, target) as tracker:
            interrupted = jobs.fit(run, settings, data, given)
    result = dataclasses.replace(run.result(), mlflow=tracker.outcome)
    if interrupted:
        raise Interrupted(result)
    return result


def load_policy(run: Location, seed: int | None = None) -> Policy:
    """The policy in a run's folder, an RLlib checkpoint, or a sweep's best run.

    Without a seed, it is that of the lowest one that did not diverge.
    """
    return saved.load_policy(find_run(run), seed)


def load_learned_env(run: Location, num_envs: int = 1, overrides: Mapping[str, Any] | None = None) -> "VectorEnv":
    """A run's learned dynamics as a Gymnasium vector environment. They are trained first if the run has none.

    `overrides` may hold keys under `env.learned`, and `eval.max_episode_steps`.
    """
    return offline.learned_env(find_run(run), checked("num_envs", Count, num_envs), dict(dotted(overrides or {})))


def load_results(folder: Location) -> "pandas.DataFrame":
    """A row for each run and seed, with its settings and last metrics. A sweep's best run comes first."""
    import pandas

    sweep = SweepFolder(open_folder(folder))
    rows = []
    for run_folder, run in sweep.runs(active=sweep.folder.locked()):
        settings = with_shorthands(run_folder.latest_settings())
        settings.update(run.changes[-1]["params"] if run.changes else run.params)
        for member in run.members:
            rows.append({
                "run": run.id, "seed": member.seed, "status": member.status, "algorithm": run.algorithm,
                "steps": member.steps, "return_mean": member.return_mean, "score": run.score,
                "run_dir": run.run_dir, **settings, **member.metrics,
            })  # fmt: skip
    return pandas.DataFrame(rows).astype({"return_mean": float, "score": float}).copy()  # astype splits its blocks
