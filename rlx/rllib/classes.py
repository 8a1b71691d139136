"""Making the RLlib classes of a registered algorithm."""

import functools
import sys
from pathlib import Path
from typing import Any

from ray.tune.registry import register_trainable

from rlx.algorithms import registry
from rlx.rllib.algorithm import RlxAlgorithm
from rlx.rllib.config import RlxConfig


@functools.cache
def algorithm_class(name: str) -> type[RlxAlgorithm]:
    """The `Algorithm` subclass for a registered name. Its `get_default_config()` is the config."""
    registry.require(name)
    engines = tuple(form for _, form in sorted(registry.forms(name).items()))
    home, title = engines[0].__module__, engines[0].__name__
    built_in = home.startswith("rlx.")
    # rlx's own are pickled by name. Others are not found under theirs, so they travel to workers whole.
    common: dict[str, Any] = {
        "__module__": "rlx.rllib" if built_in else home,
        "__doc__": engines[0].Params.__doc__,
    }
    config_class = type(
        f"{title}Config",
        (RlxConfig,),
        {
            **common,
            "algorithm_name": name,
            "scripted": engines if home == "__main__" else (),
            "imports": () if built_in or home == "__main__" else (_source(home),),
        },
    )
    algorithm = type(title, (RlxAlgorithm,), {**common, "config_class": config_class})
    # Behind a function, because Ray's export of an actor class recurses without end on classes that hold each other.
    config_class.algorithm_class = staticmethod(lambda: algorithm)  # type: ignore[attr-defined]
    return algorithm


def _source(module: str) -> str:
    """How a worker finds a module: a lone file by its path, since its folder may not be on the worker's."""
    file = sys.modules[module].__file__
    return file if file and Path(file).stem == module else module


def register_with_tune() -> None:
    """Names last for one Ray job, so call this again after a new `ray.init`, or a new registration."""
    for name in registry.names():
        register_trainable(f"rlx.{name}", algorithm_class(name))
