"""What a run's config names when its strategy is an object of the user's, which rlx cannot build again."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.registry import register
from rlx.data.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class OwnStrategyParams:
    """A strategy of your own, passed to rlx.train_online."""

    description: str = ""


class _OwnStrategy(Algorithm):
    name = "strategy"
    Params = OwnStrategyParams
    strategy, learns_offline = "given", False

    def __init__(self, params: OwnStrategyParams, setup: Setup) -> None:
        """It holds nothing."""

    def update(self, batch: Batch) -> Metrics:
        raise TypeError("The strategy learns.")

    def act(self, observations: Tensor) -> Tensor:
        raise TypeError("The strategy acts.")


for _discrete in (False, True):
    register(type("OwnStrategy", (_OwnStrategy,), {"discrete": _discrete, "__module__": __name__}))
