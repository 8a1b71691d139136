"""Tracing a policy, with its scalers and bounds, into an ONNX graph."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from rlx.core.errors import UserError
from rlx.data.units import Units
from rlx.evaluation.in_units import GuardedPolicy, WithModelInputs
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.tracking.signature import model_inputs

OPSET = 18


def row_shape(units: Units, size: int) -> tuple[int, ...]:
    """The shape of one row of an input with so many columns."""
    return (size,) if units.history == 1 else (units.history, size)


def as_module(policy: TrainedPolicy) -> torch.nn.Module:
    """The policy as a graph that takes the model's inputs in their order."""
    module = GuardedPolicy(policy.algorithm, policy.scaling, policy.guard, policy.novelty)
    return WithModelInputs(module, policy.units, noisy=bool(policy.algorithm.acting_noise)).eval()


def trace(policy: TrainedPolicy, facts: Mapping[str, Any]) -> bytes:
    """The model's file, with `facts` as JSON under the metadata key `rlx`."""
    algorithm, sizes, rows = policy.algorithm, model_inputs(policy.units), torch.export.Dim("rows")
    if algorithm.acting_noise:
        sizes["noise"] = ("float64", (algorithm.acting_noise,))
    examples = tuple(torch.zeros(5, *shape, dtype=getattr(torch, dtype)) for dtype, shape in sizes.values())
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                as_module(policy),
                examples,
                input_names=list(sizes),
                output_names=["actions", "unfamiliar"],
                dynamic_shapes=(tuple({0: rows} for _ in sizes),),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,  # it drops additions of constants that are nearly 0; runtimes optimise as they load
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        reason = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
        raise UserError(
            f"{algorithm.name} cannot be exported, because its `act` cannot be traced: {reason.rstrip('.')}. "
            "Write it in torch operations, with no branch on a tensor's value, or use rlx.load_policy."
        ) from error
    assert program is not None
    model: Any = program.model_proto
    for item in (model, model.graph, *model.graph.node):
        item.ClearField("metadata_props")  # stack traces, with the paths of this machine
    model.metadata_props.add(key="rlx", value=json.dumps(facts))
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
