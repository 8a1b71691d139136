"""All that a report says about a folder, before it is drawn."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from rlx.config.space import Dimension
from rlx.core.storage import Folder
from rlx.report import offline
from rlx.report.across import Across, across_datasets
from rlx.report.continual import continual
from rlx.report.fresh import FreshEpisodes
from rlx.report.standings import Standing, standings
from rlx.report.verdict import verdict
from rlx.training.results import RETURN, Sweep
from rlx.training.run_folder import RunFolder
from rlx.training.sweep_folder import SweepFolder, find_run

_HELD_OUT = "eval/held_out_error"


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
        """Those stored with a dataset's runs, each with the ids of the runs that have it."""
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
            "verdict": " ".join(verdict(standing, self.sweep.metric)),
            "warnings": list(self.warnings(standing)),
            "estimates": {
                run.id: {metric: asdict(own) for metric, own in made.items()}
                for run in runs
                if (made := offline.estimates(run))
            },
            "continual": {run.id: asdict(met) for run in runs if (met := continual(self.folders[run.id]))},
            "picks": {metric: run.id for metric, run in offline.picks(runs).items()},
            "support": {run.id: {**asdict(own), "high": own.high} for run in runs if (own := offline.support(run))},
            "phases": [{**asdict(fit), "runs": ids} for fit, ids in offline.phases(runs).items()],
        }


def examine(folder: Folder, overrides: Mapping[str, Any]) -> Findings:
    """Read a sweep's or a run's folder, and roll out its top runs. The overrides set those rollouts."""
    job, active, space = SweepFolder(folder), folder.locked(), {}
    if job.exists():
        sweep = job.result(active=active)
        folders = {run.id: job.run(run.id) for run in sweep.runs}
        space = {key: Dimension(way["kind"], tuple(way["values"])) for key, way in job.record.spec["space"].items()}
    else:
        only = find_run(folder)
        sweep, folders = sweep_of_one(only, active), {only.id: only}
    episodes = FreshEpisodes(list(folders.values()), overrides)
    by_dataset = standings(sweep, lambda run: episodes.score(folders[run.id]))
    return Findings(
        sweep=sweep,
        space=space,
        active=active,
        folders=folders,
        episodes=episodes,
        standings=by_dataset,
        across=across_datasets(sweep, by_dataset),
    )


def sweep_of_one(run: RunFolder, active: bool) -> Sweep:
    config, metric, mode = run.record.config, RETURN, "max"
    if run.record.problem.rollouts_off:
        if run.record.problem.experiences:
            metric = "train/episode_return"
        elif methods := config.get("eval.ope.methods"):
            metric = f"eval/{methods[0]}"
        elif config.get("data.held_out"):
            metric, mode = _HELD_OUT, "min"
    result = run.result(metric, active=active)
    return Sweep(name=run.id, sweep_dir=run.folder.location, metric=metric, mode=mode, runs=[result])
