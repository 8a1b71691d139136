"""The built-in plugins, which guard earlier experiences against forgetting."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rlx.config.online import EWCSettings, ReplaySettings
from rlx.data.batches.buffer import Buffer, mixed
from rlx.data.batches.sampling import Batch
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Weights
from rlx.online.interfaces import Context, Experience, Plugin, Strategy

_VALUES = ("rewards", "discounts", "tasks", "returns", "endless_returns")


class EWC(Plugin):
    """Elastic weight consolidation (Kirkpatrick et al. 2017): L + λ Σₖ Fₖ (θ - θₖ)², over the earlier experiences k.

    The penalty's gradient is 2λ (θ ΣFₖ - ΣFₖθₖ), so two sums stand for any number of experiences.
    """

    def __init__(self, settings: EWCSettings) -> None:
        self._settings = settings
        self._squares: dict[Weights, Tensor] | None = None

    def attach(self, strategy: Any, context: Context) -> None:
        self._strategy, self._last = strategy, len(context.experiences) - 1
        self._weight = context.members.values(self._settings.weight)[:, None, None]
        optimizers = strategy.algorithm.parts_of(Adam)
        networks = [network for optimizer in optimizers for network in optimizer.networks if network.decays]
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


class Replay(Plugin):
    """A sample of each experience is kept, and makes up a share of every later batch."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings

    def attach(self, strategy: Strategy, context: Context) -> None:
        self._strategy, self._members, self._last = strategy, context.members, len(context.experiences) - 1
        widths = dict.fromkeys(("observations", "next_observations"), context.observation_space.shape[0])
        widths["actions"] = int(torch.Size(context.action_space.shape).numel())
        self.memory = Buffer(context.members, self._settings.size * self._last, {**widths, **dict.fromkeys(_VALUES)})

    def after_experience(self, experience: Experience) -> None:
        wanted = self._settings.size if experience.index < self._last else 0
        while wanted > 0:
            batch = self._strategy.draw_batch()
            fields: Mapping[str, Tensor] = {**dict.fromkeys(_VALUES, 0 * batch.rewards), **vars(batch)}
            count = min(wanted, batch.rewards.shape[1])
            self.memory.add({name: fields[name][..., -count:].float() for name in self.memory.fields})
            wanted -= count

    def edit_batch(self, batch: Batch) -> Batch:
        if not self.memory.buffered_count[0]:
            return batch
        size = batch.rewards.shape[1]
        old = round(self._settings.share * size)
        noise = self._members.choices("plugin/replay", batch.step, 2**24, old) / 2**23 - 1
        remembered = self.memory.sample(noise).items()
        return mixed(batch, {k: v.to(getattr(batch, k).dtype) for k, v in remembered if hasattr(batch, k)}, size - old)
