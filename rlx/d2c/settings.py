"""From a script's config to the engine's."""

from collections.abc import Mapping
from typing import Any

from rlx.config import d2c_keys
from rlx.config.loading import build_config, for_actions
from rlx.config.schedule import phases_of
from rlx.config.tree import Config
from rlx.core.errors import ConfigError
from rlx.d2c.kinds import Kinds
from rlx.d2c.script_config import CKPT_DIRS, ScriptConfig

_DYNAMICS = Kinds("dynamics type", reserved=("prob", "mlp"))
register_dyna = _DYNAMICS.register

_READ_HERE = {
    *d2c_keys.DATA_NAME,
    *(key for key in d2c_keys.UNUSED if key.startswith("env.basic_info.")),
    *(f"train.{word}_ckpt_{what}" for word in CKPT_DIRS.values() for what in ("name", "dir")),
    *("train.model_dir", "train.data_loader_name", "eval.log_dir"),
}
"""Keys that `rlx.d2c` acts on itself."""


def own_dynamics(config: ScriptConfig) -> Any:
    """The user's registered class, if the config names one."""
    return _DYNAMICS.get(config.current().get("env.learned.dynamic_module_type", ""))


def as_given(config: ScriptConfig, *layers: Mapping[str, Any]) -> Config:
    """The config as it stands now, checked."""
    keys = config.current()
    idle = [key for key in keys if key in d2c_keys.UNUSED - _READ_HERE]
    if valued := [key for key in idle if keys[key] is not None]:
        config.note(f"These keys of D2C's have no effect in rlx: {', '.join(valued)}.")
    own = [key for key in keys if key.startswith("env.learned.") and key.split(".")[2] in _DYNAMICS]
    own += ["env.learned.dynamic_module_type"] if own_dynamics(config) else []
    keys = {key: value for key, value in keys.items() if key not in {*_READ_HERE, *idle, *own}}
    keys[d2c_keys.ENV_NAME] = None if config.is_application else config.env_plan().id
    settings = build_config(keys, *layers, for_actions(discrete=False))
    require_one_plain_agent(settings)
    return settings


def engine_config(config: ScriptConfig, *layers: Mapping[str, Any]) -> Config:
    """What the engine trains. Dynamics of the user's own are not part of that."""
    settings = as_given(config, *layers)
    if not (own := own_dynamics(config)):
        return settings
    rest = tuple(phase for phase in settings.model.train_schedule if phase != "d")
    settings = settings.replace({"model.train_schedule": rest or ("agent",)})
    if "d" in phases_of(settings):
        raise ConfigError(f"This config needs prob or mlp dynamics. The registered type {own.TYPE} serves only LeaEnv.")
    return settings


def require_one_plain_agent(settings: Config) -> None:
    if len(settings.train.seeds) > 1 or settings.data.history > 1:
        raise ConfigError("D2C's agent has one seed and no memory. For train.seeds or data.history, use rlx.train.")
