"""A trial's part in a sweep: which members it trains, and where they are kept."""

import contextlib
import functools
import math
import os
import socket
import time
from dataclasses import dataclass
from typing import Any

import torch

from rlx.config.code import with_paths
from rlx.config.loading import build_config
from rlx.core import imports, trust
from rlx.core.errors import RlxError
from rlx.core.storage import open_folder
from rlx.jobs.job import AgentLoop, Job
from rlx.jobs.resolving import job_class
from rlx.runs.checkpoints import MemberFolder
from rlx.runs.code import read_copies
from rlx.runs.problem import Problem
from rlx.runs.run_folder import RECORD, RunFolder

_ITERATION_SECONDS = 2
"""How long a trial trains before Tune hears from it, and can stop it."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """The members that one trial trains, and the `Driver` of the trial's RLlib algorithm."""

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
    trusted: tuple[str, ...] = ()
    """The hashes of the code that the driver's user has named."""
    watched: bool = False
    """Whether the user's callbacks read this trial's results, which then hold its metrics."""

    def enter(self) -> None:
        """Move to the driver's folder or, on a node that lacks it, to this node's copy of the job's folder."""
        for folder in (self.working_dir, os.environ.get("TUNE_ORIG_WORKING_DIR", ".")):
            with contextlib.suppress(OSError):
                return os.chdir(folder)
        return None

    def load_code(self) -> None:
        """Import the user's modules as they were when the driver read them: from the run's copies, if need be."""
        trust.inherit(self.trusted)
        run = RunFolder(open_folder(self.members[0]).parent)
        if record := run.record_file.read():  # if this node cannot see it, `start` says so
            imports.use_stored(read_copies(run.folder, record.code), run.folder / imports.COPIES)
        for source in (*self.config["imports"], *(record.code.needed if record and record.code else ())):
            imports.load_module(source, "imports")

    @functools.cached_property
    def job(self) -> Job:
        """The trial's job. Call `load_code` first."""
        config = build_config(base=self.config).replace(self.stack)
        # What the driver had in its own folder, a node of a Ray job has in its copy of that folder.
        config = with_paths(config, lambda path: path.removeprefix(f"{self.working_dir}/"))
        return job_class(config)(config, self.problem)

    def start(self) -> AgentLoop:
        """The loop, resumed from the members' folders."""
        self.enter()
        members = [MemberFolder(open_folder(member)) for member in self.members]
        if (run := members[0].folder.parent).read(RECORD) is None:  # results on this node's own disk would be lost
            raise RlxError(
                f"The worker on {socket.gethostname()} cannot see {run}. --out must be a folder that every node "
                "shares, or on s3:// or gs://."
            )
        if self.resources["GPU"] and self.job.config.train.device == "auto" and not torch.cuda.is_available():
            raise RlxError(
                f"This trial reserved a GPU on {socket.gethostname()}, but torch {torch.__version__} cannot use one "
                "there. Check that the node has NVIDIA's driver 580 or later, or set resources.gpu=0."
            )
        loop, _ = self.job.resume(members)
        loop.milestones = self.milestones
        return loop

    def iterate(self, loop: AgentLoop) -> dict[str, Any]:
        """Train for a while: up to the next milestone at most, so that a scheduler sees each."""
        deadline = time.monotonic() + _ITERATION_SECONDS
        if self.until is None or loop.step < self.until or loop.pending:
            next_step = loop.step + (not loop.pending)
            milestone = min((step for step in self.milestones if step >= next_step), default=None)
            loop.run(milestone, stop=lambda: time.monotonic() > deadline)
        return {"step": loop.step, "done": loop.finished or loop.step >= (self.until or math.inf)}
