"""What MLflow loads the artifact `policy` with. Stored models name this module."""

from typing import Any

import numpy as np
import torch

from rlx.core.imports import code_scope
from rlx.core.storage import LocalFolder
from rlx.export.exporting import check_stateless, model_facts
from rlx.export.onnx_model import as_module
from rlx.export.served import ServedPolicy
from rlx.runs.run_folder import RunFolder
from rlx.saved.policies import load_policy


class TrackedPolicy:
    """Answers as an exported model does, but from the run's folder."""

    def __init__(self, run: RunFolder) -> None:
        with code_scope():
            policy = load_policy(run, None)
        check_stateless(policy, "served by MLflow")
        self._module = as_module(policy)
        self._served = ServedPolicy()
        self._served.serve(model_facts(run, policy), self._run)

    @torch.no_grad()
    def _run(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [output.numpy() for output in self._module(*map(torch.tensor, inputs.values()))]

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return self._served.predict(None, model_input, params)


def _load_pyfunc(path: str) -> TrackedPolicy:
    return TrackedPolicy(RunFolder(LocalFolder(path)))
