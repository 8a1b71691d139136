"""The source of an exported MLflow model. It is copied into the model, and needs neither rlx nor torch."""

import json
import os
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


def _refusal(message: str) -> Exception:
    return MlflowException.invalid_parameter_value(message)


class Policy(PythonModel):
    """Observations to actions, both in the data's own units."""

    def load_context(self, context: Any) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self.session = onnxruntime.InferenceSession(context.artifacts["policy"], providers=["CPUExecutionProvider"])
        facts = json.loads(self.session.get_modelmeta().custom_metadata_map["rlx"])
        self.names = facts["observation_names"]
        self.shape = tuple(self.session.get_inputs()[0].shape[1:])
        self.whole = facts["action_values"] is not None and all(value % 1 == 0 for value in facts["action_values"])

    # No type hints, because MLflow would take them for the model's schema.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        try:
            given = self._numbers(model_input)
        except (TypeError, ValueError) as error:
            raise _refusal(f"Every row needs a number for each of {', '.join(self.names)}: {error}") from error
        rows = given[None] if given.ndim == len(self.shape) == 1 else given
        if rows.shape[1:] != self.shape:
            raise _refusal(
                f"The input has shape {given.shape}, but each row must have shape {self.shape}. "
                f"The columns are {', '.join(self.names)}."
            )
        if not np.isfinite(rows).all():
            row, *_, column = np.argwhere(~np.isfinite(rows))[0]
            raise _refusal(f"{self.names[column]} is missing or not finite in row {row}.")
        (actions,) = self.session.run(None, {"observations": rows})
        if np.isnan(actions).any():
            raise _refusal(f"Row {np.argwhere(np.isnan(actions))[0, 0]} holds a value too large to act on.")
        actions = actions.astype(np.int64) if self.whole else actions
        return actions if rows is given else actions[0]

    def _numbers(self, given: Any) -> np.ndarray:
        if isinstance(given, list) and given and all(isinstance(row, dict) for row in given):
            return np.stack([self._numbers(row) for row in given])
        if not hasattr(given, "keys"):
            return np.asarray(given, dtype=np.float64)
        keys = list(given.keys())
        if keys != list(range(len(keys))):  # a DataFrame without names counts its columns
            keys = [self._key(name, keys) for name in self.names]
        return np.stack([np.array(np.asarray(given[key]).tolist(), dtype=np.float64) for key in keys], axis=-1)

    def _key(self, name: str, keys: list[Any]) -> Any:
        found = [key for key in keys if key == name]
        found = found or [key for key in keys if str(key).strip().casefold() == name.casefold()]
        if len(found) != 1:
            raise _refusal(f"The input must have one column {name}, and has {len(found) or 'none'}.")
        return found[0]


set_model(Policy())
