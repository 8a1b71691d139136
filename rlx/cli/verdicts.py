"""The commands that say whether to replace the logged controller: auto, judge and pilot."""

import argparse
import shlex
from typing import Any

from rlx import api
from rlx.cli.outcome import Outcome, overrides
from rlx.cli.text import mlflow_lines, sweep_text, wrapped
from rlx.core.interrupts import Interrupted
from rlx.core.storage import open_folder
from rlx.core.wording import table
from rlx.report.verdict_page import write_report
from rlx.runs.verdict import read_verdict
from rlx.verdicts import piloting

_MOST_ROWS = 12


def auto(arguments: argparse.Namespace) -> Outcome:
    options = {name: getattr(arguments, name) for name in ("effort", "config", "out")}
    try:
        result = api.auto(arguments.dataset, overrides(arguments), **options)
    except Interrupted as stop:
        return Outcome(stop.result.to_json(), sweep_text(stop.result), 130, str(stop))
    return Outcome(result, "\n".join([_verdict_text(result), *mlflow_lines(result["mlflow"] or {}, result["folder"])]))


def judge(arguments: argparse.Namespace) -> Outcome:
    result = api.judge(arguments.folders, overrides(arguments))
    return Outcome(result, _verdict_text(result))


def _verdict_text(result: dict[str, Any]) -> str:
    shown, parts = result["candidates"][:_MOST_ROWS], []
    keys = [
        "name",
        "settings",
        "verdict",
        "gain",
        "gain_low",
        *["cost_rate"] * (result["baseline"]["cost_rate"] is not None),
    ]
    if shown:
        parts.append(table([key.replace("_", " ") for key in keys], ([each[key] for key in keys] for each in shown)))
    if vetoed := [wrapped(f"{each['name']}: {each['reasons'][0]}") for each in shown if each["verdict"] == "vetoed"]:
        parts.append("\n".join(vetoed))
    parts.append(wrapped(result["summary"]))
    if result["assumptions"]:
        parts.append(wrapped(" ".join(["This assumes:", *result["assumptions"]])))
    parts += [wrapped(f"To teach more: {text}") for text in result["advice"]]
    pilot = (
        f"\nTo try the shortlist on the plant: rlx pilot {shlex.quote(result['folder'])}" if result["shortlist"] else ""
    )
    return "\n\n".join([*parts, f"The report is {result['report']}{pilot}"])


def pilot(arguments: argparse.Namespace) -> Outcome:
    home = open_folder(arguments.folder)
    result = piloting.pilot(home, arguments.results, arguments.episodes, overrides(arguments))
    if result["episodes"] and (verdict := read_verdict(home)):
        write_report(home, verdict)
    lines = [f"{name} was dropped: {why}." for name, why in result["dropped"].items()]
    lines.append(
        f"{result['summary']} The pilot has {result['episodes']} episodes, of about {result['budget']} at most."
    )
    lines = list(map(wrapped, lines))
    if result["next"]:
        places = {each["name"]: f"{each['run_dir']} --seed {each['seed']}" for each in result["policies"]}
        rows = [(name, places.get(name, "the logged controller")) for name in result["next"]]
        lines += ["", "Run one episode of each, in any order:", table(("policy", ""), rows), ""]
        lines.append(
            f"Add a row for each to a table with the columns {', '.join(result['columns'])}, and give it as --results."
        )
    return Outcome(result, "\n".join(lines))
