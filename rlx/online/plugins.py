"""The built-in plugins, which guard earlier experiences against forgetting."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rlx.config.online import EWCSettings, ReplaySettings
from rlx.core.errors import ConfigError
from rlx.data.batches.buffer import Buffer, mixed
from rlx.data.batches.sampling import Batch
from rlx.nets.mlp import MLP
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Weights
from rlx.online.interfaces import Context, Experience, Plugin, Strategy

_VALUES = ("rewards", "discounts", "tasks", "returns", "endless_returns")


class EWC(Plugin):
    """Elastic weight consolidation (Kirkpatrick et al. 2017): L + λ Σₖ Fₖ (θ - θₖ)², over the earlier experiences k.

    Only the networks that act are held, as in Continual World (Wołczyk et al. 2021): a critic that is held cannot
    value the new task. F is the mean squared gradient of their outputs, so it does not depend on the rewards' scale.
    The penalty's gradient is 2λ (θ ΣFₖ - ΣFₖθₖ), so two sums stand for any number of experiences.
    """

    def __init__(self, settings: EWCSettings) -> None:
        self._settings = settings

    def attach(self, strategy: Any, context: Context) -> None:
        self._strategy, self._members, algorithm = strategy, context.members, strategy.algorithm
        self._weight = context.members.values(self._settings.weight)[:, None, None]
        networks = [network for adam in algorithm.parts_of(Adam) for network in adam.networks if network.decays]
        self._sums = {network: torch.zeros_like(network.flat[:, None]).repeat(1, 2, 1, 1) for network in networks}
        acting = [operator.attrgetter(name)(algorithm) for name in algorithm.acts_with]
        size = context.observation_space.shape[0]
        self._held = [
            net for net in networks if net in acting and isinstance(net, MLP) and net.parts[0].shape[2] == size
        ]
        if not self._held:
            raise ConfigError(
                f"ewc holds the networks in `acts_with` that take observations, and {algorithm.name} has none."
            )

    def state(self) -> dict[str, Tensor]:
        return {f"sums{index}": sums for index, sums in enumerate(self._sums.values())}

    def edit_gradient(self, network: Weights, gradient: Tensor) -> None:
        if network in self._held:
            importance, pull = self._sums[network].unbind(dim=1)
            gradient.addcmul_(importance * network.flat - pull, self._weight, value=2)

    def after_training(self, experience: Experience) -> None:
        """With a random sign for each output of each row, the squared gradient of their sum is, on average, F."""
        for network in self._held:
            importance = torch.zeros_like(network.flat)
            for number in range(self._settings.batches):
                with torch.enable_grad():
                    outputs = network.forward(self._strategy.draw_batch().observations)
                shape = (network.flat.shape[1], *outputs.shape[1:])
                signs = self._members.normal(f"plugin/ewc/{experience.index}", number, shape).flatten(0, 1).sign()
                pieces = torch.autograd.grad(outputs, network.parts, signs)
                gradient = torch.cat([piece.flatten(1) for piece in pieces], dim=1).view(importance.shape)
                importance += gradient.square() / (outputs.shape[2] * self._settings.batches)
            self._sums[network].mul_(self._settings.decay).add_(
                torch.stack([importance, importance * network.flat], dim=1)
            )


class Replay(Plugin):
    """A sample of each experience is kept, and makes up a share of every later batch."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings

    def attach(self, strategy: Strategy, context: Context) -> None:
        self._strategy, self._members = strategy, context.members
        rows = self._settings.size * sum(experience.trains for experience in context.experiences)
        widths = dict.fromkeys(("observations", "next_observations"), context.observation_space.shape[0])
        widths["actions"] = int(torch.Size(context.action_space.shape).numel())
        self.memory = Buffer(context.members, rows, {**widths, **dict.fromkeys(_VALUES)})

    def after_training(self, experience: Experience) -> None:
        wanted = self._settings.size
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
