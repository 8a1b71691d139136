"""The commands that use a saved policy: evaluate, collect, export and predict."""

import argparse
import contextlib
import logging
import shlex
import statistics
import tempfile
from pathlib import Path
from typing import Any

from rlx import api
from rlx.cli.outcome import Outcome, overrides
from rlx.config.files import Text
from rlx.config.loading import build_config
from rlx.core.errors import RlxError, UserError
from rlx.core.storage.staging import new_path, staged_output
from rlx.core.wording import counted, number, table
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.export import exporting, predicting, prediction_files
from rlx.export.agreement import PROBES
from rlx.report.cautions import MEANING
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import find_policy
from rlx.saved import collecting
from rlx.saved.policies import load_policy
from rlx.tracking.fetching import fetched

log = logging.getLogger("rlx")


def evaluate(arguments: argparse.Namespace) -> Outcome:
    result = api.evaluate(arguments.run, overrides(arguments), method=arguments.method, step=arguments.step)
    return Outcome(result, _returns_text(result) if arguments.method == "env" else _estimates_text(result))


def _returns_text(result: dict[str, Any]) -> str:
    members = result["members"]
    costs = ["cost_rate"] if any(member["cost_rate"] is not None for member in members) else []
    keys = ("seed", "status", "step", "value", "normalized_score", *costs)
    rows = [[*(member[key] for key in keys), len(member["returns"])] for member in members]
    values = [member["value"] for member in members]
    mean = "Some seeds have no return" if None in values else f"Mean return {number(statistics.fmean(values))}"
    header = ("seed", "status", "step", "return", "normalised", *["cost rate"] * len(costs), "episodes")
    return f"{table(header, rows)}\n\n{mean} in {result['env']}."


def _estimates_text(result: dict[str, Any]) -> str:
    costs = [name for name in ("cost", "cost_rate") if any(member[name] is not None for member in result["members"])]
    columns = ("seed", "status", "step", "value", "start_spread", "model_spread", *costs, "action_gap", "unsupported")
    rows = [[member[name] for name in columns] for member in result["members"]]
    error = "" if result["error"] is None else f" ± {number(result['error'])} (standard error over seeds)"
    mean = (
        "Some seeds have no estimate."
        if result["value"] is None
        else f"Mean estimate {number(result['value'])}{error}."
    )
    return f"{table([name.replace('_', ' ') for name in columns], rows)}\n\n{mean}\n{MEANING}"


def collect(arguments: argparse.Namespace) -> Outcome:
    run, seed = (
        (None, None) if arguments.policy == "random" else find_policy(fetched(arguments.policy), arguments.policy_seed)
    )
    options = {name: getattr(arguments, name) for name in ("episodes", "steps", "experience", "seed", "step")}
    options["policy_seed"] = seed
    result = collecting.collect(arguments.env, arguments.out, run, imports=Text(arguments.imports or "[]"), **options)
    return Outcome(
        result, f"{result['episodes']:,} episodes, {result['transitions']:,} transitions, in {result['path']}"
    )


def _policy(arguments: argparse.Namespace) -> tuple[RunFolder, TrainedPolicy]:
    run, seed = find_policy(fetched(arguments.run), arguments.seed)
    return run, load_policy(run, seed, arguments.step, Text(arguments.imports or "[]"))


def _noise_line(format: str, size: int) -> str:
    if format == "mlflow":
        return "The policy draws its actions, so the same request may get other answers."
    return f"Last input: noise, as float64 [row, {size}]. Draw it from the standard normal, anew at each step."


def export(arguments: argparse.Namespace) -> Outcome:
    run, policy = _policy(arguments)
    result = exporting.export(run, policy, arguments.format, arguments.out, arguments.step)
    for warning in result["warnings"]:
        log.warning(warning)
    steps = f"{result['history']} steps (oldest first), " if result["history"] > 1 else ""
    flags = "" if arguments.format == "sb3" else "; and whether each row is unfamiliar"
    closeness = "" if policy.spaces.discrete else f" to {result['difference']:.1g} of the action range"
    lines = [
        f"Exported {result['algorithm']}, seed {result['seed']}, to {result['path']}",
        f"Input, as float64 [row, {steps}column]: {', '.join(result['observation_names'])}",
        *(["Second input: the previous actions, likewise"] if result["previous_actions"] else []),
        *([_noise_line(arguments.format, result["noise_size"])] if result["noise_size"] else []),
        f"Output: {', '.join(result['action_names'])}{flags}",
        f"On {PROBES} probe rows it agrees with policy.act{closeness}.",
    ]
    if result.get("vec_normalize"):
        lines.append(f"It acts on observations that are scaled by the VecNormalize in {result['vec_normalize']}")
    if arguments.format == "mlflow":
        lines.append(f"To serve it: mlflow models serve -m {shlex.quote(result['path'])} --env-manager local")
    return Outcome(result, "\n".join(lines))


def predict(arguments: argparse.Namespace) -> Outcome:
    path = None if arguments.out is None else new_path(arguments.out)
    if path and path.suffix.lower() != ".csv":
        raise UserError(f"The actions are written as CSV, so --out must end in .csv, and {arguments.out} does not.")
    run, policy = _policy(arguments)
    trained_with = build_config(base=run.record.config).data
    facts = {"run_dir": run.folder.location, "seed": policy.seed, "path": str(path) if path else None}
    try:
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as unless_done:
            prediction = predicting.predict(policy, trained_with, arguments.table, overrides(arguments), Path(scratch))
            printed = unless_done.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline=""))
            if arguments.json:
                prediction_files.write_json(prediction, facts, printed)
            elif path is None:
                prediction_files.write_csv(prediction, printed)
            else:
                print(f"Actions for {counted(prediction.observed.count, 'row')} are in {path}", file=printed)
            printed.flush()
            if path is not None:
                with staged_output(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
                    prediction_files.write_csv(prediction, file)
            unless_done.pop_all()
    except OSError as error:
        raise RlxError(
            f"Cannot write temporary files: {error.strerror or error}. Free some space, or set TMPDIR."
        ) from error
    return Outcome(facts, "", spooled=printed)
