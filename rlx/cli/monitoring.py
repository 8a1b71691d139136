"""The commands that only look at folders: status and cache. They must not import torch, which takes seconds."""

import argparse

from rlx.cli.outcome import Outcome
from rlx.cli.text import trouble_lines
from rlx.core.storage import open_folder
from rlx.data.ingest import cache as dataset_cache
from rlx.runs.sweep_folder import SweepFolder, find_run, sweep_of_one
from rlx.tune.progress import counts_line, phases_text, status_table


def status(arguments: argparse.Namespace) -> Outcome:
    home = SweepFolder(open_folder(arguments.folder))
    active = home.folder.locked()
    sweep = home.result(active=active) if home.exists() else sweep_of_one(find_run(home.folder), active)
    runs, phases = sweep.runs, phases_text(home.folder) if active else ""
    idle = "" if active or all(run.ended for run in runs) else " Nothing is at work here; the same command resumes."
    lines = [
        status_table(runs, sweep.metric),
        "",
        *sweep.unreadable.values(),
        *trouble_lines(runs),
        f"{counts_line(runs)}{phases}.{idle}",
    ]
    facts = sweep.to_json() if home.exists() else {**runs[0].to_json(), "runs": [runs[0].to_json()]}
    return Outcome({**facts, "active": active}, "\n".join(lines))


def cache(arguments: argparse.Namespace) -> Outcome:
    root, size = dataset_cache.cache_root(), dataset_cache.size()
    if arguments.clear:
        dataset_cache.clear()
    text = f"{'Cleared' if arguments.clear else 'The cache holds'} {size / 1e6:,.1f} MB in {root}"
    return Outcome({"path": str(root), "bytes": dataset_cache.size()}, text)
