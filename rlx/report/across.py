"""Each setting's interquartile mean over all the datasets."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rlx.core.records import digest
from rlx.evaluation.statistics import Estimate, stratified_interquartile_mean
from rlx.report.standings import NORMALIZED, Standing, seed_scores
from rlx.training.results import RETURN, Run, Sweep


@dataclass(frozen=True, kw_only=True)
class Setting:
    algorithm: str
    params: dict[str, Any]
    estimate: Estimate | None
    """None unless it finished on every dataset."""
    gaps: list[str]
    """The datasets on which it did not, and why."""


@dataclass(frozen=True)
class Across:
    scale: str
    """`normalized`, or `range`: on each dataset the worst finished seed is 0 and the best is 100."""
    settings: list[Setting]
    """Best first."""

    def to_json(self) -> dict[str, Any]:
        settings = [
            {"params": s.params, "iqm": s.estimate and s.estimate.value, "interval": s.estimate and s.estimate.interval}
            for s in self.settings
        ]
        return {"scale": self.scale, "settings": settings}


def across_datasets(sweep: Sweep, standings: list[Standing]) -> Across | None:
    if len(standings) < 2:
        return None
    finished = [run for run in sweep.runs if run.status == "finished" and run.score is not None]
    by_return = sweep.metric in (RETURN, NORMALIZED) and sweep.mode == "max"
    scores = {run.id: seed_scores(run, NORMALIZED) for run in finished}
    normalized = by_return and all(scores.values())
    if not normalized:
        for standing in standings:
            scores.update(_in_range([run for run in finished if run.dataset == standing.dataset], sweep))

    groups: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in sweep.runs:
        groups[digest(_params(run))][run.dataset] = run
    settings = [_setting(runs, standings, scores) for runs in groups.values()]
    settings.sort(key=lambda setting: (len(setting.gaps), -setting.estimate.value if setting.estimate else 0))
    return Across("normalized" if normalized else "range", settings)


def _params(run: Run) -> dict[str, Any]:
    """Without the dataset or, if there is none, the environment that stands for it."""
    place = "env.external.env_name" if run.params.get("env.external.env_name") == run.dataset else "data.path"
    return {key: value for key, value in run.params.items() if key != place}


def _in_range(runs: list[Run], sweep: Sweep) -> dict[str, list[float]]:
    scores = {run.id: seed_scores(run, sweep.metric) for run in runs}
    ordered = sorted((score for own in scores.values() for score in own), reverse=sweep.mode == "min") or [0]
    worst, span = ordered[0], ordered[-1] - ordered[0]
    return {run_id: [100 * (s - worst) / span if span else 50.0 for s in own] for run_id, own in scores.items()}


def _setting(runs: dict[str, Run], standings: list[Standing], scores: dict[str, list[float]]) -> Setting:
    gaps = []
    for standing in standings:
        run = runs.get(standing.dataset)
        if run is None or run.id not in scores:
            gaps.append(f"{run.status if run else 'not tried'} on {standing.label}")
    estimate = None if gaps else stratified_interquartile_mean([scores[run.id] for run in runs.values()])
    example = next(iter(runs.values()))
    return Setting(algorithm=example.algorithm, params=_params(example), estimate=estimate, gaps=gaps)
