"""ASHA: at each rung, a run stops unless it is among the best that have come so far. The rule is Ray's."""

import dataclasses
from types import SimpleNamespace

from ray.tune.schedulers import ASHAScheduler

from rlx.config.sweep import Asha, SweepSpec
from rlx.runs.sweep_folder import SweepFolder
from rlx.tune.plan import PlannedRun


class AshaScheduler:
    """Tune's snapshots leave the scheduler out. Here it is told again what the run folders hold."""

    def __init__(self, sweep: SweepFolder, spec: SweepSpec, options: Asha, runs: list[PlannedRun]) -> None:
        self._sweep, self._spec, self._options = sweep, spec, options
        self._schedulers: dict[tuple[str, int], ASHAScheduler] = {}
        self._told: set[tuple[str, int]] = set()
        undecided = []
        for run in runs:
            folder = sweep.run(run.id)
            reached = folder.checkpoint_step()
            for step in self.steps(run):
                if step < reached or (step == reached and folder.schedule().stopped):
                    self._tell(run, step)
                elif step == reached:
                    undecided.append((run, step))
        for run, step in undecided:
            self.judge(run, step)

    def steps(self, run: PlannedRun) -> tuple[int, ...]:
        return self._options.rungs(run.config.train.total_train_steps)

    def judge(self, run: PlannedRun, step: int) -> bool:
        """Whether the run stops at this step. The verdict is stored before it is acted on."""
        folder = self._sweep.run(run.id)
        if step not in self.steps(run) or (run.id, step) in self._told:
            return False
        if self._tell(run, step):
            folder.set_schedule(dataclasses.replace(folder.schedule(), stopped=f"ASHA stopped it at step {step:,}"))
        return folder.schedule().stopped is not None

    def _tell(self, run: PlannedRun, step: int) -> bool:
        self._told.add((run.id, step))
        score = self._sweep.run(run.id).score_at(self._spec.metric, step)
        if score is None:  # a seed has diverged
            return True
        # Scores on different data, or on another schedule, do not compare.
        total = run.config.train.total_train_steps
        group = (run.config.data.path or "", total)
        if group not in self._schedulers:
            self._schedulers[group] = ASHAScheduler(
                time_attr="step",
                metric="score",
                mode=self._spec.mode,
                max_t=total,
                grace_period=self.steps(run)[0],
                reduction_factor=self._options.reduction_factor,
            )
        scheduler, trial = self._schedulers[group], SimpleNamespace(trial_id=run.id)
        scheduler.on_trial_add(None, trial)
        return scheduler.on_trial_result(None, trial, {"step": step, "score": score}) == ASHAScheduler.STOP
