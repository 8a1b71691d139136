"""Population-based training (Jaderberg et al. 2017), a generation at a time.

When every run has reached an interval's end, the worst take the weights of the best, with perturbed
hyperparameters. Each decision is a function of the stored scores and the sweep's seed. So, unlike with
Tune's own scheduler, a sweep that is killed and resumed ends exactly as an undisturbed one does.
"""

import dataclasses
import math
from collections import defaultdict
from typing import Any

from rlx.config.loading import applies_to
from rlx.config.space import Dimension
from rlx.config.sweep import Pbt
from rlx.core.streams import stream
from rlx.runs.run_folder import Change
from rlx.runs.sweep_folder import SweepFolder
from rlx.tune.plan import PlannedRun, Planner
from rlx.tune.search import Search, TrialPlan, whole


class PbtSearch(Search):
    def __init__(self, sweep: SweepFolder, runs: list[PlannedRun], planner: Planner, options: Pbt) -> None:
        super().__init__(sweep, runs)
        self._planner, self._spec, self._options = planner, planner.spec, options
        self._total = runs[0].config.train.total_train_steps
        self._interval = options.interval(self._total)
        self._failed: set[str] = set()
        self._out = 0
        self._advance()

    def on_end(self, plan: TrialPlan, *, failed: bool) -> None:
        self._out -= 1
        if failed:
            self._failed.add(plan.stack[0][0])
        if not self._out:
            self._advance()

    def _advance(self) -> None:
        """Queue the runs that are short of the next boundary. If there are none, select there and go on."""
        while True:
            step = min(self.sweep.record.generation + self._interval, self._total)
            self._fail_unrepeatable()
            living = [run for run in self.runs.values() if run.id not in self._failed]
            behind = [
                run
                for run in living
                if self.sweep.run(run.id).checkpoint_step(verify=True) < step and not self._is_done(whole(run))
            ]
            self.waiting = [self._plan(run, step) for run in behind]
            self._out = len(behind)
            # With a run missing, a selection would differ from an undisturbed sweep's, so the sweep waits for it.
            if behind or step == self._total or self._failed:
                return
            groups = defaultdict(list)
            for run in living:
                groups[self._planner.population(run)].append(run)
            for group in groups.values():
                self._select(group, step)
            self.sweep.write(dataclasses.replace(self.sweep.record, generation=step))

    def _fail_unrepeatable(self) -> None:
        """A member that has lost every checkpoint since it took another run's weights cannot be trained again."""
        for run in self.runs.values():
            folder = self.sweep.run(run.id)
            taken_at = max((change.step for change in folder.schedule().changes), default=0)
            for member in map(folder.member, folder.seeds if taken_at else ()):
                if member.checkpoint_step(verify=True) < taken_at and not member.load_sound():
                    member.mark(
                        "failed", f"its checkpoints are lost, and so are the weights it took at step {taken_at:,}"
                    )
                    self._failed.add(run.id)

    def _plan(self, run: PlannedRun, until: int) -> TrialPlan:
        return TrialPlan(whole(run), self._planner.changes(run, self._params(run, until)), until)

    def _params(self, run: PlannedRun, before: int) -> dict[str, Any]:
        changes = [change for change in self.sweep.run(run.id).schedule().changes if change.step < before]
        return changes[-1].params if changes else run.params

    def _select(self, group: list[PlannedRun], step: int) -> None:
        """Replace the group's worst runs. Doing so twice changes nothing, so it may be cut short at any point."""
        scores = {run.id: self.sweep.run(run.id).score_at(self._spec.metric, step) for run in group}
        sign = -1 if self._spec.mode == "max" else 1
        ranking = sorted(group, key=lambda run: (scores[run.id] is None, sign * (scores[run.id] or 0)))
        count = min(math.ceil(len(group) * self._options.quantile_fraction), len(group) // 2)
        donors = [run for run in ranking[:count] if scores[run.id] is not None]
        for place, run in enumerate(ranking if donors else ()):
            if place < len(ranking) - count and scores[run.id] is not None:
                continue
            generator = stream(self._spec.seed, f"pbt/{run.id}", step)
            donor = donors[generator.integers(len(donors))]
            params = dict(self._params(donor, step))
            for key, dimension in self._spec.space.items():
                if dimension.kind != "grid" and applies_to(key, run.config.model.model_name):
                    resample = generator.random() < self._options.resample_probability
                    params[key] = dimension.draw(generator) if resample else _nudged(dimension, params[key], generator)
            settings = self._planner.changes(run, params)
            self._exploit(run, donor, Change(step=step, donor=donor.id, params=params, settings=settings))

    def _exploit(self, run: PlannedRun, donor: PlannedRun, change: Change) -> None:
        folder = self.sweep.run(run.id)
        for seed in folder.seeds:
            folder.member(seed).adopt(self.sweep.run(donor.id).member(seed).load(change.step))
        earlier = tuple(known for known in folder.schedule().changes if known.step < change.step)
        folder.set_schedule(dataclasses.replace(folder.schedule(), changes=(*earlier, change)))


def _nudged(dimension: Dimension, value: Any, generator: Any) -> Any:
    """A neighbouring choice, or 0.8 or 1.2 times the value, within the space."""
    up = generator.random() < 0.5
    if dimension.kind == "choice":
        place = dimension.values.index(value) + (1 if up else -1)
        return dimension.values[min(max(place, 0), len(dimension.values) - 1)]
    low, high = dimension.extremes()
    nudged = min(max(value * (1.2 if up else 0.8), low), high)
    return round(nudged) if dimension.kind == "randint" else nudged
