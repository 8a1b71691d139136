"""Offline reinforcement learning on RLlib, Ray Tune and MLflow. `docs/api.md` lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlx.api import (
        auto,
        evaluate,
        judge,
        load_curves,
        load_dataset,
        load_learned_env,
        load_policy,
        load_results,
        sweep,
        train,
        train_online,
    )
    from rlx.core.errors import RlxError, UserError

__all__ = [
    "RlxError",
    "UserError",
    "auto",
    "evaluate",
    "judge",
    "load_curves",
    "load_dataset",
    "load_learned_env",
    "load_policy",
    "load_results",
    "sweep",
    "train",
    "train_online",
]


def __getattr__(name: str) -> Any:
    """Names load when first used, so that `rlx --help` does not wait for torch."""
    if name == "sb3":
        return importlib.import_module("rlx.sb3")
    if name not in __all__:
        raise AttributeError(f"module 'rlx' has no attribute {name!r}")
    return getattr(importlib.import_module("rlx.core.errors" if name.endswith("Error") else "rlx.api"), name)
