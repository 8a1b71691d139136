"""Training one phase, with checks on rows that are held out."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlx.core.errors import DataError
from rlx.core.streams import stream
from rlx.data.batches.sampling import BatchSource, Sampler
from rlx.data.batches.transitions import Transitions
from rlx.data.selection import share_of
from rlx.phases.base import Phase
from rlx.training.batch_loop import BatchLoop
from rlx.training.data import TrainingData
from rlx.training.phase_plan import PhasePlan

ERROR = "held_out_error"
_MAX_HELD_OUT = 5000


def hold_out(data: Transitions, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those to check on. They are split in blocks, since neighbouring steps are alike."""
    if len(data) < 2:
        raise DataError("A phase holds some rows out, so it needs at least two transitions.")
    length = int(np.clip(len(data) // 50, 1, 50))
    blocks = math.ceil(len(data) / length)
    count = min(share_of(blocks, share), _MAX_HELD_OUT // length, blocks - 1)
    held = np.zeros(blocks, dtype=bool)
    held[stream(seed, "phase/held_out").choice(blocks, count, replace=False)] = True
    held = np.repeat(held, length)[: len(data)]
    return data.row_numbers(np.flatnonzero(~held)), data.row_numbers(np.flatnonzero(held))


class PhaseLoop(BatchLoop):
    learner: Phase

    def __init__(self, plan: PhasePlan, data: TrainingData) -> None:
        members, self._training_data = plan.members(data.device), data
        phase = plan.phase_class(plan.model(data.units, data.device), plan.settings, members, plan.steps)
        training, held_out = hold_out(data.transitions, phase.held_out, members.seeds[0])
        self._data = Transitions(data.dataset, data.units, data.device, training, phase.discount)
        self._held_out_rows = Transitions(data.dataset, data.units, data.device, held_out)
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
    def at_end(self) -> bool:
        return super().at_end or bool(self.learner.stopping and self.learner.stopping.spent)

    def _new_sampler(self) -> Sampler:
        phase, data = self.learner, self._training_data
        return Sampler(
            BatchSource(data.dataset, data.units, self._data.rows, phase.batch_fields, phase.discount),
            self.members,
            noise=phase.noise(),
            batch_size=self.settings.batch_size,
            total_steps=self.settings.total_train_steps,
            resamples=self.learner.resamples,
        )

    @torch.no_grad()
    def _evaluate_step(self) -> bool:
        """A phase's check changes its state, so it is never left pending, nor made twice."""
        repaired, self.pending = self.pending, ()
        if repaired or not (self.due(self.settings.eval_freq) and self._live()):
            return True
        phase, errors = self.learner, self.learner.errors(self._held_out)
        if phase.stopping:
            phase.stopping.check(errors)
        measures = {}
        if self.at_end and errors.isfinite().all():
            errors = phase.end(self._data, phase.stopping.restore() if phase.stopping else errors)
            measures = phase.measure(self._held_out_rows)
        self._log(0, {ERROR: float(errors.mean()), **measures})
        return True

    def _tensors(self, member: int) -> dict[str, Tensor]:
        return self.learner.member_state(member)

    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None:
        saved = tensors[0]
        if "stopping.errors" in saved:  # format 1 had no marks
            saved = {"stopping.marks": saved["stopping.errors"], **saved}
        self.learner.load_member(0, saved)
