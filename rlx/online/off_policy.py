"""Learning from a buffer of collected steps, and from the dataset too if there is one."""

import math

import torch
from torch import Tensor

from rlx.core.streams import Noise
from rlx.data.batches.buffer import Buffer, mixed
from rlx.data.batches.sampling import Batch, BatchSource, Sampler
from rlx.envs.rollout import TransitionBatch
from rlx.nets.actors import best_choice
from rlx.online.interfaces import Context
from rlx.online.native import NativeStrategy

_NO_FLOOR = -1e30
"""A collected step's return is not known, so Cal-QL's floor holds on the dataset's rows alone."""


class OffPolicyStrategy(NativeStrategy):
    """Learns from a buffer of collected steps, and from the dataset too if there is one."""

    def build(self, context: Context) -> None:
        super().build(context)
        train, online, spaces = self._config.train, self._config.online, self._units.spaces
        widths = dict.fromkeys(("observations", "next_observations"), spaces.observation_size)
        widths |= {"actions": 1 if spaces.discrete else spaces.action_size}
        capacity = min(online.buffer_size, train.total_train_steps)
        self._buffer = Buffer(self._members, capacity, {**widths, **dict.fromkeys(("rewards", "continues", "tasks"))})
        self._memory["buffer"], self._discount = self._buffer, self._members.values(train.discount)[:, None]

        data, source = self._data, None
        self._real = round(online.offline_share * train.batch_size) if data else 0
        if data and self._real:
            fields = [name for name in self.algorithm.batch_fields if name != "tasks"]
            source = BatchSource(data.dataset, self._units, data.split.training, fields, train.discount, train.n_step)
        self._sampler = Sampler(
            source,
            self._members,
            noise={**self.algorithm.noise(), "replay": Noise((), "uniform")},
            batch_size=train.batch_size,
            total_steps=math.ceil(train.total_train_steps * online.updates_per_step),
            earlier_steps=data.problem.earlier_steps if data else 0,
        )
        self._drawn = 0

    def _explore(self, observations: Tensor, draws: Batch) -> Tensor:
        if self._updates or self._config.train.start_from:
            actions = self.algorithm.explore(observations, draws)
            return actions if self._units.spaces.discrete else actions.clamp(-1, 1)
        return best_choice(draws.noise["random"]) if self._units.spaces.discrete else draws.noise["random"]

    def receive_transitions(self, batch: TransitionBatch) -> None:
        self._buffer.add(self._fields(batch))
        self._context.call("after_rollout")
        held, warmup = int(self._buffer.buffered_count[0]), self._warmup_steps()
        rate = self._config.online.updates_per_step
        owed = [max(0, steps - warmup) * rate for steps in (held - self._context.num_envs, held)]
        for _ in range(math.floor(owed[1]) - math.floor(owed[0])):
            self._update(self._batch(self._updates))

    def _warmup_steps(self) -> int:
        """If the warm-up would take a whole budget, it takes half of it."""
        assert self._context.experience
        usual, budget = self._config.online.warmup_steps, self._context.experience.budget
        if budget.unit == "episodes":
            return 0 if self.progress >= 0.5 else usual
        return usual if usual < budget.value else budget.value // 2

    def _batch(self, number: int) -> Batch:
        batch = self._sampler.batch(number)
        made = self._buffer.sample(batch.noise["replay"][:, self._real :])
        made["discounts"] = self._discount * made.pop("continues")
        made["actions"] = made["actions"].long() if self._units.spaces.discrete else made["actions"]
        made["returns"] = made["endless_returns"] = torch.full_like(made["rewards"], _NO_FLOOR)
        batch.tasks = torch.zeros_like(batch.noise["replay"])
        return mixed(batch, {name: made[name] for name in self.algorithm.batch_fields}, self._real)

    def draw_batch(self) -> Batch:
        self._drawn += 1
        return self._batch(self._updates + self._drawn)

    def reset_buffer(self) -> None:
        self._buffer.buffered_count.zero_()
