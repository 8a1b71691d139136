"""Classes and functions, to and from the names that a config holds."""

import functools
from typing import Any

from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from rlx.core.errors import ConfigError, suggest
from rlx.core.imports import load_module

_ALGORITHMS = {algorithm.__name__: algorithm for algorithm in (PPO, A2C, SAC, TD3, DDPG, DQN)}
_FAMILIES = (OnPolicyAlgorithm, OffPolicyAlgorithm)


def find(key: str, name: str) -> Any:
    """What `module:name` stands for."""
    module, _, path = name.rpartition(":")
    if module.endswith(".py"):
        raise ConfigError(f"{key} is {name}, but must be module:name. List the module's file under `imports`.")
    try:
        return functools.reduce(getattr, path.split("."), load_module(module, key))
    except AttributeError as error:
        raise ConfigError(f"{key} is {name}, but {module} has no {path}.") from error


def name_of(key: str, kind: type) -> str:
    if "<locals>" in kind.__qualname__:
        raise ConfigError(
            f"{key} is {kind.__name__}, which rlx could not find again to load the policy. "
            "Define it at the top level of a module."
        )
    return f"{kind.__module__}:{kind.__qualname__}"


def algorithm_name(algorithm: type) -> str:
    return algorithm.__name__ if algorithm in _ALGORITHMS.values() else name_of("hp.algorithm", algorithm)


def algorithm_class(given: str | type) -> Any:
    """One that rlx's loop can drive."""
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
    own = [] if found.collect_rollouts in [family.collect_rollouts for family in _FAMILIES] else ["collect_rollouts"]
    # In these packages an algorithm's `learn` only gives the log a name.
    own += [] if found.learn.__module__.startswith(("stable_baselines3.", "sb3_contrib.")) else ["learn"]
    if own:
        raise ConfigError(f"{found.__name__} has its own {own[0]}, which would never run: rlx's loop takes its place.")
    return found
