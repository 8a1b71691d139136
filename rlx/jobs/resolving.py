"""From a caller's arguments to one config and its dataset, and the one place that chooses a kind of job."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlx.algorithms import registry
from rlx.config.code import with_absolute_paths
from rlx.config.files import dotted, read_file
from rlx.config.loading import build_config, for_actions
from rlx.config.online import OnlineSettings
from rlx.config.tree import Config
from rlx.config.values import checked
from rlx.core.errors import ConfigError
from rlx.data.dataset import Dataset
from rlx.data.ingest import functions
from rlx.data.ingest.loading import open_dataset, reading_keys_set
from rlx.jobs.job import NO_OBJECTS, Job, UserObjects
from rlx.jobs.offline import OfflineJob
from rlx.jobs.online import OnlineJob
from rlx.jobs.online_checks import actions_are_discrete, with_budget
from rlx.jobs.origin import inherited_settings, with_origin_located
from rlx.runs.sweep_folder import find_run
from rlx.tracking.target import with_store


def name_of_function(function: Any) -> str:
    return f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"


class Inputs:
    """Arrays and functions cannot be stored in a config, so they are kept beside its `layers`."""

    def __init__(
        self, dataset: Any, overrides: Mapping[str, Any] | None, config: str | os.PathLike[str] | None
    ) -> None:
        keys = dict(dotted(overrides or {}))
        given = {key: keys[f"data.{key}"] for key in functions.KEYS if callable(keys.get(f"data.{key}"))}
        for key, function in given.items():
            keys[f"data.{key}"] = name_of_function(function)
        is_path = isinstance(dataset, str | os.PathLike)
        if dataset is not None:
            keys["data.path"] = dataset if is_path else None
        self.layers = [
            dataset.training_keys if isinstance(dataset, Dataset) else {},
            read_file(config) if config else {},
            keys,
        ]
        self._source, self._functions = None if is_path else dataset, given

    @property
    def has_data(self) -> bool:
        """Whether a dataset was given that `data.path` cannot name."""
        return self._source is not None

    def open(self, config: Config) -> Dataset:
        if not isinstance(self._source, Dataset):
            return open_dataset(config.data, source=self._source, functions=self._functions)
        if changed := reading_keys_set(config.data):
            raise ConfigError(f"This Dataset is already read. Give {', '.join(changed)} to rlx.load_dataset instead.")
        return self._source


def job_class(config: Config) -> type[Job]:
    online = config.online.budget is not None or not registry.main_form(config.model.model_name).learns_offline
    return OnlineJob if online else OfflineJob


def check_job(config: Config, dataset: Dataset | None, user: UserObjects = NO_OBJECTS) -> Job:
    return job_class(config).check(config, dataset, user)


def resolve(
    layers: Sequence[Mapping[str, Any]],
    open_data: Callable[[Config], Dataset] = lambda config: open_dataset(config.data),
    *,
    kind: type[Job] | None = None,
    has_data: bool = False,
) -> tuple[Config, Dataset | None]:
    """The config and its dataset. The config is built twice, since the data's actions decide the algorithm's form.

    By default the config decides the `kind` of job. `has_data` says that `open_data` needs no `data.path`.
    """
    typed = {key: value for layer in layers for key, value in dotted(layer)}
    origin = checked("train.start_from", str | None, typed.get("train.start_from"))
    base = inherited_settings(find_run(origin), typed) if origin else None
    if base and (kind is OnlineJob or any(key.startswith("online.") for key in typed) or base.get("online.budget")):
        del base["train.total_train_steps"]  # it counted updates, or was worked out from a budget
        if "train.total_train_steps" in typed:
            base["online.budget"] = None

    def build(*more: Mapping[str, Any]) -> Config:
        return with_store(with_origin_located(with_absolute_paths(build_config(*layers, *more, base=base))))

    config = build()
    if config.train.start_step is not None and not origin:
        raise ConfigError("--step (train.start_step) names a checkpoint of the run in --from, which is not set.")
    if (kind or job_class(config)) is OnlineJob:
        dataset = open_data(config) if has_data or config.data.path else None
        discrete = dataset.spaces.discrete if dataset else actions_are_discrete(config)
        return with_budget(build(for_actions(discrete)), dataset, typed), dataset
    if job_class(config) is OnlineJob:
        raise ConfigError(f"This run of {config.model.model_name} learns in an environment. Use `rlx online`.")
    if config.online != OnlineSettings():
        raise ConfigError("The keys under online are for `rlx online`. In a sweep, set online.budget too.")
    dataset = open_data(config)
    return build(for_actions(dataset.spaces.discrete)), dataset
