"""The commands that pass a folder's results on: report, as a page, and sync, to the trackers."""

import argparse
from pathlib import PurePath

from rlx.cli.outcome import Outcome, overrides
from rlx.cli.text import mlflow_lines, wrapped
from rlx.core.errors import UserError
from rlx.core.storage import open_folder
from rlx.core.wording import counted
from rlx.report.conclusion import conclusion
from rlx.report.findings import examine
from rlx.report.sweep_page import sweep_page
from rlx.runs.sweep_folder import SweepFolder
from rlx.tracking.tracker import sync_folder


def report(arguments: argparse.Namespace) -> Outcome:
    folder = open_folder(arguments.folder)
    target, name = folder, "report.html"
    if arguments.out is not None:
        parent, slash, name = arguments.out.rpartition("/")
        if PurePath(name).suffix.lower() not in (".html", ".htm"):
            raise UserError(f"The page's name must end in .html, and {arguments.out} does not.")
        target = open_folder(parent or slash or ".")
    findings = examine(folder, overrides(arguments))
    target.write(name, sweep_page(findings).encode(errors="replace"))

    path = f"{target.location.rstrip('/')}/{name}"
    conclusions = [f"{s.label}: {' '.join(conclusion(s, findings.sweep.metric))}" for s in findings.standings]
    return Outcome(
        {"path": path, **findings.to_json()}, "\n\n".join([*map(wrapped, conclusions), f"The page is {path}"])
    )


def sync(arguments: argparse.Namespace) -> Outcome:
    home = SweepFolder(open_folder(arguments.folder))
    count, outcome = sync_folder(home, overrides(arguments))
    lines = (
        [] if outcome["error"] else [f"{counted(count, 'run')} in sync.", *mlflow_lines(outcome, home.folder.location)]
    )
    return Outcome({"mlflow": outcome}, "\n".join(lines), 1 if outcome["error"] else 0, outcome["error"])
