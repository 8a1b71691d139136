"""Tracing a policy, with its scalers and bounds, into an ONNX graph."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm
from rlx.core.errors import UserError
from rlx.data.units import Scaler, Units

OPSET = 18


class _InOwnUnits(torch.nn.Module):
    """`StackPolicy.act` for one member, in torch alone. Only the networks run in float32."""

    def __init__(self, algorithm: Algorithm, units: Units) -> None:
        super().__init__()
        self.act = algorithm.act
        self.center, spread = _doubles(units.observations.center), _doubles(units.observations.spread)
        self.gain = torch.where(spread > 0, 1 / spread, 0)
        self.choices = _doubles(units.spaces.action_values) if units.spaces.action_values else None
        self.low, self.high = _doubles(units.action_low), _doubles(units.action_high)
        actions = Scaler.between(self.low.numpy(), self.high.numpy())
        self.middle, self.reach = _doubles(actions.center), _doubles(actions.spread)

    def forward(self, observations: Tensor) -> Tensor:
        scaled = ((observations - self.center) * self.gain).float().flatten(1)
        # A graph cannot raise, and ReLU and argmax would turn a NaN into an action that looks sound.
        usable = scaled.isfinite().all(dim=1)
        chosen = self.act(scaled.T[None].contiguous())[0].T
        if self.choices is not None:
            return self.choices[chosen[:, 0]].where(usable, torch.nan)
        actions = (chosen.double() * self.reach + self.middle).maximum(self.low).minimum(self.high)
        return actions.where(usable[:, None], torch.nan)


def _doubles(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def row_shape(units: Units) -> tuple[int, ...]:
    """The shape of one row of the model's input."""
    size = units.spaces.observation_size
    return (size,) if units.history == 1 else (units.history, size)


def trace(algorithm: Algorithm, units: Units, facts: Mapping[str, Any]) -> bytes:
    """The model's file, with `facts` as JSON under the metadata key `rlx`."""
    example = torch.zeros(5, *row_shape(units), dtype=torch.float64)
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                _InOwnUnits(algorithm, units).eval(),
                (example,),
                input_names=["observations"],
                output_names=["actions"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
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
