"""Building the config that every step of a D2C script takes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rlx.config.files import read_file
from rlx.core.errors import ConfigError
from rlx.d2c.script_config import ScriptConfig, Section
from rlx.d2c.settings import engine_config

Location = str | os.PathLike[str]
_MAIN_TRAIN_KEYS = (
    "device", "test_data_ratio", "batch_size", "update_freq", "update_rate", "discount", "total_train_steps", "seed",
    "action_noise",
)  # fmt: skip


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
