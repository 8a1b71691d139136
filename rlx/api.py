"""The public functions. They wire the adapters to the engine."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlx.config.files import dotted, read_file
from rlx.config.identity import short_name
from rlx.config.loading import build_config, for_actions
from rlx.config.tree import Config, with_shorthands
from rlx.config.values import checked
from rlx.core.errors import ConfigError
from rlx.core.interrupts import Interrupted, interruptible
from rlx.core.members import choose_device
from rlx.core.policy import Policy
from rlx.core.settings import Count
from rlx.core.storage import open_folder
from rlx.data import functions
from rlx.data.dataset import Dataset
from rlx.data.loading import open_dataset, reading_keys_set
from rlx.tracking.target import choose_target, with_store
from rlx.tracking.tracker import Tracker
from rlx.training import offline, saved
from rlx.training.destination import out_folder
from rlx.training.preparing import announce, prepare, start, with_absolute_paths
from rlx.training.problem import settle
from rlx.training.progress import ProgressBar
from rlx.training.recorder import Recorder
from rlx.training.results import Run
from rlx.training.run_folder import RunFolder
from rlx.training.sweep_folder import SweepFolder, find_run, phases_home

if TYPE_CHECKING:
    import pandas
    from gymnasium.vector import VectorEnv

Location = str | os.PathLike[str]
log = logging.getLogger("rlx")


class _Inputs:
    """Arguments as config layers. Arrays and functions cannot be stored in a config, so they are kept beside it."""

    def __init__(self, dataset: Any, overrides: Mapping[str, Any] | None, config: Location | None) -> None:
        keys = dict(dotted(overrides or {}))
        given = {key: keys[f"data.{key}"] for key in functions.KEYS if callable(keys.get(f"data.{key}"))}
        for key, function in given.items():
            keys[f"data.{key}"] = f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"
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
    origin = {key: value for layer in layers for key, value in dotted(layer)}.get("train.start_from")
    origin = checked("train.start_from", str | None, origin)
    base = {**find_run(origin).latest_settings(), "train.device": "auto"} if origin else None
    settings = build_config(*layers, base=base)
    choose_device(settings.train.device)
    data = inputs.open(with_absolute_paths(settings))
    settings = with_store(with_absolute_paths(build_config(*layers, for_actions(data.spaces.discrete), base=base)))
    problem = prepare(settings, data)

    name = f"{settings.model.model_name}-{Path(settings.data.path or 'arrays').stem}"
    run = RunFolder(out_folder(out, f"{name}-{short_name(settings, data.fingerprint)}"))
    target = choose_target(settings, run.folder)
    with run.folder.lock():
        run.open(settings, problem)
        announce(settings, problem)
        with Tracker(run.folder, target) as tracker:
            done = all(run.member(seed).done(verify=True) for seed in run.seeds)
            interrupted = not done and _fit(run, settings, data)
    result = dataclasses.replace(run.result(), mlflow=tracker.outcome)
    if interrupted:
        raise Interrupted(result)
    return result


def _fit(run: RunFolder, config: Config, dataset: Dataset) -> bool:
    """Train to the end, and say whether the user stopped it first."""
    trainer = start(config, run.record.problem, lambda: dataset, phases_home=phases_home(run.folder))
    recorder = Recorder([run.member(seed) for seed in run.seeds])
    try:
        with interruptible() as stopping:
            recorder.attach(trainer)
            if trainer.prepare(stopping):
                resumed = f", from step {trainer.step:,}" if trainer.step else ""
                log.info(f"Training seeds {run.seeds} on {trainer.members.device} in {run.folder}{resumed}.")
                with ProgressBar(trainer) as bar:
                    trainer.callbacks.append(bar)
                    trainer.run(stop=stopping)
            if not trainer.finished:
                recorder.save(trainer, stopped=True)
    finally:
        trainer.close()
    return not trainer.finished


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
    return pandas.DataFrame(rows).astype({"return_mean": float, "score": float})
