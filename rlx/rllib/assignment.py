"""A trial's part in a sweep: which members it trains, and where they are kept."""

import contextlib
import logging
import math
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlx import jobs
from rlx.config.tree import Config
from rlx.core.errors import DataError, RlxError
from rlx.core.storage import open_folder
from rlx.data.dataset import Dataset
from rlx.data.loading import reopen_dataset
from rlx.data.sources import MissingData
from rlx.jobs import AnyLoop
from rlx.training.checkpoints import MemberFolder
from rlx.training.preparing import with_paths
from rlx.training.problem import Problem
from rlx.training.recorder import Recorder
from rlx.training.run_folder import RECORD

_ITERATION_SECONDS = 2
"""How long a trial trains before Tune hears from it, and can stop it."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    config: dict[str, Any]
    """The config of the first member's run."""
    stack: dict[str, Any]
    """The seeds and the per-member scalars, with a value for each member."""
    problem: Problem
    members: tuple[str, ...]
    """Each member's folder."""
    working_dir: str
    """The driver's, where the user's modules and relative paths are."""
    resources: dict[str, float]
    milestones: tuple[int, ...] = ()
    """Steps at which a scheduler must hear of the score."""
    until: int | None = None
    """The milestone at which this trial ends, if before the run does."""

    def enter(self) -> None:
        """Move to the driver's folder or, on a node that lacks it, to this node's copy of the job's folder."""
        for folder in (self.working_dir, os.environ.get("TUNE_ORIG_WORKING_DIR", ".")):
            with contextlib.suppress(OSError):
                return os.chdir(folder)
        return None

    def begin(self, config: Config) -> AnyLoop:
        """The trainer, resumed from the members' folders."""
        run = open_folder(self.members[0].rpartition("/")[0])
        if run.read(RECORD) is None:  # results written to this node's own disk would be lost in silence
            raise RlxError(
                f"The worker on {socket.gethostname()} cannot see {run}. --out must be a folder that every node "
                "shares, or on S3."
            )
        # What the driver had in its own folder, a node of a Ray job has in its copy of that folder.
        config = with_paths(config.replace(self.stack), lambda path: path.removeprefix(f"{self.working_dir}/"))
        trainer = jobs.begin(config, self.problem, lambda: self._dataset(config), run=run)
        trainer.milestones = self.milestones
        jobs.record(trainer, [MemberFolder(open_folder(member)) for member in self.members])
        return trainer

    def _dataset(self, config: Config) -> Dataset:
        try:
            return reopen_dataset(config.data, self.problem.fingerprint)
        except MissingData as error:
            raise DataError(
                f"The worker on {socket.gethostname()} cannot see the dataset. {error} "
                "Put it on a folder that every node shares, or on S3."
            ) from error

    def train_a_while(self, trainer: AnyLoop) -> dict[str, Any]:
        """Up to the next milestone at most, so that a scheduler sees each."""
        deadline = time.monotonic() + _ITERATION_SECONDS
        if self.until is None or trainer.step < self.until:
            milestone = min((step for step in self.milestones if step > trainer.step), default=None)
            trainer.run(milestone, stop=lambda: time.monotonic() > deadline)
        return {"step": trainer.step, "done": trainer.finished or trainer.step >= (self.until or math.inf)}


@contextlib.contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """Collects rlx's warnings for the driver, which does not see a worker's output."""
    kept: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            kept.append(record.getMessage())
        return True

    logging.getLogger("rlx").addFilter(keep)
    try:
        yield kept
    finally:
        logging.getLogger("rlx").removeFilter(keep)


def save_if_unfinished(trainer: AnyLoop) -> None:
    """What is already saved is left alone, since by now a scheduler may have replaced it."""
    for callback in trainer.callbacks:
        if isinstance(callback, Recorder) and callback.saved_step < trainer.step and not trainer.torn:
            callback.save(trainer, stopped=True)
