"""Building a script's config, and turning it into the engine's."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rlx.config import d2c_keys
from rlx.config.files import read_file
from rlx.config.loading import build_config, for_actions
from rlx.config.schedule import phases_of
from rlx.config.tree import Config
from rlx.core.errors import ConfigError
from rlx.d2c.script_config import CKPT_DIRS, ScriptConfig, Section, TypeRegistry
from rlx.training.phase_plan import MAX_STEPS

Location = str | os.PathLike[str]
_MAIN_TRAIN_KEYS = (
    "device", "test_data_ratio", "batch_size", "update_freq", "update_rate", "discount", "total_train_steps", "seed",
    "action_noise",
)  # fmt: skip
_DYNAMICS = TypeRegistry("dynamics type", reserved=("prob", "mlp"))
register_dyna = _DYNAMICS.register

_READ_HERE = {
    *d2c_keys.DATA_NAME,
    *(key for key in d2c_keys.UNUSED if key.startswith("env.basic_info.")),
    *(f"train.{word}_ckpt_{what}" for word in CKPT_DIRS.values() for what in ("name", "dir")),
    *("train.model_dir", "train.data_loader_name", "eval.log_dir"),
}
"""Keys that `rlx.d2c` acts on itself."""


class Flags(SimpleNamespace):
    """A plain object of attributes, which an `app_config` is written as."""


def abs_file_path(file: Location, relative: Location) -> str:
    """A path given from the folder that holds `file`."""
    return str((Path(file).parent / relative).resolve())


class ConfigBuilder:
    def __init__(
        self,
        app_config: Any,
        model_config_path: Location,
        work_abs_dir: Location,
        command_args: Mapping[str, Any] | None = None,
        experiment_type: str = "benchmark",
    ) -> None:
        if experiment_type not in ("benchmark", "application"):
            raise ConfigError(f"experiment_type must be benchmark or application, but is {experiment_type!r}.")
        tree = Section()
        for key, value in (*read_file(model_config_path).items(), *(command_args or {}).items()):
            tree.put(key, value)
        self._config = ScriptConfig(app_config, tree, Path(work_abs_dir).expanduser().absolute(), experiment_type)
        engine_config(self._config)  # a mistake shows now

    def build_config(self) -> ScriptConfig:
        """An object with `app_config` and `model_config`. Edits to either take effect."""
        return self._config

    @staticmethod
    def main_hyper_params(model_config: Section) -> dict[str, Any]:
        """Print the main settings, and return them."""
        name = model_config.model.model_name
        main = {
            "model_name": name,
            **{key: str(value) for key, value in model_config.model.get(name, {}).get("hyper_params", {}).items()},
            "env_external": dict(model_config.env.external),
            **{key: model_config.train.get(key) for key in _MAIN_TRAIN_KEYS},
        }
        print(json.dumps(main, indent=2, default=str))
        return main


def own_dynamics(config: ScriptConfig) -> Any:
    """The user's registered class, if the config names one."""
    return _DYNAMICS.get(config.current().get("env.learned.dynamic_module_type", ""))


def as_given(config: ScriptConfig, *layers: Mapping[str, Any]) -> Config:
    """The config as it stands now, checked."""
    keys = config.current()
    idle = [key for key in keys if key in d2c_keys.UNUSED - _READ_HERE]
    if valued := [key for key in idle if keys[key] is not None]:
        config.note(f"These keys of D2C's have no effect in rlx: {', '.join(valued)}.")
    registered_keys = [key for key in keys if key.startswith("env.learned.") and key.split(".")[2] in _DYNAMICS]
    registered_keys += ["env.learned.dynamic_module_type"] if own_dynamics(config) else []
    keys = {key: value for key, value in keys.items() if key not in {*_READ_HERE, *idle, *registered_keys}}
    keys[d2c_keys.ENV_NAME] = None if config.is_application else config.env_plan().id
    settings = build_config(keys, *layers, for_actions(discrete=False))
    require_one_plain_agent(settings)
    if "d" in phases_of(settings) and settings.env.learned.train_steps is None:
        return settings.replace({"env.learned.train_steps": phase_budget(settings.train.total_train_steps)})
    return settings


def engine_config(config: ScriptConfig, *layers: Mapping[str, Any]) -> Config:
    """What the engine trains. Dynamics of the user's own are not part of that."""
    settings = as_given(config, *layers)
    if not (cls := own_dynamics(config)):
        return settings
    rest = tuple(phase for phase in settings.model.train_schedule if phase != "d")
    settings = settings.replace({"model.train_schedule": rest or ("agent",)})
    if "d" in phases_of(settings):
        raise ConfigError(f"This config needs prob or mlp dynamics. The registered type {cls.TYPE} serves only LeaEnv.")
    return settings


def require_one_plain_agent(settings: Config) -> None:
    if len(settings.train.seeds) > 1 or settings.data.history > 1 or settings.data.sees_previous_actions:
        raise ConfigError("D2C's agent has one seed and no memory. For several seeds or a history, use rlx.train.")


def phase_budget(total_train_steps: int) -> int:
    """D2C has one budget for every phase."""
    return min(total_train_steps, MAX_STEPS)
