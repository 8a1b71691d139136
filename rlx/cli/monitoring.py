"""The commands that look after a job's folder: status and sync."""

import argparse

from rlx.cli.outcome import Outcome, overrides
from rlx.cli.text import mlflow_lines, trouble_lines
from rlx.config.loading import build_config
from rlx.core.errors import ConfigError, UserError
from rlx.core.storage import open_folder
from rlx.core.wording import counted
from rlx.report.findings import sweep_of_one
from rlx.tracking.target import choose_target
from rlx.tracking.tracker import Tracker
from rlx.training.sweep_folder import SweepFolder, find_run
from rlx.tune.progress import counts_line, phases_text, status_table


def status(arguments: argparse.Namespace) -> Outcome:
    job = SweepFolder(open_folder(arguments.folder))
    active = job.folder.locked()
    sweep = job.result(active=active) if job.exists() else sweep_of_one(find_run(job.folder), active)
    runs, phases = sweep.runs, phases_text(job.folder) if active else ""
    idle = "" if active or all(run.ended for run in runs) else " Nothing is at work here; the same command resumes."
    lines = [status_table(runs, sweep.metric), "", *trouble_lines(runs), f"{counts_line(runs)}{phases}.{idle}"]
    facts = sweep.to_json() if job.exists() else {**runs[0].to_json(), "runs": [runs[0].to_json()]}
    return Outcome({**facts, "active": active}, "\n".join(lines))


def sync(arguments: argparse.Namespace) -> Outcome:
    job, keys = SweepFolder(open_folder(arguments.folder)), overrides(arguments)
    if others := [key for key in keys if not key.startswith(("tracking", "train.wandb"))]:
        raise ConfigError(f"rlx sync takes only the keys under tracking and train.wandb, not {others[0]}.")
    runs = job.runs(active=False)
    if job.folder.locked() or not runs:
        raise UserError(f"The job in {job.folder} is still running, or has no run yet. It syncs by itself as it goes.")
    stored = {
        key: value for key, value in runs[0][0].record.config.items() if key.startswith(("tracking", "train.wandb"))
    }
    target = choose_target(build_config(keys, base={**stored, "tracking.enabled": True}), job.folder)
    with Tracker(job.folder, target, active=False) as tracker:
        pass
    error = tracker.outcome["error"]
    text = "\n".join(
        [] if error else [f"{counted(len(runs), 'run')} in sync.", *mlflow_lines(tracker.outcome, job.folder.location)]
    )
    return Outcome({"mlflow": tracker.outcome}, text, 1 if error else 0, error)
