"""The commands that pass a folder's results on: report, as a page, and sync, to the trackers."""

import argparse
import dataclasses
import os
from pathlib import PurePath
from typing import Any

from rlx.cli.outcome import Outcome, overrides
from rlx.cli.text import mlflow_lines, wrapped
from rlx.core.errors import UserError
from rlx.core.storage import Folder, open_folder
from rlx.core.wording import counted
from rlx.report.conclusion import conclusion
from rlx.report.figures import write_figures
from rlx.report.findings import examine
from rlx.report.paper_table import cells_of, written
from rlx.report.sweep_page import sweep_page
from rlx.report.verdict_page import verdict_page, verdict_section
from rlx.runs.frames import homes_in, runs_in
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder, find_run
from rlx.runs.verdict import METRIC, read_verdict
from rlx.tracking.tracker import sync_folder
from rlx.verdicts.telling import headline, verdict_json


def report(arguments: argparse.Namespace) -> Outcome:
    given = [open_folder(each) for each in arguments.folders]
    if arguments.table or arguments.figures:
        return _for_a_paper(given, arguments)
    folder, homes = given[0], given[:1] if len(given) == 1 and read_verdict(given[0]) else homes_in(given)
    target, name = folder, "report.html"
    if arguments.out is not None:
        parent, slash, name = arguments.out.replace(os.sep, "/").rpartition("/")
        if PurePath(name).suffix.lower() not in (".html", ".htm"):
            raise UserError(f"The page's name must end in .html, and {arguments.out} does not.")
        target = open_folder(parent or slash or ".")
    folder, alone = homes[0], len(homes) == 1
    verdict, home = read_verdict(folder) if alone else None, SweepFolder(folder)
    path = f"{target.location.rstrip('/')}/{name}"
    facts: dict[str, Any] = {"path": path, "verdict": verdict and verdict_json(verdict, folder), "datasets": []}
    texts = [" ".join([headline(verdict), *verdict.reasons])] if verdict else []
    unranked = home.record.spec["metric"] == METRIC if home.exists() else not RunFolder(folder).record_file.exists()
    if unranked and verdict:
        if arguments.keys:
            raise UserError(f"The report of {folder} is its verdict, and takes no keys. Give them to `rlx judge`.")
        page = verdict_page(folder, verdict)
    else:
        if unranked and alone:
            find_run(folder)  # an unjudged sweep is refused with its remedy
        findings = examine(homes, overrides(arguments))
        page = sweep_page(findings, verdict_section(folder, verdict) if verdict else None)
        texts += [f"{s.label}: {' '.join(conclusion(s, findings.sweep.metric))}" for s in findings.standings]
        facts |= findings.to_json()
    target.write(name, page.encode(errors="replace"))
    return Outcome(facts, "\n\n".join([*map(wrapped, texts), f"The page is {path}"]))


def _for_a_paper(folders: list[Folder], arguments: argparse.Namespace) -> Outcome:
    if arguments.out is not None or arguments.keys:
        raise UserError("--table and --figures show the stored scores, and take neither --out nor keys.")
    found, facts, texts = runs_in(folders), dict[str, Any](), []
    if arguments.table:
        cells = cells_of([run for _, run in found])
        facts["cells"], texts = [dataclasses.asdict(cell) for cell in cells], [written(cells, arguments.table)]
    if arguments.figures:
        facts["figures"] = write_figures(found, open_folder(arguments.figures))
    return Outcome(facts, "\n".join(texts or facts["figures"]))


def sync(arguments: argparse.Namespace) -> Outcome:
    home = SweepFolder(open_folder(arguments.folder))
    count, outcome = sync_folder(home, overrides(arguments))
    lines = (
        [] if outcome["error"] else [f"{counted(count, 'run')} in sync.", *mlflow_lines(outcome, home.folder.location)]
    )
    return Outcome({"mlflow": outcome}, "\n".join(lines), 1 if outcome["error"] else 0, outcome["error"])
