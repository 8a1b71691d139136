"""What every training loop keeps for its members: the step, their metrics, and whether they have diverged."""

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from rlx.algorithms.base import Metrics
from rlx.config.tree import TrainSettings
from rlx.core.errors import RlxError
from rlx.core.interrupts import Abandoned, abandonable
from rlx.core.members import Members
from rlx.data.batches.buffer import is_buffered
from rlx.evaluation.policies import ONLINE
from rlx.evaluation.scoring import Episodes
from rlx.kernel.library import path_name
from rlx.runs.checkpoints import MemberState, Progress, Row, Status


class Callback(Protocol):
    def after_updates(self, loop: "Loop") -> None:
        """Called every few updates, and at each multiple of the settings' intervals."""


class Loop(ABC):
    unit = "updates"
    """What the loop's steps count."""
    returns_compare = True
    """False if each evaluation is of another task, so that none is the best."""

    def __init__(self, settings: TrainSettings, members: Members) -> None:
        self.settings, self.members = settings, members
        self.callbacks: list[Callback] = []
        self.milestones: tuple[int, ...] = ()
        """Steps that are logged, evaluated and saved, whatever the intervals."""
        self.pauses: tuple[int, ...] = ()
        """Further steps at which the callbacks are called."""
        self.save_checkpoint: Callable[[], None] = lambda: None
        """Set by the loop's recorder, if it has one."""
        self.pending: tuple[str, ...] = ()
        """Work that is due at this step and not yet done. A checkpoint records it."""
        self.path = path_name(members.device, settings.threads)
        self.step = 0
        self.seconds = 0.0
        self.update_interrupted = False
        """An error cut some updates short, so the weights belong to no step, and must not be saved."""
        self.histories: list[list[Row]] = [[] for _ in members.seeds]
        self.diverged_at: list[int | None] = [None for _ in members.seeds]
        self._returns: list[tuple[float, ...]] = [() for _ in members.seeds]
        self._sums: dict[str, tuple[Tensor, int]] = {}

    @abstractmethod
    def run(self, until: int | None = None, *, stop: Callable[[], bool] = lambda: False) -> None:
        """Train to a step, or to the end, or until `stop` says so."""

    def train_phases(self, stop: Callable[[], bool] = lambda: False) -> bool:
        """Train or load the models that the agent needs first, and say whether that was done before `stop`."""
        return True

    @abstractmethod
    def _finite(self) -> Sequence[bool]: ...

    @abstractmethod
    def _tensors(self, member: int) -> dict[str, Tensor]: ...

    @abstractmethod
    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None: ...

    def agent_tensors(self, member: int) -> dict[str, Tensor]:
        """A member's state, without what only resuming needs."""
        return {key: v for key, v in self._tensors(member).items() if not (is_buffered(key) or key.startswith(ONLINE))}

    @property
    def at_end(self) -> bool:
        """Whether no further step will be taken."""
        return self.step >= self.settings.total_train_steps or None not in self.diverged_at

    @property
    def finished(self) -> bool:
        return self.at_end and not self.pending

    def due(self, interval: int) -> bool:
        return self.at_end or self.step % interval == 0 or self.step in self.milestones

    def _score(self, work: Callable[[], None], *, last: bool) -> bool:
        """Do a step's evaluation, and say whether it was done. A signal abandons it, and leaves it `pending`.

        The last weights are saved first, so that nothing that happens in their evaluation can lose them.
        """
        if last:
            self.save_checkpoint()
        with contextlib.suppress(Abandoned), abandonable():
            work()
            self.pending = ()
        return not self.pending

    @torch.no_grad()
    def _add_up(self, updates: list[Metrics]) -> None:
        for name in dict.fromkeys(name for metrics in updates for name in metrics):
            values = torch.stack([metrics[name] for metrics in updates if name in metrics])
            total, count = self._sums.get(name, (0, 0))
            self._sums[name] = (total + values.sum(dim=0, dtype=torch.float64), count + len(values))

    def summarise(self) -> None:
        """Log each metric's mean since the last summary, and mark the members that have diverged."""
        self._log_each("train/", {name: (total / count).tolist() for name, (total, count) in self._sums.items()})
        self._sums = {}
        self._mark_diverged()

    def _mark_diverged(self) -> None:
        finite = self._finite()
        for member in self._live():
            if not finite[member]:
                self.diverged_at[member] = self.step

    def _require_whole(self) -> None:
        if self.update_interrupted:
            raise RlxError("An earlier update was cut short. Restore a checkpoint before going on.")

    def _live(self) -> list[int]:
        return [member for member, step in enumerate(self.diverged_at) if step is None]

    def _log_each(self, prefix: str, metrics: Mapping[str, Sequence[float]]) -> None:
        for member in self._live():
            self._log(member, {prefix + name: values[member] for name, values in metrics.items()})

    def _log_episodes(self, scored: Sequence[Episodes], reference: tuple[float, float] | None) -> None:
        for member in self._live():
            self._log(member, {f"eval/{name}": value for name, value in scored[member].metrics(reference).items()})
            self._returns[member] = tuple(filter(math.isfinite, scored[member].returns.tolist()))

    def _log(self, member: int, metrics: dict[str, float]) -> None:
        if not metrics:
            return
        if not self.row(member):
            self.histories[member].append({"step": self.step, "time": round(time.time(), 3)})
        self.row(member).update({name: value if math.isfinite(value) else None for name, value in metrics.items()})
        if not all(map(math.isfinite, metrics.values())):
            self.diverged_at[member] = self.step

    def row(self, member: int) -> Row:
        """What a member has logged at the present step."""
        history = self.histories[member]
        return history[-1] if history and history[-1]["step"] == self.step else {}

    def status(self, member: int, *, stopped: bool = False) -> Status:
        if self.diverged_at[member] is not None:
            return "diverged"
        return "finished" if self.finished else "stopped" if stopped else "running"

    def progress(self, member: int) -> Progress:
        return Progress(
            step=self.step,
            seconds=self.seconds,
            diverged_at=self.diverged_at[member],
            returns=self._returns[member],
            sums={name: (total[member].item(), count) for name, (total, count) in self._sums.items()},
            pending=self.pending,
            path=self.path,
        )

    def snapshot(self) -> list[MemberState]:
        self._require_whole()
        self._mark_diverged()
        return [
            MemberState(
                progress=self.progress(member), history=[dict(row) for row in history], tensors=self._tensors(member)
            )
            for member, history in enumerate(self.histories)
        ]

    def restore(self, states: Sequence[MemberState]) -> None:
        """Take up saved members. Hyperparameters stay those of this loop's settings."""
        self._load([state.tensors for state in states])
        self.step, self.seconds = states[0].progress.step, states[0].progress.seconds
        self.histories = [[dict(row) for row in state.history] for state in states]
        self.diverged_at = [state.progress.diverged_at for state in states]
        self._returns = [state.progress.returns for state in states]
        self.update_interrupted = False
        self.pending = tuple(dict.fromkeys(work for state in states for work in state.progress.pending))
        sums, device = [state.progress.sums for state in states], self.members.device
        self._sums = {
            name: (torch.tensor([totals[name][0] for totals in sums], dtype=torch.float64, device=device), count)
            for name, (_, count) in sums[0].items()
            if all(name in totals for totals in sums)  # a repaired manifest has none
        }
