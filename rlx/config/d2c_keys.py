"""D2C's spellings, translated as they load."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rlx.config.files import parsed
from rlx.config.values import checked
from rlx.core.errors import ConfigError

log = logging.getLogger("rlx")

FILES, ENV_NAME = "env.external.data_file_path", "env.external.env_name"
DATA_NAME = tuple(f"env.external.{name}" for name in ("benchmark_name", "data_source", "data_name"))
"""Together they name a file under `data/`, where no path is given."""

_HP_TRAIN = {f"hp.{name}": f"train.{name}" for name in ("batch_size", "discount", "update_rate", "weight_decays")}
"""In D2C, a hyperparameter overrides the `train` value of the same name."""

RENAMED = {
    "train.seed": "train.seeds",
    "train.action_noise": "data.action_noise",
    "train.data_split_ratio": "data.random_share",
    FILES: "data.path",
    "hp.N": "hp.distance_samples",
    "hp.train_d_steps": "hp.distance_steps",
    "hp.alpha1": "hp.actor_weight",
    "hp.alpha2": "hp.model_weight",
    "hp.train_f_steps": "hp.model_steps",
    "train.test_data_ratio": "env.learned.held_out",
    "hp.test_data_ratio": "data.held_out",
    "hp.test_freq": "train.eval_freq",
    "hp.temperature": "hp.inverse_temperature",
    "hp.min_q_weight": "hp.conservative_weight",
    "hp.clip_dynamics_ratio_min": "hp.least_ratio",
    "hp.sampling_n_next_states": "hp.gap_samples",
    "hp.noise_std_discriminator": "hp.classifier_noise",
    **_HP_TRAIN,
}

_SWITCHES = {
    "env.external.state_normalize": ("data.observation_scaler", {True: "standard", False: "none"}),
    "env.external.reward_normalize": ("data.reward_scaling", {True: "min_max", False: "none"}),
}

_NETWORKS = {
    "p": "actor",
    "q": "critic",
    "v": "value",
    "distance": "distance",
    "f": "model",
    "d": "discriminator",
    "dsa": "pair_classifier",
    "dsas": "step_classifier",
    "alpha": "temperature",
}
_COUNTED = {"env.learned.prob": "models", "env.learned.mlp": "models", "eval.ope.fqe": "critics"}
"""Sections with one kind of network, and rlx's key for how many there are."""

_OLD_IDS = {
    "Pendulum-v0": "Pendulum-v1",
    **{
        f"{robot}-v{version}": f"{robot}-v5"
        for robot in ("Hopper", "HalfCheetah", "Walker2d", "Swimmer")
        for version in (2, 3)
    },
}
"""Ids that Gymnasium has retired, where today's has the same observations and actions."""

_ABSENT_DYNAMICS = {"rnn": "prob, with data.history set to the number of steps to remember", "adm": "prob"}


def _keys(prefix: str, names: str) -> set[str]:
    return {f"{prefix}.{name}" for name in names.split()}


UNUSED = frozenset().union(
    _keys("env.basic_info", "state_dim state_min state_max action_dim action_min action_max"),
    {*DATA_NAME, "env.external.num_transitions", "hp.optimizers.alpha_prime"},
    _keys("train", "data_loader_name update_freq model_dir"),
    _keys("train", "behavior_ckpt_name dynamics_ckpt_name q_ckpt_name vae_s_ckpt_name agent_ckpt_name"),
    _keys("train.wandb", "reinit run_id"),
    _keys("eval", "episode_step log_dir start steps"),
    _keys("eval.ope.fqe", "start eval_steps"),
    _keys("eval.ope.mb_ope", "start eval_steps"),
    _keys("interface", "policy_file log_path"),
)
"""Keys of D2C's file that steer nothing in rlx. They load, and a note names those that have a value."""

SPELLINGS = (*RENAMED, *_SWITCHES, *UNUSED, *(f"{s}.{key}" for s in _COUNTED for key in ("model_params", "optimizers")))


def in_order(layers: Iterable[Iterable[tuple[str, Any]]]) -> list[tuple[str, Any]]:
    """The layers' entries, with the one that wins coming later.

    Of D2C's spellings only the last value counts, so that None takes an earlier one back.
    """
    entries = [entry for layer in layers for entry in sorted(layer, key=lambda entry: _as_hp(entry[0]) in _HP_TRAIN)]
    last = {key: place for place, (key, _) in enumerate(entries)}
    return [
        (key, value)
        for place, (key, value) in enumerate(entries)
        if place == last[key] or _as_hp(key) not in (*RENAMED, *UNUSED, ENV_NAME)
    ]


def _as_hp(key: str) -> str:
    return re.sub(r"^model\.\w+\.hyper_params\.", "hp.", key)


def named_file(given: Mapping[str, Any]) -> str:
    """The file that the keys in `DATA_NAME` stand for, under the working folder."""
    defaults = zip(DATA_NAME, ("d4rl", "mujoco", None), strict=True)
    return str(Path("data", *(checked(key, str, given.get(key, default)) for key, default in defaults)))


def todays_id(name: str) -> str:
    return _OLD_IDS.get(name, name)


def retired_note(name: str) -> str:
    return f"{name} is retired, so {todays_id(name)} is used. Its scores may differ somewhat."


def refuse_absent_dynamics(name: Any) -> None:
    if nearest := _ABSENT_DYNAMICS.get(str(name).lower()):
        raise ConfigError(f"D2C names the {name} dynamics, but neither it nor rlx has them. The nearest is {nearest}.")


def _files(value: Any, typed: str) -> dict[str, Any]:
    """One file, or [file, file, ..., [share, share, ...]]. D2C leaves the ending off their names."""

    def whole(name: Any) -> str:
        name = checked(typed, str, name)
        return f"{name}.hdf5" if os.path.isfile(Path(f"{name}.hdf5").expanduser()) else name  # noqa: PTH113

    match parsed(value):
        case [first, *others, [*shares]]:
            return {"data.path": whole(first), "data.mix": list(map(whole, others)), "data.mix_shares": shares}
        case [first, *others]:
            return {"data.path": whole(first), "data.mix": list(map(whole, others))}
    return {"data.path": whole(value)}


def translate(key: str, value: Any, typed: str) -> dict[str, Any]:
    """rlx's keys for one of D2C's, or the same key if it is not D2C's alone."""
    if key.startswith("env.learned."):
        refuse_absent_dynamics(value if key == "env.learned.dynamic_module_type" else key.split(".")[2])
    if key == ENV_NAME and isinstance(value, str) and value in _OLD_IDS:
        log.warning(retired_note(value))
        return {key: todays_id(value)}
    if key == FILES and parsed(value) is not None:
        return _files(value, typed)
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
