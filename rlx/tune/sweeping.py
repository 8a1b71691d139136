"""A sweep from start to end."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rlx.config.sweep import Asha, Pbt, SweepSpec
from rlx.core.imports import code_scope
from rlx.core.interrupts import Interrupted, interruptible
from rlx.core.memory import explained_memory_errors
from rlx.core.wording import counted
from rlx.jobs.resolving import Inputs
from rlx.runs.destination import out_folder
from rlx.runs.results import Sweep
from rlx.runs.sweep_folder import SweepFolder
from rlx.tracking.target import choose_target
from rlx.tracking.tracker import Tracker
from rlx.tune.connection import connected, sweep_environment
from rlx.tune.opening import open_sweep, runs_to_open
from rlx.tune.pbt import PbtSearch
from rlx.tune.plan import PlannedRun, Planner
from rlx.tune.progress import LiveProgress
from rlx.tune.search import Search

if TYPE_CHECKING:
    from rlx.tune.asha import AshaScheduler

log = logging.getLogger("rlx")


@code_scope()
@explained_memory_errors()
@sweep_environment()
def run_sweep(
    spec: SweepSpec, out: str | os.PathLike[str] | None, inputs: Inputs | None = None, callbacks: Sequence[Any] = ()
) -> Sweep:
    if callbacks:
        from rlx.tune.callbacks import checked

        callbacks = checked(callbacks)
    sweep, planner = SweepFolder(out_folder(out, spec.name)), Planner(spec, inputs)
    planned = planner.runs(sweep)
    target = choose_target(planned[0].config, sweep.folder)
    interrupted = False
    with sweep.folder.lock():
        runs = runs_to_open(sweep, planner, planned)
        open_sweep(sweep, spec, runs)
        with Tracker(sweep.folder, target) as tracker:
            asha = _asha(sweep, spec, runs)
            search = _search(sweep, planner, runs)
            if search.has_more():
                ready = f"; {counted(len(search.waiting), 'trial')} ready to start" if search.waiting else ""
                log.info(f"{counted(len(planned), 'run')} in {sweep.folder}{ready}.")
                with connected(spec.resources), interruptible() as stopping, LiveProgress(sweep, len(planned)) as tick:
                    from rlx.tune.trials import run_trials

                    run_trials(spec, search, asha, stopping, tick, callbacks)
                    interrupted = stopping()
            ended = sweep.result()
            if all(run.ended for run in ended.runs) and not ended.by_estimate:
                sweep.choose(ended, ended.top_by_dataset.values())
    result = dataclasses.replace(sweep.result(), mlflow=tracker.outcome)
    if interrupted:
        raise Interrupted(result)
    return result


def _asha(sweep: SweepFolder, spec: SweepSpec, runs: list[PlannedRun]) -> "AshaScheduler | None":
    if not isinstance(spec.scheduler, Asha):
        return None
    from rlx.tune.asha import AshaScheduler

    return AshaScheduler(sweep, spec, spec.scheduler, runs)


def _search(sweep: SweepFolder, planner: Planner, runs: list[PlannedRun]) -> Search:
    spec = planner.spec
    if spec.search == "optuna":
        from rlx.tune.optuna_search import OptunaSearch

        return OptunaSearch(sweep, runs, planner)
    return PbtSearch(sweep, runs, planner, spec.scheduler) if isinstance(spec.scheduler, Pbt) else Search(sweep, runs)


def complaint(sweep: Sweep) -> str | None:
    """What kept a sweep from coming to a sound end."""
    if failed := [run for run in sweep.runs if run.status == "failed"]:
        return f"{len(failed)} of {len(sweep.runs)} runs failed. The same command tries them again."
    if not all(run.ended for run in sweep.runs):
        return "Some runs did not come to their end. The same command resumes them."
    return "Every run diverged." if all(run.status == "diverged" for run in sweep.runs) else None
