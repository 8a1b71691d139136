"""What a run's config names when Stable-Baselines3 learns. It holds the policy; `rlx.sb3` trains it."""

import importlib
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.registry import register
from rlx.data.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class SB3Params:
    """An algorithm of Stable-Baselines3's, for `rlx online`."""

    algorithm: str = "PPO"
    """PPO, A2C, SAC, TD3, DDPG, DQN, or `module:Class`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those of its class, such as n_steps or policy_kwargs."""

    def __post_init__(self) -> None:
        if ":" not in self.algorithm:
            object.__setattr__(self, "algorithm", self.algorithm.upper())


class _SB3(Algorithm):
    name = "sb3"
    Params = SB3Params
    strategy, learns_offline = "rlx.sb3.choosing:strategy_for", False

    def __init__(self, params: SB3Params, setup: Setup) -> None:
        # By name, because the adapter is an extra, and lies above the engine.
        self._actors = importlib.import_module("rlx.sb3.acting").Actors(params, setup)

    def state(self) -> dict[str, Tensor]:
        return dict(self._actors.state)

    def update(self, batch: Batch) -> Metrics:
        raise TypeError("Stable-Baselines3 learns.")

    def act(self, observations: Tensor) -> Tensor:
        return self._actors.act(observations)


for _discrete in (False, True):
    register(type("SB3", (_SB3,), {"discrete": _discrete, "__module__": __name__}))
