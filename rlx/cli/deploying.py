"""The commands that put a policy to use: export and predict."""

import argparse
import csv
import io
import logging
import shlex

from rlx.cli.outcome import Outcome, overrides
from rlx.core.errors import UserError
from rlx.core.wording import counted
from rlx.export import exporting, predicting
from rlx.export.agreement import PROBES
from rlx.export.destination import new_path, staged
from rlx.export.flat_policy import FlatPolicy
from rlx.training.sweep_folder import find_run

log = logging.getLogger("rlx")


def export(arguments: argparse.Namespace) -> Outcome:
    policy = FlatPolicy(find_run(arguments.run), arguments.seed)
    result = exporting.export(policy, arguments.format, arguments.out)
    for warning in result["warnings"]:
        log.warning(warning)
    steps = f"{result['history']} steps (oldest first), " if result["history"] > 1 else ""
    closeness = "" if policy.spaces.discrete else f" to {result['difference']:.1g} of the action range"
    lines = [
        f"Exported {result['algorithm']}, seed {result['seed']}, to {result['path']}",
        f"Input, as float64 [row, {steps}column]: {', '.join(result['observation_names'])}",
        f"Output: {', '.join(result['action_names'])}",
        f"On {PROBES} probe rows it agrees with policy.act{closeness}.",
    ]
    if arguments.format == "mlflow":
        lines.append(f"To serve it: mlflow models serve -m {shlex.quote(result['path'])} --env-manager local")
    return Outcome(result, "\n".join(lines))


def predict(arguments: argparse.Namespace) -> Outcome:
    path = None if arguments.out is None else new_path(arguments.out)
    if path and path.suffix.lower() != ".csv":
        raise UserError(f"The actions are written as CSV, so --out must end in .csv, and {arguments.out} does not.")
    policy = FlatPolicy(find_run(arguments.run), arguments.seed)
    prediction = predicting.predict(policy, arguments.table, overrides(arguments))
    names, distances = list(policy.spaces.action_names), prediction.distances
    result = {
        "run_dir": policy.run.folder.location,
        "seed": policy.trained.seed,
        "rows": len(prediction.actions),
        "action_names": names,
        "actions": prediction.actions.tolist(),
        "distance": None if distances is None else distances.tolist(),
        "far_rows": None if distances is None else int((distances > 1).sum()),
        "path": str(path) if path else None,
    }
    text = _csv(names, prediction)
    if path is None:
        return Outcome(result, text.removesuffix("\n"))
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return Outcome(result, f"Actions for {counted(len(prediction.actions), 'row')} are in {path}")


def _csv(names: list[str], prediction: predicting.Prediction) -> str:
    columns = prediction.actions.reshape(len(prediction.actions), -1).T.tolist()
    if prediction.distances is not None:
        names = [*names, "distance_from_data" if "distance" in map(str.casefold, names) else "distance"]
        columns.append(prediction.distances.tolist())
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([names, *zip(*columns, strict=True)])
    return text.getvalue()
