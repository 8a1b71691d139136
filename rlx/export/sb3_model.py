"""Writing a run of Stable-Baselines3's as the files that its own `load` reads."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import UserError
from rlx.core.storage.staging import new_path, staged_output
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.export import agreement
from rlx.runs.run_folder import RunFolder, Step


def save(run: RunFolder, policy: TrainedPolicy, step: Step, path: Path) -> dict[str, Any]:
    """Write the model and, if it has one, its `VecNormalize`. Both appear only once they agree with the policy."""
    config = run.record.config
    if (name := config["model.model_name"]) != "sb3":
        raise UserError(
            f"--format sb3 is for a run of Stable-Baselines3's, and this one is of {name}. Use onnx or mlflow."
        )
    if path.suffix != ".zip":
        raise UserError(f"SB3's models are zip files, so --out must end in .zip, and {path.name} does not.")
    from rlx.sb3 import rebuilding

    saved = run.load(policy.seed, step).tensors
    if step == "best":  # it holds only what acts, so the optimisers and counters are the latest
        saved = run.load(policy.seed, "latest").tensors | saved
    model, lost = rebuilding.rebuild(run, config["hp.algorithm"], config["hp.arguments"], saved)
    beside = new_path(str(path.with_suffix(".vecnormalize.pkl"))) if model.get_vec_normalize_env() else None
    with staged_output(path) as partial, staged_output(beside) if beside else contextlib.nullcontext() as statistics:
        predict = rebuilding.write(model, partial, statistics)

        def loaded(inputs: agreement.Inputs) -> tuple[np.ndarray, np.ndarray]:
            rows = inputs["observations"]
            actions, flags = predict(rows), policy.unfamiliar_rows(rows.reshape(len(rows), -1))
            return actions if policy.spaces.discrete else actions.reshape(len(rows), -1), flags

        difference = agreement.check(loaded, policy)
    notes = [
        f"The run holds only a description of {', '.join(lost)}, so the file has the default. It acts the same. "
        "To train on, give your own to `load`."
    ]
    warnings = [*run.record.problem.warnings, *(notes if lost else [])]
    return {"difference": difference, "vec_normalize": beside and str(beside), "warnings": warnings}
