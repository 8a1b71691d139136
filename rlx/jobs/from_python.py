"""The objects that an online run may be given from Python, as strategies and as keys of its config."""

from collections.abc import Sequence
from typing import Any

from rlx.core.errors import ConfigError
from rlx.envs import given
from rlx.online.interfaces import Strategy


def as_strategy(algorithm: Any) -> Strategy | None:
    """None for an algorithm's name."""
    if any(base.__module__.startswith("stable_baselines3.") for base in type(algorithm).__mro__):
        from rlx.sb3 import Managed

        return Managed(algorithm)
    if not isinstance(algorithm, str | Strategy | None):
        raise ConfigError(f"The algorithm must be a name, a Strategy or a Stable-Baselines3 model, not {algorithm!r}.")
    return algorithm if isinstance(algorithm, Strategy) else None


def with_environment(keys: dict[str, Any], env: Any, wrappers: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """The keys, with a name in the place of each environment and wrapper that is an object, and those objects."""
    objects = []

    def named(thing: Any) -> Any:
        if isinstance(thing, str | dict | None):
            return thing
        if not (callable(thing) or given.is_instance(thing)):
            raise ConfigError(
                f"An environment is a Gymnasium id, one Gymnasium environment, or a function that makes one, and a "
                f"wrapper is a function of one. A {type(thing).__name__} is none of those."
            )
        objects.append(thing)
        return given.name_of(thing)

    if not isinstance(wrappers, list | tuple):
        raise ConfigError("wrappers must be a list, innermost first.")
    keys = keys | ({} if env is None else {"env.external.env_name": named(env)})
    keys |= {"env.external.wrappers": list(map(named, wrappers))} if wrappers else {}
    if isinstance(stages := keys.get("online.experiences"), list | tuple):
        keys["online.experiences"] = [
            stage | {"env_name": named(stage["env_name"])} if isinstance(stage, dict) and "env_name" in stage else stage
            for stage in stages
        ]
    return keys, objects
