"""Learning from each rollout as it is completed, in a few passes of shuffled batches."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rlx.core.streams import stream
from rlx.data.batches.sampling import Batch
from rlx.envs.rollout import TransitionBatch
from rlx.online.interfaces import Context
from rlx.online.native import ROLLOUT, NativeStrategy


class OnPolicyStrategy(NativeStrategy):
    """Learns from each rollout as it is completed, in a few passes of shuffled batches."""

    refused_hooks: ClassVar[Mapping[str, str]] = {
        "edit_batch": "an on-policy loss is right only for steps that the present policy took"
    }
    algorithm: Any

    def build(self, context: Context) -> None:
        super().build(context)
        self._rollout: list[dict[str, Tensor]] = []
        self._batches: Iterator[Batch] = iter(())

    def _explore(self, observations: Tensor, draws: Batch) -> Tensor:
        """Not clipped, since the loss needs the density of the action that was drawn."""
        return self.algorithm.explore(observations, draws)

    def completes_rollout(self, batch: TransitionBatch) -> bool:
        return len(self._rollout) + 1 == self._config.hp.rollout_length

    def receive_transitions(self, batch: TransitionBatch) -> None:
        self._rollout.append({**self._fields(batch), "goes_on": self._stacked(~batch.done)})
        if len(self._rollout) < self._config.hp.rollout_length:
            return
        steps = {name: torch.stack([step[name] for step in self._rollout], dim=-2) for name in self._rollout[0]}
        self._rollout = []
        self._context.call("after_rollout")
        rows = self.algorithm.learner.examples(Batch(**steps))
        count = rows["advantages"].shape[1]
        self._batches = self._shuffled(rows, count)
        for _ in range(self._config.hp.epochs * max(1, count // self._config.train.batch_size)):
            self._update(next(self._batches))

    def _shuffled(self, rows: dict[str, Tensor], count: int) -> Iterator[Batch]:
        generators = [stream(seed, "shuffle", self._updates) for seed in self._members.seeds]
        while True:
            order = torch.from_numpy(np.stack([rng.permutation(count) for rng in generators])).to(self._device)
            for part in order.tensor_split(max(1, count // self._config.train.batch_size), dim=1):
                picked = {k: v.take_along_dim(part[:, None] if v.ndim == 3 else part, dim=-1) for k, v in rows.items()}
                yield Batch(step=self._updates, **picked)

    def draw_batch(self) -> Batch:
        return next(self._batches)

    def state(self) -> dict[str, Tensor]:
        names = self._rollout[0] if self._rollout else ()
        steps = {f"{ROLLOUT}{name}": torch.stack([step[name] for step in self._rollout], dim=1) for name in names}
        return super().state() | steps

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """The unfinished rollout goes on, unless it was of another number of environments."""
        super().load_state(state)
        steps = {key.removeprefix(ROLLOUT): v.to(self._device) for key, v in state.items() if key.startswith(ROLLOUT)}
        self._rollout = [
            dict(zip(steps, step, strict=True)) for step in zip(*(v.unbind(1) for v in steps.values()), strict=True)
        ]
        if self._rollout and steps["rewards"].shape[-1] != self._context.num_envs:
            self._rollout = []
        for last in self._rollout[-1:]:  # new episodes begin, as after a time limit
            last["goes_on"] = torch.zeros_like(last["goes_on"])
