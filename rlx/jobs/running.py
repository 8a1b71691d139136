"""Training a job in a run's folder, in this process."""

import contextlib
import dataclasses
import logging
import uuid
from collections.abc import Callable
from pathlib import Path

from rlx.algorithms import registry
from rlx.config.identity import short_name
from rlx.config.idle import idle_warning
from rlx.core.errors import Damaged
from rlx.core.interrupts import Interrupted, interruptible
from rlx.core.members import choose_device
from rlx.data.ingest.loading import unmended
from rlx.envs import given
from rlx.jobs.data_checks import announce_data
from rlx.jobs.job import Job
from rlx.kernel.library import path_text
from rlx.nets.precision import has_bfloat16
from rlx.runs.opening import open_run
from rlx.runs.results import Run
from rlx.runs.run_folder import RunFolder
from rlx.tracking.target import choose_target
from rlx.tracking.tracker import Tracker
from rlx.training.graphs import require_gpu
from rlx.training.progress import ProgressBar

log = logging.getLogger("rlx")


def default_folder_name(job: Job) -> str:
    config, problem = job.config, job.problem
    source = config.data.path or (problem.experiences[-1].id if problem.experiences else "arrays")
    # Nothing says whether two instances, or two models of the user's, are alike.
    if any(given.is_single(plan.id) for plan in problem.experiences) or getattr(job.user.strategy, "managed", False):
        return f"{config.model.model_name}-{Path(source).stem}-{uuid.uuid4().hex[:8]}"
    return f"{config.model.model_name}-{Path(source).stem}-{short_name(config, problem.fingerprint)}"


def announce(job: Job) -> None:
    announce_data(job.config, job.problem)
    if warning := idle_warning(job.config):
        log.warning(warning)
    train = job.config.train
    log.info(f"Updates run on {path_text(device := choose_device(train.device), train.threads)}.")
    if train.precision == "bfloat16" and not has_bfloat16(device):
        log.warning(
            "This processor has no bfloat16 instructions. It rounds as if it had, and is slower than in float32."
        )
    data, name = job.config.data, job.config.model.model_name
    if (data.limits or data.max_cost_rate is not None) and not registry.main_form(name).keeps_costs:
        log.warning(f"{name} ignores limits and costs, so they are only measured. svg and caps keep to them.")


def train_job(job: Job, run: RunFolder, remedy: str | None = None) -> Run:
    """Begin or resume the run, and train it to its end. A signal saves a checkpoint, and raises `Interrupted`.

    `remedy` is the advice to give if the folder holds another run.
    """
    device = choose_device(job.config.train.device)
    if job.config.train.cuda_graphs:
        require_gpu(device)
    target = choose_target(job.config, run.folder)
    with run.folder.lock():
        job = _as_first_read(job, run)
        open_run(run, job.config, job.problem, objects=job.user.recorded, remedy=remedy)
        announce(job)
        job = dataclasses.replace(job, problem=run.record.problem)  # a resumed run keeps the units that it began with
        stacks = [run.seeds] if job.can_stack else [[seed] for seed in run.seeds]
        with Tracker(run.folder, target) as tracker, interruptible() as stopping:
            finished = all(_train_stack(job, run, seeds, stopping) for seeds in stacks)
    result = dataclasses.replace(run.result(), mlflow=tracker.outcome)
    if not finished:
        raise Interrupted(result)
    return result


def _as_first_read(job: Job, run: RunFolder) -> Job:
    """A run that finished stays finished, though rlx has since come to mend something in its data."""
    try:
        record = run.record_file.read(or_spare=True)
        finished = record is not None and run.result().status == "finished"
    except Damaged:
        return job
    if not (record and finished and job.config.data.path) or record.code:  # 0.1.0 recorded no code
        return job
    old, new = ((each.fingerprint, each.units.spaces.action_levels) for each in (record.problem, job.problem))
    if old == new or not unmended(job.config.data, record.problem.fingerprint):
        return job
    log.warning(f"{run.folder} has finished on the data as rlx 0.1.0 read it. To train anew, choose another --out.")
    return dataclasses.replace(job, problem=record.problem)


def _train_stack(job: Job, run: RunFolder, seeds: list[int], stopping: Callable[[], bool]) -> bool:
    """Train some seeds side by side, and say whether they came to their end. If they did not, they are saved."""
    members = [run.member(seed) for seed in seeds]
    if all(member.done(verify=True) for member in members):
        if job.user.strategy:
            job.user.strategy.found_finished(run)
        return True
    loop, recorder = job.with_seeds(seeds).resume(members)
    with contextlib.closing(loop):
        try:
            if loop.train_phases(stopping):
                resumed = f", from step {loop.step:,}" if loop.step else ""
                log.info(f"Training seeds {seeds} in {run.folder}{resumed}.")
                with ProgressBar(loop) as bar:
                    loop.callbacks.append(bar)
                    loop.run(stop=stopping)
        except Exception:
            if not loop.update_interrupted and loop.step > recorder.saved_step:  # an evaluation or a callback failed
                with contextlib.suppress(Exception):
                    recorder.save(loop, stopped=True)
            raise
        if not loop.finished:
            recorder.save(loop, stopped=True)
    return loop.finished
