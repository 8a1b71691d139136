"""The command that writes a sweep's or a run's results as a page."""

import argparse
from pathlib import PurePath

from rlx.cli.outcome import Outcome, overrides
from rlx.cli.text import wrapped
from rlx.core.errors import UserError
from rlx.core.storage import open_folder
from rlx.report.findings import examine
from rlx.report.sweep_page import sweep_page
from rlx.report.verdict import verdict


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
    verdicts = [f"{s.label}: {' '.join(verdict(s, findings.sweep.metric))}" for s in findings.standings]
    return Outcome({"path": path, **findings.to_json()}, "\n\n".join([*map(wrapped, verdicts), f"The page is {path}"]))
