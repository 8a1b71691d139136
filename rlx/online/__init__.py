"""Learning from an environment. `rlx.train_online` runs it; these are what a strategy or plugin is written with."""

from rlx.envs.making import make_env
from rlx.envs.rollout import TransitionBatch
from rlx.envs.timestep import Timestep
from rlx.online.interfaces import Context, Experience, Plugin, Strategy

__all__ = ["Context", "Experience", "Plugin", "Strategy", "Timestep", "TransitionBatch", "make_env"]
