"""Training one phase, with checks on rows that are held out."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlx.core.errors import DataError
from rlx.core.streams import stream
from rlx.data.sampling import Sampler, Source
from rlx.data.selection import share_of
from rlx.data.transitions import Transitions
from rlx.phases.base import Phase
from rlx.training.batch_loop import BatchLoop
from rlx.training.phase_plan import PhasePlan
from rlx.training.supply import Supply

ERROR = "held_out_error"
_MOST_HELD_OUT = 5000


def hold_out(data: Transitions, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those to check on. They are split in blocks, since neighbouring steps are alike."""
    if len(data) < 2:
        raise DataError("A phase holds some rows out, so it needs at least two transitions.")
    length = int(np.clip(len(data) // 50, 1, 50))
    blocks = math.ceil(len(data) / length)
    count = min(share_of(blocks, share), _MOST_HELD_OUT // length, blocks - 1)
    held = np.zeros(blocks, dtype=bool)
    held[stream(seed, "phase/held_out").choice(blocks, count, replace=False)] = True
    held = np.repeat(held, length)[: len(data)]
    return data.own(np.flatnonzero(~held)), data.own(np.flatnonzero(held))


class PhaseLoop(BatchLoop):
    learner: Phase

    def __init__(self, plan: PhasePlan, supply: Supply) -> None:
        members, self._supply = plan.members(supply.device), supply
        phase = plan.kind(plan.model(supply.units, supply.device), plan.settings, members, plan.steps)
        training, held_out = hold_out(supply.transitions, phase.held_out, members.seeds[0])
        self._data = Transitions(supply.dataset, supply.units, supply.device, training, phase.discount)
        self._held_out = self._data.at(held_out[None], phase.batch_fields)
        interval = int(np.clip(len(training) // plan.settings.batch_size, 100, 1000))  # an epoch, within reason
        settings = dataclasses.replace(
            plan.config.train,
            seeds=members.seeds,
            total_train_steps=plan.steps,
            batch_size=plan.settings.batch_size,
            summary_freq=interval,
            eval_freq=interval,
        )
        super().__init__(phase, settings, members)
        phase.begin(self._data)

    @property
    def finished(self) -> bool:
        return super().finished or bool(self.learner.stopping and self.learner.stopping.spent)

    def _new_sampler(self) -> Sampler:
        phase, supply = self.learner, self._supply
        return Sampler(
            Source(supply.dataset, supply.units, self._data.rows, phase.batch_fields, phase.discount),
            self.members,
            noise=phase.noise(),
            batch_size=self.settings.batch_size,
            total_steps=self.settings.total_train_steps,
            resamples=self.learner.resamples,
        )

    @torch.no_grad()
    def _measure(self) -> None:
        if not (self.due(self.settings.eval_freq) and self._live()):
            return
        phase, errors = self.learner, self.learner.errors(self._held_out)
        if phase.stopping:
            phase.stopping.check(errors)
        if self.finished and errors.isfinite().all():
            errors = phase.end(self._data, phase.stopping.restore() if phase.stopping else errors)
        self._log(0, {ERROR: float(errors.mean())})

    def _tensors(self, member: int) -> dict[str, Tensor]:
        return self.learner.member_state(member)

    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None:
        self.learner.load_member(0, tensors[0])
