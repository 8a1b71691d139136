"""The source of an exported MLflow model. It is copied into the model, and needs neither rlx nor torch."""

import copy
import csv
import functools
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature, set_model
from mlflow.pyfunc import PyFuncModel, PythonModel, scoring_server


def _refusal(message: str) -> Exception:
    return MlflowException.invalid_parameter_value(message)


def _check_unique(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise _refusal(f"The request names {name} {count} times. Give it once.")


def _check_csv(csv_input: Any, *_: Any, **__: Any) -> None:
    """pandas renames a repeated column, and shifts the columns of a row that is too long or too short."""
    if not isinstance(csv_input, io.StringIO):
        return
    lines = csv.reader(io.StringIO(csv_input.getvalue().lstrip("\ufeff").strip("\r\n"), newline=""))
    try:
        header = next(lines, [])
        _check_unique(header)
        for row, cells in enumerate(lines):
            if len(cells) < 2 and not "".join(cells).strip():
                if len(header) == 1:  # pandas skips an empty line, which here is a blank reading
                    raise _refusal(f"{header[0]} is missing in row {row}.")
            elif len(cells) != len(header):
                raise _refusal(f"Row {row} has {len(cells)} cells, but the header has {len(header)}.")
    except csv.Error as error:
        raise _refusal(f"The body cannot be read as CSV: {error}") from error


def _check_json(json_input: Any, *_: Any, **__: Any) -> None:
    """MLflow keeps the last of a repeated key, pads a short row, and joins `instances` whose keys differ."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _check_unique(key for key, _ in pairs)
        return dict(pairs)

    try:
        request = json.loads(json_input, object_pairs_hook=unique)
        widths = {len(row) for row in request.get("dataframe_split", {}).get("data", ()) if isinstance(row, list)}
        keys = {frozenset(row) for row in request.get("instances", ()) if isinstance(row, dict)}
    except (AttributeError, TypeError, ValueError):
        return  # the body is parsed already, or MLflow refuses it with a message of its own
    if len(widths) > 1 or len(keys) > 1:
        raise _refusal("Every row of the request must have the same columns.")


def _check_before(parser: str, check: Callable[..., None]) -> None:
    """Make MLflow's server check a body before it parses it. A model has no hook for that, and sees only the result."""
    parse = getattr(scoring_server, parser, None)
    if parse is None or hasattr(parse, "checked_by_rlx"):
        return

    @functools.wraps(parse)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return parse(*args, **kwargs)

    checked.checked_by_rlx = True  # type: ignore[attr-defined]
    setattr(scoring_server, parser, checked)


def _leave_input_to_policies() -> None:
    """Keep MLflow from holding a policy's requests to its input schema. Other models are left as they are.

    The schema is for registries and people. It can describe only one form of request, and would refuse the others,
    and whole numbers too. A policy checks every form itself.
    """
    if hasattr(PyFuncModel, "leaves_input_to_rlx"):
        return
    predict, invocations = PyFuncModel.predict, scoring_server.invocations

    def is_policy(model: Any) -> bool:
        return "rlx" in (model.metadata.metadata or ())

    @functools.wraps(predict)
    def unchecked_predict(self: Any, data: Any, params: Any = None) -> Any:
        if is_policy(self) and self.metadata.signature.inputs:
            self, signature = copy.copy(self), self.metadata.signature
            self._model_meta = copy.copy(self.metadata)
            self.metadata.signature = ModelSignature(outputs=signature.outputs, params=signature.params)
        return predict(self, data, params)

    @functools.wraps(invocations)
    def unchecked_invocations(data: Any, content_type: str, model: Any, input_schema: Any) -> Any:
        return invocations(data, content_type, model, None if is_policy(model) else input_schema)

    PyFuncModel.predict, scoring_server.invocations = unchecked_predict, unchecked_invocations
    PyFuncModel.leaves_input_to_rlx = True


def _has_names(request: Any) -> bool:
    first = request[0] if isinstance(request, list) and request else request
    return hasattr(first, "keys") and any(isinstance(key, str) for key in first.keys())  # noqa: SIM118 (or a Series)


class ServedPolicy(PythonModel):
    """Observations to actions, both in the data's own units."""

    def load_context(self, context: Any) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        session = onnxruntime.InferenceSession(context.artifacts["policy"], providers=["CPUExecutionProvider"])
        self.serve(json.loads(session.get_modelmeta().custom_metadata_map["rlx"]), functools.partial(session.run, None))

    def serve(self, facts: dict[str, Any], run: Callable[[dict[str, np.ndarray]], Any]) -> None:
        """`run` takes the ONNX model's inputs, and gives its outputs."""
        self.run, self.names, self.limits = run, facts["observation_names"], facts["observation_limits"]
        self.steps = (facts["history"],) if facts["history"] > 1 else ()
        self.columns, self.images = {"observations": self.names} if self.names else {}, facts.get("images", {})
        if facts["previous_actions"]:
            self.columns["previous_actions"] = [f"previous_{name}" for name in facts["action_names"]]
        self.whole = facts["action_values"] is not None and all(value % 1 == 0 for value in facts["action_values"])
        self.noise_size, self.generator = facts.get("noise_size", 0), np.random.default_rng()
        _check_before("parse_csv_input", _check_csv)
        _check_before("_decode_json_input", _check_json)
        _leave_input_to_policies()

    # No type hints, because MLflow would take them for the model's schema.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        given = {name: self._input(model_input, name) for name in self.columns}
        given |= {name: self._image(model_input, name) for name in self.images}
        name, first = next(iter(given.items()))
        single = first.ndim == (1 if name in self.columns else len(self.images[name]))
        inputs = {name: values[None] if single else values for name, values in given.items()}
        if len({len(values) for values in inputs.values()}) > 1:
            raise _refusal(f"{' and '.join(inputs)} must have the same number of rows.")
        if self.noise_size:
            inputs["noise"] = self._noise(model_input, len(inputs[name]))
        actions, unfamiliar = self.run(inputs)
        if np.isnan(actions).any():
            row = np.argwhere(np.isnan(actions))[0, 0]
            raise _refusal(self._fault(row, inputs["observations"][row] if self.names else np.zeros(0)))
        actions = actions.astype(np.int64) if self.whole else actions
        actions, unfamiliar = (actions[0], unfamiliar[0]) if single else (actions, unfamiliar)
        if params and params.get("unfamiliar"):
            return {"actions": actions.tolist(), "unfamiliar": unfamiliar.tolist()}
        return actions

    def _image(self, request: Any, name: str) -> np.ndarray:
        """The images of one input. If that is the only one, they need no name."""
        shape, wanted = (*self.steps, *self.images[name]), [*self.columns, *self.images]
        if isinstance(request, dict) and name in request:
            request = request[name]
        elif len(wanted) > 1 or isinstance(request, dict):
            raise _refusal(f'The request has no {name}. Send {{"inputs": {{...}}}} with {", ".join(wanted)}.')
        try:
            given = np.asarray(request)
        except ValueError as error:
            raise _refusal(f"The images of {name} differ in size.") from error
        if given.dtype.kind not in "iu" or ((given < 0) | (given > 255)).any():
            raise _refusal(f"{name} must hold whole numbers from 0 to 255, as the images were logged.")
        if given.shape[1:] != shape and (given.shape != shape or self.steps):
            raise _refusal(f"{name} has shape {given.shape}, but each row must have shape {shape}.")
        return given.astype(np.uint8)

    def _noise(self, request: Any, rows: int) -> np.ndarray:
        """The request's own, if it has that beside its other inputs. Otherwise it is new at each call."""
        shape = (rows, self.noise_size)
        if not (isinstance(request, dict) and "noise" in request) or "noise" in map(str.casefold, self.names):
            return self.generator.standard_normal(shape)
        try:
            noise = np.atleast_2d(np.asarray(request["noise"], dtype=np.float64))
        except (TypeError, ValueError, OverflowError):
            noise = np.zeros(0)
        if noise.shape != shape or not (np.abs(noise) <= 1000).all():
            raise _refusal(f"noise must be standard normal numbers of shape {shape}. Leave it out to have them drawn.")
        return noise

    def _input(self, request: Any, name: str) -> np.ndarray:
        """One of the ONNX model's inputs: under its own name, or from its columns."""
        columns, shape = self.columns[name], (*self.steps, len(self.columns[name]))
        if isinstance(request, dict) and name in request and name not in columns:
            request = request[name]
        elif self.images and not isinstance(request, dict):
            raise _refusal(f'Send {{"inputs": {{...}}}} with {", ".join([*self.columns, *self.images])}.')
        elif name == "previous_actions" and not _has_names(request):
            raise _refusal(
                'This policy needs the previous actions. Send {"inputs": {"observations": [[...]], '
                f'"previous_actions": [[...]]}}}}, or named columns with {", ".join(columns)}.'
            )
        try:
            given = self._numbers(request, columns)
        except (TypeError, ValueError, OverflowError) as error:
            raise _refusal(f"Every row needs a number for each of {', '.join(columns)}: {error}") from error
        if given.shape[1:] != shape and not (given.shape == shape and len(shape) == 1):
            raise _refusal(
                f"The input has shape {given.shape}, but each row must have shape {shape}. "
                f"The columns are {', '.join(columns)}."
            )
        return given

    def _fault(self, row: int, readings: np.ndarray) -> str:
        """Why the ONNX model, which holds the guard, gave no action for this row."""
        low, high = self.limits
        for place in np.argwhere(~((readings >= low) & (readings <= high))):
            value, column = readings[tuple(place)], place[-1]
            if not np.isfinite(value):
                return f"{self.names[column]} is missing or not finite in row {row}."
            return (
                f"{self.names[column]} is {value:.10g} in row {row}, which is too large or too small to act on. "
                f"The policy takes {low[column]:.10g} to {high[column]:.10g}."
            )
        if "previous_actions" in self.columns:
            return f"Row {row} has no action. A previous action may be missing, or too far outside its bounds."
        return f"Row {row} has no action. A discrete observation must have 1 in one column, and 0 in its others."

    def _numbers(self, given: Any, names: list[str]) -> np.ndarray:
        if isinstance(given, list) and given and all(isinstance(row, dict) for row in given):
            return np.stack([self._numbers(row, names) for row in given])
        if not hasattr(given, "keys"):
            return np.asarray(np.ma.asarray(given, dtype=np.float64).filled(np.nan))
        columns = [np.ma.asarray(given[key]).tolist() for key in self._keys(list(given.keys()), names)]
        return np.stack([np.array(column, dtype=np.float64) for column in columns], axis=-1)

    def _keys(self, keys: list[Any], names: list[str]) -> list[Any]:
        """The input's key for each of the policy's columns."""
        found = [
            [key for key in keys if key == name]
            or [key for key in keys if str(key).strip().casefold() == name.casefold()]
            for name in names
        ]
        if not all(found) and keys == list(range(len(keys))):  # a DataFrame without names counts its columns
            return keys
        for name, matches in zip(names, found, strict=True):
            if len(matches) != 1 or found.count(matches) > 1:
                raise _refusal(
                    f"The input must have one column {name} of its own, and has {len(matches) or 'none'}. "
                    'To give the columns by position, send {"inputs": [[...]]}.'
                )
        return [matches[0] for matches in found]


set_model(ServedPolicy())
