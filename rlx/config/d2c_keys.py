"""D2C's spellings, translated as they load."""

import re
from typing import Any

from rlx.config.files import parsed
from rlx.config.values import checked
from rlx.core.errors import ConfigError

RENAMED = {
    "train.seed": "train.seeds",
    "train.action_noise": "data.action_noise",
    "train.data_split_ratio": "data.random_share",
    "env.external.data_file_path": "data.path",
    "hp.N": "hp.distance_samples",
    "hp.train_d_steps": "hp.distance_steps",
    "hp.alpha1": "hp.actor_weight",
    "hp.alpha2": "hp.model_weight",
    "hp.train_f_steps": "hp.model_steps",
    "train.test_data_ratio": "env.learned.held_out",
    "hp.test_data_ratio": "data.held_out",
    "hp.test_freq": "train.eval_freq",
    "hp.temperature": "hp.inverse_temperature",
    # In D2C, a hyperparameter overrides the `train` value of the same name.
    **{f"hp.{name}": f"train.{name}" for name in ("batch_size", "discount", "update_rate", "weight_decays")},
}

_SWITCHES = {
    "env.external.state_normalize": ("data.observation_scaler", {True: "standard", False: "none"}),
    "env.external.reward_normalize": ("data.reward_scaling", {True: "min_max", False: "none"}),
}

_NETWORKS = {"p": "actor", "q": "critic", "v": "value", "distance": "distance", "f": "model", "d": "discriminator"}
_COUNTED = {"env.learned.prob": "models", "env.learned.mlp": "models", "eval.ope.fqe": "critics"}
"""Sections with one kind of network, and rlx's key for how many there are."""


def _keys(prefix: str, names: str) -> set[str]:
    return {f"{prefix}.{name}" for name in names.split()}


UNUSED = frozenset().union(
    _keys("env.basic_info", "state_dim state_min state_max action_dim action_min action_max"),
    _keys("env.external", "benchmark_name data_source data_name num_transitions"),
    _keys("train", "data_loader_name update_freq model_dir"),
    _keys("train", "behavior_ckpt_name dynamics_ckpt_name q_ckpt_name vae_s_ckpt_name agent_ckpt_name"),
    _keys("train.wandb", "reinit run_id"),
    _keys("eval", "episode_step log_dir start steps"),
    _keys("eval.ope.fqe", "start eval_steps"),
    _keys("eval.ope.mb_ope", "start eval_steps"),
    _keys("interface", "policy_file log_path"),
)
"""Keys of D2C's file that steer nothing in rlx. They load, and a note names those that have a value."""

BLOCKS = ("h2o",)
"""Algorithms that have a block in D2C's file. The block is passed over if rlx has no such algorithm."""

SPELLINGS = (*RENAMED, *_SWITCHES, *UNUSED, *(f"{s}.{key}" for s in _COUNTED for key in ("model_params", "optimizers")))


def translate(key: str, value: Any, typed: str) -> dict[str, Any]:
    """rlx's keys for one of D2C's, or the same key if it is not D2C's alone."""
    if key in RENAMED:
        return {} if parsed(value) is None else {RENAMED[key]: value}  # D2C's null means "not set"
    if key in _SWITCHES:
        name, meanings = _SWITCHES[key]
        return {name: meanings[checked(typed, bool, value)]}
    section, _, what = key.rpartition(".")
    if section in _COUNTED and what in ("model_params", "optimizers"):
        return _network(what, value, typed, f"{section}.", f"{section}.{_COUNTED[section]}")
    match = re.fullmatch(r"hp\.(model_params|optimizers)\.(\w+)", key)
    if not match or match[2] not in _NETWORKS:
        return {key: value}
    return _network(match[1], value, typed, f"hp.{_NETWORKS[match[2]]}_", "hp.critics" if match[2] == "q" else None)


def _network(what: str, value: Any, typed: str, prefix: str, count_key: str | None) -> dict[str, Any]:
    match what, parsed(value):
        case "optimizers", ["adam", rate]:
            return {f"{prefix}learning_rate": rate}
        case "model_params", [[*sizes]]:
            return {f"{prefix}hidden_sizes": sizes}
        case "model_params", [[*sizes], count] if count_key:
            return {f"{prefix}hidden_sizes": sizes, count_key: count}
    raise ConfigError(
        f"{typed} is {value}. An optimiser is ['adam', rate], a network is [[sizes]], and an ensemble "
        "may be [[sizes], count]."
    )
