"""Stand-ins in the registry for what a strategy trains: Stable-Baselines3's models, and a user's own object."""

import importlib
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, OnlineMode, Setup
from rlx.algorithms.registry import register
from rlx.data.batches.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class OwnStrategyParams:
    """A strategy of your own, passed to rlx.train_online."""

    description: str = ""


class _OwnStrategy(Algorithm):
    name = "strategy"
    Params = OwnStrategyParams
    online_mode, learns_offline = OnlineMode.USER_STRATEGY, False

    def __init__(self, params: OwnStrategyParams, setup: Setup) -> None:
        """It holds nothing."""

    def update(self, batch: Batch) -> Metrics:
        raise TypeError("The strategy learns.")

    def act(self, observations: Tensor) -> Tensor:
        raise TypeError("The strategy acts.")


for _discrete in (False, True):
    register(type("OwnStrategy", (_OwnStrategy,), {"discrete": _discrete, "__module__": __name__}))


@dataclass(frozen=True, kw_only=True)
class SB3Params:
    """An algorithm of Stable-Baselines3's, for `rlx online`."""

    algorithm: str = "PPO"
    """PPO, A2C, SAC, TD3, DDPG, DQN, or `module:Class`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those of its class, such as n_steps or policy_kwargs; and `normalize`, for VecNormalize."""

    def __post_init__(self) -> None:
        if ":" not in self.algorithm:
            object.__setattr__(self, "algorithm", self.algorithm.upper())


class _SB3(Algorithm):
    name = "sb3"
    Params = SB3Params
    online_mode, learns_offline = OnlineMode.SB3, False

    def __init__(self, params: SB3Params, setup: Setup) -> None:
        # By name, because the adapter is an extra, and lies above the engine.
        self._actors = importlib.import_module("rlx.sb3.acting").Actors(params.algorithm, params.arguments, setup)

    def state(self) -> dict[str, Tensor]:
        return dict(self._actors.state)

    def update(self, batch: Batch) -> Metrics:
        raise TypeError("Stable-Baselines3 learns.")

    def act(self, observations: Tensor) -> Tensor:
        return self._actors.act(observations)


for _discrete in (False, True):
    register(type("SB3", (_SB3,), {"discrete": _discrete, "__module__": __name__}))
