"""All that a report says about a folder, before it is drawn."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from rlx.config.space import Dimension
from rlx.core.errors import UserError
from rlx.core.records import digest
from rlx.core.storage import Folder
from rlx.evaluation.statistics import Estimate, stratified_interquartile_mean
from rlx.report.conclusion import conclusion
from rlx.report.continual import continual
from rlx.runs import summaries
from rlx.runs.results import RETURN, Run, Sweep, ranked
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder, find_run, sweep_of_one
from rlx.runs.verdict import METRIC
from rlx.saved.fresh import FreshEpisodes
from rlx.saved.standings import NORMALIZED, Standing, rank, seed_scores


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
    """Each setting's interquartile mean over all the datasets."""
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
    """The run's params without its dataset or, if it has none, the environment that stands for one."""
    place = "env.external.env_name" if run.params.get("env.external.env_name") == run.dataset else "data.path"
    return {key: value for key, value in run.params.items() if key != place}


def _in_range(runs: list[Run], sweep: Sweep) -> dict[str, list[float]]:
    scores = {run.id: seed_scores(run, sweep.metric) for run in runs}
    ordered = sorted((score for by_seed in scores.values() for score in by_seed), reverse=sweep.mode == "min") or [0]
    worst, span = ordered[0], ordered[-1] - ordered[0]
    return {run_id: [100 * (s - worst) / span if span else 50.0 for s in by_seed] for run_id, by_seed in scores.items()}


def _setting(runs: dict[str, Run], standings: list[Standing], scores: dict[str, list[float]]) -> Setting:
    gaps = []
    for standing in standings:
        run = runs.get(standing.dataset)
        if run is None or run.id not in scores:
            gaps.append(f"{run.status if run else 'not tried'} on {standing.label}")
    estimate = None if gaps else stratified_interquartile_mean([scores[run.id] for run in runs.values()])
    example = next(iter(runs.values()))
    return Setting(algorithm=example.algorithm, params=_params(example), estimate=estimate, gaps=gaps)


@dataclass(frozen=True, kw_only=True)
class Findings:
    sweep: Sweep
    """A single run is a sweep of one."""
    space: dict[str, Dimension]
    active: bool
    folders: dict[str, RunFolder]
    episodes: FreshEpisodes
    standings: list[Standing]
    across: Across | None

    def warnings(self, standing: Standing) -> dict[str, list[str]]:
        """The warnings stored with a dataset's runs, each with the ids of the runs that have it."""
        found: dict[str, list[str]] = {}
        for run in standing.runs:
            for warning in self.folders[run.id].record.problem.warnings:
                found.setdefault(warning, []).append(run.id)
        return found

    def to_json(self) -> dict[str, Any]:
        sweep = self.sweep
        return {
            "name": sweep.name,
            "metric": sweep.metric,
            "mode": sweep.mode,
            "active": self.active,
            "datasets": [self._dataset_json(standing) for standing in self.standings],
            "across_datasets": self.across and self.across.to_json(),
        }

    def _dataset_json(self, standing: Standing) -> dict[str, Any]:
        runs = standing.runs
        return {
            **standing.to_json(),
            "verdict": " ".join(conclusion(standing, self.sweep.metric)),
            "warnings": list(self.warnings(standing)),
            "estimates": {
                run.id: {metric: asdict(estimate) for metric, estimate in made.items()}
                for run in runs
                if (made := summaries.estimates(run))
            },
            "continual": {run.id: asdict(met) for run in runs if (met := continual(self.folders[run.id]))},
            "costs": {run.id: paid for run in runs if (paid := summaries.costs(run))},
            "picks": {metric: run.id for metric, run in summaries.picks(runs).items()},
            "support": {
                run.id: {**asdict(support), "high": support.high} for run in runs if (support := summaries.support(run))
            },
            "phases": [{**asdict(fit), "runs": ids} for fit, ids in summaries.phases(runs).items()],
        }


def examine(homes: list[Folder], overrides: Mapping[str, Any]) -> Findings:
    """Read the folders of sweeps or runs, and roll out their top runs. The overrides set those rollouts."""
    home, active, space = SweepFolder(homes[0]), any(folder.locked() for folder in homes), {}
    sweep = _sweep_in(homes[0]) if len(homes) == 1 else _joined(homes)
    folders = {run.id: find_run(run.run_dir) for run in sweep.runs}
    if len(homes) == 1 and home.exists():
        space = {key: Dimension(way["kind"], tuple(way["values"])) for key, way in home.record.spec["space"].items()}
    episodes = FreshEpisodes(list(folders.values()), overrides)
    store = episodes.as_trained and len(homes) == 1
    by_dataset = rank(home, sweep, lambda run: episodes.score(folders[run.id]), store=store)
    return Findings(
        sweep=sweep,
        space=space,
        active=active,
        folders=folders,
        episodes=episodes,
        standings=by_dataset,
        across=across_datasets(sweep, by_dataset),
    )


def _sweep_in(folder: Folder) -> Sweep:
    home, active = SweepFolder(folder), folder.locked()
    return home.result(active=active) if home.exists() else sweep_of_one(find_run(folder), active)


def _joined(homes: list[Folder]) -> Sweep:
    """Several folders as one sweep."""
    sweeps = [_sweep_in(home) for home in homes]
    if len({(sweep.metric, sweep.mode) for sweep in sweeps}) > 1 or sweeps[0].metric == METRIC:
        metrics = "; ".join(f"{sweep.sweep_dir} by {sweep.metric}" for sweep in sweeps)
        raise UserError(f"One page needs one number to rank by, but has {metrics}. For verdicts, use `rlx judge`.")
    runs = list({run.run_dir: run for sweep in sweeps for run in sweep.runs}.values())
    counts = Counter(run.id for run in runs)
    runs = [replace(run, id=run.run_dir) if counts[run.id] > 1 else run for run in runs]
    runs = [replace(run, params={"model.model_name": run.algorithm, **run.params}) for run in runs]
    return replace(
        sweeps[0],
        name=", ".join(sweep.name for sweep in sweeps),
        runs=ranked(runs, sweeps[0].mode),
        unreadable={run_id: why for sweep in sweeps for run_id, why in sweep.unreadable.items()},
        doubt=next(filter(None, (sweep.doubt for sweep in sweeps)), None),
    )
