"""A policy's actions as an environment takes them."""

from typing import Any

import numpy as np


def env_action_bounds(env: Any) -> tuple[np.ndarray, np.ndarray] | None:
    space = env.action_space
    return (space.low.ravel().astype(float), space.high.ravel().astype(float)) if hasattr(space, "low") else None


def env_action(space: Any, action: np.ndarray) -> Any:
    """A policy's action in the type and shape that the environment takes."""
    if hasattr(space, "low"):
        return action.reshape(space.shape).astype(space.dtype).clip(space.low, space.high)
    return int(action)
