"""What a sweep trains next. All that a search knows is in the sweep's folder, so it survives the driver."""

from dataclasses import dataclass, field
from typing import Any

from rlx.runs.sweep_folder import Stack, SweepFolder
from rlx.tune.plan import PlannedRun


@dataclass(frozen=True)
class TrialPlan:
    stack: Stack
    changes: dict[str, Any] = field(default_factory=dict)
    """Per-member scalars that a scheduler has set, in place of the run's own."""
    until: int | None = None
    """The step to pause at. By default the trial trains to the end."""


class Search:
    """Trains every unfinished stack to its end: grid and random search."""

    lookahead: int | None = None
    """How many trials may wait for resources, if a trial is better planned late."""

    def __init__(self, sweep: SweepFolder, runs: list[PlannedRun]) -> None:
        self.sweep, self.runs = sweep, {run.id: run for run in runs}
        self.waiting = [TrialPlan(stack) for stack in sweep.record.stacks if not self._is_done(stack)]

    def _is_done(self, stack: Stack) -> bool:
        folders = [(self.sweep.run(run_id), seed) for run_id, seed in stack]
        return all(run.member(seed).done(verify=True) or run.schedule().stopped for run, seed in folders)

    def has_more(self) -> bool:
        """Whether there is a trial to start now."""
        return bool(self.waiting)

    def next_plan(self) -> TrialPlan | None:
        return self.waiting.pop(0) if self.waiting else None

    def on_end(self, plan: TrialPlan, *, failed: bool) -> None:
        """The trial is over, and will not be tried again."""


def whole(run: PlannedRun) -> Stack:
    return tuple((run.id, seed) for seed in run.config.train.seeds)
