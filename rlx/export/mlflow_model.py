"""Wrapping an ONNX model as an MLflow model, which holds source code and no pickle."""

import tempfile
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rlx.data.units import Units
from rlx.export.agreement import Inputs, Model
from rlx.tracking.signature import signature


def save(onnx_model: bytes, facts: Mapping[str, Any], units: Units, path: Path) -> Model:
    """Write the model's folder, and load it again as a server would."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature

    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(record=True):
        graph = Path(scratch, "policy.onnx")
        graph.write_bytes(onnx_model)
        mlflow.pyfunc.save_model(
            str(path),
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"policy": str(graph)},
            signature=ModelSignature.from_dict(signature(units)),
            metadata={"rlx": dict(facts)},
            pip_requirements=[f"{name}=={version(name)}" for name in ("mlflow", "numpy", "onnxruntime")],
        )
        loaded = mlflow.pyfunc.load_model(str(path))

    def model(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        answer = loaded.predict(inputs, params={"unfamiliar": True})
        return np.array(answer["actions"]), np.array(answer["unfamiliar"])

    return model
