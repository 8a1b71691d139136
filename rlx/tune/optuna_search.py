"""Optuna's TPE proposes each setting from the runs that have ended."""

import dataclasses
from collections import Counter
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from rlx.config.loading import applies_to
from rlx.config.space import Dimension
from rlx.core.streams import stream
from rlx.runs.opening import open_run
from rlx.runs.sweep_folder import Proposal, SweepFolder
from rlx.tune.plan import PlannedRun, Planner
from rlx.tune.search import Search, TrialPlan, whole


class OptunaSearch(Search):
    """Each grid point is a study of `samples` trials, which is rebuilt from the run folders for each proposal."""

    def __init__(self, sweep: SweepFolder, runs: list[PlannedRun], planner: Planner) -> None:
        super().__init__(sweep, runs)
        self._planner, self._spec = planner, planner.spec
        self._points = planner.points
        self._random_draws = min(10, max(2, self._spec.samples // 3))
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def _places_below(self, count: int) -> list[str]:
        made = Counter(proposal.place for proposal in self.sweep.record.proposals)
        return [place for place in self._points if made[place] < min(count, self._spec.samples)]

    def _open_places(self) -> list[str]:
        return self._places_below(self._random_draws) or self._places_below(self._spec.samples)

    def has_more(self) -> bool:
        return bool(self.waiting or self._open_places())

    def next_plan(self) -> TrialPlan | None:
        while not self.waiting and (places := self._open_places()):
            self._propose(places[0])
        plan = super().next_plan()
        # The random draws depend on no result, so they may all wait at once, and an autoscaler adds nodes for them.
        self.lookahead = None if self.waiting or self._places_below(self._random_draws) else 1
        return plan

    def _propose(self, place: str) -> None:
        point, record = self._points[place], self.sweep.record
        algorithm = point.get("model.model_name", self._planner.algorithm)
        space = {
            key: dimension
            for key, dimension in self._spec.space.items()
            if key not in point
            and ("model.model_name" in self._spec.space.keys() - point or applies_to(key, algorithm))
        }
        drawn = self._study(place, space).ask({key: _distribution(each) for key, each in space.items()}).params
        run = self._planner.run(self._planner.proposed(place, drawn))
        run = next((known for known in self.runs.values() if known.effect == run.effect), run)

        changes: dict[str, Any] = {"proposals": (*record.proposals, Proposal(place, run.id, drawn))}
        if run.id not in self.runs:  # a setting proposed twice is trained once
            self.runs[run.id] = run
            open_run(self.sweep.run(run.id), run.config, run.problem, run.params, named_for_settings=True)
            self.waiting.append(TrialPlan(whole(run)))
            changes.update(runs=(*record.runs, run.id), stacks=(*record.stacks, whole(run)))
        self.sweep.write(dataclasses.replace(record, **changes))

    def _study(self, place: str, space: dict[str, Dimension]) -> optuna.Study:
        earlier = [proposal for proposal in self.sweep.record.proposals if proposal.place == place]
        sampler = optuna.samplers.TPESampler(
            seed=int(stream(self._spec.seed, place, len(earlier)).integers(2**31)),
            n_startup_trials=self._random_draws,
        )
        study = optuna.create_study(sampler=sampler, direction="maximize" if self._spec.mode == "max" else "minimize")
        known = {key: _distribution(dimension) for key, dimension in space.items()}
        for proposal in earlier:
            run = self.sweep.run_result(proposal.run, self._spec.metric, active=True)
            if run.status == "finished" and run.score is not None:
                outcome: dict[str, Any] = {"value": run.score}
            elif run.status in ("stopped", "diverged"):  # TPE ranks these below every finished run
                reached = {} if run.score is None else {run.steps: run.score}
                outcome = {"state": TrialState.PRUNED, "intermediate_values": reached}
            else:
                continue
            study.add_trial(optuna.trial.create_trial(params=proposal.drawn, distributions=known, **outcome))
        return study


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if dimension.kind == "choice":  # by position, since a choice may be a list
        return distributions.CategoricalDistribution(range(len(dimension.values)))
    low, high = dimension.values
    if dimension.kind == "randint":
        return distributions.IntDistribution(low, high - 1)
    return distributions.FloatDistribution(low, high, log=dimension.kind == "loguniform")
