"""A policy's actions as an environment takes them."""

from typing import Any

import numpy as np


def env_action_bounds(env: Any) -> tuple[np.ndarray, np.ndarray] | None:
    space = env.action_space
    if hasattr(space, "nvec"):
        return space.start.ravel().astype(float), (space.start + space.nvec - 1).ravel().astype(float)
    return (space.low.ravel().astype(float), space.high.ravel().astype(float)) if hasattr(space, "low") else None


def env_action(space: Any, action: np.ndarray) -> Any:
    """A policy's action in the type and shape that the environment takes."""
    if hasattr(space, "low"):
        return action.reshape(space.shape).astype(space.dtype).clip(space.low, space.high)
    if hasattr(space, "nvec"):
        return np.rint(action).reshape(space.shape).astype(space.dtype)
    return int(action)
