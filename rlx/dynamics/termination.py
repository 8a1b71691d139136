"""When the MuJoCo robots have fallen, from their observations as [row, column] in their own units."""

from collections.abc import Callable

import numpy as np

from rlx.envs.making import EnvPlan

Rule = Callable[[np.ndarray], np.ndarray]

_STANDING: dict[str, Rule] = {
    "Hopper": lambda s: (s[:, 0] > 0.7) & (abs(s[:, 1]) < 0.2),
    "Walker2d": lambda s: (s[:, 0] > 0.8) & (s[:, 0] < 2) & (abs(s[:, 1]) < 1),
    "Ant": lambda s: (s[:, 0] >= 0.2) & (s[:, 0] <= 1),
}


def standing_rule(env: EnvPlan | None) -> Rule | None:
    """None unless the environment is one of them as Gymnasium ships it."""
    return _STANDING.get(env.id.partition("-")[0]) if env and not (env.kwargs or env.wrappers) else None
