"""Replay: a sample of each experience is kept, and makes up a share of every later batch."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rlx.config.online import ReplaySettings
from rlx.data.buffer import Buffer, mixed
from rlx.data.sampling import Batch
from rlx.online.plugin import Plugin
from rlx.online.strategy import Context, Experience, Strategy

_VALUES = ("rewards", "discounts", "tasks", "returns", "endless_returns")


class Replay(Plugin):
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
