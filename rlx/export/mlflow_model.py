"""Wrapping an ONNX model as an MLflow model, which holds source code and no pickle."""

import tempfile
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rlx.export.agreement import Inputs, Model


def save(onnx_model: bytes, facts: Mapping[str, Any], path: Path) -> Model:
    """Write the model's folder, and load it again as a server would."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    choices = facts["action_values"]
    kind = np.dtype(np.int64 if choices and all(value % 1 == 0 for value in choices) else np.float64)
    actions = TensorSpec(kind, (-1,) if choices else (-1, len(facts["action_names"])))
    # MLflow would advise type hints and an input example, from which it makes an input schema.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(record=True):
        graph = Path(scratch, "policy.onnx")
        graph.write_bytes(onnx_model)
        mlflow.pyfunc.save_model(
            str(path),
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"policy": str(graph)},
            # No input schema: one of columns refuses plain arrays, and one of a tensor takes named columns by position.
            signature=ModelSignature(
                outputs=Schema([actions]), params=ParamSchema([ParamSpec("unfamiliar", "boolean", False)])
            ),
            metadata={"rlx": dict(facts)},
            pip_requirements=[f"{name}=={version(name)}" for name in ("mlflow", "numpy", "onnxruntime")],
        )
        loaded = mlflow.pyfunc.load_model(str(path))

    def model(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        answer = loaded.predict(inputs, params={"unfamiliar": True})
        return np.array(answer["actions"]), np.array(answer["unfamiliar"])

    return model
