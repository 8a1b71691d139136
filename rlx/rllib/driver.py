"""How an RLlib algorithm starts its loop, and what one call of `train()` does with it."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import ray
import torch

from rlx.config.code import import_named, name_references
from rlx.config.loading import build_config
from rlx.core.errors import ConfigError, RlxError
from rlx.core.records import parse
from rlx.core.user_modules import locate
from rlx.jobs.job import AgentLoop, Job, UserObjects
from rlx.jobs.resolving import check_job, job_class, resolve
from rlx.jobs.running import announce
from rlx.rllib.config import RlxConfig
from rlx.rllib.ray_internals import in_ray_worker
from rlx.rllib.reports import training_report
from rlx.runs.problem import Problem

log = logging.getLogger("rlx")


class Driver(Protocol):
    """A driver may be pickled and sent to a Learner. A sweep's trial brings a driver of its own."""

    @property
    def job(self) -> Job: ...

    def start(self) -> AgentLoop: ...

    def iterate(self, loop: AgentLoop) -> dict[str, Any]:
        """Train for one iteration, and return its result."""


@dataclass(frozen=True)
class FixedUpdates:
    """The driver of an algorithm that a user builds, or that a plain Tuner does."""

    job: Job
    updates: int
    fresh: bool

    def start(self) -> AgentLoop:
        return on_reserved_device(self.job).start(fresh=self.fresh)

    def iterate(self, loop: AgentLoop) -> dict[str, Any]:
        if loop.finished:
            log.warning("Training has ended, so train() made no update. Raise total_train_steps for a longer run.")
        loop.run(loop.step + self.updates)
        loop.summarise()
        return training_report(loop)


def on_reserved_device(job: Job) -> Job:
    """Ray leaves every GPU visible to a worker that reserved none, and reserves GPUs that torch may not find."""
    device = job.config.train.device
    if device == "cpu" or not in_ray_worker():
        return job
    if not ray.get_gpu_ids():
        if device != "auto" or job.config.train.cuda_graphs:
            raise ConfigError(
                "train.device or train.cuda_graphs needs a GPU, but this Ray worker reserved none. "
                "Add .learners(num_gpus_per_learner=1) to the config."
            )
        return job.on_cpu()
    if not torch.cuda.is_available():
        raise RlxError(
            f"This Ray worker reserved a GPU, but torch {torch.__version__} cannot use one here. "
            "Check the node's NVIDIA driver, or set num_gpus_per_learner=0."
        )
    return job


def plain_driver(config: RlxConfig, saved: dict[str, Any] | None, make_env: Callable[[], Any] | None) -> Driver:
    """From the user's config or, without opening the dataset, from what a checkpoint has `saved`."""
    user = UserObjects(make_env=make_env)
    # Tune has moved a trial out of the folder that the user's relative paths start from.
    with contextlib.chdir(os.environ.get("TUNE_ORIG_WORKING_DIR", ".")):
        if saved:
            stored = saved["config"]
            if not saved.get("from_run"):  # whoever opens a pickle has trusted all that it names, but a run is data
                import_named(tuple(source for source in stored["imports"] if locate(source)))
                name_references(stored)
            settings = build_config(base=stored)
            job = job_class(settings)(settings, parse(Problem, saved["problem"]), user=user)
        else:
            config.check()
            job = check_job(*resolve(config.layers()), user)
            announce(job)
    if not config.num_learners:
        on_reserved_device(job)  # before RLlib looks for the GPU itself
    updates = config.dataset_num_iters_per_learner or config.updates_per_iteration
    return FixedUpdates(dataclasses.replace(job, dataset=None), updates, fresh=saved is None)
