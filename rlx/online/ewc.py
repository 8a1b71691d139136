"""Elastic weight consolidation (Kirkpatrick et al. 2017): L + λ Σₖ Fₖ (θ - θₖ)², over the earlier experiences k."""

from typing import Any

import torch
from torch import Tensor

from rlx.config.online import EWCSettings
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Weights
from rlx.online.plugin import Plugin
from rlx.online.strategy import Context, Experience


class EWC(Plugin):
    """The penalty's gradient is 2λ (θ ΣFₖ - ΣFₖθₖ), so two sums stand for any number of experiences."""

    def __init__(self, settings: EWCSettings) -> None:
        self._settings = settings
        self._squares: dict[Weights, Tensor] | None = None

    def attach(self, strategy: Any, context: Context) -> None:
        self._strategy, self._last = strategy, len(context.experiences) - 1
        self._weight = context.members.values(self._settings.weight)[:, None, None]
        networks = [network for own in strategy.algorithm.parts_of(Adam) for network in own.networks if network.decays]
        self._sums = {network: torch.zeros_like(network.flat[:, None]).repeat(1, 2, 1, 1) for network in networks}

    def state(self) -> dict[str, Tensor]:
        return {f"sums{index}": sums for index, sums in enumerate(self._sums.values())}

    def edit_gradient(self, network: Weights, gradient: Tensor) -> None:
        if network not in self._sums:
            return
        if self._squares is not None:
            self._squares[network] += gradient.square()
        else:
            importance, pull = self._sums[network].unbind(dim=1)
            gradient.addcmul_(importance * network.flat - pull, self._weight, value=2)

    def after_experience(self, experience: Experience) -> None:
        """Each batch's gradients are those of a real update, which is then undone."""
        if experience.index == self._last:
            return
        algorithm, count = self._strategy.algorithm, self._settings.batches
        before = {key: tensor.clone() for key, tensor in algorithm.state().items()}
        self._squares = {network: torch.zeros_like(network.flat) for network in self._sums}
        for _ in range(count):
            with torch.enable_grad():
                algorithm.update(self._strategy.draw_batch())
            for key, tensor in algorithm.state().items():
                tensor.copy_(before[key])
        for network, sums in self._sums.items():
            importance = self._squares[network] / count
            sums.mul_(self._settings.decay).add_(torch.stack([importance, importance * network.flat], dim=1))
        self._squares = None
