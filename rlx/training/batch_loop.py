"""The loop over batches of a dataset, for the agent and for each phase before it."""

import functools
import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch

from rlx.algorithms.base import Algorithm, Metrics
from rlx.config.tree import TrainSettings
from rlx.core.cpu import threads, updating
from rlx.core.members import Members
from rlx.core.streams import BLOCK
from rlx.data.batches.sampling import Batch, Sampler
from rlx.nets.precision import precision
from rlx.phases.base import Phase
from rlx.training.graphs import Replayer, cuda_capture
from rlx.training.loop import Loop

log = logging.getLogger("rlx")


class BatchLoop(Loop):
    def __init__(self, learner: Algorithm | Phase, settings: TrainSettings, members: Members) -> None:
        super().__init__(settings, members)
        self.learner = learner
        self._precision = "float32" if isinstance(learner, Phase) else settings.precision  # phases are shared by runs
        # A saved run keeps the setting, and may have its dynamics trained later where there is no GPU.
        self._graphs = settings.cuda_graphs and members.device.type == "cuda"
        self.replayer = Replayer(learner, cuda_capture(members.device)) if self._graphs else None

    @abstractmethod
    def _new_sampler(self) -> Sampler: ...

    @functools.cached_property
    def _sampler(self) -> Sampler:
        sampler = self._new_sampler()
        if self._graphs and not sampler.move_to_device(torch.cuda.mem_get_info(self.members.device)[0] // 2):
            log.info("The dataset would take over half the GPU's free memory, so it is streamed.")
        return sampler

    @abstractmethod
    def _evaluate_step(self) -> bool:
        """Log the scores that are due at this step, and say whether that was done."""

    def _finite(self) -> list[bool]:
        with threads(1):  # waking other threads costs far more than these small checks
            return self.learner.finite().tolist()

    def run(self, until: int | None = None, *, stop: Callable[[], bool] = lambda: False) -> None:
        """Train to a step, or to the end, or until `stop` says so. Pausing does not change the result."""
        train = self.settings
        until = min(until or train.total_train_steps, train.total_train_steps)
        intervals = (BLOCK, train.summary_freq, train.eval_freq, train.save_freq)
        while not self.finished and (self.step < until or self.pending) and not stop():
            if not self.pending:
                pauses = [*self.milestones, *self.pauses, *((self.step // every + 1) * every for every in intervals)]
                self._update(min(until, *(step for step in pauses if step > self.step)))
                if self.due(train.summary_freq):
                    self.summarise()
            with threads(1):
                if not self._evaluate_step():
                    return
            for callback in self.callbacks:
                callback.after_updates(self)

    def _update(self, until: int) -> None:
        self._require_whole()
        sampler, started = self._sampler, time.perf_counter()
        self.update_interrupted = True
        with threads(self.settings.threads), updating(), precision(self._precision):
            self._add_up(self._learn([sampler.batch(step) for step in range(self.step, until)]))
        self.step, self.update_interrupted = until, False
        if self.members.device.type == "cuda" and self.due(self.settings.summary_freq):
            torch.cuda.synchronize(self.members.device)  # so that the time covers the work that is still queued
        self.seconds += time.perf_counter() - started

    def _learn(self, batches: Sequence[Batch]) -> list[Metrics]:
        if self.replayer:
            return self.replayer.update(batches)
        metrics = []
        for batch in batches:
            self.learner.between_updates(batch.step)
            metrics.append(self.learner.update(batch))
        return metrics
