"""Exporting a policy: what is refused, what is stored, and the check before it is written."""

import importlib.util
import os
from typing import Any

from rlx.core.errors import UserError
from rlx.core.storage.staging import new_path, staged_output
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.export import agreement, mlflow_model, onnx_model, sb3_model
from rlx.runs.run_folder import RunFolder, Step

FORMAT_VERSION = 2


def export(run: RunFolder, policy: TrainedPolicy, format: str, out: str, step: Step = None) -> dict[str, Any]:
    """`step` is the one that the policy was loaded from."""
    path, facts = new_path(out), model_facts(run, policy)
    result = {"path": str(path), "format": format, "run_dir": run.folder.location, **facts}
    if format == "sb3":
        return result | sb3_model.save(run, policy, step, path)
    check_stateless(policy, "exported to " + ("ONNX" if format == "onnx" else "MLflow"))
    _check_extra()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # each library reads its own as it is imported
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    with staged_output(path) as partial:
        graph = onnx_model.trace(policy, facts)
        difference = agreement.check(_in_runtime(graph, policy), policy)
        if format == "onnx":
            partial.write_bytes(graph)
        else:
            difference = agreement.check(mlflow_model.save(graph, facts, policy.units, partial), policy)
    return result | {"difference": difference}


def check_stateless(policy: TrainedPolicy, use: str) -> None:
    if policy.algorithm.acts_on_rewards:
        raise UserError(
            f"{policy.algorithm.name} cannot be {use}, where each row stands alone. It remembers earlier steps and "
            "their rewards. Use rlx.load_policy in Python."
        )
    if policy.remembers:
        reason = (
            "is a planner: it searches its models afresh at each step, and remembers its last plan"
            if policy.algorithm.plans
            else "has a `reset`, so it remembers earlier steps"
        )
        raise UserError(
            f"{policy.algorithm.name} cannot be {use}, where each "
            f"row stands alone. It {reason}. Use rlx.load_policy in Python, or `rlx predict` on a table."
        )


def _check_extra() -> None:
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not importlib.util.find_spec(name)]:
        raise UserError(
            f"Exporting needs {', '.join(missing)}. Install rlx with its extra: pip install 'path/to/rlx[onnx]'."
        )


def model_facts(run: RunFolder, policy: TrainedPolicy) -> dict[str, Any]:
    """What the model says of itself, as plain JSON."""
    spaces, units = policy.spaces, policy.units
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": policy.algorithm.name,
        "run": run.id,
        "seed": policy.seed,
        "observation_names": list(spaces.observation_names),
        "observation_limits": [policy.guard.low.tolist(), policy.guard.high.tolist()],
        **({"images": {name: list(part.shape) for name, part in spaces.image_inputs.items()}} if spaces.images else {}),
        "history": units.history,
        "action_names": list(spaces.action_names),
        "action_bounds": None if spaces.discrete else [list(units.action_low), list(units.action_high)],
        "previous_actions": units.previous_actions,
        "noise_size": policy.algorithm.acting_noise,
        "max_move": units.max_move and list(units.max_move),
        "action_values": list(spaces.action_values) if spaces.action_values else None,
        "action_levels": [list(levels) or None for levels in spaces.action_levels] or None,
        "action_mask": [spaces.observation_names[column] for column in spaces.mask] or None,
        "warnings": list(run.record.problem.warnings),
    }


def _in_runtime(graph: bytes, policy: TrainedPolicy) -> agreement.Model:
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as faults

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def model(inputs: agreement.Inputs) -> Any:
        try:
            session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            return session.run(None, inputs)
        except (faults.Fail, faults.InvalidArgument, faults.InvalidGraph, faults.NotImplemented) as error:
            raise UserError(
                f"{policy.algorithm.name} cannot be exported, because ONNX Runtime cannot run its `act`: "
                f"{' '.join(str(error).split()).rstrip('.')}. Use rlx.load_policy."
            ) from error

    return model
