"""D2C's `Data`: the engine's dataset, the same rows in the script's units, and what an `app_config` means."""

import dataclasses
import functools
from numbers import Integral
from typing import Any

import numpy as np

from rlx.config.code import with_absolute_paths
from rlx.config.d2c_keys import FILES
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, DataError
from rlx.core.members import choose_device
from rlx.core.spaces import refuse_images
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.scalers import Affine, MinMaxScaler, Scale, ScriptUnits, StandardScaler, as_array, create_scaler
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import engine_config
from rlx.data.dataset import Dataset
from rlx.data.ingest import functions
from rlx.data.ingest.functions import StepFunction
from rlx.data.ingest.loading import open_dataset
from rlx.data.selection import split
from rlx.envs.fitting import probe
from rlx.jobs.offline import OfflineJob
from rlx.jobs.origin import with_origin_located
from rlx.jobs.resolving import name_of_function
from rlx.tracking.target import with_store

_COLUMNS = {"reward_fn": "data.reward", "done_fn": "data.terminal"}
_FIXED = {"min_max": {"bounds": ["minimum", "maximum"]}, "standard": {"mean": ["mean"], "std": ["std"]}}
"""For each scaler that the engine has too, its keys `data.observation_X`, and the parameters that go into each."""


class Data:
    """Reads the config once. Later edits to its keys for data apply to the next `Data`."""

    def __init__(self, config: ScriptConfig) -> None:
        self._load(config, noisy=False)

    def _load(self, config: ScriptConfig, *, noisy: bool) -> None:
        given, is_application = config.current(), config.is_application
        keys: dict[str, Any] = {"data.discrete": False, "data.held_out": 0}
        if not noisy and given.get("train.action_noise"):
            config.note("train.action_noise has no effect, because only DataNoise adds noise.")
            keys["data.action_noise"] = 0
        if is_application:
            keys |= reading_keys(config)
            if config.app("data_path") is not None and not isinstance(self, DataMix):
                keys["data.path"] = config.app("data_path")
        settings = with_absolute_paths(engine_config(config, keys))
        if settings.data.path is None:
            raise ConfigError(f"Set {'app_config.data_path' if is_application else 'env.external.data_name'}.")
        if noisy and not settings.data.action_noise:
            raise ConfigError("DataNoise needs a deviation in train.action_noise.")
        self._device = choose_device(settings.train.device)

        app_functions = {key: config.app(key) for key in functions.KEYS if callable(config.app(key))}
        dataset = open_dataset(dataclasses.replace(settings.data, action_noise=0), functions=app_functions)
        refuse_images(dataset.spaces, "D2C's interface", "Use rlx.train, or set data.images=none.")
        kept = split(dataset, settings.data).training
        self._rows = np.arange(len(dataset)) if kept is None else kept
        self.reward_line = None
        if is_application:
            self.units = fit_script_units(config, dataset, self._rows)
            self.reward_line = reward_line(self.units.rewards, dataset)
            keys |= scaling_keys(config, self.units)
        else:
            self.units = _benchmark_units(config, dataset, self._rows)
        keys |= self._action_keys(given, settings, noisy=noisy)

        self.settings = with_absolute_paths(engine_config(config, keys)).data
        self.dataset = open_dataset(self.settings, functions=app_functions) if self.settings.action_noise else dataset
        if not is_application:
            self.dataset = _with_model_functions(config, self.dataset, app_functions)

    def _action_keys(self, given: dict[str, Any], settings: Config, *, noisy: bool) -> dict[str, Any]:
        """`basic_info` has the bounds in the script's units, and D2C's noise is a share of the upper one."""
        ends = [np.asarray(given[f"env.basic_info.action_{end}"], dtype=float) for end in ("min", "max")]
        if settings.data.action_bounds or not all(np.isfinite(end).all() for end in ends):
            return {}
        size = self.units.actions.size
        if any(end.size not in (1, size) for end in ends):
            raise ConfigError(f"env.basic_info.action_min and action_max need one value, or {size}.")
        low, high = (np.broadcast_to(end, size) for end in ends)
        keys: dict[str, Any] = {"data.action_bounds": self.units.actions.to_own([low, high]).tolist()}
        if noisy:
            keys["data.action_noise"] = settings.data.action_noise * float(np.mean(2 * abs(high) / (high - low)))
        return keys

    @functools.cached_property
    def data(self) -> ReplayBuffer:
        """The transitions, in the script's units."""
        dataset, units, rows = self.dataset, self.units, self._rows
        ends = dataset.episode_starts[np.searchsorted(dataset.episode_starts, rows, side="right")] - 1
        buffer = _Filled(units.states.size, units.actions.size, len(rows), self._device)
        buffer.add_transitions(
            state=units.states.to_script(dataset.observations[rows]),
            action=units.actions.to_script(dataset.actions[rows]),
            next_state=units.states.to_script(dataset.next_observations[rows]),
            next_action=units.actions.to_script(dataset.actions[np.minimum(rows + 1, ends)]),
            reward=None if dataset.rewards is None else units.rewards.to_script(dataset.rewards[rows]),
            done=dataset.terminals[rows],
            cost=None if dataset.costs is None else dataset.costs[rows],
        )
        buffer.source, buffer.as_filled = self, buffer.checksum()
        return buffer

    @property
    def state_shift_scale(self) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
        """The script's states are (s + shift) * scale."""
        scaler = self.units.states.scaler
        if scaler is None:
            return None, None
        if not isinstance(scaler, Affine):
            raise ConfigError(f"The scaler {scaler.TYPE} has no shift and scale. Use get_scalers('state').")
        origin, width = scaler.line()
        return -origin, 1 / width

    def get_scalers(self, name: str) -> Any:
        """The fitted scaler for `state`, `action` or `reward`, or None if those are not scaled."""
        if name not in ("state", "action", "reward"):
            raise ConfigError(f"The scalers are state, action and reward, not {name!r}.")
        return getattr(self.units, f"{name}s").scaler

    def job(self, config: ScriptConfig, changes: dict[str, Any] | None = None) -> OfflineJob:
        """The engine's job for this data, under the config as it stands now."""
        now = with_store(with_origin_located(with_absolute_paths(engine_config(config, changes or {}))))
        settings = dataclasses.replace(now, data=dataclasses.replace(self.settings, held_out=now.data.held_out))
        job = OfflineJob.check(settings, self.dataset)
        if self.reward_line and not settings.train.start_from:
            scale, shift = self.reward_line
            units = dataclasses.replace(job.problem.units, reward_scale=scale, reward_shift=shift)
            job = dataclasses.replace(job, problem=dataclasses.replace(job.problem, units=units))
        return job


class DataMix(Data):
    """`env.external.data_file_path` is [file, file, ..., [share, share, ...]]. The shares are optional."""

    def __init__(self, config: ScriptConfig) -> None:
        if not isinstance(config.current().get(FILES), list | tuple):
            raise ConfigError("DataMix needs a list of files in env.external.data_file_path.")
        super().__init__(config)


class DataNoise(Data):
    """Adds Gaussian noise to the actions, with a deviation of `train.action_noise` times their upper bound."""

    def __init__(self, config: ScriptConfig, env: Any = None) -> None:
        """`env` then speaks in this data's units."""
        self._load(config, noisy=True)
        if hasattr(env, "use"):
            env.use(self)


class _Filled(ReplayBuffer):
    source: Data
    as_filled: list[int]


def source_of(buffer: Any) -> Data:
    """The engine trains on the dataset behind a buffer, so the buffer must still say the same."""
    if not isinstance(buffer, _Filled) or buffer.checksum() != buffer.as_filled:
        raise DataError(
            "rlx.d2c trains only on the unchanged `.data` of a Data, DataMix or DataNoise, because a buffer knows "
            "neither its episodes nor its units. Save your transitions to a file, or give the arrays to rlx.train."
        )
    return buffer.source


def _benchmark_units(config: ScriptConfig, dataset: Dataset, rows: np.ndarray) -> ScriptUnits:
    given, plan, (size, (low, high)) = config.current(), config.env_plan(), config.env_spaces()
    if (size, len(low)) != (dataset.spaces.observation_size, dataset.spaces.action_size):
        probe(plan.make, plan.id, dataset.spaces)  # says what differs
    states = StandardScaler(dataset.observations[rows]) if given.get("env.external.state_normalize") else None
    scaled = given.get("env.external.reward_normalize") and dataset.rewards is not None
    rewards = MinMaxScaler(None, *dataset.reward_range) if scaled else None
    return ScriptUnits(Scale("states", size, states), unit_actions(low, high), Scale("rewards", 1, rewards))


def unit_actions(low: np.ndarray, high: np.ndarray) -> Scale:
    """A benchmark's actions lie in [-1, 1], whatever its environment's bounds are."""
    if not np.isfinite([low, high]).all():
        raise ConfigError("A benchmark's environment needs finite action bounds. Use rlx.train for this one.")
    return Scale("actions", len(low), StandardScaler(mean=(high + low) / 2, std=(high - low) / 2, eps=0))


def _with_model_functions(config: ScriptConfig, dataset: Dataset, app_functions: dict[str, Any]) -> Dataset:
    """A benchmark's file has its own rewards and terminals, so the functions apply only to the learned dynamics."""
    steps = {key: StepFunction(key, function) for key, function in app_functions.items() if key != "cost_fn"}
    if "done_fn" in steps and len(rows := np.flatnonzero(dataset.terminals)):
        arrays = (dataset.actions, dataset.observations, dataset.actions, dataset.next_observations)
        at_ends = {name: array[rows] for name, array in zip(("past_a", "s", "a", "next_s"), arrays, strict=True)}
        if not steps["done_fn"](at_ends, lambda index: f"row {rows[index]}").any():
            config.note("app_config.done_fn misses every terminal in the data, so it is not used.")
            del steps["done_fn"]
    return dataclasses.replace(dataset, functions={**dataset.functions, **steps})


def reading_keys(config: ScriptConfig) -> dict[str, Any]:
    """A function is given as its name, by which the command line can find it later."""
    keys = {"data.observations": config.app("state_indices"), "data.actions": config.app("action_indices")}
    for name in ("reward_fn", "done_fn", "cost_fn"):
        if callable(given := config.app(name)):
            keys[f"data.{name}"] = name_of_function(given)
        elif isinstance(given, Integral) and name in _COLUMNS:
            keys[_COLUMNS[name]] = given
        elif given is not None:
            column = ", a column's position" if name in _COLUMNS else ""
            raise ConfigError(f"app_config.{name} must be a function{column} or None, but is {given!r}.")
    return keys


def fit_script_units(config: ScriptConfig, dataset: Dataset, rows: np.ndarray) -> ScriptUnits:
    def fitted(kind: str, values: np.ndarray | None) -> Scale:
        name, scaler = config.app(f"{kind}_scaler"), None
        if name is not None and values is not None:
            scaler = create_scaler(name, **(config.app(f"{kind}_scaler_params") or {}))
            scaler.fit(as_array(values))
        return Scale(f"{kind}s", 1 if values is None else values.shape[1], scaler)

    rewards = None if dataset.rewards is None else dataset.rewards[:, None]
    return ScriptUnits(
        fitted("state", dataset.observations[rows]), fitted("action", dataset.actions[rows]), fitted("reward", rewards)
    )


def scaling_keys(config: ScriptConfig, units: ScriptUnits) -> dict[str, Any]:
    """The engine's nearest scaling. Where it is not the script's, the edges of each class convert."""
    state, reward = config.app("state_scaler"), config.app("reward_scaler")
    keys: dict[str, Any] = {
        "data.observation_scaler": state if state in _FIXED else "standard" if state else "none",
        "data.reward_scaling": reward if reward in _FIXED and not config.app("reward_scaler_params") else "none",
    }
    if state in _FIXED and config.app("state_scaler_params"):
        params = units.states.scaler.get_params()  # type: ignore[union-attr]
        for key, names in _FIXED[state].items():
            values = [np.broadcast_to(params[name], units.states.size) for name in names]
            keys[f"data.observation_{key}"] = values if len(values) > 1 else values[0]
    return keys


def reward_line(rewards: Scale, dataset: Dataset) -> tuple[float, float] | None:
    """The scale and the shift of the rewards that the agent trains on."""
    if rewards.scaler is None:
        return None
    low, high = dataset.reward_range
    unscaled = np.linspace(low, high if high > low else low + 1, 9)
    scaled = np.ravel(rewards.scaler.transform(unscaled[:, None]))
    scale = (scaled[-1] - scaled[0]) / (unscaled[-1] - unscaled[0])
    if not np.allclose(scaled - scaled[0], scale * (unscaled - unscaled[0]), atol=1e-5 * np.ptp(scaled)):
        raise ConfigError("app_config.reward_scaler may only scale and shift. Put any other shaping in reward_fn.")
    return float(scale), float(scaled[0] - scale * unscaled[0])
