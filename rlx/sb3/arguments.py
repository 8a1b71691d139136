"""An SB3 class and its arguments: checked, and to and from the names and plain data that a config holds."""

import copy
import functools
import inspect
import operator
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule

from rlx.config.values import checked, plain_value
from rlx.core.errors import ConfigError, suggest
from rlx.core.imports import load_module
from rlx.core.settings import Range

TAKEN = {
    "env": "Name the environment with env.external.env_name",
    "seed": "Set train.seeds",
    "device": "Set train.device",
    "verbose": "SB3's logs go to the run's metrics",
    "tensorboard_log": "SB3's logs go to the run's metrics, and to its tracker",
    "monitor_wrapper": "rlx keeps the episodes' statistics",
    "_init_setup_model": "rlx builds the model",
}
_MADE: dict[str, Any] = {cls.__name__: cls for cls in (NormalActionNoise, OrnsteinUhlenbeckActionNoise, LinearSchedule)}
"""What `{class: NAME, ...}` may make. A run's folder must not be able to name just any call."""
NORMALIZE = "normalize"
"""rlx's own argument: true, or arguments of `VecNormalize`."""
NORMALIZE_KEYS: dict[str, Any] = {
    **dict.fromkeys(("training", "norm_obs", "norm_reward"), bool),
    **dict.fromkeys(("clip_obs", "clip_reward", "epsilon"), typing.Annotated[float, Range(above=0)]),
    "gamma": typing.Annotated[float, Range(at_least=0, at_most=1)],
}
_POLICY = ("policy", "policy_kwargs")
_POLICY_PARTS = (torch.nn.Module, torch.optim.Optimizer)
_SCALARS = (bool, int, float, type(None))
_KEY = "hp.arguments."
_ALGORITHMS = {algorithm.__name__: algorithm for algorithm in (PPO, A2C, SAC, TD3, DDPG, DQN)}
_FAMILIES = (OnPolicyAlgorithm, OffPolicyAlgorithm)


def parameters(algorithm: type) -> dict[str, Any]:
    """The annotation of each of the constructor's parameters, including any that `**kwargs` passes on."""
    found: dict[str, Any] = {}
    for owner in (owner for owner in algorithm.__mro__[:-1] if "__init__" in vars(owner)):
        _, *declared = inspect.signature(vars(owner)["__init__"]).parameters.values()
        found = {p.name: p.annotation for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
        if not any(p.kind is p.VAR_KEYWORD for p in declared):
            break
    return found


def check(algorithm: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with each number in its parameter's type. SB3 itself would meet a wrong one only in mid-run."""
    known, found = parameters(algorithm), dict(arguments)
    for name, value in arguments.items():
        if name == NORMALIZE:
            found[name] = _checked_normalize(value)
            continue
        if name in TAKEN:
            raise ConfigError(f"SB3's argument {name} cannot be given. {TAKEN[name]}.")
        if name not in known:
            nearest = suggest(name, {*known, NORMALIZE} - TAKEN.keys())
            raise ConfigError(f"{algorithm.__name__} has no argument {name}. {nearest}")
        options = typing.get_args(known[name]) or (known[name],)
        scalars = [option for option in options if option in _SCALARS]
        if scalars and type(value) not in options and not _is_reference(value):
            open_to_others = len(scalars) < len(options) and not isinstance(value, (*_SCALARS, str))
            if scalars != [type(None)] and not open_to_others:
                found[name] = checked(_KEY + name, functools.reduce(operator.or_, scalars), value)
    return found


def _checked_normalize(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return checked(_KEY + NORMALIZE, bool, value)
    for name in value.keys() - NORMALIZE_KEYS:
        raise ConfigError(f"{NORMALIZE} has no key {name}. Its keys are {', '.join(NORMALIZE_KEYS)}.")
    return {k: checked(f"{_KEY}{NORMALIZE}.{k}", NORMALIZE_KEYS[k], v) for k, v in value.items()} or True


def to_plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A class becomes its name. Another object becomes a `<description>`, which tells one run from another."""

    def plain(key: str, value: Any, of_policy: bool) -> Any:
        if isinstance(value, Mapping):
            return {name: plain(f"{key}.{name}", item, of_policy) for name, item in value.items()}
        if isinstance(value := plain_value(value), list):
            return [plain(key, item, of_policy) for item in value]
        if isinstance(value, (*_SCALARS, str)):
            return value
        if of_policy:
            return name_of(key, _policy_part(key, value))
        return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else _describe(value)

    return {name: plain(_KEY + name, value, name in _POLICY) for name, value in arguments.items()}


def _describe(value: Any) -> str:
    if callable(value) and not isinstance(value, ActionNoise):
        schedule = copy.deepcopy(value)
        return f"<schedule {', '.join(f'{schedule(left / 10):.6g}' for left in range(10, -1, -1))}>"
    parts = {name.lstrip("_"): plain_value(part) for name, part in getattr(value, "__dict__", {}).items()}
    shown = [
        f"{name}={_describe(part) if isinstance(part, ActionNoise) else part}"
        for name, part in parts.items()
        if _is_plain(part) or isinstance(part, ActionNoise)
    ]
    return f"<{' '.join([type(value).__name__, *shown])}>"


def for_policy(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are enough to act: no schedule, noise or buffer of the user's is loaded."""
    return {name: value for name, value in arguments.items() if name in (*_POLICY, NORMALIZE) or _is_plain(value)}


def is_description(value: Any) -> bool:
    """Whether a config's value stands for an object that was given in Python, or holds one that does."""
    if isinstance(value, Mapping | list):
        return any(map(is_description, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and value.startswith("<")


def to_objects(arguments: Mapping[str, Any], action_shape: tuple[int, ...]) -> dict[str, Any]:
    """The arguments as SB3 takes them. They are copies, because SB3 changes what it is given."""

    def made(key: str, value: Any, of_policy: bool) -> Any:
        if isinstance(value, Mapping) and "class" in value and not of_policy:
            return _instance(key, value, action_shape)
        if isinstance(value, Mapping):
            return {name: made(f"{key}.{name}", item, of_policy) for name, item in value.items()}
        if isinstance(value, list):
            return [made(key, item, of_policy) for item in value]
        if not _is_reference(value):
            return copy.deepcopy(value)
        if value.startswith("<"):
            raise ConfigError(f"{key} was an object, given in Python. Pass the strategy to rlx.train_online again.")
        return _policy_part(key, find(key, value)) if of_policy else find(key, value)

    found = {name: made(_KEY + name, value, name in _POLICY) for name, value in arguments.items()}
    return found | {name: tuple(found[name]) for name in ["train_freq"] if isinstance(found.get(name), list)}


def _instance(key: str, given: Mapping[str, Any], action_shape: tuple[int, ...]) -> Any:
    arguments = dict(given)
    if (cls := _MADE.get(str(arguments.pop("class")))) is None:
        raise ConfigError(f"{key}.class is {given['class']}, but must be one of {', '.join(_MADE)}.")
    try:
        if cls is LinearSchedule:
            return cls(**{"end_fraction": 1.0, **{name: float(value) for name, value in arguments.items()}})
        arguments = {"mean": 0, **arguments}
        return cls(
            **arguments | {k: np.full(action_shape, arguments[k], float) for k in arguments.keys() & {"mean", "sigma"}}
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{key} does not make a {cls.__name__}: {error}.") from error


def _policy_part(key: str, value: Any) -> type:
    if not (isinstance(value, type) and issubclass(value, _POLICY_PARTS)):
        raise ConfigError(f"{key} must be plain data, or the class of a torch module or optimiser, but is {value!r}.")
    return value


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and (":" in value or value.startswith("<"))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, (*_SCALARS, str)) and not _is_reference(value)


def find(key: str, name: str) -> Any:
    """What `module:name` stands for."""
    module, _, path = name.rpartition(":")
    if module.endswith(".py"):
        raise ConfigError(f"{key} is {name}, but must be module:name. List the module's file under `imports`.")
    try:
        return functools.reduce(getattr, path.split("."), load_module(module, key))
    except AttributeError as error:
        raise ConfigError(f"{key} is {name}, but {module} has no {path}.") from error


def name_of(key: str, cls: type) -> str:
    if "<locals>" in cls.__qualname__:
        raise ConfigError(
            f"{key} is {cls.__name__}, which rlx could not find again to load the policy. "
            "Define it at the top level of a module."
        )
    return f"{cls.__module__}:{cls.__qualname__}"


def algorithm_name(algorithm: type) -> str:
    return algorithm.__name__ if algorithm in _ALGORITHMS.values() else name_of("hp.algorithm", algorithm)


def algorithm_class(given: str | type) -> Any:
    """The SB3 class with this name, if rlx's loop can drive it."""
    found: Any = given
    if isinstance(given, str):
        found = find("hp.algorithm", given) if ":" in given else _ALGORITHMS.get(given.upper())
        if found is None:
            raise ConfigError(
                f"Stable-Baselines3 has no algorithm {given!r}. {suggest(given, _ALGORITHMS)} "
                f"hp.algorithm is one of {', '.join(_ALGORITHMS)}, or module:Class."
            )
    if not (isinstance(found, type) and issubclass(found, _FAMILIES)):
        raise ConfigError(f"{given} is not an on-policy or off-policy algorithm class of Stable-Baselines3's.")
    inherited = [family.collect_rollouts for family in _FAMILIES]
    methods = [] if found.collect_rollouts in inherited else ["collect_rollouts"]
    # In these packages an algorithm's `learn` only gives the log a name.
    methods += [] if found.learn.__module__.startswith(("stable_baselines3.", "sb3_contrib.")) else ["learn"]
    if methods:
        raise ConfigError(f"{found.__name__} has its own {methods[0]}, which would never run: rlx's loop replaces it.")
    return found
